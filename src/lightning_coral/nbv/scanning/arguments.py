"""Checks of single numbers, directions and points that a user gives."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_coral.arrays import to_float64, to_numpy
from lightning_coral.nbv.scenes.cameras.pinhole import normalize


def as_number(name: str, value: Any, expected: str, is_valid: Callable[[float], bool]) -> float:
    """One number. `expected` says in words what `is_valid` tests."""
    number = to_numpy(value)
    if number.shape or number.dtype.kind not in "iuf" or not is_valid(float(to_float64(number))):
        raise ValueError(f"`{name}` must be {expected}, got {value!r}.")
    return float(number)


def as_length(name: str, value: Any) -> float:
    """A finite number above 0."""
    return as_number(name, value, "a length above 0", lambda x: 0 < x < math.inf)


def as_direction(name: str, value: Any) -> np.ndarray:
    """A unit vector."""
    vector = np.empty(0) if isinstance(value, str) else to_float64(value)
    if vector.shape != (3,) or not np.isfinite(vector).all() or not vector.any():
        raise ValueError(f"`{name}` must be a direction such as [0, 0, 1], got {value!r}.")
    return normalize(vector)


def as_points(name: str, value: Any) -> np.ndarray:
    """Positions `[..., 3]`. Masked ones become NaN."""
    points = to_float64(value)
    if points.shape == (0,):
        return points.reshape(0, 3)
    if points.shape[-1:] != (3,):
        raise ValueError(f"`{name}` must have the shape [..., 3], got {list(points.shape)}.")
    return points
