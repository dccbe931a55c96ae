"""Recognising a mesh that was saved again in another format, unit or orientation, lest it leak into a test."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

Signature = tuple[float, ...]


def signature(vertices: np.ndarray, faces: np.ndarray) -> Signature:
    """The number of faces, then the area and the principal spreads of the surface, each over its whole spread."""
    corners = vertices[faces] - vertices[faces[0, 0]]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    spreads = np.linalg.eigvalsh(np.cov(corners.reshape(-1, 3).T, aweights=areas.repeat(3), bias=True))
    return len(faces), *(np.append(areas.sum(), spreads) / spreads.sum()).tolist()


class Shapes:
    """A set of signatures that allows for the rounding of mesh files."""

    def __init__(self, signatures: Iterable[Sequence[float]] = ()) -> None:
        self._by_size: dict[float, np.ndarray] = defaultdict(lambda: np.empty((0, 4)))
        for shape in signatures:
            self.add(shape)

    def add(self, shape: Sequence[float]) -> None:
        self._by_size[shape[0]] = np.vstack([self._by_size[shape[0]], shape[1:]])

    def __contains__(self, shape: Sequence[float]) -> bool:
        return bool(np.isclose(self._by_size[shape[0]], shape[1:], rtol=1e-4, atol=1e-6).all(1).any())
