"""Kernels that measure how near a point or a path comes to blocked voxels, which count as whole cubes.

Coordinates are in voxels. A voxel is blocked if its state is at least `level`.
"""

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel

STEP = 0.5  # between the points at which a path is tested
_FAR = 10_000


@kernel
def touched_voxels(
    states: np.ndarray, level: int, path: np.ndarray, radius: float, escape: np.ndarray, limit: int
) -> np.ndarray:
    """The first `limit` blocked voxels that a ball touches along a path `[N, 3]`, as rows (length, i, j, k).

    A voxel that is already too near to the point `escape` counts only if the path comes nearer still.
    """
    found = np.empty((limit, 4))
    count = 0
    before = escape
    travelled = 0.0
    for leg in range(len(path) - 1):
        length = np.sqrt(((path[leg + 1] - path[leg]) ** 2).sum())
        steps = int(length / STEP) + 1
        for step in range(steps + 1):
            point = path[leg] + (path[leg + 1] - path[leg]) * (step / steps)
            added = _add_touched(states, level, point, radius, escape, before, found[count:])
            found[count : count + added, 0] = travelled + length * step / steps
            count += added
            if count == limit:
                return found
            before = point
        travelled += length
    return found[:count]


@kernel
def are_clear(states: np.ndarray, level: int, points: np.ndarray, radius: float) -> np.ndarray:
    """Whether balls round points `[N, 3]` touch no blocked voxel."""
    nowhere = np.full(3, np.inf)
    found = np.empty((1, 4))
    is_clear = np.empty(len(points), np.bool_)
    for n in range(len(points)):
        is_clear[n] = not _add_touched(states, level, points[n], radius, nowhere, nowhere, found)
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
def _add_touched(
    states: np.ndarray,
    level: int,
    point: np.ndarray,
    radius: float,
    escape: np.ndarray,
    before: np.ndarray,
    found: np.ndarray,
) -> int:
    """List the blocked voxels that a ball touches at `point` and did not touch at `before`, and return their number."""
    x = min(max(point[0], 0.0), states.shape[0])  # a point beyond the map meets what has collected on its side
    y = min(max(point[1], 0.0), states.shape[1])
    z = min(max(point[2], 0.0), states.shape[2])
    count = 0
    for i in range(max(int(x - radius), 0), min(int(x + radius) + 1, states.shape[0])):
        for j in range(max(int(y - radius), 0), min(int(y + radius) + 1, states.shape[1])):
            for k in range(max(int(z - radius), 0), min(int(z + radius) + 1, states.shape[2])):
                if states[i, j, k] < level:
                    continue
                least = min(radius**2, _squared_gap(escape[0], escape[1], escape[2], i, j, k) - 1e-6)
                if _squared_gap(x, y, z, i, j, k) < least <= _squared_gap(before[0], before[1], before[2], i, j, k):
                    found[count, 1] = i
                    found[count, 2] = j
                    found[count, 3] = k
                    count += 1
                    if count == len(found):
                        return count
    return count


@kernel
def _squared_gap(x: float, y: float, z: float, i: int, j: int, k: int) -> float:
    """From a point to a voxel."""
    return max(i - x, x - i - 1, 0.0) ** 2 + max(j - y, y - j - 1, 0.0) ** 2 + max(k - z, z - k - 1, 0.0) ** 2
