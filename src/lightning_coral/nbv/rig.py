"""The simulated robot: its depth sensor, its working volume and the poses that it may try."""

from dataclasses import dataclass

import numpy as np

from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.cameras import Capture, look_at, pinhole, ray_directions, unit

_CLEARANCE = {"object": 0.15, "room": 0.04}  # from any surface, in half-lengths of the working volume


@dataclass(frozen=True)
class Rig:
    """Everything, beside the mesh, that a scene's labels depend on. No length is absolute, so any units will do.

    Args:
        layout: "object" for cameras all round that look in, "room" for cameras inside that look around.
        up: The meshes' up axis: "x", "y" or "z", or with a minus sign.
        views: The poses drawn for each scene. States and candidate sets are subsets of them.
        width, height, fov: The depth image's size in pixels, and its horizontal field of view in degrees.
        noise: The standard deviation of a depth, as a share of it.
        seed: Of the poses and the noise.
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
            ("layout", self.layout in _CLEARANCE, "'object' or 'room'"),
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
    def intrinsics(self) -> np.ndarray:
        return pinhole(self.width, self.height, self.fov)

    @property
    def upright(self) -> np.ndarray:
        """The rotation from coordinates with z up to the meshes'."""
        sign = -1 if self.up.startswith("-") else 1
        return np.roll(np.eye(3), "xyz".index(self.up[-1]) - 2, axis=0) * [1, sign, sign]

    def working_volume(self, bounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The corners `[2, 3]` of a box around `bounds`. For an object, a loose cube that hides its proportions."""
        centre, longest = bounds.mean(0), np.ptp(bounds, axis=0).max()
        if self.layout == "room":
            return bounds + np.array([[-0.02], [0.02]]) * longest
        half = longest / 2 * rng.uniform(1.1, 1.25)
        return centre + rng.uniform(-0.05, 0.05, 3) * longest + np.array([[-half], [half]])

    def draw_poses(self, volume: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Poses `[views, 4, 4]` at varied distances and aims. They depend on the working volume alone."""
        centre, half, up = volume.mean(0), np.ptp(volume, axis=0) / 2, self.upright[:, 2]
        directions = unit(rng.normal(size=(self.views, 3)))
        if self.layout == "room":
            eyes = centre + half * rng.uniform(-0.8, 0.8, (self.views, 3))
            return look_at(eyes, eyes + (directions * [1, 1, 0.5]) @ self.upright.T * half.max(), up)
        eyes = centre + directions * half * rng.uniform(1.0, 3.0, (self.views, 1))
        return look_at(eyes, centre + half * rng.normal(0, 0.3, (self.views, 3)), up)

    def reachable(self, surface: Surface, poses: np.ndarray, volume: np.ndarray) -> np.ndarray:
        """Which poses keep clear of the surface and are not shut inside something, such as a cupboard."""
        clearance = _CLEARANCE[self.layout] * np.ptp(volume, axis=0).max() / 2
        around = unit(np.argwhere(np.ones((3, 3, 3))) - [1.01, 1.02, 1.03])
        reach = np.array([np.median(surface.cast(eye, around)) for eye in poses[:, :3, 3]])
        return (surface.point_distances(poses[:, :3, 3]) > clearance**2) & (reach > 3 * clearance)

    def capture(self, surface: Surface, pose: np.ndarray, rng: np.random.Generator) -> Capture:
        """A noisy depth view, in the precision that the label cache keeps."""
        rays = ray_directions(self.intrinsics, pose, *np.meshgrid(np.arange(self.width), np.arange(self.height)))
        depth = surface.cast(pose[:3, 3], rays.reshape(-1, 3)).reshape(self.height, self.width)
        depth *= np.exp(rng.normal(0, self.noise, depth.shape))
        return Capture(depth.astype(np.float32), self.intrinsics, pose)


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, int) and value >= least
