"""How each candidate would see each patch of the cloud, and each cell of the volume."""

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.scenes.cameras.pinhole import normalize
from lightning_coral.nbv.scenes.cameras.sensor import Sensor
from lightning_coral.nbv.scorer.cells import SIDE, Cells
from lightning_coral.nbv.scorer.occupancy import FOCAL, OccupancyGrid, PointStatistics
from lightning_coral.nbv.scorer.voxel_kernels import HIDDEN, SURFACE, UNSEEN, count_crossed

N_PATCHES = 128
N_PATCH_FEATURES = 13
N_SIGHT_FEATURES = 30
_PATCH_RADIUS = 2.0  # voxels
_ROWS = 9
_COLUMNS = 12


class _Sightlines:
    """The lines from P places in the grid to C cameras. All results are `[C, P]`."""

    def __init__(self, grid: OccupancyGrid, places: np.ndarray, poses: np.ndarray, sensor: Sensor, dtype: type) -> None:
        self._grid = grid
        self._eyes = poses[:, :3, 3].copy()
        self._dtype = dtype
        lines: np.ndarray = (self._eyes[:, None] - places).astype(dtype)
        self.ranges = np.sqrt(np.einsum("cpi,cpi->cp", lines, lines)).clip(min=1)
        self._rays = lines / self.ranges[..., None]
        u, v, depth = np.moveaxis(-self._rays @ (poses[:, :3, :3] @ sensor.intrinsics.T).astype(dtype), -1, 0)
        u = (u / depth.clip(min=1e-6) + 0.5) / sensor.width
        v = (v / depth.clip(min=1e-6) + 0.5) / sensor.height
        self.off_centre = np.where(depth > 0, np.maximum(abs(2 * u - 1), abs(2 * v - 1)), np.inf)  # 1 at the border
        beyond = depth - grid.max_depth / self.ranges  # the range is one more border
        self.off_centre = np.maximum(self.off_centre, 1 + 4 * beyond)

    def along(self, vectors: np.ndarray) -> np.ndarray:
        return np.einsum("cpi,pi->cp", self._rays, vectors.astype(self._dtype))

    def between(self, matrices: np.ndarray) -> np.ndarray:
        return np.einsum("pci,cpi->cp", self._rays.swapaxes(0, 1) @ matrices.astype(self._dtype), self._rays)

    def crossed(self, starts: np.ndarray) -> np.ndarray:
        """The logarithms of how many surface, hidden and unseen voxels lie on the way from `starts`, `[3, C, P]`."""
        counts = np.zeros((*self.ranges.shape, 4), np.float32)
        count_crossed(self._grid.occupancy, np.ascontiguousarray(starts), self._eyes, counts)
        return np.log1p(np.moveaxis(counts[..., [SURFACE, HIDDEN, UNSEEN]], -1, 0))


def patch_features(grid: OccupancyGrid, poses: np.ndarray, sensor: Sensor) -> tuple[np.ndarray, np.ndarray]:
    """Features `[C, N_PATCHES, N_PATCH_FEATURES]` of evenly spread patches of the cloud, and a summary of them all.

    Once the large holes are closed, and on thin objects from the start, most of the error lies in gaps smaller than a
    voxel. A view then helps by adding points where they are sparse, at an edge, or on the far side of a sheet.
    """
    cloud = grid.points.T.copy()
    centres = np.empty((N_PATCHES, 3))
    gaps = np.full(len(grid.points), np.inf)
    _sample_farthest_points(cloud, centres, gaps)
    moments = np.zeros((N_PATCHES, 7, 7))
    _add_moments(cloud, normalize(grid.sightlines), grid.weights, centres, moments)
    patches = PointStatistics(moments)
    lines = _Sightlines(grid, centres, poses, sensor, np.float64)
    features = [
        (5.5 - 5 * lines.off_centre).clip(0, 1),  # 1 in the image, and 0 outside
        2 * np.log(FOCAL / lines.ranges) - 0.7,  # the density of the new points
        np.log(patches.density) - 3,  # and that of the old ones
        2 * lines.along(patches.seen_from),
        3 * lines.between(patches.seen_along) - 1,
        3 * np.linalg.norm(patches.seen_from, axis=1) - 2,  # low where both sides have been seen
        5 * lines.along(patches.offset),
        5 * np.linalg.norm(patches.offset, axis=1) - 1,  # high at the cloud's edge
        10 * lines.between(patches.spread) - 1,  # high at a grazing angle
        10 * patches.spread.trace(axis1=1, axis2=2) - 3,
        *lines.crossed(centres) - 0.7,
    ]
    squared_range = (grid.sightlines**2).sum(1).mean()  # sensor noise grows with it
    sizes = [gaps.max() + 0.1, grid.weights.sum(), (1 / patches.density).mean(), squared_range]
    summary = np.append(np.log(sizes), np.log(patches.density).mean())
    return np.stack(np.broadcast_arrays(*features), axis=-1, dtype=np.float32), summary


