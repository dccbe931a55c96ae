"""The entries of the planner's label cache.

06335a0 stored neither the mesh's `bounds`, nor the faces' `positions`, nor the last three numbers of its `shape`. Its
files are upgraded each time that they are read, and never rewritten.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

_SHAPE_LENGTH = 8
Mesh = tuple[np.ndarray, np.ndarray]


def upgrade_shape(shape: Sequence[float]) -> tuple[float, ...]:
    """A mesh's signature at today's length. Infinity stands for a number that is not known."""
    return (*shape, *[math.inf] * (_SHAPE_LENGTH - len(shape)))


def upgrade_entry(
    entry: dict[str, Any],
    load_mesh: Callable[[], Mesh],
    measure: Callable[[Mesh, dict[str, Any], int], np.ndarray],
) -> dict[str, Any]:
    """An entry in today's format.

    Args:
        entry: What the file holds.
        load_mesh: Reads the scene's mesh, from which the missing fields come.
        measure: Gives the squared distance from each face of a mesh to the points of one of an entry's views.
    """
    if "bounds" in entry:
        return entry
    vertices, faces = load_mesh()
    corners = vertices[faces]
    staged = (vertices - entry["origin"].numpy()) / entry["scale"].numpy()

    # The entry has this mesh's bounds only if it was made from this mesh. One view, measured again, tells.
    view = int(entry["n_points"].argmax())
    stored = entry["face_distances"][view].numpy()
    bounds = np.full((2, 3), math.nan)
    if len(stored) == len(faces) and np.allclose(measure((staged, faces), entry, view), stored, rtol=1e-3, atol=1e-6):
        bounds = np.array([corners.min((0, 1)), corners.max((0, 1))])

    return entry | {
        "code": None,
        "shape": upgrade_shape(entry["shape"]),
        "bounds": bounds.tolist(),
        "positions": torch.from_numpy(staged[faces].mean(1, dtype=np.float32)),
    }
