"""Random furniture, in metres. Each piece is built at its height above the floor, with its back towards -y."""

import numpy as np
from numpy.random import Generator

from lightning_coral.nbv.scenes.generators.primitives import Triangles, box, cushion, join, lathe, place, rod, sheet


def clutter(rng: Generator, width: float, depth: float, height: float) -> Triangles:
    """Boxes, bottles, bowls and screens on a surface that starts at x = y = 0."""
    things = []
    for _ in range(rng.poisson(rng.uniform(0, 7) * width * depth)):
        radius = rng.uniform(0.03, 0.15)
        tall = rng.uniform(0.04, 0.4)
        if rng.random() < 0.5:
            thing = lathe(radius * rng.uniform(0.3, 1, 5), np.linspace(0, tall, 5))
        else:
            half = rng.uniform([0.05, 0.01], [0.25, 0.12])
            thing = box((*-half, 0), (*half, tall))
        x, y, turn = rng.uniform(0.2, 0.8, 3) * [width, depth, 10]
        things.append(place(thing, x, y, height, turn))
    return join(*things)


def chair(rng: Generator) -> Triangles:
    """A stool, or a chair with a solid or a slatted back."""
    side, seat, top = rng.uniform([0.38, 0.42, 0.75], [0.55, 0.5, 1.15])
    slats = [rod((x, 0, seat), (x, -0.06, top), 0.015) for x in np.linspace(0, side, 5)]
    backs = [
        [],
        [cushion((0, -0.04, seat + 0.1), (side, 0.04, top))],
        [*slats, box((0, -0.07, top - 0.1), (side, -0.05, top))],
    ]
    return join(_on_legs(rng, side, side, seat), *backs[rng.choice(3, p=[0.2, 0.4, 0.4])])


def table(rng: Generator) -> Triangles:
    """A desk or a coffee table, with things on it."""
    width, depth, height = rng.uniform([0.5, 0.45, 0.35], [1.8, 0.8, 0.9])
    return join(_on_legs(rng, width, depth, height), clutter(rng, width, depth, height))


def dining_set(rng: Generator) -> Triangles:
    """A round or a long table with chairs about it."""
    width = rng.uniform(1, 2.8)
    depth = rng.uniform(0.7, 1.2)
    seat = chair(rng)
    if rng.random() < 0.3:
        radius = depth * 0.6
        stand = lathe([0.3, 0.05, 0.05, radius, radius, 0], [0, 0.05, 0.72, 0.72, 0.75, 0.75], sides=20)
        seat = place(seat, -0.22, -radius - 0.4)
        return join(
            stand, *(place(seat, turn=turn) for turn in np.linspace(0, 6.28, rng.integers(2, 6), endpoint=False))
        )
    row = join(
        *(place(seat, x, rng.uniform(-0.7, -0.2), 0, rng.normal(0, 0.15)) for x in np.arange(0.1, width - 0.5, 0.65))
    )
    return join(
        _on_legs(rng, width, depth, 0.75), clutter(rng, width, depth, 0.75), row, place(row, width, depth, 0, np.pi)
    )


def desk_and_chair(rng: Generator) -> Triangles:
    """One place in a classroom or an office, sometimes with a screen between it and the next."""
    width, depth = rng.uniform([0.6, 0.45], [1.5, 0.75])
    extra = (
        box((0, depth, 0), (width, depth + 0.04, 1.3)) if rng.random() < 0.2 else box((0, 0, 0.6), (width, depth, 0.7))
    )
    return join(_on_legs(rng, width, depth, 0.75), extra, place(chair(rng), width / 2 - 0.22, -0.5))


def sofa(rng: Generator) -> Triangles:
    """An armchair or a sofa, whose cushions hide much of each other."""
    seats = rng.integers(1, 5)
    side, depth, top, gap = rng.uniform([0.55, 0.75, 0.7, 0], [0.75, 1.05, 1.1, 0.15])
    width = seats * side
    block = cushion if rng.random() < 0.6 else box
    parts = [box((0, 0, gap), (width, depth, 0.3)), block((0, 0, gap), (width, 0.2, top))]
    parts += [block((x, 0, gap), (x + 0.2, depth, 0.62)) for x in (-0.2, width)]
    for x in np.arange(seats) * side:
        parts += [cushion((x, 0.2, 0.3), (x + side, depth, 0.47)), cushion((x, 0.15, 0.45), (x + side, 0.38, top))]
    return join(*parts)


def bed(rng: Generator) -> Triangles:
    """A bed with a headboard, pillows and a rumpled cover."""
    width, top, head = rng.uniform([0.9, 0.4, 0.7], [2, 0.65, 1.4])
    cover = np.pad(top + rng.uniform(0, 0.06, (12, 12)), 1, constant_values=0.15)
    return join(
        box((0, 0, 0), (width, 0.06, head)),
        cushion((0, 0.06, 0.12), (width, 2.05, top)),
        cushion((0.1, 0.1, top), (width - 0.1, 0.5, top + 0.16)),
        sheet(np.linspace(-0.1, width + 0.1, 14)[:, None], np.linspace(0.5, 2.2, 14), cover),
    )


