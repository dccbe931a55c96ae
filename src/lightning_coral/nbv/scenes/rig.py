"""The settings of the simulated robot. `sensor.py`, `volumes.py` and `poses.py` do what they describe."""

from dataclasses import dataclass

import numpy as np

from lightning_coral.nbv.scenes.sensor import Sensor


@dataclass(frozen=True)
class Rig:
    """Everything, beside the mesh, that a scene's labels depend on. No length is absolute, so any units will do.

    Args:
        layout: "object" for cameras all round that look in, "room" for cameras inside that look around.
        up: The meshes' up axis: "x", "y" or "z", or with a minus sign.
        views: How many poses are drawn for each scene. States and candidate sets are subsets of them.
        width: The depth image's width in pixels.
        height: Its height in pixels.
        fov: Its horizontal field of view in degrees.
        noise: The standard deviation of a depth, as a share of it.
        seed: The seed of the poses and the noise.
    """

    layout: str = "object"
    up: str = "z"
    views: int = 128
    width: int = 96
    height: int = 72
    fov: float = 60.0
    noise: float = 0.002
    seed: int = 0

    def __post_init__(self) -> None:
        for name, kind in (("fov", float), ("noise", float), ("up", lambda up: str(up).lower().removeprefix("+"))):
            object.__setattr__(self, name, kind(getattr(self, name)))  # 60 and 60.0 must name the same cache entry
        for name, is_valid, expected in (
            ("layout", self.layout in ("object", "room"), "'object' or 'room'"),
            ("up", self.up.removeprefix("-") in ("x", "y", "z"), "x, y, z, -x, -y or -z"),
            ("views", _is_count(self.views, 16), "an integer of at least 16"),
            ("width", _is_count(self.width, 8), "an integer of at least 8"),
            ("height", _is_count(self.height, 8), "an integer of at least 8"),
            ("fov", 0 < self.fov < 180, "between 0 and 180 degrees"),
            ("noise", 0 <= self.noise <= 0.1, "between 0 and 0.1"),
            ("seed", _is_count(self.seed, 0), "an integer of at least 0"),
        ):
            if not is_valid:
                raise ValueError(f"The rig's `{name}` must be {expected}, got {getattr(self, name)!r}.")

    @property
    def sensor(self) -> Sensor:
        """The depth camera."""
        return Sensor.centred(self.width, self.height, self.fov)

    @property
    def upright(self) -> np.ndarray:
        """The rotation from coordinates with z up to the meshes'."""
        sign = -1 if self.up.startswith("-") else 1
        return np.roll(np.eye(3), "xyz".index(self.up[-1]) - 2, axis=0) * [1, sign, sign]


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, int) and value >= least
