"""Points spread evenly over a mesh, which stand for its surface however it is cut into triangles."""

import numpy as np

from lightning_coral.geometry.surface import Surface, triangle_areas
from lightning_coral.geometry.threads import chunks, thread_map

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_FACES_PER_JOB = 8192


def sample_surface(vertices: np.ndarray, faces: np.ndarray, count: int) -> np.ndarray:
    """Spread points `[count, 3]` over a mesh in proportion to area. The same mesh always gives the same points.

    The faces are laid end to end and cut into `count` strips of equal area, each of which gets one point. Steps of the
    golden ratio place the points along their strips, so that a large face is covered without clumps or holes.
    """
    vertices = np.ascontiguousarray(vertices, np.float64)
    faces = np.asarray(faces)
    jobs = chunks(len(faces), _FACES_PER_JOB)
    areas = np.concatenate(thread_map(lambda s: triangle_areas(vertices.take(faces[s], axis=0)), jobs))
    ends = np.cumsum(areas)
    if not areas.any():
        raise ValueError("The faces to be sampled have no area. Use `weighting='face'`, or check mesh and crop.")
    # Even steps could fall in with a pattern in the faces, and always hit the tops of a row of shelves.
    places = (np.arange(count) + 1 - np.random.default_rng(0).random(count)) / count * ends[-1]
    owners = np.searchsorted(ends, places)
    corners = vertices[faces[owners]]
    share = np.minimum((ends[owners] - places) / areas[owners], 1)

    # Strips run parallel to the shortest edge, which keeps the points of a sliver apart.
    opposite_edges = np.linalg.norm(np.roll(corners, 1, axis=1) - np.roll(corners, 2, axis=1), axis=2)
    tip, left, right = corners[np.arange(count), (opposite_edges.argmin(1) + np.arange(3)[:, None]) % 3]
    along = np.arange(count) * _GOLDEN_RATIO % 1
    return tip + np.sqrt(share)[:, None] * (left - tip + along[:, None] * (right - left))


class SurfaceSamples(Surface):
    """Fixed points `[count, 3]` with a search index, to be measured against many clouds as faces of no size."""

    def __init__(self, points: np.ndarray) -> None:
        super().__init__(points, np.arange(len(points)).repeat(3).reshape(-1, 3))
