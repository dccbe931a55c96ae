"""What may stand round an object, such as its table, beyond the part of it that has been seen."""

from collections.abc import Iterator

import numpy as np

from lightning_coral.nbv.scanning.depth_filter import nearest_depths
from lightning_coral.nbv.scanning.evidence_map import EvidenceMap, box_corners
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.pinhole import normalize
from lightning_coral.nbv.scorer.voxel_kernels import HIDDEN, UNSEEN, carve

_MOST_PLANES = 3
_TRIALS = 100  # for each plane
_SAMPLED_POINTS = 500
_LEAST_POINTS = 20  # on a plane
_LEAST_SHARE = 0.2  # of the points
_NEAR = 1.5  # from the volume's centre along each axis, in its lengths


class Surroundings:
    """The voxels round an object that count as unknown until they are seen to be empty. All others count as free.

    They are those of the working volume, those hidden by something outside it, and those behind a plane outside it: a
    table or a wall goes on behind the object and beyond the image's border.
    """

    def __init__(self, volume: np.ndarray, world: EvidenceMap) -> None:
        self._volume = volume
        self._world = world
        corners = world.to_map(box_corners(volume)).astype(int)
        self.may_be_solid = np.zeros(world.states.shape, bool)
        self.may_be_solid[tuple(map(slice, corners.min(0), corners.max(0) + 1))] = True

    def add(self, capture: Capture) -> None:
        """Take in a capture."""
        capture = nearest_depths(capture)
        points = capture.points()
        is_outside = ((points < self._volume[0]) | (points > self._volume[1])).any(1)
        if not is_outside.any():
            return
        self._add_shadows(capture, is_outside)

        # From afar, a table is a small part of the image. So planes are also sought among the nearby points alone.
        is_near = (abs(points - self._volume.mean(0)) < _NEAR * np.ptp(self._volume, axis=0).max()).all(1)
        camera = self._world.to_map(capture.pose[:3, 3])
        for chosen in (is_outside, is_outside & is_near):
            for centre, normal in _planes(self._world.to_map(points[chosen]), tolerance=0.5):
                self._add_half_space(centre, normal * np.sign((camera - centre) @ normal))

    def _add_shadows(self, capture: Capture, is_outside: np.ndarray) -> None:
        is_measured = capture.is_measured()
        depth = np.zeros_like(capture.depth)
        depth[is_measured] = capture.depth[is_measured] * is_outside / self._world.voxel
        shadows = np.full(self.may_be_solid.shape, UNSEEN, np.uint8)
        carve(self._world.projection(capture), depth, np.inf, shadows)
        self.may_be_solid |= shadows == HIDDEN

    def _add_half_space(self, centre: np.ndarray, normal: np.ndarray) -> None:
        x, y, z = np.ix_(*map(np.arange, self.may_be_solid.shape))
        heights = x * normal[0] + y * normal[1] + z * normal[2] + (0.5 - centre) @ normal
        self.may_be_solid |= heights < np.abs(normal).sum() / 2


def _planes(points: np.ndarray, tolerance: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A point and the normal of each large plane among `points`, by RANSAC."""
    rng = np.random.default_rng(0)
    points = rng.permutation(points)[:_SAMPLED_POINTS]
    least = max(_LEAST_POINTS, _LEAST_SHARE * len(points))
    for _ in range(_MOST_PLANES):
        if len(points) < least:
            return
        a, b, c = rng.choice(points, (3, _TRIALS))
        normals = normalize(np.cross(b - a, c - a))
        is_near = (abs(points @ normals.T - np.vecdot(a, normals)) < tolerance) & normals.any(1)
        on_plane = is_near[:, is_near.sum(0).argmax()]
        if on_plane.sum() < least:
            return

        variances, directions = np.linalg.eigh(np.cov(points[on_plane].T))
        if variances[1] > tolerance**2:  # a strip does not tell which plane it lies in
            yield points[on_plane].mean(0), directions[:, 0]
        points = points[~on_plane]
