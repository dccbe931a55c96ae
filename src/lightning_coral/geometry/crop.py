"""Restrict a mesh and its clouds to an axis-aligned box."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from lightning_coral.arrays import to_float64
from lightning_coral.geometry.input_checks import Array
from lightning_coral.geometry.surface import triangle_areas

Corners: TypeAlias = Array | Sequence[Array | Sequence[float]]


class Crop:
    """A closed box. Its corners may be infinite."""

    def __init__(self, corners: Corners) -> None:
        try:
            self.lower, self.upper = to_float64(list(corners))
        except (TypeError, ValueError) as error:
            raise ValueError(f"`crop` must be two xyz corners, (lower, upper), got {corners!r}.") from error
        if self.lower.shape != (3,) or not (self.lower <= self.upper).all():
            raise ValueError(f"`crop` must be two xyz corners with lower <= upper on every axis, got {corners!r}.")

    def points(self, points: np.ndarray) -> np.ndarray:
        """The points inside."""
        return points[((self.lower <= points) & (points <= self.upper)).all(1)]

    def faces(self, vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The faces that reach into the box, and the area that each has inside.

        Testing their vertices would lose a floor of two large triangles under the object.
        """
        pieces, owners = self._pieces(vertices, faces)
        kept, piece_to_kept = np.unique(owners, return_inverse=True)
        return faces[kept], np.bincount(piece_to_kept, triangle_areas(pieces))

    def mesh(self, vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The vertices and faces of the mesh, cut off at the box's walls."""
        corners = self._pieces(vertices, faces)[0].reshape(-1, 3)
        return corners, np.arange(len(corners)).reshape(-1, 3)

    def _pieces(self, vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The part of the mesh that is inside, as triangles `[T, 3, 3]`, and the face that each was cut from."""
        pieces = vertices[faces]
        owners = np.arange(len(faces))
        for axis in range(3):
            pieces, owners = _clip(pieces, owners, pieces[..., axis] - self.lower[axis])
            pieces, owners = _clip(pieces, owners, self.upper[axis] - pieces[..., axis])
        if not len(owners):
            raise ValueError(
                f"No face reaches into the crop from {self.lower.tolist()} to {self.upper.tolist()}. The mesh spans "
                f"{vertices.min(0).tolist()} to {vertices.max(0).tolist()}: give the crop in the same frame and units."
            )
        return pieces, owners


def _clip(triangles: np.ndarray, owners: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut triangles down to where the height is not negative. Return the pieces, and the owner of each."""
    corners_inside = (heights >= 0).sum(1)
    whole = corners_inside == 3
    cut = np.flatnonzero(corners_inside % 3)
    # Corner a is inside and corner c outside. Where b is inside too, what remains is a quadrilateral.
    order = np.argsort(-heights[cut])
    a, b, c = triangles[cut[:, None], order].transpose(1, 0, 2)
    ha, hb, hc = heights[cut[:, None], order].T[..., None]
    quad = corners_inside[cut] == 2
    on_ac = a + (c - a) * (ha / (ha - hc))
    on_bc = b[quad] + (c - b)[quad] * (hb[quad] / (hb - hc)[quad])
    b[~quad] = a[~quad] + (b - a)[~quad] * (ha[~quad] / (ha - hb)[~quad])
    pieces = triangles[whole], np.stack([a, b, on_ac], 1), np.stack([b[quad], on_bc, on_ac[quad]], 1)
    return np.concatenate(pieces), np.concatenate([owners[whole], owners[cut], owners[cut[quad]]])
