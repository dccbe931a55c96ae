"""Pinhole cameras in OpenCV's convention.

x points right, y down and z forward. Pixel (0, 0) is the centre of the top left pixel, depth is z, and a pose is the
4x4 matrix that takes camera coordinates to world coordinates.
"""

from typing import Any

import numpy as np

from lightning_coral.arrays import to_float64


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
    eye = to_float64(eye)
    up = to_float64(up)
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
