"""Simple shapes to build scenes from. Each is an array of triangles' corners, `[T, 3, 3]`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

Triangles: TypeAlias = np.ndarray
Rectangle: TypeAlias = tuple[float, float, float, float]  # left, bottom, right, top

_SQUARE = np.array([[[0, 0], [1, 0], [1, 1]], [[0, 0], [1, 1], [0, 1]]])
_CUBE = np.array([[np.insert(_SQUARE, axis, side, axis=2) for side in (0, 1)] for axis in range(3)])


def join(*parts: Triangles) -> Triangles:
    """All the parts as one shape."""
    return np.concatenate([np.empty((0, 3, 3)), *parts])


def as_indexed(shape: Triangles) -> tuple[np.ndarray, np.ndarray]:
    """The shape as vertices and faces, with three vertices of its own for each face."""
    return shape.reshape(-1, 3), np.arange(3 * len(shape), dtype=np.int64).reshape(-1, 3)


def place(shape: Triangles, x: float = 0, y: float = 0, z: float = 0, turn: float = 0) -> Triangles:
    """The shape turned about z by `turn` radians, and then moved."""
    cos = np.cos(turn)
    sin = np.sin(turn)
    return (shape.reshape(-1, 3) @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]] + [x, y, z]).reshape(-1, 3, 3)


def bounds(shape: Triangles) -> np.ndarray:
    """The lower and upper corners of the shape's box, `[2, 3]`."""
    coordinates = shape.reshape(-1, 3).T.copy()
    return np.array([coordinates.min(1), coordinates.max(1)])


def box(lower: Sequence[float], upper: Sequence[float]) -> Triangles:
    """A closed box between two opposite corners, or a single sheet if it has no thickness."""
    size = np.subtract(upper, lower)
    return (_CUBE.reshape(-1, 3, 3) if size.all() else _CUBE[np.abs(size).argmin(), 0]) * size + lower


def sheet(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Triangles:
    """The surface through a grid of points, whose coordinates broadcast to `[rows, columns]`."""
    grid = np.stack(np.broadcast_arrays(x, y, z), axis=-1)
    quads = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], axis=2)
    return quads[:, :, [0, 1, 2, 0, 2, 3]].reshape(-1, 3, 3)


def lathe(radii: ArrayLike, heights: ArrayLike, sides: int = 12) -> Triangles:
    """A profile swept round the z axis."""
    angles = np.linspace(0, 2 * np.pi, sides + 1)[:, None]
    return sheet(np.cos(angles) * radii, np.sin(angles) * radii, heights)


def rod(start: Sequence[float], end: Sequence[float], radius: float) -> Triangles:
    """A thin, open tube between two points."""
    axis = np.subtract(end, start)
    frame = np.linalg.qr(axis[:, None], mode="complete").Q.T
    return _TUBE @ [frame[1] * radius, frame[2] * radius, axis] + start


def cushion(lower: Sequence[float], upper: Sequence[float]) -> Triangles:
    """A box with well rounded edges."""
    return (_CUSHION + 1) / 2 * np.subtract(upper, lower) + lower


def panel(width: float, height: float, thickness: float, holes: Sequence[Rectangle] = ()) -> Triangles:
    """A slab with holes that lies on z = 0, with a corner at the origin. With no thickness it is a single sheet."""
    outlines = [(0, 0, width, height), *holes]
    xs = np.unique(np.array(outlines)[:, ::2])
    ys = np.unique(np.array(outlines)[:, 1::2])
    parts = [
        box((left, bottom, z), (right, top, z))
        for left, right in pairwise(xs)
        for bottom, top in pairwise(ys)
        if not any(hole[0] <= left < hole[2] and hole[1] <= bottom < hole[3] for hole in holes)
        for z in np.unique([0, thickness])
    ]
    rims = [box((*outline[:2], 0), (*outline[2:], thickness))[:8] for outline in outlines if thickness]
    return join(*parts, *rims)


def subdivide(shape: Triangles, longest: ArrayLike) -> Triangles:
    """Halve triangles until none has an edge longer than `longest`, which is one length or one for each triangle."""
    finished = []
    limits = np.broadcast_to(np.square(longest), len(shape))
    while len(shape):
        edges = (shape[:, [1, 2, 0]] - shape) ** 2
        lengths = edges[..., 0] + edges[..., 1] + edges[..., 2]
        is_long = lengths.max(1) > limits
        finished.append(shape[~is_long])
        a, b, c = shape[np.flatnonzero(is_long), (lengths[is_long].argmax(1) + np.arange(3)[:, None]) % 3]
        shape = join(np.stack([a, (a + b) / 2, c], axis=1), np.stack([(a + b) / 2, b, c], axis=1))
        limits = np.tile(limits[is_long], 2)
    return join(*finished)


_TUBE = lathe([1, 1], [0, 1], sides=6)
_BALL = lathe(np.sin(np.linspace(0, np.pi, 9)), np.cos(np.linspace(0, np.pi, 9)), sides=16)
_CUSHION = _BALL / (_BALL**6).sum(-1, keepdims=True) ** (1 / 6)
