"""Patches of the captured cloud, and how a candidate would see each.

Once the large holes are closed, and on thin objects from the start, most of the error lies in gaps smaller than a
voxel. A view then helps by adding points where they are sparse, at an edge, or on the far side of a sheet.
"""

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.scenes.cameras import normalize
from lightning_coral.nbv.scenes.sensor import Sensor
from lightning_coral.nbv.scorer.occupancy import FOCAL, OccupancyGrid
from lightning_coral.nbv.scorer.voxel_kernels import HIDDEN, SURFACE, UNSEEN, count_crossed

N_PATCHES, N_PATCH_FEATURES = 128, 13
_RADIUS = 2.0  # voxels


class Patches:
    """The density, shape and viewing directions of the cloud around `N_PATCHES` evenly spread points."""

    def __init__(self, grid: OccupancyGrid) -> None:
        self._occupancy, cloud = grid.occupancy, np.ascontiguousarray(grid.points.T)
        self._centres, gaps = np.empty((N_PATCHES, 3)), np.full(len(grid.points), np.inf)
        _sample_farthest_points(cloud, self._centres, gaps)
        # Of the vectors (1, offset from the centre, direction to the camera), so all means and second moments at once.
        moments = np.zeros((N_PATCHES, 7, 7))
        _add_moments(cloud, normalize(grid.sightlines), grid.weights, self._centres, moments)
        self._count = moments[:, 0, 0].copy()
        moments /= self._count[:, None, None]
        self._offset, self._seen_from = moments[:, 0, 1:4], moments[:, 0, 4:]
        self._spread = moments[:, 1:4, 1:4] - self._offset[:, None] * self._offset[..., None]
        self._seen_along = moments[:, 4:, 4:]
        squared_range = (grid.sightlines**2).sum(1).mean()  # sensor noise grows with it
        sizes = [gaps.max() + 0.1, grid.weights.sum(), (1 / self._count).mean(), squared_range]
        self.summary = np.append(np.log(sizes), np.log(self._count).mean())

    def seen_from(self, poses: np.ndarray, sensor: Sensor) -> np.ndarray:
        """Features `[C, N_PATCHES, N_PATCH_FEATURES]` of about unit size. The first is 1 in the image and 0 outside."""
        eyes = poses[:, :3, 3].copy()
        lines = eyes[:, None] - self._centres
        ranges = np.sqrt(np.einsum("cpi,cpi->cp", lines, lines)).clip(min=1)
        rays = lines / ranges[..., None]
        u, v, depth = np.moveaxis(-rays @ (poses[:, :3, :3] @ sensor.intrinsics.T), -1, 0)
        u, v = (np.stack([u, v]) / depth.clip(min=1e-6) + 0.5) / np.array([[[sensor.width]], [[sensor.height]]])
        off_centre = np.where(depth > 0, np.maximum(abs(2 * u - 1), abs(2 * v - 1)), np.inf)
        crossed = np.zeros((*ranges.shape, 4), np.float32)
        count_crossed(self._occupancy, self._centres, eyes, crossed)

        def along(vectors: np.ndarray) -> np.ndarray:
            return np.einsum("cpi,pi->cp", rays, vectors)

        def between(matrices: np.ndarray) -> np.ndarray:
            return np.einsum("pci,cpi->cp", rays.swapaxes(0, 1) @ matrices, rays)

        features = [
            (5.5 - 5 * off_centre).clip(0, 1),
            2 * np.log(FOCAL / ranges) - 0.7,  # the density of the new points
            np.log(self._count) - 3,  # and that of the old ones
            2 * along(self._seen_from),
            3 * between(self._seen_along) - 1,
            3 * np.linalg.norm(self._seen_from, axis=1) - 2,  # low where both sides have been seen
            5 * along(self._offset),
            5 * np.linalg.norm(self._offset, axis=1) - 1,  # high at the cloud's edge
            10 * between(self._spread) - 1,  # high at a grazing angle
            10 * self._spread.trace(axis1=1, axis2=2) - 3,
            *(np.log1p(crossed[..., kind]) - 0.7 for kind in (SURFACE, HIDDEN, UNSEEN)),
        ]
        return np.stack(np.broadcast_arrays(*features), axis=-1, dtype=np.float32)


@kernel
def _sample_farthest_points(cloud: np.ndarray, centres: np.ndarray, gaps: np.ndarray) -> None:
    """Farthest point sampling of `cloud` `[3, N]`. `gaps` starts at inf and ends as squared distances to `centres`."""
    xs, ys, zs = cloud[0], cloud[1], cloud[2]
    for patch in range(len(centres)):
        farthest, widest = 0, -1.0
        for n in range(len(gaps)):
            if gaps[n] > widest:
                farthest, widest = n, gaps[n]
        x, y, z = xs[farthest], ys[farthest], zs[farthest]
        centres[patch, 0], centres[patch, 1], centres[patch, 2] = x, y, z
        for n in range(len(gaps)):
            gaps[n] = min(gaps[n], (xs[n] - x) ** 2 + (ys[n] - y) ** 2 + (zs[n] - z) ** 2)


@kernel
def _add_moments(
    cloud: np.ndarray, directions: np.ndarray, weights: np.ndarray, centres: np.ndarray, moments: np.ndarray
) -> None:
    xs, ys, zs = cloud[0], cloud[1], cloud[2]
    for patch in range(len(centres)):
        x, y, z = centres[patch, 0], centres[patch, 1], centres[patch, 2]
        for n in range(len(xs)):
            dx, dy, dz = (xs[n] - x) / _RADIUS, (ys[n] - y) / _RADIUS, (zs[n] - z) / _RADIUS
            nearness = 1 - dx * dx - dy * dy - dz * dz
            if nearness > 0:
                terms = (1.0, dx, dy, dz, directions[n, 0], directions[n, 1], directions[n, 2])
                for i in range(7):
                    for j in range(7):
                        moments[patch, i, j] += weights[n] * nearness * terms[i] * terms[j]
