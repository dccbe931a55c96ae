"""Priors on the surface that no view has seen yet, and how much of each a candidate would see.

A triangle adds its squared distance from the cloud to the reconstruction error. So each prior gives the unknown voxels
an opacity, and rendering that squared distance through them estimates the error that a view would remove.
"""

import numpy as np

from lightning_coral.nbv.scenes.cameras import normalize, ray_directions
from lightning_coral.nbv.scenes.sensor import Sensor
from lightning_coral.nbv.scorer.occupancy import RESOLUTION, OccupancyGrid
from lightning_coral.nbv.scorer.voxel_kernels import EMPTY, HIDDEN, SURFACE, composite

N_PRIORS = 8
_ROWS, _COLUMNS = 27, 36
_COVERAGE = 6


class SurfacePriors:
    """Eight priors on the unseen surface, each as an opacity and an error for every voxel that is not empty."""

    def __init__(self, grid: OccupancyGrid) -> None:
        kept = np.flatnonzero(grid.occupancy != EMPTY)
        self._rows = np.full(grid.shape, -1, np.int32)
        self._rows.ravel()[kept] = np.arange(len(kept))
        occupancy, distances = grid.occupancy.ravel()[kept], grid.distances().ravel()
        known, hidden, distance = occupancy == SURFACE, occupancy == HIDDEN, distances[kept]
        x, y, z = (np.linspace(-1, 1, n, dtype=np.float32) ** 2 for n in grid.shape)
        central = np.exp(-2 * (x[:, None, None] + y[:, None] + z).ravel()[kept] ** 2)

        opacity = np.empty((N_PRIORS, len(kept)), np.float32)
        opacity[0] = 1  # all that is unknown is solid
        opacity[1] = np.exp(-distance / 1.2)  # the object is thin
        opacity[2] = hidden * central * np.exp(-distance / 8) / 2  # it is thick, and fills the volume's middle
        opacity[3] = np.exp(-distance / 3) / 2  # something between
        opacity[4] = np.exp(-distances[::-1][kept])  # it is symmetric about the volume's centre
        opacity[5] = hidden  # all that is hidden is solid
        opacity[_COVERAGE] = 0.01  # nearly transparent, to measure the unknown space in sight
        opacity[7] = 0  # there is nothing more
        opacity[:, known] = 1
        error = distance**2
        error[known] = 0.3 / grid.density.ravel()[kept[known]].clip(min=0.5)  # the gaps between points
        value = np.tile(error, (N_PRIORS, 1))
        value[_COVERAGE] = ~known

        mass = opacity.sum(1)
        mean = (np.einsum("gn,gn->g", opacity, value) + 0.1) / mass
        self.summary = np.log(np.concatenate([mass / 1000, mean]))
        self._opacity = np.ascontiguousarray(opacity.T, np.float64)
        self._value = np.ascontiguousarray((value / mean[:, None]).T, np.float64)

    def render(self, poses: np.ndarray, sensor: Sensor) -> np.ndarray:
        """For grid poses and each prior, `[C, 3, 8]`: the share of the image filled, the area seen and its error."""
        rows = (np.arange(_ROWS) + 0.5) * sensor.height / _ROWS - 0.5
        columns = (np.arange(_COLUMNS) + 0.5) * sensor.width / _COLUMNS - 0.5
        rays = normalize(ray_directions(sensor.intrinsics, np.eye(4), *np.meshgrid(columns, rows))).reshape(-1, 3)
        sums = np.empty((len(poses), 3, N_PRIORS))
        composite(self._rows, self._opacity, self._value, poses[:, :3, 3].copy(), rays @ poses[:, :3, :3].mT, sums)
        sums[:, 1:] *= sensor.width * sensor.height / np.linalg.det(sensor.intrinsics) / RESOLUTION**2
        return sums / len(rays)


def visible_unknown_volume(rendered: np.ndarray) -> np.ndarray:
    """In proportion to the unknown volume that each candidate sees, up to the known surface."""
    return rendered[:, 2, _COVERAGE]
