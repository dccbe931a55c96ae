"""Paths, as the corners `[N, 3]` between which they run straight."""

import numpy as np


def path_length(path: np.ndarray) -> float:
    """The length of a path."""
    return float(_lengths_to_corners(path)[-1])


def along(path: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The points `[M, 3]` that lie these lengths `[M]` along a path."""
    corners = _lengths_to_corners(path)
    return np.column_stack([np.interp(lengths, corners, coordinates) for coordinates in path.T])


def first_part(path: np.ndarray, length: float) -> np.ndarray:
    """A path up to this length. It has at least two corners."""
    is_passed = _lengths_to_corners(path)[1:-1] < length
    return np.vstack([path[0], path[1:-1][is_passed], along(path, np.array([length]))])


def _lengths_to_corners(path: np.ndarray) -> np.ndarray:
    return np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
