"""A triangle mesh with its search index: the NumPy layer under the public API."""

from typing import NamedTuple

import numpy as np

from lightning_coral.geometry.kernels.bvh import Tree, aligned_empty, build_tree
from lightning_coral.geometry.kernels.lanes import WIDTH
from lightning_coral.geometry.kernels.nearest import nearest_faces, nearest_points
from lightning_coral.geometry.kernels.rays import first_hits
from lightning_coral.geometry.kernels.triangles import BASE, FRAME_ROWS, HEIGHT, gather_corners, pack_frames
from lightning_coral.geometry.threads import chunks, thread_map


class Nearest(NamedTuple):
    distances: np.ndarray
    """Squared."""
    indices: np.ndarray


def _stack(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    return np.empty(tree.stack_size, np.int32), np.empty(tree.stack_size)


class Surface:
    """Exact distances and ray casts on one mesh."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        vertices, faces = np.ascontiguousarray(vertices, np.float64), np.ascontiguousarray(faces, np.int64)
        self._tree = build_tree(vertices, faces)
        members = self._tree.members
        self._corners = aligned_empty(len(members), 9, WIDTH)
        gather_corners(vertices, faces, members, self._corners)
        self._frames = aligned_empty(len(members), FRAME_ROWS, WIDTH)
        pack_frames(self._corners, self._frames)
        used = np.flatnonzero(members >= 0)
        self._slots = np.empty(len(faces), np.intp)
        self._slots[members.ravel()[used]] = used
        self.areas = (self._frames[:, BASE] * self._frames[:, HEIGHT] / 2).ravel()[self._slots]

    def nearest_faces(self, points: np.ndarray) -> Nearest:
        """For each point, the nearest face."""
        points = np.ascontiguousarray(points, np.float64)
        distances, nearest = np.empty(len(points)), np.empty(len(points), np.int64)
        thread_map(
            lambda s: nearest_faces(self._tree, self._frames, points[s], distances[s], nearest[s], _stack(self._tree)),
            chunks(len(points), 8192),
        )
        return Nearest(distances, nearest)

    def nearest_points(self, points: np.ndarray, bounds: np.ndarray | float = np.inf) -> Nearest:
        """For each face, the nearest point that is nearer than the face's bound. Without one: the bound, and -1."""
        points = np.ascontiguousarray(points, np.float64)
        distances, nearest = np.zeros((len(self._frames), WIDTH)), np.full((len(self._frames), WIDTH), -1.0)
        distances.ravel()[self._slots] = bounds
        if len(points):
            items = np.arange(len(points))[:, None]
            tree = build_tree(points, items)
            blocks = aligned_empty(len(tree.members), 3, WIDTH)
            gather_corners(points, items, tree.members, blocks)
            thread_map(
                lambda s: nearest_points(
                    self._corners[s], self._frames[s], tree, blocks, distances[s], nearest[s], _stack(tree)
                ),
                chunks(len(distances), 4096),
            )
        return Nearest(distances.ravel()[self._slots], nearest.ravel()[self._slots].astype(np.int64))

    def point_distances(self, points: np.ndarray) -> np.ndarray:
        """Each point's squared distance to the mesh."""
        return self.nearest_faces(points).distances

    def face_distances(self, points: np.ndarray, bounds: np.ndarray | float = np.inf) -> np.ndarray:
        """Each face's squared distance to the cloud, or its bound where that is less."""
        return self.nearest_points(points, bounds).distances

    def cast(self, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
        origin, directions = np.ascontiguousarray(origin, np.float64), np.ascontiguousarray(directions, np.float64)
        hits = np.empty(len(directions))
        thread_map(
            lambda s: first_hits(self._tree, self._corners, origin, directions[s], hits[s], _stack(self._tree)),
            chunks(len(directions), 8192),
        )
        return hits
