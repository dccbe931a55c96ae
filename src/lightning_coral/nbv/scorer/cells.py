"""The working volume cut into cells of a few voxels, and what the captures say about the error that each may hold."""

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.scorer.occupancy import RESOLUTION, OccupancyGrid, PointStatistics
from lightning_coral.nbv.scorer.voxel_kernels import EMPTY, HIDDEN, SURFACE, UNSEEN

N_CELLS = 256
SIDE = 4

# Where error may lie, each with its say in which cells are chosen. All but the first are guesses at unseen surface.
PRIORS = {
    "gaps": 2.0,  # between the captured points
    "thin": 2.0,  # just beside them
    "thick": 1.0,  # some way behind them
    "hull": 2.0,  # where hidden space meets empty space
    "hidden": 0.5,  # anywhere behind them
    "unseen": 1.0,  # anywhere that no camera has looked
    "walls": 1.0,  # on the volume's sides
    "planes": 0.5,  # where floors and walls would go on
    "lines": 0.0,  # where their edges would
    "mirror": 0.0,  # opposite the captured points
}
N_PRIORS = len(PRIORS)
N_CELL_FEATURES = len(PRIORS) + 26


class Cells:
    """A sample of `N_CELLS` cells, in which those that may hold more error are more likely to be.

    A sum over the volume is estimated by the sum over the sample, weighted by `counts`.
    """

    def __init__(self, grid: OccupancyGrid) -> None:
        self.grid = grid
        self.shape = -(-grid.shape // SIDE)
        kinds = np.zeros((*self.shape, 4))
        errors = np.zeros((*self.shape, N_PRIORS))
        unknown = np.zeros((*self.shape, 2, 8))
        planes, lines = _continuations(grid.occupancy)
        nearness = np.exp(-grid.distances / np.float32(4))
        _add_voxels(grid.occupancy, grid.distances, nearness, grid.density, planes, lines, kinds, errors, unknown)
        self.totals = errors.sum((0, 1, 2))
        self.indices, self.counts = _sample(errors.reshape(-1, N_PRIORS) @ ([*PRIORS.values()] / (self.totals + 1)))
        self._places = np.full(self.shape, N_CELLS)
        self._places.flat[self.indices[self.counts > 0]] = np.flatnonzero(self.counts)
        self._chosen = np.unravel_index(self.indices, self.shape)
        self._kinds = kinds / SIDE**3
        self.errors = errors[self._chosen]
        self.centres = (np.column_stack(self._chosen) + 0.5) * SIDE

        # Means over the unknown voxels, [2, N_CELLS, ...]: weighted towards those near the cloud, and towards the far.
        sums = unknown[self._chosen].swapaxes(0, 1)
        means = sums[..., 1:] / sums[..., :1].clip(min=1e-9)
        self.targets = self.centres + means[..., :3]
        self.openings = means[..., 3:6]
        self.gaps = means[..., 6]

        moments = np.zeros((*self.shape, 7, 7))
        _add_points(grid.points, grid.sightlines, grid.weights, moments)
        self.points = PointStatistics(moments[self._chosen])

    def features(self) -> np.ndarray:
        """`[N_CELLS, N_CELL_FEATURES]`, of about unit size, starting with the logarithm of each prior's error."""
        around = self._kinds
        for axis in range(3):
            padded = np.moveaxis(around, axis, 0)[np.arange(-1, self.shape[axis] + 1).clip(0, self.shape[axis] - 1)]
            around = np.moveaxis(padded[:-2] + padded[1:-1] + padded[2:], 0, axis) / 3
        columns = [
            np.log(self.errors + 1e-3) / 5,
            2 * np.sqrt(self._kinds[self._chosen]),
            2 * np.sqrt(around[self._chosen]),
            np.log1p(self.gaps).T / 2,
            np.linalg.norm(self.openings[0], axis=1),
            np.log1p(self.points.density) / 2,
            2 * np.linalg.norm(self.points.seen_from, axis=1),  # low where both sides have been seen
            3 * np.linalg.norm(self.points.offset, axis=1),
            2 * self.points.spread.trace(axis1=1, axis2=2),
            *self._placement(),
        ]
        return np.column_stack(columns).astype(np.float32)

    def holding(self, points: np.ndarray) -> np.ndarray:
        """For points `[N, 3]` in the grid's coordinates, the place in the sample of the nearest cell, or `N_CELLS`."""
        return self._places.flat[np.ravel_multi_index(tuple((points / SIDE).astype(int).T), self.shape, mode="clip")]

    def of_voxels(self) -> np.ndarray:
        """The same for every voxel of the grid."""
        x, y, z = self.grid.shape
        return self._places.repeat(SIDE, 0).repeat(SIDE, 1).repeat(SIDE, 2)[:x, :y, :z]

    def _placement(self) -> list[np.ndarray]:
        """Where the cells lie in the volume, and beside the cloud and the empty space. Cameras tell which way is up."""
        grid = self.grid
        centres = self.targets[1]
        right = grid.poses[:, :3, 0]
        down = grid.poses[:, :3, 1]
        up = (down**2 - 2 * right**2).sum(0).argmax()
        is_up = np.arange(3) == up
        flip = slice(None, None, -1 if down[:, up].sum() > 0 else 1)
        cloud = grid.points[:: len(grid.points) // 2000 + 1]
        empty = np.array([np.flatnonzero(grid.occupancy.min(axes) <= SURFACE)[[0, -1]] for axes in _OTHER_AXES]).T
        margins = []
        for lower, upper in ((0, grid.shape), (cloud.min(0), cloud.max(0)), (empty[0], empty[1] + 1)):
            inward = np.stack([centres - lower, upper - centres])
            margins += [*inward[flip, :, up], inward[..., ~is_up].min((0, 2))]
        to_camera = np.linalg.norm(centres[:, None] - grid.poses[:, :3, 3], axis=-1).min(1)
        from_centre = np.linalg.norm(centres - grid.shape / 2, axis=1)
        return [*np.arcsinh(np.array(margins) / 2) / 2, np.log1p(to_camera) - 3, 4 * from_centre / RESOLUTION - 2]


_OTHER_AXES = ((1, 2), (0, 2), (0, 1))


def _continuations(occupancy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each voxel, the largest share of surface among the known voxels of a plane, and of a line, through it."""
    surface = (occupancy == SURFACE).astype(np.float32)
    known = (occupancy <= SURFACE).astype(np.float32)
    planes, lines = np.zeros((2, *occupancy.shape), np.float32)
    for axis in range(3):
        on_line = surface.sum(axis, keepdims=True)
        of_line = known.sum(axis, keepdims=True)
        across = (axis + 1) % 3
        np.maximum(lines, (on_line / (of_line + 2)) ** 2, out=lines)
        on_plane = on_line.sum(across, keepdims=True)
        of_plane = of_line.sum(across, keepdims=True)
        np.maximum(planes, (on_plane / (of_plane + 10)) ** 2, out=planes)
    return planes, lines


def _sample(importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A systematic sample of cells, and how many cells each stands for. That is 0 for those that only fill it up."""
    if np.count_nonzero(importance) <= N_CELLS:
        indices = np.resize(np.argsort(importance == 0, kind="stable"), N_CELLS)
        return indices, (np.arange(N_CELLS) < np.count_nonzero(importance)).astype(float)
    descending = np.sort(importance)[::-1]
    rest = np.cumsum(descending[::-1])[::-1]
    certain = (rest[:N_CELLS] / (N_CELLS - np.arange(N_CELLS))).min()  # cells of this importance or more are all taken
    chances = (importance / certain).clip(max=1)
    indices = np.searchsorted(np.cumsum(chances), np.arange(N_CELLS) + 0.5)
    return indices, 1 / chances[indices]


@kernel
def _add_voxels(
    occupancy: np.ndarray,
    distances: np.ndarray,
    nearness: np.ndarray,
    density: np.ndarray,
    planes: np.ndarray,
    lines: np.ndarray,
    kinds: np.ndarray,
    errors: np.ndarray,
    unknown: np.ndarray,
) -> None:
    """Add up each cell's voxels of each kind, its error under each prior, and two weighted sums over unknown voxels.

    Those sums are of 1, the offset from the cell's centre, the direction to empty neighbours, and the distance to the
    cloud. A piece of surface adds its squared distance from the cloud to the error.
    """
    nx, ny, nz = occupancy.shape
    for i in range(nx):
        for j in range(ny):
            for k in range(nz):
                kind = occupancy[i, j, k]
                a = i // SIDE
                b = j // SIDE
                c = k // SIDE
                kinds[a, b, c, kind] += 1
                if kind == SURFACE:
                    errors[a, b, c, 0] += 0.3 / max(density[i, j, k], 0.5)
                if kind <= SURFACE:
                    continue
                sides = (
                    occupancy[max(i - 1, 0), j, k] == EMPTY,
                    occupancy[i, max(j - 1, 0), k] == EMPTY,
                    occupancy[i, j, max(k - 1, 0)] == EMPTY,
                    occupancy[min(i + 1, nx - 1), j, k] == EMPTY,
                    occupancy[i, min(j + 1, ny - 1), k] == EMPTY,
                    occupancy[i, j, min(k + 1, nz - 1)] == EMPTY,
                )
                is_open = sides[0] | sides[1] | sides[2] | sides[3] | sides[4] | sides[5]
                gap = distances[i, j, k]
                near = nearness[i, j, k]
                hidden = kind == HIDDEN
                on_wall = min(i, j, k, nx - 1 - i, ny - 1 - j, nz - 1 - k) <= 1
                opposite = nearness[nx - 1 - i, ny - 1 - j, nz - 1 - k] ** 4
                chances = (near**3, near * hidden, hidden & is_open, hidden, kind == UNSEEN, on_wall)
                error = gap * gap
                errors[a, b, c, 1] += error * chances[0]
                errors[a, b, c, 2] += error * chances[1]
                errors[a, b, c, 3] += error * chances[2]
                errors[a, b, c, 4] += error * chances[3]
                errors[a, b, c, 5] += error * chances[4]
                errors[a, b, c, 6] += error * chances[5]
                errors[a, b, c, 7] += error * planes[i, j, k]
                errors[a, b, c, 8] += error * lines[i, j, k]
                errors[a, b, c, 9] += error * opposite
                x = i % SIDE - (SIDE - 1) / 2
                y = j % SIDE - (SIDE - 1) / 2
                z = k % SIDE - (SIDE - 1) / 2
                dx = float(sides[3] - sides[0])
                dy = float(sides[4] - sides[1])
                dz = float(sides[5] - sides[2])
                terms = (1.0, x, y, z, dx, dy, dz, np.float64(gap))
                near_weight = error * near**3 * (0.05 + is_open)
                far_weight = error * (0.3 + on_wall)
                for n in range(8):
                    unknown[a, b, c, 0, n] += near_weight * terms[n]
                    unknown[a, b, c, 1, n] += far_weight * terms[n]


@kernel
def _add_points(points: np.ndarray, sightlines: np.ndarray, weights: np.ndarray, moments: np.ndarray) -> None:
    """Add up each cell's outer products of (1, offset from its centre, direction to the camera)."""
    for n in range(len(points)):
        a = int(points[n, 0] / SIDE)
        b = int(points[n, 1] / SIDE)
        c = int(points[n, 2] / SIDE)
        x = points[n, 0] / SIDE - a - 0.5
        y = points[n, 1] / SIDE - b - 0.5
        z = points[n, 2] / SIDE - c - 0.5
        dx = sightlines[n, 0]
        dy = sightlines[n, 1]
        dz = sightlines[n, 2]
        length = np.sqrt(dx * dx + dy * dy + dz * dz)
        terms = (1.0, 2 * x, 2 * y, 2 * z, dx / length, dy / length, dz / length)
        for i in range(7):
            for j in range(7):
                moments[a, b, c, i, j] += weights[n] * terms[i] * terms[j]
