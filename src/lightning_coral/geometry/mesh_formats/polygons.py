"""Cutting polygons and strips into triangles."""

from typing import NamedTuple

import mapbox_earcut
import numpy as np

from lightning_coral.geometry.mesh_formats.checks import UnusableFileError, damaged

_BLOCK_CORNERS = 100_000  # polygons are cut in blocks of this size, which bounds the memory
_MAX_CONCAVE_CORNERS = 20_000  # clipping ears can take quadratic time
_ROUNDING = 1e-9  # as a share of a polygon's area
_MAX_CROSSED_AREA = 1e-3  # as a share of the mesh's area


class Polygons(NamedTuple):
    """What a reader returns: float64 `vertices` `[V, 3]`, all faces' indices in one row, and each face's size."""

    vertices: np.ndarray
    corners: np.ndarray
    sizes: np.ndarray


def as_indices(values: np.ndarray) -> np.ndarray:
    """Whole numbers of any dtype as int64."""
    indices = values.astype(np.int64)
    if (wrong := indices != values).any():
        raise damaged(f"it has {values[wrong][0]} in place of a count or an index")
    return indices


def ranges(starts: np.ndarray, sizes: np.ndarray, step: int = 1) -> np.ndarray:
    """For each start, that many places at distances of `step`, all in one row."""
    places = np.repeat(starts - step * (sizes.cumsum() - sizes), sizes)
    places += np.arange(0, step * len(places), step)
    return places


def renumber(indices: np.ndarray, vertex_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The vertices that are used and the indices into those, as from `np.unique`, but without sorting."""
    is_used = np.zeros(vertex_count, bool)
    numbers = np.empty(vertex_count, np.int64)
    is_used[indices] = True
    used = np.flatnonzero(is_used)
    numbers[used] = np.arange(len(used))
    return used, numbers[indices]


def strip_triangles(vertices: np.ndarray, strip: np.ndarray) -> np.ndarray:
    """The faces `[F, 3]` of a triangle strip, in which -1 starts a new strip."""
    faces = np.stack([strip[:-2], strip[1:-1], strip[2:]], axis=1)
    places = np.arange(len(faces))
    odd = (places - np.maximum.accumulate(np.where(faces[:, 0] == -1, places + 1, 0))) % 2 == 1
    faces[odd] = faces[odd][:, [0, 2, 1]]
    faces = faces[(faces != -1).all(1)]
    # A repeated corner joins two strips. Such a face is never drawn, but distances would measure to it as a segment.
    a, b, c = vertices[faces.T]
    return faces[(a != b).any(1) & (b != c).any(1) & (c != a).any(1)]


def triangulate(vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The faces `[F, 3]` that cover the polygons, in the polygons' order and with their winding.

    Points and segments give no faces. An outline that crosses itself encloses no defined surface, so it is refused,
    unless all such polygons together are as small as the slivers that rounding and simplifying leave in real meshes.
    """
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    counts = np.maximum(sizes - 2, 0)
    first_corners = sizes.cumsum() - sizes
    first_faces = counts.cumsum() - counts
    faces = np.empty((counts.sum(), 3), np.int64)
    areas = np.zeros(len(sizes))
    crossed = np.zeros(len(sizes), bool)
    for size in np.unique(sizes[sizes >= 3]):
        alike = np.flatnonzero(sizes == size)
        step = _BLOCK_CORNERS // size + 1
        for block in np.split(alike, range(step, len(alike), step)):
            polygons = corners[first_corners[block, None] + np.arange(size)]
            places = first_faces[block, None] + np.arange(size - 2)
            faces[places], areas[block], crossed[block] = _cut(vertices, polygons)
    if areas[crossed].sum() > _MAX_CROSSED_AREA * areas.sum():
        raise UnusableFileError(
            f"has polygons whose outlines cross themselves, such as face {np.argmax(areas * crossed) + 1:,}, so its "
            "surface is not defined. Put their corners in order, or export triangles."
        )
    return faces[faces[:, 0] >= 0]


def _cut(vertices: np.ndarray, polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For `[P, N]` polygons: their faces `[P, N - 2, 3]`, padded with -1, their fans' areas, and which are crossed."""
    points = vertices[polygons] - vertices[polygons[:, :1]]
    faces = np.stack(np.broadcast_arrays(polygons[:, :1], polygons[:, 1:-1], polygons[:, 2:]), axis=2)
    blades = np.cross(points[:, 1:-1], points[:, 2:]) / 2
    normals = blades.sum(1)
    blade_areas = np.linalg.norm(blades, axis=2)
    areas = blade_areas.sum(1)

    # The fan from the first corner is exact unless one of its blades faces backwards.
    backwards = (np.einsum("pbi,pi->pb", blades, normals) <= 0) & (blade_areas > _ROUNDING * areas[:, None])
    concave = np.flatnonzero(backwards.any(1))
    crossed = np.zeros(len(polygons), bool)
    for index, outline in zip(concave, _flatten(points[concave], normals[concave]), strict=True):
        ears = _clip_ears(outline, float(np.linalg.norm(normals[index])))
        if ears is None:
            crossed[index] = True
        else:
            faces[index] = -1  # corners on a straight edge may go unused
            faces[index, : len(ears)] = polygons[index, ears]
    return faces, areas, crossed


def _flatten(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Project each polygon along its normal, so that it runs anticlockwise."""
    across = np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)])
    axes = np.stack([across, np.cross(normals, across)], axis=2)
    return points @ np.nan_to_num(axes / np.linalg.norm(axes, axis=1, keepdims=True))


def _clip_ears(outline: np.ndarray, area: float) -> np.ndarray | None:
    """The triangles in a flat outline, or None if they do not add up to its area."""
    if len(outline) > _MAX_CONCAVE_CORNERS:
        raise UnusableFileError(
            f"has a concave polygon of {len(outline):,} corners, over the limit of {_MAX_CONCAVE_CORNERS:,}. "
            "Export triangles."
        )
    ears = mapbox_earcut.triangulate_float64(outline, np.array([len(outline)], np.uint32)).reshape(-1, 3)
    (ax, bx, cx), (ay, by, cy) = outline[ears].T
    covered = ((bx - ax) * (cy - ay) - (by - ay) * (cx - ax)).sum() / 2
    return ears if abs(covered - area) < 1e-6 * area else None
