"""Generated objects and rooms, with concavities and occlusion, so that the main job needs no download."""

from collections.abc import Callable

import numpy as np

Field = Callable[[np.ndarray], np.ndarray]  # points [..., 3] to roughly their signed distance, negative inside
Mesh = tuple[np.ndarray, np.ndarray]


def generate_object(rng: np.random.Generator) -> Mesh:
    """A body, often hollowed like a cup, with limbs, handles and holes; as bulky, flat or long as chance has it."""
    size = rng.uniform(0.3, 0.7, 3)
    body = _solid(rng, size)
    points = _grid(np.ones(3), 44)
    field = body(points)
    for _ in range(rng.integers(0, 6)):
        centre = rng.uniform(-1, 1, 3) * size
        rotation = _rotation(rng)
        part = _ring(rng) if rng.random() < 0.3 else _solid(rng, rng.uniform([0.07, 0.07, 0.2], [0.25, 0.25, 0.6]))
        field = np.minimum(field, part((points - centre) @ rotation))
    if rng.random() < 0.35:
        opening = np.eye(3)[rng.integers(3)] * rng.choice([-1, 1]) * size
        cavity = np.min([body(points - opening * shift) for shift in (0, 0.5, 1)], axis=0)
        field = np.maximum(field, -0.08 - cavity)
    for _ in range(rng.integers(0, 3)):
        hole = _solid(rng, rng.uniform([0.08, 0.08, 0.3], [0.2, 0.2, 1.0]))
        field = np.maximum(field, -hole((points - rng.uniform(-1, 1, 3) * size) @ _rotation(rng)))
    vertices, faces = _surface(np.maximum(field, np.abs(points).max(-1) - 0.94), points)
    squash = np.where(rng.random(3) < 0.35, rng.uniform(0.15, 0.6, 3), 1)
    return vertices * squash @ (_rotation(rng) if rng.random() < 0.3 else np.eye(3)) * 0.15, faces


def generate_room(rng: np.random.Generator) -> Mesh:
    """Walls, floor and ceiling around cupboards, tables and partitions. z is up."""
    half = rng.uniform([2, 2, 1.2], [4, 4, 1.6])
    points = _grid(half + 0.3, 56)
    field = -_box(points, half)
    for _ in range(rng.integers(5, 12)):
        kinds = [[0.5, 0.3, 0.9], [0.7, 0.5, 0.4], [1.0, 0.12, 1.2], [0.8, 0.5, 0.1]]
        size = np.array(kinds[rng.integers(4)])[[*rng.permutation(2), 2]] * rng.uniform(0.8, 1.3, 3)
        height = 0.75 if size[2] < 0.2 else size[2]  # the thin ones are table tops
        centre = np.append(rng.uniform(-1, 1, 2) * half[:2], height - half[2])
        field = np.minimum(field, _box(points - centre, size))
    return _surface(np.minimum(field, -_box(points, half)), points)


def _solid(rng: np.random.Generator, size: np.ndarray) -> Field:
    """A superellipsoid: an ellipsoid, a cylinder, a box or something in between."""
    around, along = rng.choice([2.0, 2.0, 4.0, 10.0], 2)

    def field(points: np.ndarray) -> np.ndarray:
        x, y, z = np.moveaxis(np.abs(points / size), -1, 0)
        return (((x**around + y**around) ** (along / around) + z**along) ** (1 / along) - 1) * size.min()

    return field


def _ring(rng: np.random.Generator) -> Field:
    radius = rng.uniform(0.2, 0.4)
    thickness = rng.uniform(0.05, 0.1)
    return lambda p: np.hypot(np.hypot(p[..., 0], p[..., 1]) - radius, p[..., 2]) - thickness


def _box(points: np.ndarray, half: np.ndarray) -> np.ndarray:
    return (np.abs(points) - half).max(-1)


def _rotation(rng: np.random.Generator) -> np.ndarray:
    return np.linalg.qr(rng.normal(size=(3, 3)))[0]


def _grid(half: np.ndarray, cells: int) -> np.ndarray:
    axes = [np.linspace(-h, h, round(cells * h / half.max())) for h in half]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def _surface(field: np.ndarray, points: np.ndarray) -> Mesh:
    """Surface nets: a quad around each grid edge that crosses zero, and in each cell the mean of its crossings."""
    quads = []
    crossings = []
    for along, first, second in (np.roll(np.eye(3, dtype=np.int64), -axis, 0) for axis in range(3)):
        start = np.argwhere(np.diff(field < 0, axis=int(along.argmax())))
        a = tuple(start.T)
        b = tuple((start + along).T)
        crossings.append(points[a] + (points[b] - points[a]) * (field[a] / (field[a] - field[b]))[:, None])
        cells = start[:, None] - np.array([0 * first, first, first + second, second])
        quads.append(np.ravel_multi_index(tuple(np.moveaxis(cells, -1, 0)), field.shape))
    _, corners, uses = np.unique(np.concatenate(quads), return_inverse=True, return_counts=True)
    vertices = np.zeros((len(uses), 3))
    np.add.at(vertices, corners, np.concatenate(crossings)[:, None])
    return vertices / uses[:, None], np.concatenate([corners[:, [0, 1, 2]], corners[:, [0, 2, 3]]])
