"""Generated interiors that vary as modelled and scanned ones do, to train a scorer for rooms without a download."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.scenes.cameras.pinhole import normalize
from lightning_coral.nbv.scenes.generators.furnishing import furnish
from lightning_coral.nbv.scenes.generators.furniture import curtain, railing, stairs
from lightning_coral.nbv.scenes.generators.primitives import (
    Rectangle,
    Triangles,
    as_indexed,
    bounds,
    box,
    join,
    panel,
    place,
    subdivide,
)


def generate_interior(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """One or more furnished rooms on one or two levels, in metres and with z up.

    Most are like an artist's model, with hidden backs and insides, and sometimes without a wall or the ceiling. Some
    are like a scan, and have only the surfaces that can be seen from a few places.

    Args:
        rng: The source of every choice. The same seed gives the same mesh.

    Returns:
        Float64 vertices `[V, 3]` and int64 faces `[F, 3]`. No two faces share a vertex.
    """
    is_scan = rng.random() < 0.15
    if is_scan or rng.random() < 0.82:
        width = _log_uniform(rng, 3.3, 7 if is_scan else 13)
        size = np.array(
            [width, max(width * rng.triangular(0.25, 0.9, 1), 2.2), 2.2 + _log_uniform(rng, 0.15, 0.25 * width)]
        )
        parts = list(_storey(rng, size))
    else:
        size = rng.uniform([4, 2.6, 4.8], [9, 7, 6.8])
        parts = list(_stairwell(rng, size))
    parts += _surroundings(rng, size)

    shape = _rounded(join(*parts))
    if is_scan:
        shape = _scan(rng, subdivide(shape, size[0] / 20), size)
    else:
        longest = [size[0] * _log_uniform(rng, 0.04, 0.2) if rng.random() < 0.3 else np.inf for _ in parts]
        shape = subdivide(shape, np.repeat(longest, [len(part) for part in parts]))
    is_askew = rng.random() < (0.7 if is_scan else 0.12)
    return as_indexed(_rounded(place(shape, turn=(rng.uniform(0, 4) if is_askew else rng.integers(4)) * np.pi / 2)))


def _storey(rng: Generator, size: np.ndarray) -> Iterator[Triangles]:
    """A grid of rooms, most often of one, which may be open to each other. Without its last room it is an L."""
    height = size[2]
    thickness = _thickness(rng)
    xs, ys = (_cuts(rng, length) for length in size[:2])
    rooms = list(np.ndindex(len(xs) - 1, len(ys) - 1))
    if len(rooms) > 3 and rng.random() < 0.7:
        rooms.pop()
    levels = [z for z, chance in ((-thickness, 0.93), (height, 0.85)) if rng.random() < chance]
    slope = rng.uniform(0.1, 0.6) / size[1] if rng.random() < 0.12 else 0

    for i, j in rooms:
        room = np.array([xs[i + 1] - xs[i], ys[j + 1] - ys[j], height])
        shell = [place(panel(room[0], room[1], thickness), z=z) for z in levels]
        for side, neighbour in enumerate([(i, j - 1), (i + 1, j), (i, j + 1), (i - 1, j)]):
            if neighbour not in rooms:
                shell.append(_on_side(_outer_wall(rng, room[side % 2], height, thickness), side, room))
            elif neighbour > (i, j) and rng.random() < 0.7:
                shell.append(_on_side(_inner_wall(rng, room[side % 2], height, thickness), side, room))
        for part in shell:
            part = place(part, xs[i], ys[j])
            part[..., 2] *= 1 + slope * part[..., 1]
            yield part
        yield from (place(piece, xs[i], ys[j]) for piece in furnish(rng, room))


def _stairwell(rng: Generator, size: np.ndarray) -> Iterator[Triangles]:
    """A tall room with one or two flights up to a landing, a gallery or a whole upper floor."""
    length, depth, height = size
    thickness = _thickness(rng)
    level = height * rng.uniform(0.46, 0.54)
    width = rng.uniform(0.85, 1.25)
    yield from (place(panel(length, depth, thickness), z=z) for z in (-thickness, height) if rng.random() < 0.93)
    for side in range(4):
        for bottom, top in pairwise([0, level, height]):
            yield place(_on_side(_outer_wall(rng, size[side % 2], top - bottom, thickness), side, size), z=bottom)

    if length > 5.5 and rng.random() < 0.6:
        end = min(0.8 + level * rng.uniform(1.1, 1.5), length - 1)
        flights = place(stairs(rng, end - 0.8, width, level), 0.8)
        well = width
    else:
        run = rng.uniform(1.7, 2.1)
        end = width + run
        well = min(2 * width + rng.uniform(0.1, 1.5), depth)
        flights = join(
            place(stairs(rng, run, width, level / 2), end, well, turn=np.pi),
            box((0, 0, level / 2 - 0.15), (width, well, level / 2)),
            place(stairs(rng, run, width, level / 2), width, 0, level / 2),
        )
    well = rng.choice([well, rng.uniform(well, depth), depth])
    yield flights
    yield place(panel(length, depth, 0.2, [(0, 0, end, well)]), z=level - 0.2)
    yield railing(rng, (end, width, level), (end, well, level))
    if well < depth:
        yield railing(rng, (0, well, level), (end, well, level))
    yield from furnish(rng, np.array([length, depth, level - 0.2]), [bounds(flights)])
    upstairs = furnish(rng, np.array([length, depth, height - level]), [np.array([(0, 0, 0), (end, well, height)])])
    yield from (place(piece, z=level) for piece in upstairs)


def _outer_wall(rng: Generator, length: float, height: float, thickness: float) -> Triangles:
    """A wall that is plain, has windows or a doorway, or is left out, as for a camera that looks in."""
    kind = rng.choice(["plain", "windows", "doorway", "missing"], p=[0.42, 0.37, 0.16, 0.05])
    if kind == "missing":
        return join()
    if kind == "doorway":
        return _inner_wall(rng, length, height, thickness)
    if kind == "plain":
        return _wall(length, height, thickness, [])
    count = rng.integers(1, 2 + int(length / 3))
    width, sill, top = rng.uniform([0.25, 0.05, 0.75], [0.85, 0.42, 0.95]) * [length / count, height, height]
    lefts = (np.arange(count) + rng.uniform(0.2, 0.8)) * (length / count - width) + np.arange(count) * width
    window = _window(rng, width, sill, top)
    wall = _wall(length, height, thickness, [(left, sill, left + width, top) for left in lefts])
    return join(wall, *(place(window, left) for left in lefts))


def _inner_wall(rng: Generator, length: float, height: float, thickness: float) -> Triangles:
    """A wall with a wide opening, or with a doorway whose door may be shut, ajar or absent."""
    width = 0.9 if rng.random() < 0.65 else length * rng.uniform(0.3, 0.8)
    left = rng.uniform(0.05, 0.95) * (length - width)
    top = min(rng.uniform(2, 2.4), height - 0.1)
    wall = _wall(length, height, thickness, [(left, 0, left + width, top)])
    if width > 0.9 or rng.random() < 0.4:
        return wall
    return join(wall, place(box((0, -0.04, 0), (width, 0, top)), left, turn=max(rng.uniform(-1, 1.8), 0)))


def _wall(length: float, height: float, thickness: float, holes: list[Rectangle]) -> Triangles:
    """A wall along x from the origin, with the room towards +y."""
    return panel(length, height, thickness, holes)[..., [0, 2, 1]] * [1, -1, 1]


def _window(rng: Generator, width: float, sill: float, top: float) -> Triangles:
    """Glazing bars, and perhaps a pane, a blind and curtains."""
    parts = [box((x - 0.025, -0.05, sill), (x + 0.025, 0, top)) for x in np.linspace(0, width, rng.integers(2, 6))]
    parts += [box((0, -0.05, z - 0.025), (width, 0, z + 0.025)) for z in np.linspace(sill, top, rng.integers(2, 5))]
    if rng.random() < 0.5:
        parts.append(box((0, -0.03, sill), (width, -0.03, top)))
    if rng.random() < 0.25:
        parts += [box((0, 0.02, z), (width, 0.06, z)) for z in np.arange(rng.uniform(sill, top), top, 0.05)]
    if rng.random() < 0.35:
        drawn = width * rng.uniform(0.15, 0.55)
        parts += [place(curtain(rng, drawn, top + 0.05), x, 0.14) for x in (-0.1, width + 0.1 - drawn)]
    return join(*parts)


def _on_side(wall: Triangles, side: int, room: np.ndarray) -> Triangles:
    """Move a wall to one of a room's sides, which count anticlockwise from y = 0."""
    return place(wall, room[0] * (side in (1, 2)), room[1] * (side in (2, 3)), turn=side * np.pi / 2)


