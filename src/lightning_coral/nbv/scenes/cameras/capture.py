"""One depth image with the camera that took it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lightning_coral.arrays import to_float64, to_numpy
from lightning_coral.files import StrPath
from lightning_coral.nbv.scenes.cameras.depth_images import read_steps
from lightning_coral.nbv.scenes.cameras.intrinsics import as_intrinsics, check_in_pixels
from lightning_coral.nbv.scenes.cameras.pinhole import as_poses, ray_directions

_SATURATED = 65535  # what 16-bit sensors write where they measured nothing


@dataclass(init=False, eq=False)
class Capture:
    """One depth image with the camera that took it. Arrays, tensors and lists are all copied to float64 arrays.

    Args:
        depth: The z of each pixel, `[H, W]`, in the pose's units. `inf` says that the ray met nothing, so the space
            along it is empty. 0, NaN, `-inf`, a mask, and a 16-bit sensor's 65535 or 65.535 say that nothing was
            measured, so that space stays unknown.
        intrinsics: `[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]` or `[fx, fy, cx, cy]`, in the pixels of this image. The
            matrix may also be padded to 3x4 or 4x4, or be flat, row by row. A mapping may name the four numbers.
        pose: The rigid 4x4 matrix from camera to world coordinates. The camera's x points right, y down and z forward.
        max_depth: The sensor's range, as the greatest z that it measures. `inf` then says that the space is empty only
            that far, and a depth beyond the range becomes `inf`. With None, the range has no end.

    >>> Capture([[2.0, np.inf]], np.eye(3), np.eye(4)).points()
    array([[0., 0., 2.]])
    """

    depth: np.ndarray
    intrinsics: np.ndarray
    pose: np.ndarray
    max_depth: float | None = None

    def __init__(self, depth: Any, intrinsics: Any, pose: Any, max_depth: float | None = None) -> None:
        self.depth = to_float64(depth)
        self.intrinsics = as_intrinsics(intrinsics)
        self.pose = as_poses(pose, "pose")
        if self.depth.ndim != 2 or self.pose.ndim != 2:
            raise ValueError(
                f"A capture takes one depth image [H, W] and one pose [4, 4], got {list(self.depth.shape)} and "
                f"{list(self.pose.shape)}."
            )
        check_in_pixels(self.intrinsics, *self.depth.shape)
        saturated = (self.depth == _SATURATED) | (np.abs(self.depth - _SATURATED / 1000) < 1e-5)
        self.depth[saturated | np.isneginf(self.depth)] = 0
        if (self.depth < 0).any():
            raise ValueError("Depth must not be negative: it is z, which points forward in OpenCV's convention.")
        self.max_depth = _as_range(max_depth)
        if self.max_depth is not None:
            _check_units(self.depth[self.is_measured()], self.max_depth)
            # The margin keeps a depth at the very end, however it was rounded.
            self.depth[self.depth > self.max_depth * (1 + 1e-6)] = np.inf

    @classmethod
    def from_image(
        cls,
        path: StrPath,
        intrinsics: Any,
        pose: Any,
        *,
        scale: float = 0.001,
        missing: Sequence[int] = (_SATURATED,),
        max_depth: float | None = None,
    ) -> Self:
        """Read a 16-bit depth image, such as a Kinect's or a RealSense's PNG file.

        Args:
            path: A PNG, TIFF, PGM or JPEG 2000 file. Its numbers are read as stored, whatever range it declares.
            intrinsics: The camera matrix, as for `Capture`.
            pose: The camera-to-world matrix, as for `Capture`.
            scale: The length of one step of a pixel's value, in the pose's units. The default reads millimetres as
                metres. TUM's and ICL-NUIM's images need 1 / 5000.
            missing: The values, beside 0, that say that nothing was measured.
            max_depth: The sensor's range in the pose's units, as for `Capture`.
        """
        if not 0 < scale < math.inf:
            raise ValueError(f"`scale` must be a length above 0, such as 0.001 for millimetres, got {scale!r}.")
        if scale >= 100:  # Open3D's and many data sets' "depth scale" divides
            raise ValueError(f"`scale` is the length of one step. For {scale:g} steps a metre, give 1 / {scale:g}.")
        steps = read_steps(path)
        return cls(np.where(np.isin(steps, missing), 0, steps * float(scale)), intrinsics, pose, max_depth)

    def is_measured(self) -> np.ndarray:
        """Which pixels `[H, W]` show a surface."""
        return (self.depth > 0) & (self.depth < np.inf)

    def points(self) -> np.ndarray:
        """The measured pixels in world coordinates, `[N, 3]`."""
        rows, columns = np.nonzero(self.is_measured())
        rays = ray_directions(self.intrinsics, self.pose, columns, rows)
        return self.pose[:3, 3] + rays * self.depth[rows, columns, None]

    def thinned(self, max_pixels: int) -> "Capture":
        """The capture with only every n-th row and column, and intrinsics to match.

        Args:
            max_pixels: About how many pixels may remain. A capture with no more than that is returned as it is.
        """
        n = math.ceil(math.sqrt(self.depth.size / max_pixels))
        if n <= 1:
            return self
        return Capture(self.depth[::n, ::n], self.intrinsics / [[n], [n], [1]], self.pose, self.max_depth)


def _as_range(max_depth: Any) -> float | None:
    if max_depth is None:
        return None
    length = to_numpy(max_depth)
    if length.shape or length.dtype.kind not in "iuf" or not length > 0:
        raise ValueError(f"`max_depth` must be a length above 0 in the pose's units, or None, got {max_depth!r}.")
    return float(length) if length < np.inf else None


def _check_units(depths: np.ndarray, max_depth: float) -> None:
    """Refuse measured depths that lie so far beyond the range that they must be in other units.

    All of them would become `inf`, which says that the space is empty. A renderer's sky lies much farther still.
    """
    if not len(depths) or (depths <= max_depth).mean() > 0.01:
        return
    usual = np.median(depths)
    if 20 * max_depth < usual < 20_000 * max_depth:
        raise ValueError(
            f"The depths are about {usual:g}, and `max_depth` is {max_depth:g}. They need the same units as the pose: "
            "divide millimetres by 1000, or read them with `Capture.from_image`. If nothing is in range, write inf."
        )
