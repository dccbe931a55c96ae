"""Check what callers pass and bring it to the host, so that the kernels can trust it."""

from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from lightning_coral.arrays import masked_rows, to_numpy

Array: TypeAlias = Tensor | np.ndarray

# The search index multiplies up to four lengths, which must stay finite in float64.
_LARGEST_COORDINATE = 1e60


def result_type(points: Array) -> tuple[torch.device, torch.dtype]:
    """Results follow the points, but are at least float32: squared distances underflow in half precision."""
    if isinstance(points, Tensor):
        return points.device, torch.promote_types(points.dtype, torch.float32)
    return torch.device("cpu"), torch.float64


def as_cloud(values: Array, name: str) -> np.ndarray:
    """Finite float64 `[N, 3]`, where N may be 0. A point with a masked coordinate is left out."""
    array = to_numpy(values)
    points = as_coordinates(array, name)
    return points[~masked_rows(array)] if np.ma.is_masked(array) else points


def as_coordinates(values: Array, name: str) -> np.ndarray:
    """Finite float64 `[N, 3]`, where N may be 0. A row with a masked coordinate keeps its place, and holds zeros."""
    array = to_numpy(values)
    if array.shape == (0,):
        return np.empty((0, 3))
    if array.ndim != 2 or array.shape[1] != 3:
        raise ValueError(f"`{name}` must be one set of xyz coordinates, [N, 3], but has shape {list(array.shape)}.")
    if np.ma.is_masked(array):
        array = np.where(masked_rows(array)[:, None], 0, array)
    array = np.ascontiguousarray(array, np.float64)
    if len(array) and not -_LARGEST_COORDINATE <= array.min() <= array.max() <= _LARGEST_COORDINATE:
        row = np.argmin((np.abs(array) <= _LARGEST_COORDINATE).all(1))
        fault = f"coordinates beyond {_LARGEST_COORDINATE}" if np.isfinite(array[row]).all() else "non-finite values"
        raise ValueError(f"`{name}` has {fault}: row {row} is {array[row].tolist()}. Remove such rows.")
    return array


def as_mesh(vertices: Array, faces: Array) -> tuple[np.ndarray, np.ndarray]:
    """Finite float64 vertices, and at least one int64 face that indexes them.

    A face is left out if one of its indices is masked, or a coordinate of one of its vertices.
    """
    given = to_numpy(vertices)
    faces = to_numpy(faces)
    vertices = as_coordinates(given, "vertices")
    if not faces.size:
        raise ValueError("`faces` is empty, and distances need at least one triangle. Mesh a point cloud first.")
    if faces.ndim != 2 or faces.shape[1] != 3:
        raise ValueError(
            f"`faces` must be [F, 3] but has shape {list(faces.shape)}. Pass one mesh, cut into triangles."
        )
    if not np.issubdtype(faces.dtype, np.integer):
        raise ValueError(f"`faces` must be integers that index `vertices`, but is {faces.dtype}.")
    kept = np.asarray(faces)[~masked_rows(faces)] if np.ma.is_masked(faces) else np.asarray(faces)
    if len(kept) and (kept.min() < 0 or kept.max() >= len(vertices)):
        row = np.argmax(((faces < 0) | (faces >= len(vertices))).any(1) & ~masked_rows(faces))
        raise ValueError(
            f"`faces` has an index out of range: face {row} is {faces[row].tolist()}. "
            f"There are {len(vertices)} vertices, numbered from 0."
        )
    if np.ma.is_masked(given):
        kept = kept[~masked_rows(given)[kept].any(1)]
    if not len(kept):
        raise ValueError("Every face is masked, or has a masked vertex. Distances need at least one triangle.")
    return vertices, np.ascontiguousarray(kept, np.int64)