def shelves(rng: Generator) -> Triangles:
    """A bookcase, with or without a back, and anything from empty to full."""
    width, depth, height, pitch, full = rng.uniform([0.6, 0.25, 0.8, 0.3, -0.3], [2.2, 0.5, 2.3, 0.5, 1])
    parts = [box((x, 0, 0), (x + 0.02, depth, height)) for x in (0, width)]
    if rng.random() < 0.7:
        parts.append(box((0, 0, 0), (width, 0, height)))
    for z in np.arange(height, 0, -pitch):
        parts.append(box((0, 0, z - 0.02), (width, depth, z)))
        books = [x for x in np.arange(0.03, width - 0.1, 0.1) if z < height and rng.random() < full]
        parts += [box((x, 0.03, z), (x + 0.09, 0.22, z + rng.uniform(0.15, 0.27))) for x in books]
    return join(*parts)


def cupboard(rng: Generator) -> Triangles:
    """A chest, a fridge or a wardrobe, often with shelves that no camera can see."""
    width, depth, height, gap = rng.uniform([0.4, 0.35, 0.45, 0], [2, 0.7, 2.2, 0.12])
    inside = [box((0, 0, z), (width, depth, z)) for z in np.linspace(gap, height, rng.integers(2, 6))[1:-1]]
    on_top = clutter(rng, width, depth, height) if height < 1.5 else join()
    return join(box((0, 0, gap), (width, depth, height)), *inside, on_top)


def counter(rng: Generator) -> Triangles:
    """A run of kitchen units, often with more on the wall above."""
    width = 0.6 * rng.integers(2, 7)
    parts = [box((0, 0, 0), (width, 0.56, 0.86)), box((0, 0, 0.86), (width, 0.62, 0.9)), clutter(rng, width, 0.6, 0.9)]
    if rng.random() < 0.6:
        parts += [
            box((x, 0, 1.45), (x + 0.59, 0.35, 2.15)) for x in np.arange(0, width - 0.1, 0.6) if rng.random() < 0.8
        ]
    return join(*parts)


def lamp(rng: Generator) -> Triangles:
    """A standing lamp with an open shade."""
    height, radius = rng.uniform([1.1, 0.12], [1.9, 0.3])
    stand = lathe([0.15, 0.015, 0.015], [0, 0.04, height])
    return join(stand, lathe([radius, radius * rng.uniform(0.4, 1)], [height - 0.25, height], sides=20))


def plant(rng: Generator) -> Triangles:
    """A pot under a cloud of leaves."""
    height, spread, leaf = rng.uniform([0.7, 0.15, 0.05], [2, 0.45, 0.14])
    centres = rng.uniform([-spread, -spread, 0.45], [spread, spread, height], (rng.integers(60, 400), 1, 3))
    pot = lathe([0.12, 0.2, 0.02, 0.01], [0, 0.35, 0.33, height])
    return join(pot, centres + rng.uniform(-leaf, leaf, (len(centres), 3, 3)))


def picture(rng: Generator) -> Triangles:
    """A picture, a board, a screen or a shelf on a wall."""
    width, bottom, tall = rng.uniform([0.3, 0.8, 0.3], [2, 1.5, 1])
    if rng.random() < 0.3:
        return join(box((0, 0, bottom), (width, 0.25, bottom + 0.03)), clutter(rng, width, 0.25, bottom + 0.03))
    return box((0, 0, bottom), (width, rng.uniform(0.02, 0.08), bottom + tall))


def curtain(rng: Generator, width: float, height: float) -> Triangles:
    """Folds of cloth that run along x from the origin."""
    x = np.linspace(0, width, int(width * 30) + 2)[:, None]
    return sheet(x, np.sin(x * rng.uniform(25, 45)) * [0.06, 0.05, 0.02], np.linspace(0.05, height, 3))


def railing(rng: Generator, start: tuple[float, ...], end: tuple[float, ...]) -> Triangles:
    """A handrail on balusters or on a solid parapet, above the line between two points."""
    feet = np.linspace(start, end, int(np.abs(np.subtract(end, start)).max() / rng.uniform(0.1, 0.3)) + 2)
    tops = feet + np.array([0, 0, 0.95])
    handrail = rod(tops[0], tops[-1], 0.035)
    if rng.random() < 0.2:
        return join(handrail, sheet(*np.array([feet, tops]).T))
    return join(
        handrail, (rod((0, 0, 0), (0, 0, 0.95), rng.uniform(0.01, 0.03)) + feet[:, None, None]).reshape(-1, 3, 3)
    )


def stairs(rng: Generator, run: float, width: float, rise: float) -> Triangles:
    """One flight that climbs along x from the origin, solid or open underneath, with its railing at y = `width`."""
    steps = round(rise / 0.18)
    going = run / steps
    step = rise / steps
    thickness = rng.choice([0.05, 0.3, rise])
    treads = [
        box((i * going, 0, max((i + 1) * step - thickness, 0)), ((i + 1) * going, width, (i + 1) * step))
        for i in range(steps)
    ]
    return join(*treads, railing(rng, (0, width, step), (run, width, rise)))


def _on_legs(rng: Generator, width: float, depth: float, height: float) -> Triangles:
    leg = rod((0, 0, 0), (0, 0, height), rng.uniform(0.012, 0.04))
    legs = [place(leg, x, y) for x in (0.04, width - 0.04) for y in (0.04, depth - 0.04)]
    return join(box((0, 0, height - rng.uniform(0.02, 0.08)), (width, depth, height)), *legs)