def _surroundings(rng: Generator, size: np.ndarray) -> Iterator[Triangles]:
    """What artists leave outside, and what loosens the bounding box: a light or a backdrop, a corridor, the ground."""
    if rng.random() < 0.2:
        side = int(rng.integers(4))
        gap, left, right, top = rng.uniform([0.2, -0.1, 0.6, 0.8], [2, 0.4, 1.1, 1.3])
        yield _on_side(box((left * size[side % 2], -gap, 0), (right * size[side % 2], -gap, top * size[2])), side, size)
    if rng.random() < 0.1:
        side = int(rng.integers(4))
        width = rng.uniform(1.2, 2.2)
        corridor = box((0, -width, 0), (size[side % 2] * rng.uniform(0.4, 1.2), 0, min(size[2], 2.8)))
        yield _on_side(corridor[(corridor[..., 1] < 0).any(1)], side, size)
    if rng.random() < 0.06:
        margins = rng.uniform(0, 0.3, (2, 2)) * size[:2]
        yield box((*-margins[0], -0.02), (*size[:2] + margins[1], -0.02))


def _scan(rng: Generator, shape: Triangles, size: np.ndarray) -> Triangles:
    """The triangles that a hand-held sensor sees as it pans over part of a room."""
    surface = Surface(*as_indexed(shape))
    centres = shape.mean(1)
    is_seen = np.zeros(len(shape), bool)
    for heading in rng.uniform(0, 2 * np.pi) + np.linspace(0, rng.uniform(1.5, 6), 12):
        eye = rng.uniform([0.25, 0.25, 1.2], [0.75, 0.75, 1.8]) * [*size[:2], 1]
        forward = normalize(np.array([np.cos(heading), np.sin(heading), rng.uniform(-0.8, 0.1)]))
        in_view = np.flatnonzero(~is_seen & (normalize(centres - eye) @ forward > 0.78))
        is_seen[in_view] = surface.cast(eye, centres[in_view] - eye) > 0.98
    return shape[is_seen]


def _rounded(shape: Triangles) -> Triangles:
    """Snap to 0.06 mm, because sines and matrix products differ in the last bit from one platform to another."""
    return np.round(shape * 2**14) / 2**14 + 0.0  # The sum turns -0 into 0.


def _cuts(rng: Generator, length: float) -> list[float]:
    """The ends of the rooms along one axis."""
    is_divided = length > 4.5 and rng.random() < 0.33
    return [0, rng.uniform(1.6, length - 1.6), length] if is_divided else [0, length]


def _thickness(rng: Generator) -> float:
    return rng.uniform(0.08, 0.3) if rng.random() < 0.35 else 0.0


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()
