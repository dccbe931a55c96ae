"""The exact distance from a point to eight triangles at once.

Each triangle is held in an orthonormal frame of its own, in which its corners are `(0, 0)`, `(base, 0)` and
`(apex, height)`, with the longest edge as the base. The usual barycentric formulas divide by the area and lose every
digit on a sliver. Here a sliver is only a small `height`, and a segment or a point needs no case and no tolerance.
"""

from typing import NamedTuple

import numpy as np

from lightning_coral.geometry.kernels.jit import inline, kernel
from lightning_coral.geometry.kernels.simd import WIDTH, Lanes, maximum, minimum, splat, sqrt, store, where
from lightning_coral.geometry.kernels.vectors import (
    Vector,
    choose,
    cross,
    dot,
    load_vector,
    scale,
    store_vector,
    subtract,
)

# The rows of a leaf in the packed array.
ORIGIN = 0
X_AXIS = 3
Y_AXIS = 6
BASE = 9
APEX = 10
HEIGHT = 11
FRAME_ROWS = 12

_SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)


class Triangles(NamedTuple):
    origin: Vector
    x_axis: Vector
    y_axis: Vector
    z_axis: Vector
    base: Lanes
    apex: Lanes
    height: Lanes


@kernel
def gather_corners(vertices: np.ndarray, items: np.ndarray, members: np.ndarray, corners: np.ndarray) -> None:
    """Fill `corners [leaves, 3 * corners of an item, WIDTH]`. Spare lanes repeat their leaf's first item."""
    for leaf in range(len(members)):
        for i in range(WIDTH):
            item = members[leaf, i] if members[leaf, i] >= 0 else members[leaf, 0]
            for corner in range(items.shape[1]):
                for axis in range(3):
                    corners[leaf, 3 * corner + axis, i] = vertices[items[item, corner], axis]


@inline
def _unit(a: Vector, fallback: Vector) -> Vector:
    squared = dot(a, a)
    return choose(squared > _SMALLEST_NORMAL, scale(a, 1.0 / sqrt(squared)), fallback)


@kernel
def pack_frames(corners: np.ndarray, frames: np.ndarray) -> None:
    """Turn `corners [leaves, 9, WIDTH]` into `frames [leaves, FRAME_ROWS, WIDTH]`."""
    zero = splat(0.0)
    one = splat(1.0)
    for leaf in range(len(corners)):
        a = load_vector(corners, leaf, 0)
        b = load_vector(corners, leaf, 3)
        c = load_vector(corners, leaf, 6)
        ab = subtract(b, a)
        bc = subtract(c, b)
        ca = subtract(a, c)
        from_b = dot(bc, bc) > dot(ab, ab)
        from_c = dot(ca, ca) > maximum(dot(ab, ab), dot(bc, bc))
        origin = choose(from_c, c, choose(from_b, b, a))
        base = choose(from_c, ca, choose(from_b, bc, ab))
        apex = subtract(choose(from_c, b, choose(from_b, a, c)), origin)

        x = _unit(base, (one, zero, zero))
        # Any perpendicular serves a triangle that has no height.
        spare = choose(x[0] * x[0] > 0.5, (zero - x[1], x[0], zero), (zero, zero - x[2], x[1]))
        spare = _unit(spare, spare)
        # On a sliver the first product is mostly rounding error. The second is perpendicular to x all the same.
        y = cross(_unit(cross(x, apex), spare), x)
        y = _unit(choose(dot(y, y) > 0.25, y, spare), spare)

        store_vector(frames, leaf, ORIGIN, origin)
        store_vector(frames, leaf, X_AXIS, x)
        store_vector(frames, leaf, Y_AXIS, y)
        store(frames, (leaf, BASE), dot(base, x))
        store(frames, (leaf, APEX), minimum(maximum(dot(apex, x), 0.0), dot(base, x)))
        store(frames, (leaf, HEIGHT), maximum(dot(apex, y), 0.0))


@inline
def load_triangles(frames: np.ndarray, leaf: int) -> Triangles:
    x = load_vector(frames, leaf, X_AXIS)
    y = load_vector(frames, leaf, Y_AXIS)
    base, apex, height = load_vector(frames, leaf, BASE)
    return Triangles(load_vector(frames, leaf, ORIGIN), x, y, cross(x, y), base, apex, height)


@inline
def triangle_distance(triangles: Triangles, point: Vector) -> Lanes:
    """The squared distance from the point to each triangle."""
    offset = subtract(point, triangles.origin)
    x = dot(offset, triangles.x_axis)
    y = dot(offset, triangles.y_axis)
    z = dot(offset, triangles.z_axis)
    # Neither angle at the base is obtuse, so one edge is certain to be the nearest: the base for a point below it,
    # else the side on the point's side of the apex. Mirroring makes that edge run from (0, 0) to (run, rise).
    mirrored = x > triangles.apex
    below = y <= 0.0
    x = where(mirrored, triangles.base - x, x)
    run = where(below, triangles.base, where(mirrored, triangles.base - triangles.apex, triangles.apex))
    rise = where(below, 0.0, triangles.height)
    along = minimum(maximum((x * run + y * rise) / (run * run + rise * rise), 0.0), 1.0)  # 0 / 0 becomes 0.
    dx = x - along * run
    dy = y - along * rise
    inside = (y * run < x * rise) & ~below
    return where(inside, 0.0, dx * dx + dy * dy) + z * z
