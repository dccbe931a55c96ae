"""Kernels that measure how near a point or a path comes to blocked voxels, which count as whole cubes.

Coordinates are in voxels. A voxel is blocked if its state is at least `level`.
"""

import math

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.scanning.evidence_map import FREE, SURFACE

STEP = 0.5  # between the points at which a path is tested
_LEAVING = 0.3  # the share of its way by which a sphere that starts too near to something must get farther from it
_FAR = 10_000

Sphere = tuple[float, float, float, float, float]  # the centre, and the radii for unknown voxels and for surfaces


def gaps_round(states: np.ndarray, point: np.ndarray, radius: float) -> tuple[float, float]:
    """From a point to the nearest unknown voxel and to the nearest surface, but no more than `radius`."""
    point = point.clip(0, states.shape)
    first = np.floor(point - radius).astype(int).clip(min=0)
    window = states[tuple(map(slice, first, np.ceil(point + radius).astype(int)))]

    def gap(is_counted: np.ndarray) -> float:
        offsets = np.abs(first + np.argwhere(is_counted) + 0.5 - point) - 0.5
        return float(np.linalg.norm(offsets.clip(min=0), axis=1).min(initial=radius))

    return gap((window > FREE) & (window < SURFACE)), gap(window >= SURFACE)


@kernel
def touched_voxels(
    states: np.ndarray, level: int, path: np.ndarray, radius: float, start: Sphere, limit: int
) -> np.ndarray:
    """The first `limit` blocked voxels that a sphere touches along a path `[N, 3]`, as rows (length, i, j, k).

    Near to `start`, the sphere is smaller: it has the radii given there, and grows to `radius` as it moves away.
    """
    found = np.empty((limit, 4))
    count = 0
    before = (0.0, 0.0, 0.0, 0.0, 0.0)
    travelled = 0.0
    for leg in range(len(path) - 1):
        dx = path[leg + 1, 0] - path[leg, 0]
        dy = path[leg + 1, 1] - path[leg, 1]
        dz = path[leg + 1, 2] - path[leg, 2]
        length = math.sqrt(dx * dx + dy * dy + dz * dz)
        steps = int(length / STEP) + 1
        for step in range(steps + 1):
            x = path[leg, 0] + dx * step / steps
            y = path[leg, 1] + dy * step / steps
            z = path[leg, 2] + dz * step / steps
            growth = _LEAVING * math.sqrt((x - start[0]) ** 2 + (y - start[1]) ** 2 + (z - start[2]) ** 2)
            sphere = _in_map(states, (x, y, z, min(start[3] + growth, radius), min(start[4] + growth, radius)))

            added = _add_touched(states, level, sphere, before, found[count:])
            found[count : count + added, 0] = travelled + length * step / steps
            count += added
            if count == limit:
                return found
            before = sphere
        travelled += length
    return found[:count]


@kernel
def are_clear(states: np.ndarray, level: int, points: np.ndarray, radius: float) -> np.ndarray:
    """Whether spheres round points `[N, 3]` touch no blocked voxel."""
    found = np.empty((1, 4))
    is_clear = np.empty(len(points), np.bool_)
    for n in range(len(points)):
        sphere = _in_map(states, (points[n, 0], points[n, 1], points[n, 2], radius, radius))
        is_clear[n] = not _add_touched(states, level, sphere, (0.0, 0.0, 0.0, 0.0, 0.0), found)
    return is_clear


def lattice_distances(states: np.ndarray, level: int, first: np.ndarray, stride: int, reach: float) -> np.ndarray:
    """From every `stride`-th voxel's centre to the nearest blocked voxel. Beyond `reach` they are too large."""
    squared = (states < level) * np.uint16(_FAR)  # in half voxels
    for axis in range(3):
        shape = squared.shape
        squared = squared.reshape(int(np.prod(shape[:axis])), shape[axis], -1)
        squared = _distance_pass(squared, first[axis], stride, int(reach + 0.5))
        squared = squared.reshape(*shape[:axis], -1, *shape[axis + 1 :])
    return np.sqrt(squared, dtype=np.float64) / 2


@kernel
def _distance_pass(squared: np.ndarray, first: int, stride: int, reach: int) -> np.ndarray:
    """One pass of a separable distance transform along the middle axis, for every `stride`-th entry of it."""
    centres = range(first, squared.shape[1], stride)
    result = np.full((len(squared), len(centres), squared.shape[2]), _FAR, np.uint16)
    for i in range(len(squared)):
        for j, centre in enumerate(centres):
            for other in range(max(centre - reach, 0), min(centre + reach + 1, squared.shape[1])):
                gap = np.uint16(max(2 * abs(other - centre) - 1, 0) ** 2)
                for k in range(squared.shape[2]):
                    result[i, j, k] = min(result[i, j, k], np.uint16(squared[i, other, k] + gap))
    return result


@kernel
def _in_map(states: np.ndarray, sphere: Sphere) -> Sphere:
    """A sphere beyond the map moves to its side, where the points from out there have collected."""
    x = min(max(sphere[0], 0.0), states.shape[0])
    y = min(max(sphere[1], 0.0), states.shape[1])
    z = min(max(sphere[2], 0.0), states.shape[2])
    return x, y, z, sphere[3], sphere[4]


@kernel
def _add_touched(states: np.ndarray, level: int, sphere: Sphere, before: Sphere, found: np.ndarray) -> int:
    """List the blocked voxels that a sphere touches and the one `before` it did not, and return their number."""
    x, y, z = sphere[:3]
    reach = max(sphere[3], sphere[4])
    count = 0
    for i in range(max(int(x - reach), 0), min(int(x + reach) + 1, states.shape[0])):
        for j in range(max(int(y - reach), 0), min(int(y + reach) + 1, states.shape[1])):
            for k in range(max(int(z - reach), 0), min(int(z + reach) + 1, states.shape[2])):
                state = states[i, j, k]
                if state >= level and _touches(sphere, i, j, k, state) and not _touches(before, i, j, k, state):
                    found[count, 1] = i
                    found[count, 2] = j
                    found[count, 3] = k
                    count += 1
                    if count == len(found):
                        return count
    return count


@kernel
def _touches(sphere: Sphere, i: int, j: int, k: int, state: int) -> bool:
    x, y, z = sphere[:3]
    radius = sphere[4] if state >= SURFACE else sphere[3]
    squared_gap = max(i - x, x - i - 1, 0.0) ** 2 + max(j - y, y - j - 1, 0.0) ** 2 + max(k - z, z - k - 1, 0.0) ** 2
    return squared_gap < radius**2 - 1e-6
