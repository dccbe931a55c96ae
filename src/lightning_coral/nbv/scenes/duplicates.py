"""Recognising a mesh that was saved again in another format, unit or orientation, lest it leak into a test."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Signature = tuple[float, ...]


def signature(vertices: np.ndarray, faces: np.ndarray) -> Signature:
    """The number of faces, then the area and the principal spreads of the surface, each over its whole spread."""
    corners = vertices[faces] - vertices[faces[0, 0]]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    spreads = np.linalg.eigvalsh(np.cov(corners.reshape(-1, 3).T, aweights=areas.repeat(3), bias=True))
    return len(faces), *(np.append(areas.sum(), spreads) / spreads.sum()).tolist()


class SignatureSet:
    """A set of signatures that allows for the rounding of mesh files."""

    def __init__(self, signatures: Iterable[Sequence[float]] = ()) -> None:
        self._by_size: dict[float, np.ndarray] = defaultdict(lambda: np.empty((0, 4)))
        for shape in signatures:
            self.add(shape)

    def add(self, shape: Sequence[float]) -> None:
        """Add one signature."""
        self._by_size[shape[0]] = np.vstack([self._by_size[shape[0]], shape[1:]])

    def __contains__(self, shape: Sequence[float]) -> bool:
        return bool(np.isclose(self._by_size[shape[0]], shape[1:], rtol=1e-4, atol=1e-6).all(1).any())


def drop_duplicates(scenes: Iterable[Any]) -> list[Any]:
    """Keep the first of the scenes that have the same `signature`, and warn of the others by `name`."""
    kept, shapes, repeats = [], SignatureSet(), []
    for scene in scenes:
        if scene.signature in shapes:
            repeats.append(scene.name)
        else:
            shapes.add(scene.signature)
            kept.append(scene)
    if repeats:
        warnings.warn(f"{len(repeats)} files repeat an earlier mesh and are left out: {repeats[:10]}", stacklevel=1)
    return kept
