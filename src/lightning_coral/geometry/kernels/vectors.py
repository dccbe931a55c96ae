"""Three-dimensional vectors as tuples, whose components are scalars or `Lanes`."""

from typing import TypeAlias

import numpy as np

from lightning_coral.geometry.kernels.jit import inline
from lightning_coral.geometry.kernels.simd import Lanes, load, maximum, store, where

Vector: TypeAlias = tuple[Lanes, Lanes, Lanes]


@inline
def load_vector(array: np.ndarray, block: int, row: int) -> Vector:
    return load(array, (block, row)), load(array, (block, row + 1)), load(array, (block, row + 2))


@inline
def store_vector(array: np.ndarray, block: int, row: int, a: Vector) -> None:
    store(array, (block, row), a[0])
    store(array, (block, row + 1), a[1])
    store(array, (block, row + 2), a[2])


@inline
def choose(mask: int, a: Vector, b: Vector) -> Vector:
    return where(mask, a[0], b[0]), where(mask, a[1], b[1]), where(mask, a[2], b[2])


@inline
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def scale(a: Vector, factor: Lanes) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def box_distance(lower: Vector, upper: Vector, other_lower: Vector, other_upper: Vector) -> Lanes:
    """The squared gap between two boxes. A point is a box with equal corners."""
    x = maximum(maximum(lower[0] - other_upper[0], other_lower[0] - upper[0]), 0.0)
    y = maximum(maximum(lower[1] - other_upper[1], other_lower[1] - upper[1]), 0.0)
    z = maximum(maximum(lower[2] - other_upper[2], other_lower[2] - upper[2]), 0.0)
    return x * x + y * y + z * z
