"""A triangle mesh with its search index: the NumPy layer under the public API."""

from typing import NamedTuple

import numpy as np

from lightning_coral.geometry.kernels.bvh import aligned_empty, build_tree
from lightning_coral.geometry.kernels.mesh_to_points import nearest_points
from lightning_coral.geometry.kernels.point_to_mesh import nearest_faces
from lightning_coral.geometry.kernels.rays import first_hits
from lightning_coral.geometry.kernels.simd import WIDTH
from lightning_coral.geometry.kernels.triangles import BASE, FRAME_ROWS, HEIGHT, gather_corners, pack_frames
from lightning_coral.geometry.threads import chunks, thread_map

_POINTS_PER_JOB = 8192
_LEAVES_PER_JOB = 4096
_NO_INDICES = np.empty((0, WIDTH))


class Nearest(NamedTuple):
    """For each query, the squared distance to its nearest face or point, and the index of that one."""

    distances: np.ndarray
    indices: np.ndarray


def triangle_areas(corners: np.ndarray) -> np.ndarray:
    """The areas of triangles `[T, 3, 3]`."""
    return np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1) / 2


class Surface:
    """Exact squared distances and ray casts on one mesh.

    Nothing is checked here: a mesh must be one that `as_mesh` passes, and points must be finite.
    """

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        vertices = np.ascontiguousarray(vertices, np.float64)
        faces = np.ascontiguousarray(faces, np.int64)
        self._tree = build_tree(vertices, faces)
        self._leaf_boxes = self._tree.leaf_boxes()
        members = self._tree.members
        self._corners = aligned_empty(len(members), 9, WIDTH)
        gather_corners(vertices, faces, members, self._corners)
        self._frames = aligned_empty(len(members), FRAME_ROWS, WIDTH)
        pack_frames(self._corners, self._frames)
        used = np.flatnonzero(members >= 0)
        self._slots = np.empty(len(faces), np.intp)
        self._slots[members.ravel()[used]] = used
        self.areas = self._unpack(self._frames[:, BASE] * self._frames[:, HEIGHT] / 2)

    def nearest_faces(self, points: np.ndarray) -> Nearest:
        """For each point, the nearest face."""
        points = np.ascontiguousarray(points, np.float64)
        tree = self._tree
        distances = np.empty(len(points))
        indices = np.empty(len(points), np.int64)
        thread_map(
            lambda s: nearest_faces(tree, self._frames, points[s], distances[s], indices[s], tree.new_stack()),
            chunks(len(points), _POINTS_PER_JOB),
        )
        return Nearest(distances, indices)

    def nearest_points(self, points: np.ndarray) -> Nearest:
        """For each face, the nearest point."""
        distances = np.full(self._tree.members.shape, np.inf)
        indices = np.full(self._tree.members.shape, -1.0)
        self.update_min_distances(distances, points, indices)
        return Nearest(self._unpack(distances), self._unpack(indices).astype(np.int64))

    def point_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the squared distance from each point to the mesh."""
        return self.nearest_faces(points).distances

    def face_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the squared distance from each face to the cloud, or inf if the cloud is empty."""
        return self._unpack(self.update_min_distances(np.full(self._tree.members.shape, np.inf), points))

    def pack(self, per_face: np.ndarray | float) -> np.ndarray:
        """Lay values out as the index holds the faces, with 0 in the spare slots.

        Sums over faces can be taken in that order, and reordering a large mesh costs as much as searching it.
        """
        packed = np.zeros(self._tree.members.shape)
        packed.ravel()[self._slots] = per_face
        return packed

    def update_min_distances(
        self, packed: np.ndarray, points: np.ndarray, indices: np.ndarray = _NO_INDICES
    ) -> np.ndarray:
        """Lower packed distances in place to each face's distance to the cloud. The lower they start, the faster."""
        if not len(points):
            return packed
        points, items = np.ascontiguousarray(points, np.float64), np.arange(len(points))[:, None]
        tree = build_tree(points, items)
        blocks = aligned_empty(len(tree.members), 3, WIDTH)
        gather_corners(points, items, tree.members, blocks)
        boxes = self._leaf_boxes
        frames = self._frames
        thread_map(
            lambda s: nearest_points(boxes[s], frames[s], tree, blocks, packed[s], indices[s], tree.new_stack()),
            chunks(len(packed), _LEAVES_PER_JOB),
        )
        return packed

    def cast(self, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """For each direction, the least t > 0 at which `origin + t * direction` is on the mesh, or inf."""
        origin = np.ascontiguousarray(origin, np.float64)
        directions = np.ascontiguousarray(directions, np.float64)
        hits = np.empty(len(directions))
        thread_map(
            lambda s: first_hits(self._tree, self._corners, origin, directions[s], hits[s], self._tree.new_stack()),
            chunks(len(directions), _POINTS_PER_JOB),
        )
        return hits

    def _unpack(self, packed: np.ndarray) -> np.ndarray:
        return packed.ravel()[self._slots]
