"""Fuse a cloud on a voxel grid."""

import numpy as np

from lightning_coral.geometry.kernels.jit import inline, kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def fuse(points: np.ndarray, size: float) -> np.ndarray:
    """The mean of the points in each occupied voxel. The grid has a corner at the origin, whatever the cloud."""
    # A cell is named by the bits of its float coordinates, which cannot overflow. Adding 0 turns -0 into 0.
    cells = (np.floor(points / size) + 0.0).view(np.uint64)
    numbers = np.empty(len(points), np.int64)
    _number_cells(cells, np.full(1 << (2 * len(points)).bit_length(), -1), numbers)
    return np.stack([np.bincount(numbers, axis) for axis in points.T], 1) / np.bincount(numbers)[:, None]


@kernel
def _number_cells(cells: np.ndarray, table: np.ndarray, numbers: np.ndarray) -> None:
    """Number the distinct rows as they first appear, with a hash table. `np.unique` sorts, and is far slower."""
    count = 0
    for i in range(len(cells)):
        key = np.uint64(0)
        for axis in range(3):
            key ^= cells[i, axis]
            key = (key ^ (key >> np.uint64(32))) * _GOLDEN_RATIO
        slot = np.int64(key >> np.uint64(32)) & (len(table) - 1)
        while table[slot] >= 0 and not _same(cells, i, table[slot]):
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = i
            numbers[i] = count
            count += 1
        else:
            numbers[i] = numbers[table[slot]]


@inline
def _same(cells: np.ndarray, i: int, j: int) -> bool:
    return cells[i, 0] == cells[j, 0] and cells[i, 1] == cells[j, 1] and cells[i, 2] == cells[j, 2]
