"""Kernels on a voxel grid. Coordinates are in voxels, so cell (i, j, k) has its centre at (i, j, k) + 0.5."""

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.geometry.kernels.simd import load, splat, store

EMPTY, SURFACE, HIDDEN, UNSEEN = range(4)  # a hidden voxel lies behind a measured point; no pixel covers an unseen one


@kernel
def carve(projection: np.ndarray, depth: np.ndarray, max_depth: float, occupancy: np.ndarray) -> None:
    """Mark the voxels in front of a depth image as empty, and those behind it, unless known better, as hidden."""
    height, width = depth.shape
    for i in range(occupancy.shape[0]):
        for j in range(occupancy.shape[1]):
            u0 = projection[0, 0] * (i + 0.5) + projection[0, 1] * (j + 0.5) + projection[0, 3]
            v0 = projection[1, 0] * (i + 0.5) + projection[1, 1] * (j + 0.5) + projection[1, 3]
            z0 = projection[2, 0] * (i + 0.5) + projection[2, 1] * (j + 0.5) + projection[2, 3]
            for k in range(occupancy.shape[2]):
                if occupancy[i, j, k] == EMPTY:
                    continue
                z = z0 + projection[2, 2] * (k + 0.5)
                column = (u0 + projection[0, 2] * (k + 0.5)) / z + 0.5
                row = (v0 + projection[1, 2] * (k + 0.5)) / z + 0.5
                if 0 < z < max_depth and 0 <= column < width and 0 <= row < height:
                    measured = depth[int(row), int(column)]
                    if measured > 0:
                        occupancy[i, j, k] = EMPTY if z < measured else HIDDEN


@kernel
def distance_transform_pass(squared: np.ndarray, result: np.ndarray) -> None:
    """One pass of the separable squared distance transform, along the first axis of a 2-D array."""
    for i in range(len(squared)):
        row = result[i]
        for j in range(len(squared)):
            other = squared[j]
            gap = np.float32((i - j) ** 2)
            for k in range(len(row)):
                row[k] = min(row[k], other[k] + gap)


@kernel
def composite(
    rows: np.ndarray,
    opacity: np.ndarray,
    value: np.ndarray,
    groups: np.ndarray,
    eyes: np.ndarray,
    rays: np.ndarray,
    lengths: np.ndarray,
    sums: np.ndarray,
    by_group: np.ndarray,
) -> None:
    """Render eight surface priors at once, front to back, along the unit `rays` `[C, R, 3]` with `lengths` `[R]`.

    `rows` gives each voxel's row in `opacity` and `value` `[N, 8]`, or -1. `sums` `[C, 3, 8]` receives the rays that
    were stopped, the area that they cover there, and that area times its value. Unless the rows' `groups` `[N]`
    are empty, the last is also added to `by_group` `[C, G, 8]`.
    """
    for camera in range(len(eyes)):
        x = eyes[camera, 0]
        y = eyes[camera, 1]
        z = eyes[camera, 2]
        count = splat(0.0)
        area = splat(0.0)
        total = splat(0.0)
        for ray in range(rays.shape[1]):
            near = 0.0
            far = lengths[ray]
            for axis in range(3):
                start = eyes[camera, axis]
                step = rays[camera, ray, axis] or 1e-12
                a = -start / step
                b = (rows.shape[axis] - 1e-6 - start) / step
                near = max(near, min(a, b))
                far = min(far, max(a, b))
            dx = rays[camera, ray, 0]
            dy = rays[camera, ray, 1]
            dz = rays[camera, ray, 2]
            light = splat(1.0)
            t = near + 0.5
            while t < far - 0.01 and light > 0.0:
                row = rows[np.uint32(x + t * dx), np.uint32(y + t * dy), np.uint32(z + t * dz)]
                if row >= 0:
                    stopped = light * load(opacity, row)
                    light = light - stopped
                    count = count + stopped
                    area = area + stopped * (t * t)
                    seen = stopped * (t * t) * load(value, row)
                    total = total + seen
                    if len(groups):
                        store(by_group, (camera, groups[row]), load(by_group, (camera, groups[row])) + seen)
                t += 1
        store(sums, (camera, 0), count)
        store(sums, (camera, 1), area)
        store(sums, (camera, 2), total)


@kernel
def count_crossed(occupancy: np.ndarray, starts: np.ndarray, eyes: np.ndarray, counts: np.ndarray) -> None:
    """Add to `counts` `[C, P, 4]` the voxels of each kind between P points of the grid and C cameras."""
    for camera in range(len(eyes)):
        for point in range(len(starts)):
            x = starts[point, 0]
            y = starts[point, 1]
            z = starts[point, 2]
            dx = eyes[camera, 0] - x
            dy = eyes[camera, 1] - y
            dz = eyes[camera, 2] - z
            length = np.sqrt(dx * dx + dy * dy + dz * dz)
            dx = dx / length
            dy = dy / length
            dz = dz / length
            for _ in range(int(length)):
                x = x + dx
                y = y + dy
                z = z + dz
                if not (0 <= x < occupancy.shape[0] and 0 <= y < occupancy.shape[1] and 0 <= z < occupancy.shape[2]):
                    break
                counts[camera, point, occupancy[np.uint32(x), np.uint32(y), np.uint32(z)]] += 1
