"""The settings of the robot. `cameras/`, `volumes.py` and `poses.py` do what they describe."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np

from lightning_coral.nbv.scenes.cameras.intrinsics import as_intrinsics
from lightning_coral.nbv.scenes.cameras.sensor import Sensor

LAYOUTS = ("object", "room")
MAX_VIEWS = 10_000
MAX_SIDE = 4096
_ALWAYS_IN_KEY = ("layout", "up", "views", "width", "height", "fov", "noise", "seed")


@dataclass(frozen=True)
class Rig:
    """How a scene's views are taken. Lengths are in the meshes' units.

    Args:
        layout: "object" for cameras all round that look in, "room" for cameras inside that look around.
        up: The meshes' up axis: "x", "y" or "z", or with a minus sign.
        views: How many poses are drawn for each scene. States and candidate sets are subsets of them.
        width: The depth image's width in pixels.
        height: Its height in pixels.
        fov: Its horizontal field of view in degrees.
        noise: The standard deviation of a depth, as a share of it.
        seed: The seed of the poses and the noise.
        intrinsics: `[fx, fy, cx, cy]` in pixels, or the 3x3 matrix, in place of `fov`.
        near: The least depth that the sensor measures.
        far: The greatest depth that it measures, if there is one. Beyond it the sensor writes 0.
        max_depth: The same for a sensor that writes `inf` there, and whose range the planners are told.
        clearance: If set, a `Scanner` with this clearance chooses the poses of each mesh.
        poses: The poses to take instead of drawing them: `[V, 4, 4]`, a file of those, or a folder of such files.
        depth_scale: The length of one step in a recording's depth images, if it is not their layout's own.
        frame_step: Of a recording, only every n-th frame is a view.
    """

    layout: str = "object"
    up: str = "z"
    views: int = 128
    width: int = 96
    height: int = 72
    fov: float = 60.0
    noise: float = 0.002
    seed: int = 0
    intrinsics: Any = None
    near: float = 0.0
    far: float | None = None
    poses: Any = None
    depth_scale: float | None = None
    frame_step: int = 1
    max_depth: float | None = None
    clearance: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "up", str(self.up).lower().removeprefix("+"))
        self._require("layout", self.layout in LAYOUTS, "'object' or 'room'")
        self._require("up", self.up.removeprefix("-") in ("x", "y", "z"), "x, y, z, -x, -y or -z")
        for name, least, most in (("views", 16, MAX_VIEWS), ("width", 8, MAX_SIDE), ("height", 8, MAX_SIDE)):
            count = getattr(self, name)
            self._require(name, isinstance(count, int) and least <= count <= most, f"an integer from {least} to {most}")
        self._require("seed", isinstance(self.seed, int) and self.seed >= 0, "an integer of at least 0")
        self._require("fov", 0 < self._number("fov") < 180, "between 0 and 180 degrees")
        self._require("noise", 0 <= self._number("noise") <= 0.1, "between 0 and 0.1")
        self._require("near", 0 <= self._number("near") < math.inf, "a length of at least 0")
        if self.depth_scale is not None:
            self._require("depth_scale", 0 < self._number("depth_scale") < math.inf, "a length above 0, or null")
        self._require("frame_step", isinstance(self.frame_step, int) and self.frame_step > 0, "an integer above 0")
        for name in ("far", "max_depth"):
            is_valid = getattr(self, name) is None or self._number(name) > self.near
            self._require(name, is_valid, "a length above `near`, or null")
        if self.clearance is not None:
            self._require("clearance", 0 < self._number("clearance") < math.inf, "a length above 0, or null")
            self._require("clearance", self.poses is None, "null if `poses` are given")
        if self.intrinsics is not None:
            object.__setattr__(self, "intrinsics", as_intrinsics(self.intrinsics).tolist())

    @property
    def sensor(self) -> Sensor:
        """The depth camera."""
        if self.intrinsics is None:
            return Sensor.centred(self.width, self.height, self.fov)
        return Sensor(np.array(self.intrinsics), self.height, self.width)

    @property
    def upright(self) -> np.ndarray:
        """The rotation from coordinates with z up to the meshes'."""
        sign = -1 if self.up.startswith("-") else 1
        return np.roll(np.eye(3), "xyz".index(self.up[-1]) - 2, axis=0) * [1, sign, sign]

    @property
    def key(self) -> dict[str, Any]:
        """The settings that name a cache entry. Optional ones count only when set, so adding one renames no entry."""
        settings = asdict(self) | ({"depth_scale": None} if self.depth_scale == 0.001 else {})  # most layouts' own
        return {name: x for name, x in settings.items() if name in _ALWAYS_IN_KEY or x != getattr(Rig, name)}

    def limit(self, depths: np.ndarray, unit: float = 1.0) -> None:
        """Overwrite the depths that the sensor cannot measure. One unit of theirs is `unit` of the meshes'."""
        depths[(depths < self.near / unit) | (depths > (self.far or np.inf) / unit)] = 0
        depths[depths > (self.max_depth or np.inf) / unit] = np.inf

    def _number(self, name: str) -> float:
        """Make a setting a float, since 60 and 60.0 must name the same cache entry."""
        value = getattr(self, name)
        self._require(name, isinstance(value, Real), "a number")
        object.__setattr__(self, name, float(value))
        return float(value)

    def _require(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise ValueError(
                f"The rig's `{name}` must be {expected}, got {getattr(self, name)!r}. Set data.rig.{name}."
            )


def check_layout(layout: str) -> str:
    """Return the name of a layout, or refuse it."""
    if layout not in LAYOUTS:
        raise ValueError(f"`layout` must be 'object' or 'room', got {layout!r}.")
    return layout