def cell_features(cells: Cells, poses: np.ndarray, sensor: Sensor, seen: np.ndarray) -> np.ndarray:
    """Features `[C, N_CELLS, N_SIGHT_FEATURES]` of about unit size, for poses in the grid's coordinates.

    `seen` `[C, N_CELLS, 8]` is the share of each cell's error that is in sight under each of the `SurfacePriors`.
    """
    points = cells.points
    middle = np.where(points.density[:, None] > 0, cells.centres + points.offset * SIDE / 2, cells.targets[1])
    lines = _Sightlines(cells.grid, middle, poses, sensor, np.float32)
    reach = _distances_to_view(cells, poses, sensor)
    features = [
        ((1 - lines.off_centre) * lines.ranges / (4 * SIDE) + 0.5).clip(0, 1),  # about the cell's share in the image
        1 / (0.5 + lines.off_centre),
        np.log(FOCAL / lines.ranges) - 1,  # the density of the new points
        2 * lines.along(points.seen_from),
        2 * lines.between(points.seen_along),
        2 * lines.along(points.offset),
        5 * lines.between(points.spread),  # high at a grazing angle
        lines.along(cells.targets[0] - middle),
        *(2 * lines.along(opening) for opening in cells.openings),
        *lines.crossed(middle) / 2,
        *lines.crossed(cells.targets[0]) / 2,
        *np.log1p(reach) / 4,
        *(1 - reach / (cells.gaps[1] ** 2 + 1).astype(np.float32)).clip(min=0),  # the share of the error removed
        *np.moveaxis(np.sqrt(seen.clip(max=4), dtype=np.float32), -1, 0),
    ]
    return np.stack(features, axis=-1, dtype=np.float32)


def _distances_to_view(cells: Cells, poses: np.ndarray, sensor: Sensor) -> np.ndarray:
    """The squared distance from each cell's unknown part to each candidate's nearest point, `[3, C, N_CELLS]`.

    The three guesses at those points are that rays go on to known surface or the volume's side, that hidden space
    stops them too, and that they may end anywhere on their way.
    """
    rays = sensor.rays(_ROWS, _COLUMNS)
    rays, lengths = rays @ poses[:, :3, :3].mT, cells.grid.max_depth / rays[:, 2]
    distances = np.full((3, len(poses), len(cells.centres)), 1e4, np.float32)
    targets = np.ascontiguousarray(cells.targets[1].T, np.float32)
    _cast(cells.grid.occupancy, poses[:, :3, 3].copy(), rays, lengths, targets, distances)
    return distances


