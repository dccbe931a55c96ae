"""Pinhole cameras in OpenCV's convention.

x points right, y down and z forward. Pixel (0, 0) is the centre of the top left pixel, depth is z, and a pose is the
4x4 matrix that takes camera coordinates to world coordinates.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lightning_coral.arrays import to_float64, to_numpy
from lightning_coral.files import StrPath
from lightning_coral.nbv.scenes.depth_images import read_steps
from lightning_coral.nbv.scenes.intrinsics import as_intrinsics, check_in_pixels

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
        self.depth, self.intrinsics, self.pose = to_float64(depth), as_intrinsics(intrinsics), as_poses(pose, "pose")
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


def project(points: np.ndarray, intrinsics: np.ndarray, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Image coordinates `[..., N, 2]` from the top left corner, and depths `[..., N]`."""
    rays = (points - poses[..., None, :3, 3]) @ poses[..., :3, :3] @ intrinsics.T
    return rays[..., :2] / rays[..., 2:].clip(min=1e-30) + 0.5, rays[..., 2]


def ray_directions(intrinsics: np.ndarray, pose: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """World directions through pixels, scaled so that one unit along them is one unit of depth."""
    x_axis, y_axis, z_axis = (pose[:3, :3] @ np.linalg.inv(intrinsics)).T
    return columns[..., None] * x_axis + rows[..., None] * y_axis + z_axis


def look_at(eye: Any, target: Any, up: Any = (0, 0, 1)) -> np.ndarray:
    """The poses of upright cameras that look at a point.

    Args:
        eye: The cameras' positions, `[..., 3]`.
        target: The point that they look at, `[3]`, or one for each camera.
        up: The world's up direction, `[3]`.

    Returns:
        Camera-to-world matrices `[..., 4, 4]` in OpenCV's convention.

    >>> look_at([0, -2, 0], [0, 0, 0])[:3].round() + 0
    array([[ 1.,  0.,  0.,  0.],
           [ 0.,  0.,  1., -2.],
           [ 0., -1.,  0.,  0.]])
    """
    eye, up = to_float64(eye), to_float64(up)
    forward = normalize(to_float64(target) - eye)
    if not forward.any(-1).all():
        raise ValueError("A camera's `eye` and `target` are the same point, so it has no direction.")
    right = np.cross(forward, up)
    is_vertical = np.linalg.norm(right, axis=-1, keepdims=True) < 1e-9
    right = normalize(np.where(is_vertical, np.cross(forward, np.eye(3)[np.abs(up).argmin()]), right))
    poses = np.zeros((*forward.shape[:-1], 4, 4))
    poses[..., :3, :] = np.stack(np.broadcast_arrays(right, np.cross(forward, right), forward, eye), axis=-1)
    poses[..., 3, 3] = 1
    return poses


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors along the last axis. A zero vector stays zero."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-300)


def as_poses(values: Any, name: str) -> np.ndarray:
    """Checked rigid poses `[..., 4, 4]`. `name` is the argument to blame."""
    poses = to_float64(values)
    if poses.shape[-2:] != (4, 4):
        raise ValueError(f"`{name}` must hold finite 4x4 camera-to-world matrices, got shape {list(poses.shape)}.")
    if not np.isfinite(poses).all():
        raise ValueError(
            f"`{name}` must hold finite 4x4 matrices, but has masked or non-finite values. Leave those out."
        )
    rotations = poses[..., :3, :3]
    is_rotation = np.abs(rotations @ rotations.mT - np.eye(3)).max(initial=0) < 1e-2
    if not (is_rotation and (np.linalg.det(rotations) > 0).all() and np.allclose(poses[..., 3, :], [0, 0, 0, 1])):
        raise ValueError(
            f"`{name}` is not rigid: it needs a rotation without scale or mirroring at the top left, the camera's "
            "position in the last column, and [0, 0, 0, 1] as the last row."
        )
    return poses
