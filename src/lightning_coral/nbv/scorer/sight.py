"""How each candidate would see each cell."""

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.scenes.sensor import Sensor
from lightning_coral.nbv.scorer.cells import SIDE, Cells
from lightning_coral.nbv.scorer.occupancy import FOCAL
from lightning_coral.nbv.scorer.voxel_kernels import HIDDEN, SURFACE, UNSEEN, count_crossed

N_SIGHT_FEATURES = 30
_ROWS, _COLUMNS = 9, 12


def sight_features(cells: Cells, poses: np.ndarray, sensor: Sensor, seen: np.ndarray) -> np.ndarray:
    """Features `[C, N_CELLS, N_SIGHT_FEATURES]` of about unit size, for poses in the grid's coordinates.

    `seen` `[C, N_CELLS, 8]` is the share of each cell's error that is in sight under each of the `SurfacePriors`.
    """
    eyes = poses[:, :3, 3].copy()
    surface = cells.centres + cells.offset * SIDE / 2
    middle = np.where(cells.density[:, None] > 0, surface, cells.targets[1])
    lines = (eyes[:, None] - middle).astype(np.float32)
    ranges = np.sqrt(np.einsum("cpi,cpi->cp", lines, lines)).clip(min=1)
    rays = lines / ranges[..., None]
    u, v, depth = np.moveaxis(-rays @ (poses[:, :3, :3] @ sensor.intrinsics.T).astype(np.float32), -1, 0)
    u, v = (u / depth.clip(min=1e-6) + 0.5) / sensor.width, (v / depth.clip(min=1e-6) + 0.5) / sensor.height
    off_centre = np.where(depth > 0, np.maximum(abs(2 * u - 1), abs(2 * v - 1)), np.inf)

    def along(vectors: np.ndarray) -> np.ndarray:
        return np.einsum("cpi,pi->cp", rays, vectors.astype(np.float32))

    def between(matrices: np.ndarray) -> np.ndarray:
        return np.einsum("pci,cpi->cp", rays.swapaxes(0, 1) @ matrices.astype(np.float32), rays)

    def crossed(starts: np.ndarray) -> np.ndarray:
        counts = np.zeros((*ranges.shape, 4), np.float32)
        count_crossed(cells.grid.occupancy, np.ascontiguousarray(starts), eyes, counts)
        return np.log1p(np.moveaxis(counts[..., [SURFACE, HIDDEN, UNSEEN]], -1, 0)) / 2

    reach = _distances_to_view(cells, poses, sensor)
    features = [
        ((1 - off_centre) * ranges / (4 * SIDE) + 0.5).clip(0, 1),  # about the share of the cell in the image
        1 / (0.5 + off_centre),
        np.log(FOCAL / ranges) - 1,  # the density of the new points
        2 * along(cells.seen_from),
        2 * between(cells.seen_along),
        2 * along(cells.offset),
        5 * between(cells.spread),  # high at a grazing angle
        along(cells.targets[0] - middle),
        *(2 * along(opening) for opening in cells.openings),
        *crossed(middle),
        *crossed(cells.targets[0]),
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
    rays = sensor.rays(_ROWS, _COLUMNS) @ poses[:, :3, :3].mT
    distances = np.full((3, len(poses), len(cells.centres)), 1e4, np.float32)
    targets = np.ascontiguousarray(cells.targets[1].T, np.float32)
    _cast(cells.grid.occupancy, poses[:, :3, 3].copy(), rays, targets, distances)
    return distances


@kernel
def _cast(
    occupancy: np.ndarray, eyes: np.ndarray, rays: np.ndarray, targets: np.ndarray, distances: np.ndarray
) -> None:
    """March along `rays` `[C, R, 3]`, and lower the three `distances` of the `targets` `[3, N]` for each."""
    xs, ys, zs = targets[0], targets[1], targets[2]
    for camera in range(len(eyes)):
        x, y, z = np.float32(eyes[camera, 0]), np.float32(eyes[camera, 1]), np.float32(eyes[camera, 2])
        to_end, to_hidden, to_ray = distances[0, camera], distances[1, camera], distances[2, camera]
        for ray in range(rays.shape[1]):
            near, far = 0.0, np.inf
            for axis in range(3):
                start, step = eyes[camera, axis], rays[camera, ray, axis] or 1e-12
                a, b = (1e-3 - start) / step, (occupancy.shape[axis] - 1e-3 - start) / step
                near, far = max(near, min(a, b)), min(far, max(a, b))
            if near >= far:
                continue
            dx, dy, dz = rays[camera, ray, 0], rays[camera, ray, 1], rays[camera, ray, 2]
            t, first_hidden = near + 0.5, np.inf
            while t < far - 1:
                at = eyes[camera, 0] + t * dx, eyes[camera, 1] + t * dy, eyes[camera, 2] + t * dz
                kind = occupancy[np.uint32(at[0]), np.uint32(at[1]), np.uint32(at[2])]
                if kind == SURFACE:
                    break
                if kind == HIDDEN:
                    first_hidden = min(first_hidden, t)
                t += 1
            end, hidden, begin = np.float32(t), np.float32(min(t, first_hidden)), np.float32(near)
            ux, uy, uz = np.float32(dx), np.float32(dy), np.float32(dz)
            for n in range(len(xs)):
                ox, oy, oz = xs[n] - x, ys[n] - y, zs[n] - z
                along = ox * ux + oy * uy + oz * uz
                across = max(ox * ox + oy * oy + oz * oz - along * along, np.float32(0))
                beyond = along - min(max(along, begin), end)
                to_end[n] = min(to_end[n], across + (along - end) * (along - end))
                to_hidden[n] = min(to_hidden[n], across + (along - hidden) * (along - hidden))
                to_ray[n] = min(to_ray[n], across + beyond * beyond)
