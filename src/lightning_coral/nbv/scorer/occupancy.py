"""What the captures so far say about the working volume. The scorer and the baselines are given nothing else."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lightning_coral.nbv.scenes.cameras import Capture
from lightning_coral.nbv.scorer.voxel_kernels import SURFACE, UNSEEN, carve, distance_transform_pass

RESOLUTION = 48  # voxels along the working volume's longest side
FOCAL = 83.0  # A point weighs what it would in a sensor of this focal length, so that resolution does not matter.
_MAX_PIXELS = 128 * 96


class OccupancyGrid:
    """A voxel grid and the cloud inside it. Coordinates are in voxels, which removes the scene's units and origin."""

    def __init__(self, captures: Sequence[Capture], volume: np.ndarray) -> None:
        size = np.ptp(volume, axis=0)
        self._voxel = size.max() / RESOLUTION
        self.shape = np.ceil(size / self._voxel - 1e-6).astype(int).clip(min=1)
        self._corner = volume.mean(0) - self.shape * self._voxel / 2
        self.poses = self.to_grid(np.array([capture.pose for capture in captures]))
        self.occupancy = np.full(self.shape, UNSEEN, np.uint8)
        clouds = []
        for capture, pose in zip(captures, self.poses, strict=True):
            carve(capture.intrinsics @ np.linalg.inv(pose)[:3], capture.depth / self._voxel, self.occupancy)
            clouds.append(self._cloud(capture.thinned(_MAX_PIXELS), eye=pose[:3, 3]))
        self.points, self.sightlines, self.weights = (np.concatenate(parts) for parts in zip(*clouds, strict=True))
        if not len(self.points):
            raise ValueError(
                f"No captured point lies in the working volume {volume.tolist()}. Check that depths, poses and volume "
                "have the same units, and that poses go from camera to world, with z forward."
            )
        cells = np.ravel_multi_index(tuple(self.points.astype(int).T), self.shape)
        self.occupancy.flat[cells] = SURFACE
        self.density = np.bincount(cells, self.weights, self.occupancy.size).reshape(self.shape)

    def to_grid(self, poses: np.ndarray) -> np.ndarray:
        """World poses `[C, 4, 4]` in the grid's coordinates."""
        poses = poses.copy()
        poses[:, :3, 3] = self.to_voxels(poses[:, :3, 3])
        return poses

    def to_voxels(self, points: np.ndarray) -> np.ndarray:
        """World points `[N, 3]` in the grid's coordinates."""
        return (points - self._corner) / self._voxel

    @cached_property
    def distances(self) -> np.ndarray:
        """Each voxel's distance to the nearest that holds a point."""
        squared = np.where(self.occupancy == SURFACE, np.float32(0), np.float32(3 * RESOLUTION**2))
        for _ in range(3):
            result = squared.copy()
            distance_transform_pass(squared.reshape(len(squared), -1), result.reshape(len(squared), -1))
            squared = np.ascontiguousarray(result.transpose(1, 2, 0))
        return np.sqrt(squared)

    def _cloud(self, capture: Capture, eye: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A capture's points in the grid, the lines from them to the camera, and their weights."""
        points = self.to_voxels(capture.points())
        points = points[((points >= 0) & (points < self.shape)).all(1)]
        return points, eye - points, np.full(len(points), FOCAL**2 / np.linalg.det(capture.intrinsics))


class PointStatistics:
    """The density, shape and viewing directions of N groups of points.

    They come from the groups' sums `[N, 7, 7]` of the outer products of (1, offset, direction to the camera), which
    give all means and second moments at once.
    """

    def __init__(self, moments: np.ndarray) -> None:
        self.density = moments[:, 0, 0]
        means = moments / self.density.clip(min=1e-9)[:, None, None]
        self.offset, self.seen_from, self.seen_along = means[:, 0, 1:4], means[:, 0, 4:], means[:, 4:, 4:]
        self.spread = means[:, 1:4, 1:4] - self.offset[:, None] * self.offset[..., None]
