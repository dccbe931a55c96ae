"""The depth sensor, and its simulation on a mesh."""

import math
from typing import NamedTuple, Self

import numpy as np

from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.pinhole import normalize, ray_directions


class Sensor(NamedTuple):
    """A pinhole camera.

    Args:
        intrinsics: Its 3x3 matrix, in pixels.
        height: The height of its images.
        width: The width of its images.
    """

    intrinsics: np.ndarray
    height: int
    width: int

    @classmethod
    def centred(cls, width: int, height: int, fov: float) -> Self:
        """A camera with square pixels and a horizontal field of view of `fov` degrees."""
        focal = width / 2 / math.tan(math.radians(fov) / 2)
        return cls(np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]), height, width)

    def rays(self, rows: int, columns: int) -> np.ndarray:
        """Unit directions `[rows * columns, 3]` in the camera's coordinates, spread evenly over the image."""
        u = (np.arange(columns) + 0.5) * self.width / columns
        v = (np.arange(rows) + 0.5) * self.height / rows
        return normalize(ray_directions(self.intrinsics, np.eye(4), *np.meshgrid(u - 0.5, v - 0.5))).reshape(-1, 3)

    def render(self, surface: Surface, pose: np.ndarray, noise: float, rng: np.random.Generator) -> Capture:
        """A depth view whose noise is a share of the depth, in the precision that the label cache keeps."""
        rays = ray_directions(self.intrinsics, pose, *np.meshgrid(np.arange(self.width), np.arange(self.height)))
        depth = surface.cast(pose[:3, 3], rays.reshape(-1, 3)).reshape(self.height, self.width)
        depth *= np.exp(rng.normal(0, noise, depth.shape))
        return Capture(depth.astype(np.float32), self.intrinsics, pose)
