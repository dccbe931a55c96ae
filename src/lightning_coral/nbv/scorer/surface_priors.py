"""Priors on the surface that no view has seen yet, and how much of each a candidate would see.

A triangle adds its squared distance from the cloud to the reconstruction error. So each prior gives the unknown voxels
an opacity, and rendering that squared distance through them estimates the error that a view would remove.
"""

from typing import Literal

import numpy as np

from lightning_coral.nbv.scenes.cameras.sensor import Sensor
from lightning_coral.nbv.scorer.occupancy import RESOLUTION, OccupancyGrid
from lightning_coral.nbv.scorer.voxel_kernels import EMPTY, HIDDEN, SURFACE, composite

N_PRIORS = 8
_ROWS = 27
_COLUMNS = 36
_THIN = 1
_COVERAGE = 6
_FAINT = 0.01  # the opacity of unknown space, where it is measured as a volume


class SurfacePriors:
    """Eight priors on the unseen surface, each as an opacity and an error for every voxel that is not empty.

    One of them measures the unknown space instead, where a voxel counts by its distance to the power `unknown_power`.
    """

    def __init__(self, grid: OccupancyGrid, unknown_power: float = 0) -> None:
        kept = np.flatnonzero(grid.occupancy != EMPTY)
        self._max_depth = grid.max_depth
        self._rows = np.full(grid.shape, -1, np.int32)
        self._rows.ravel()[kept] = np.arange(len(kept))
        occupancy = grid.occupancy.ravel()[kept]
        distances = grid.distances.ravel()
        known = occupancy == SURFACE
        hidden = occupancy == HIDDEN
        distance = distances[kept]
        x, y, z = (np.linspace(-1, 1, n, dtype=np.float32) ** 2 for n in grid.shape)
        central = np.exp(-2 * (x[:, None, None] + y[:, None] + z).ravel()[kept] ** 2)

        opacity = np.empty((N_PRIORS, len(kept)), np.float32)
        opacity[0] = 1  # all that is unknown is solid
        opacity[_THIN] = np.exp(-distance / 1.2)  # the object is thin
        opacity[2] = hidden * central * np.exp(-distance / 8) / 2  # it is thick, and fills the volume's middle
        opacity[3] = np.exp(-distance / 3) / 2  # something between
        opacity[4] = np.exp(-distances[::-1][kept])  # it is symmetric about the volume's centre
        opacity[5] = hidden  # all that is hidden is solid
        opacity[_COVERAGE] = _FAINT  # to measure the unknown space in sight
        opacity[7] = 0  # there is nothing more
        opacity[:, known] = 1
        error = distance**2
        error[known] = 0.3 / grid.density.ravel()[kept[known]].clip(min=0.5)  # the gaps between points
        value = np.tile(error, (N_PRIORS, 1))
        value[_COVERAGE] = ~known * distance**unknown_power

        self._mass = mass = opacity.sum(1)
        mean = (np.einsum("gn,gn->g", opacity, value) + 0.1) / mass
        self.summary = np.log(np.concatenate([mass / 1000, mean]))
        self._opacity = np.ascontiguousarray(opacity.T, np.float64)
        self._value = np.ascontiguousarray((value / mean[:, None]).T, np.float64)

    def render(self, poses: np.ndarray, sensor: Sensor) -> np.ndarray:
        """For grid poses and each prior, `[C, 3, 8]`: the share of the image filled, the area seen and its error."""
        return self._render(poses, sensor, np.empty(0, np.int64), 0)[0]

    def share_seen(self, poses: np.ndarray, sensor: Sensor, prior: Literal["thin", "unknown"]) -> np.ndarray:
        """For grid poses, the share that is in sight of a thin object's error, or of the unknown space."""
        index = _THIN if prior == "thin" else _COVERAGE
        return self.render(poses, sensor)[:, 2, index] * RESOLUTION**2 / self._mass[index].clip(min=1)

    def unknown_volume(self, poses: np.ndarray, sensor: Sensor) -> np.ndarray:
        """For grid poses, in proportion to the unknown volume in sight, up to the known surface."""
        return self.render(poses, sensor)[:, 2, _COVERAGE]

    def render_groups(
        self, poses: np.ndarray, sensor: Sensor, groups: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same, and the share that is seen of each group's error, `[C, G, 8]`. `groups` numbers the voxels."""
        groups = groups[self._rows >= 0]
        sums, seen = self._render(poses, sensor, groups, count)
        totals = np.column_stack([np.bincount(groups, errors, count) for errors in (self._opacity * self._value).T])
        return sums, seen / totals.clip(min=1e-12)

    def _render(
        self, poses: np.ndarray, sensor: Sensor, groups: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        rays = sensor.rays(_ROWS, _COLUMNS)
        sums = np.empty((len(poses), 3, N_PRIORS))
        by_group = np.zeros((len(poses), count, N_PRIORS))
        eyes = poses[:, :3, 3].copy()
        directions = rays @ poses[:, :3, :3].mT
        lengths = self._max_depth / rays[:, 2]
        composite(self._rows, self._opacity, self._value, groups, eyes, directions, lengths, sums, by_group)
        image = sensor.width * sensor.height / np.linalg.det(sensor.intrinsics)
        sums[:, 1:] *= image / RESOLUTION**2
        return sums / len(rays), by_group * (image / len(rays))
