"""Recognising a mesh that was saved again in another format, unit or orientation, lest it leak into a test."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lightning_coral.geometry.surface import triangle_areas

Signature = tuple[float, ...]

_MEASURES = 7


def signature(vertices: np.ndarray, faces: np.ndarray) -> Signature:
    """The number of faces, then the area and two sets of principal spreads, each over the surface's whole spread.

    The first set weights the faces by area. The second counts each face once, so that it shows where a small but
    detailed object stands in a large room.
    """
    corners = vertices[faces] - vertices[faces[0, 0]]
    areas = 2 * triangle_areas(corners)
    by_area, by_face = (
        np.linalg.eigvalsh(np.cov(corners.reshape(-1, 3).T, aweights=weights, bias=True))
        for weights in (areas.repeat(3), None)
    )
    return len(faces), *(np.hstack([areas.sum(), by_area, by_face]) / by_area.sum()).tolist()


class SignatureSet:
    """A set of signatures that allows for the rounding of mesh files. A number that is infinite is not known."""

    def __init__(self, signatures: Iterable[Sequence[float]] = ()) -> None:
        self._by_size: dict[float, np.ndarray] = defaultdict(lambda: np.empty((0, _MEASURES)))
        for shape in signatures:
            self.add(shape)

    def add(self, shape: Sequence[float]) -> None:
        """Add one signature."""
        self._by_size[shape[0]] = np.vstack([self._by_size[shape[0]], np.array(shape[1:])])

    def __contains__(self, shape: Sequence[float]) -> bool:
        known = self._by_size[shape[0]]
        given = np.array(shape[1:])
        agree = np.isclose(known, given, rtol=1e-4, atol=1e-6) | np.isinf(known) | np.isinf(given)
        return bool(agree.all(1).any())


def drop_duplicates(scenes: Iterable[Any], *, identical_only: bool = False) -> list[Any]:
    """Keep the first of the scenes that have the same `signature`, or `digest`, and warn of the others by `name`."""
    kept = []
    repeats = []
    known: Any = set() if identical_only else SignatureSet()
    for scene in scenes:
        key = scene.digest if identical_only else scene.signature
        if key in known:
            repeats.append(scene.name)
        else:
            known.add(key)
            kept.append(scene)
    if repeats:
        warnings.warn(
            f"{len(repeats)} files repeat an earlier mesh and are left out: {repeats[:10]}. If they differ in a detail "
            "that matters to you, keep them with `data.drop_duplicates=false`.",
            stacklevel=1,
        )
    return kept