@kernel
def _cast(
    occupancy: np.ndarray,
    eyes: np.ndarray,
    rays: np.ndarray,
    lengths: np.ndarray,
    targets: np.ndarray,
    distances: np.ndarray,
) -> None:
    """March along `rays` `[C, R, 3]`, and lower the three `distances` of the `targets` `[3, N]` for each."""
    xs = targets[0]
    ys = targets[1]
    zs = targets[2]
    for camera in range(len(eyes)):
        x = np.float32(eyes[camera, 0])
        y = np.float32(eyes[camera, 1])
        z = np.float32(eyes[camera, 2])
        to_end = distances[0, camera]
        to_hidden = distances[1, camera]
        to_ray = distances[2, camera]
        for ray in range(rays.shape[1]):
            near = 0.0
            far = lengths[ray]
            for axis in range(3):
                start = eyes[camera, axis]
                step = rays[camera, ray, axis] or 1e-12
                a = (1e-3 - start) / step
                b = (occupancy.shape[axis] - 1e-3 - start) / step
                near = max(near, min(a, b))
                far = min(far, max(a, b))
            if near >= far:
                continue
            dx = rays[camera, ray, 0]
            dy = rays[camera, ray, 1]
            dz = rays[camera, ray, 2]
            t = near + 0.5
            first_hidden = np.inf
            while t < far - 1:
                at = eyes[camera, 0] + t * dx, eyes[camera, 1] + t * dy, eyes[camera, 2] + t * dz
                kind = occupancy[np.uint32(at[0]), np.uint32(at[1]), np.uint32(at[2])]
                if kind == SURFACE:
                    break
                if kind == HIDDEN:
                    first_hidden = min(first_hidden, t)
                t += 1
            stop = 1e4 if t >= lengths[ray] - 1 else t  # a ray that runs out of range gives no point
            end = np.float32(stop)
            hidden = np.float32(min(stop, first_hidden))
            begin = np.float32(near)
            last = np.float32(t)
            ux = np.float32(dx)
            uy = np.float32(dy)
            uz = np.float32(dz)
            for n in range(len(xs)):
                ox = xs[n] - x
                oy = ys[n] - y
                oz = zs[n] - z
                along = ox * ux + oy * uy + oz * uz
                across = max(ox * ox + oy * oy + oz * oz - along * along, np.float32(0))
                beyond = along - min(max(along, begin), last)
                to_end[n] = min(to_end[n], across + (along - end) * (along - end))
                to_hidden[n] = min(to_hidden[n], across + (along - hidden) * (along - hidden))
                to_ray[n] = min(to_ray[n], across + beyond * beyond)


@kernel
def _sample_farthest_points(cloud: np.ndarray, centres: np.ndarray, gaps: np.ndarray) -> None:
    """Farthest point sampling of `cloud` `[3, N]`. `gaps` starts at inf and ends as squared distances to `centres`."""
    xs = cloud[0]
    ys = cloud[1]
    zs = cloud[2]
    for patch in range(len(centres)):
        farthest = 0
        widest = -1.0
        for n in range(len(gaps)):
            if gaps[n] > widest:
                farthest = n
                widest = gaps[n]
        x = xs[farthest]
        y = ys[farthest]
        z = zs[farthest]
        centres[patch, 0] = x
        centres[patch, 1] = y
        centres[patch, 2] = z
        for n in range(len(gaps)):
            gaps[n] = min(gaps[n], (xs[n] - x) ** 2 + (ys[n] - y) ** 2 + (zs[n] - z) ** 2)


@kernel
def _add_moments(
    cloud: np.ndarray, directions: np.ndarray, weights: np.ndarray, centres: np.ndarray, moments: np.ndarray
) -> None:
    xs = cloud[0]
    ys = cloud[1]
    zs = cloud[2]
    for patch in range(len(centres)):
        x = centres[patch, 0]
        y = centres[patch, 1]
        z = centres[patch, 2]
        for n in range(len(xs)):
            dx = (xs[n] - x) / _PATCH_RADIUS
            dy = (ys[n] - y) / _PATCH_RADIUS
            dz = (zs[n] - z) / _PATCH_RADIUS
            nearness = 1 - dx * dx - dy * dy - dz * dz
            if nearness > 0:
                terms = (1.0, dx, dy, dz, directions[n, 0], directions[n, 1], directions[n, 2])
                for i in range(7):
                    for j in range(7):
                        moments[patch, i, j] += weights[n] * nearness * terms[i] * terms[j]
