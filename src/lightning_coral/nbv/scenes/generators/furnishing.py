"""Fill one rectangular room with furniture that does not overlap."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from lightning_coral.nbv.scenes.generators import furniture
from lightning_coral.nbv.scenes.generators.primitives import Triangles, bounds, box, join, lathe, place, rod

# How often each kind is chosen on average, and its chance of standing against a wall.
_KINDS = {
    furniture.bed: (0.5, 1.0),
    furniture.chair: (1.0, 0.3),
    furniture.counter: (1.0, 0.85),
    furniture.cupboard: (2.0, 0.95),
    furniture.dining_set: (1.0, 0.1),
    furniture.lamp: (0.7, 0.8),
    furniture.picture: (2.0, 1.0),
    furniture.plant: (0.7, 0.8),
    furniture.shelves: (1.2, 0.9),
    furniture.sofa: (1.5, 0.6),
    furniture.table: (1.5, 0.5),
}


def furnish(rng: Generator, size: np.ndarray, obstacles: Sequence[np.ndarray] = ()) -> Iterator[Triangles]:
    """The contents of the room between the origin and `size`, clear of `obstacles`, which are boxes `[2, 3]`."""
    yield from _fittings(rng, *size)
    taken = list(obstacles)
    area = size[0] * size[1]
    if area > 30 and not taken and rng.random() < 0.4:
        yield (rows := _rows(rng, size))
        taken.append(bounds(rows))

    # Each room favours a few kinds, as a kitchen or a library does.
    kinds = list(_KINDS)
    shares = rng.dirichlet([share for share, _ in _KINDS.values()])
    for index in rng.choice(len(kinds), min(int(3 + area * rng.uniform(0.1, 0.7)), 25), p=shares):
        piece = kinds[index](rng)
        for _ in range(4):
            placed = _anywhere(rng, piece, size, against_wall=rng.random() < _KINDS[kinds[index]][1])
            lower, upper = extent = bounds(placed)
            fits = (lower[:2] > -0.01).all() and (upper < size + 0.01).all()
            if fits and not any(((lower < other[1]) & (other[0] < upper)).all() for other in taken):
                taken.append(extent)
                yield placed
                break


def _anywhere(rng: Generator, piece: Triangles, size: np.ndarray, against_wall: bool) -> Triangles:
    side = rng.integers(4)
    askew = rng.uniform(-0.8, 0.8) if not against_wall and rng.random() < 0.4 else 0
    piece = place(piece, turn=side * np.pi / 2 + askew)
    lower, upper = bounds(piece)
    shares = rng.uniform(0.15, 0.85, 2)
    if against_wall:
        along = np.clip(rng.uniform(-0.15, 1.15), 0.005, 0.995)
        gap = rng.uniform(0.001, 0.015)
        shares = np.array([(along, gap), (1 - gap, along), (along, 1 - gap), (gap, along)][side])
    return place(piece, *(shares * (size - upper + lower)[:2] - lower[:2]))


def _rows(rng: Generator, size: np.ndarray) -> Triangles:
    """The middle of a classroom, a hall, a library or a restaurant."""
    kinds = furniture.desk_and_chair, furniture.chair, furniture.shelves, furniture.dining_set
    piece = kinds[rng.choice(4, p=[0.5, 0.15, 0.15, 0.2])](rng)
    lower, upper = bounds(piece)
    pitch = (upper - lower)[:2] + rng.uniform([0.1, 0.5], [0.9, 1.2])
    counts = (size[:2] * rng.uniform(0.6, 0.85) // pitch).clip(1, 6).astype(int)
    first = (size[:2] - (counts - 1) * pitch - (lower + upper)[:2]) / 2
    return join(*(place(piece, *(first + pitch * cell)) for cell in np.ndindex(*counts)))


def _fittings(rng: Generator, width: float, depth: float, height: float) -> Iterator[Triangles]:
    """A rug, hanging lamps, beams and pillars."""
    if rng.random() < 0.3:
        yield box((width * 0.25, depth * 0.3, 0), (width * 0.75, depth * 0.7, 0.02))
    drop, radius = rng.uniform([0.15, 0.1], [height - 1.8, 0.35])
    shade = (
        lathe([0.02, radius * 0.7, radius], [0, -0.08, -0.25])
        if rng.random() < 0.7
        else box((-0.6, -0.1, -0.08), (0.6, 0.1, 0))
    )
    pendant = join(rod((0, 0, 0), (0, 0, drop), 0.008), shade)
    columns, rows = rng.integers([0, 1], [2 + int(width / 3), 2 + int(depth / 4)])
    for i, j in np.ndindex(columns, rows):
        yield place(pendant, (i + 0.5) * width / columns, (j + 0.5) * depth / rows, height - drop)
    if rng.random() < 0.2:
        for x in np.arange(0.5, width - 0.3, rng.uniform(0.7, 3)):
            yield box((x, 0, height - 0.22), (x + 0.15, depth, height))
    if min(width, depth) > 5 and rng.random() < 0.25:
        for x in np.arange(2.5, width - 1, rng.uniform(3, 5)):
            yield box((x, depth / 2, 0), (x + 0.4, depth / 2 + 0.4, height))
