"""Fuse a cloud on a voxel grid."""

import numpy as np


def fuse(points: np.ndarray, size: float) -> np.ndarray:
    """The mean of the points in each occupied voxel. The grid has a corner at the origin, whatever the cloud."""
    cells = np.floor(points / size)
    order = np.lexsort(cells.T)
    cells = cells[order]
    starts = np.flatnonzero(np.r_[True, (cells[1:] != cells[:-1]).any(1)])
    return np.add.reduceat(points[order], starts) / np.diff(starts, append=len(points))[:, None]
