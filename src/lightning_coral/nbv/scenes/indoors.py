"""Telling a room's mesh from an object's."""

from itertools import product

import numpy as np

from lightning_coral.nbv.scenes.cameras.pinhole import normalize
from lightning_coral.nbv.scenes.scans import Stage


def is_room(stage: Stage) -> bool:
    """Whether most of the mesh's middle is empty space among flat surfaces at right angles, however it is turned.

    A tray has that too, so a room must also have a room's height in metres or millimetres, or face inwards all round.
    """
    corners = stage.vertices[stage.faces]
    lower = corners.min((0, 1))
    size = np.ptp(corners, axis=(0, 1))
    has_height = any(1.8 < size.min() * stage.scale / unit < 12 for unit in (1, 1000))
    eyes = lower + size * np.array(list(product([0.3, 0.5, 0.7], repeat=3)))
    closed, facing = (0.3, 0.03) if has_height else (0.9, 0.8)
    return sum(_is_indoors(stage, eye, closed, facing) for eye in eyes) > len(eyes) / 2


def _is_indoors(stage: Stage, eye: np.ndarray, closed: float, facing: float) -> bool:
    """A share `closed` of all rays must hit a face, and a share `facing` of those its front."""
    rays = normalize(np.random.default_rng(0).normal(size=(300, 3)))
    reach = stage.surface.cast(eye, rays)
    if (is_hit := np.isfinite(reach)).mean() < closed:
        return False
    faces = stage.surface.nearest_faces(eye + rays[is_hit] * reach[is_hit, None]).indices
    a, b, c = stage.vertices[stage.faces[faces]].swapaxes(0, 1)
    normals = normalize(np.cross(b - a, c - a))
    is_empty = np.mean((normals * rays[is_hit]).sum(1) < 0) > facing  # inside a solid, every face is turned away
    cosines = np.abs(normals @ normals.T)
    parallel = (cosines > 0.95).mean(1)
    square = (cosines < 0.3).mean(1)
    return bool(is_empty and np.any((parallel > 0.15) & (square > 0.15) & (parallel + square > 0.75)))
