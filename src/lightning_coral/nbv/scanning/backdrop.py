"""What may stand round an object, such as its table, beyond the part of it that has been seen."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from lightning_coral.nbv.scenes.cameras import Capture, normalize
from lightning_coral.nbv.scorer.voxel_kernels import HIDDEN, UNSEEN, carve

_PLANES, _TRIALS, _SAMPLE = 3, 100, 500
_LEAST_POINTS, _LEAST_SHARE = 20, 0.2  # on a plane, of a capture's points outside the volume
_NEAR = 1.5  # from the volume's centre along each axis, in its lengths


class Backdrop:
    """The voxels round an object that count as unknown until they are seen to be empty. All others count as free.

    They are those of the working volume, those hidden by something outside it, and those behind a plane outside it: a
    table or a wall goes on behind the object and beyond the image's border.
    """

    def __init__(self, volume: np.ndarray, axes: Sequence[np.ndarray], voxel: float) -> None:
        self._volume, self._axes, self._voxel = volume, axes, voxel
        x, y, z = (abs(axis - (a + b) / 2) <= (b - a + voxel) / 2 for axis, a, b in zip(axes, *volume, strict=True))
        self.may_be_solid = x & y & z

    def add(self, capture: Capture, projection: np.ndarray) -> None:
        """Take in a capture, whose `projection` takes the map's coordinates."""
        points = capture.points()
        is_outside = ((points < self._volume[0]) | (points > self._volume[1])).any(1)
        if not is_outside.any():
            return
        measured, depth = (capture.depth > 0) & (capture.depth < np.inf), np.zeros_like(capture.depth)
        depth[measured] = capture.depth[measured] * is_outside / self._voxel
        shadows = np.full(self.may_be_solid.shape, UNSEEN, np.uint8)
        carve(projection, depth, np.inf, shadows)
        self.may_be_solid |= shadows == HIDDEN
        # From afar, a table is a small part of the image. So planes are also sought among the nearby points alone.
        is_near = (abs(points - self._volume.mean(0)) < _NEAR * np.ptp(self._volume, axis=0).max()).all(1)
        planes = (_planes(points[chosen], self._voxel / 2) for chosen in (is_outside, is_outside & is_near))
        for centre, normal in chain(*planes):
            normal = normal * np.sign((capture.pose[:3, 3] - centre) @ normal)
            heights = sum((axis - at) * part for axis, at, part in zip(self._axes, centre, normal, strict=True))
            self.may_be_solid |= heights < self._voxel / 2


def _planes(points: np.ndarray, tolerance: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A point and the normal of each large plane among `points`, by RANSAC."""
    rng = np.random.default_rng(0)
    points = rng.permutation(points)[:_SAMPLE]
    least = max(_LEAST_POINTS, _LEAST_SHARE * len(points))
    for _ in range(_PLANES):
        if len(points) < least:
            return
        a, b, c = rng.choice(points, (3, _TRIALS))
        normals = normalize(np.cross(b - a, c - a))
        is_near = (abs(points @ normals.T - np.vecdot(a, normals)) < tolerance) & normals.any(1)
        on_plane = is_near[:, is_near.sum(0).argmax()]
        if on_plane.sum() < least:
            return
        centre = points[on_plane].mean(0)
        variances, directions = np.linalg.eigh(np.cov(points[on_plane].T))
        if variances[1] > tolerance**2:  # a strip does not tell which plane it lies in
            yield centre, directions[:, 0]
        points = points[~on_plane]
