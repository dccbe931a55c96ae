"""A quick estimate of what a view would return."""

import numpy as np

from lightning_coral.nbv.scenes.cameras.sensor import Sensor
from lightning_coral.nbv.scorer.occupancy import OccupancyGrid
from lightning_coral.nbv.scorer.voxel_kernels import EMPTY, SURFACE, composite

_WITH_MISSES, _WITHOUT_MISSES, _FRONTIER = range(3)
_HOPE_AFTER_A_MISS = 0.1


class Prospects:
    """Guesses that surface goes on near the known, and is rare elsewhere. It counts by its distance from the cloud.

    Known surface counts by the gaps between its points. Poses are in the world's coordinates.
    """

    def __init__(self, grid: OccupancyGrid) -> None:
        self._grid = grid
        self._kept = np.flatnonzero(grid.occupancy != EMPTY)
        self._max_depth = grid.max_depth if grid.max_depth < np.inf else grid.blind_spots.evident_range
        self._rows = np.full(grid.shape, -1, np.int32)
        self._rows.flat[self._kept] = np.arange(len(self._kept))
        known = grid.occupancy.flat[self._kept] == SURFACE
        distance = grid.distances.flat[self._kept]
        opacity = np.where(known, 1, 0.02 + 0.4 * np.exp(-distance / 1.5))
        value = np.where(known, 0.5 * np.exp(-grid.density.flat[self._kept]), distance)
        hope = _HOPE_AFTER_A_MISS ** grid.blind_spots.misses.flat[self._kept]
        self._opacity, self._value = np.zeros((2, len(self._kept), 8))
        self._opacity[:, :3] = np.column_stack([np.where(known, 1, opacity * hope), opacity, np.ones_like(opacity)])
        self._value[:, :3] = np.column_stack([value, value, ~known])
        self._interest = np.cumsum(opacity * value * hope)

    def __call__(self, poses: np.ndarray, sensor: Sensor) -> np.ndarray:
        """What each of the poses `[C, 4, 4]` may add, from so few rays that thousands can be tried."""
        return self._render(poses, sensor, 6, self._max_depth)[:, _WITH_MISSES]

    def frontier(self, poses: np.ndarray, sensor: Sensor) -> np.ndarray:
        """The area in sight, in voxels, of the border between the empty and the unknown space."""
        return self._render(poses, sensor, 27, self._max_depth)[:, _FRONTIER]

    def targets(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points `[count, 3]` to look at, drawn by what may be found there."""
        voxels = rng.integers(self._rows.size, size=count)
        if len(self._kept):
            voxels = self._kept[np.searchsorted(self._interest, rng.random(count) * self._interest[-1])]
        return self._grid.to_world(np.column_stack(np.unravel_index(voxels, self._rows.shape)) + rng.random((count, 3)))

    def share_answered(self, poses: np.ndarray, sensor: Sensor) -> np.ndarray:
        """What is left of each prospect, given the sensor's misses so far and the range that they show."""
        left = self._render(poses, sensor, 12, self._max_depth)[:, _WITH_MISSES]
        hoped = self._render(poses, sensor, 12, self._grid.max_depth)[:, _WITHOUT_MISSES]
        return np.divide(left, hoped, out=np.ones(len(poses)), where=hoped > left)

    def _render(self, poses: np.ndarray, sensor: Sensor, rows: int, max_depth: float) -> np.ndarray:
        rays = sensor.rays(rows, rows * 4 // 3)
        sums = np.empty((len(poses), 3, 8))
        eyes = self._grid.to_voxels(poses[:, :3, 3])
        directions = rays @ poses[:, :3, :3].mT
        groups = np.empty(0, np.int64)
        by_group = np.empty((0, 0, 8))
        lengths = max_depth / rays[:, 2]
        composite(self._rows, self._opacity, self._value, groups, eyes, directions, lengths, sums, by_group)
        return sums[:, 2] * sensor.width * sensor.height / np.linalg.det(sensor.intrinsics) / len(rays)


def share_answered(grid: OccupancyGrid, poses: np.ndarray, sensor: Sensor) -> np.ndarray:
    """The factor by which to lower the scores of world poses. It is 1 unless the images have holes."""
    has_holes = grid.blind_spots.misses.any()
    return grid.derived(Prospects).share_answered(poses, sensor) if has_holes else np.ones(len(poses))
