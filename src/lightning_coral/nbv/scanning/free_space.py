"""Where a robot may go: a fine voxel map that takes for free only what the captures show to be so."""

import math
from functools import cached_property, reduce

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from lightning_coral.nbv.scanning.backdrop import Backdrop
from lightning_coral.nbv.scenes.cameras import Capture
from lightning_coral.nbv.scorer.blind_spots import find_holes
from lightning_coral.nbv.scorer.occupancy import MAX_PIXELS, projection
from lightning_coral.nbv.scorer.voxel_kernels import EMPTY, UNSEEN, carve

STRIDE = 3  # voxels between the waypoints of a route
MAX_VOXELS = 50_000_000
ORBIT = 3.0  # how far from an object's centre the camera goes, in half-lengths of the volume
_VOXELS_PER_CLEARANCE, _VOXELS_ROUND_AN_OBJECT = 4, 90**3
_AT_START, _AT_CAMERA = 2.5, 0.5  # the clearances of free space round the first pose, and round any other
_FAR_OFF = 10  # the lengths of an object's map beyond which a pose is taken for a mistake
_HALF_DIAGONAL = math.sqrt(3) / 2


def check_room(volume: np.ndarray, clearance: float) -> None:
    """Refuse a room in which the robot could not stand, or whose map would not fit in memory."""
    size = np.ptp(volume, axis=0)
    if 2 * clearance >= size.min():
        raise ValueError(
            f"A clearance of {clearance:g} on each side does not fit in a room of {size.round(3).tolist()}. Give "
            "`clearance` and `volume` in the same units."
        )
    if (voxels := math.prod((size / clearance + 3).tolist()) * _VOXELS_PER_CLEARANCE**3) > MAX_VOXELS:
        raise ValueError(
            f"The map of this volume would be too large: {voxels:.2g} voxels, and the limit is {MAX_VOXELS:,}. Give a "
            "smaller `volume` or a larger `clearance`, in the same units."
        )


class FreeSpace:
    """The voxels that a path must keep clear of: those with a measured point, and the unknown ones.

    Attributes:
        bounds: The box that the camera stays in.
        radius: How far the camera must stay from their centres. A measured point blocks the eight voxels round
            it, so that a little more than the clearance keeps the clearance from the point.
    """

    def __init__(self, volume: np.ndarray, layout: str, start: np.ndarray, clearance: float) -> None:
        if layout == "room":
            self.bounds, self.voxel = volume, clearance / _VOXELS_PER_CLEARANCE
        else:
            orbit = ORBIT * np.ptp(volume, axis=0).max() / 2 + clearance
            corners = np.array([volume.mean(0) - orbit, volume.mean(0) + orbit, start])
            self.bounds = np.array([corners.min(0), corners.max(0)])
            self.voxel = np.cbrt((np.ptp(self.bounds, axis=0) + 2 * clearance).prod() / _VOXELS_ROUND_AN_OBJECT)
        self.radius, self.clearance = math.hypot(clearance, self.voxel / math.sqrt(2)), clearance

        # The start is a waypoint, so that a robot that cannot change its height finds others on its level.
        extents = np.array([start - self.bounds[0], self.bounds[1] - start]) + self.radius
        below, above = np.ceil(extents / self.voxel).astype(int)
        self._corner, self._start = start - (below + 0.5) * self.voxel, below
        self._seen = np.full(below + above + 1, UNSEEN, np.uint8)
        self._surface = np.zeros(self._seen.shape, bool)
        self._axes = np.ix_(
            *(x + (np.arange(n) + 0.5) * self.voxel for x, n in zip(self._corner, self._seen.shape, strict=True))
        )
        self._backdrop = Backdrop(volume, self._axes, self.voxel) if layout == "object" else None
        self._clear(start, _AT_START * clearance)

    def add(self, capture: Capture, points: np.ndarray) -> None:
        """Take in a capture and its points. A voxel that has held a point stays blocked, since it may be thin."""
        lowest = np.unique(np.ravel_multi_index(self._indices(points - self.voxel / 2), self._surface.shape))
        corners = np.add(
            np.unravel_index(lowest, self._surface.shape), np.indices((2, 2, 2)).reshape(3, 8).T[..., None]
        )
        self._surface.flat[np.ravel_multi_index(tuple(corners.swapaxes(0, 1)), self._surface.shape, mode="clip")] = True
        (pooled, holes), pose = _pooled(capture), capture.pose.copy()
        pose[:3, 3] = (pose[:3, 3] - self._corner) / self.voxel
        camera, max_depth = projection(pooled.intrinsics, pose), (capture.max_depth or np.inf) / self.voxel
        carve(camera, _safe_depth(pooled, holes, self.voxel) / self.voxel, max_depth, self._seen)
        if self._backdrop:
            self._backdrop.add(pooled, camera)
        self._clear(capture.pose[:3, 3], _AT_CAMERA * self.clearance)
        vars(self).pop("_obstacles", None)

    def distances(self, points: np.ndarray) -> np.ndarray:
        """From points `[..., 3]` to the nearest blocked voxel's centre: 0 inside one, and inf well beyond `radius`."""
        blocked, tree = self._obstacles
        distances, is_open = np.zeros(points.shape[:-1]), ~blocked[self._indices(points)]
        mapped = points[is_open].clip(self._corner, self._corner + np.multiply(blocked.shape, self.voxel))
        reach = math.hypot(self.radius, _HALF_DIAGONAL * STRIDE * self.voxel)
        distances[is_open] = tree.query(mapped, distance_upper_bound=1.001 * reach)[0]
        return distances

    def is_free(self, points: np.ndarray) -> np.ndarray:
        """Whether points `[..., 3]` keep the clearance, and lie in the room if it is one."""
        return (self.distances(points) >= self.radius) & (self._backdrop is not None or self.holds(points))

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether points `[..., 3]` lie within the camera's bounds."""
        x, y, z = np.moveaxis((self.bounds[0] <= points) & (points <= self.bounds[1]), -1, 0)
        return x & y & z

    def leads_back_from(self, position: np.ndarray) -> bool:
        """Whether a way may start there. Beyond a room's map nothing is known, and round an object it is only far."""
        margin = _FAR_OFF * np.ptp(self.bounds, axis=0).max() if self._backdrop else self.clearance
        return math.dist(position, position.clip(*self.bounds)) <= margin

    @cached_property
    def waypoints(self) -> np.ndarray:
        """A lattice `[X, Y, Z, 3]` over the map."""
        axes = (axis.ravel()[first % STRIDE :: STRIDE] for axis, first in zip(self._axes, self._start, strict=True))
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)

    @cached_property
    def _obstacles(self) -> tuple[np.ndarray, KDTree]:
        """The blocked voxels, and a search tree of those at the border of the open space."""
        unknown = self._seen != EMPTY
        blocked = self._surface | (unknown & self._backdrop.may_be_solid if self._backdrop else unknown)
        is_buried = reduce(np.logical_and, (np.roll(blocked, step, axis) for step in (-1, 1) for axis in range(3)))
        border = np.column_stack(np.unravel_index(np.flatnonzero(blocked & ~is_buried), blocked.shape))
        centres = self._corner + (border + 0.5) * self.voxel
        return blocked, KDTree(centres, leafsize=32, balanced_tree=False, compact_nodes=False)

    def _indices(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        """The voxels of points. One beyond the map counts as lying on its side, and so is not forgotten."""
        indices = ((points - self._corner) / self.voxel).clip(0, np.subtract(self._seen.shape, 1)).astype(int)
        return tuple(np.moveaxis(indices, -1, 0))

    def _clear(self, centre: np.ndarray, radius: float) -> None:
        """Take a ball for empty."""
        box = tuple(
            slice(first, last + 1) for first, last in self._indices(np.array([centre - radius, centre + radius]))
        )
        x, y, z = np.ix_(*(axis.ravel()[part] - at for axis, part, at in zip(self._axes, box, centre, strict=True)))
        self._seen[box][x**2 + y**2 + z**2 <= radius**2] = EMPTY


def _pooled(capture: Capture) -> tuple[Capture, np.ndarray]:
    """A small image in which each pixel has the nearest depth of a block, and the blocks that lie mostly in holes.

    Holes are found before the image shrinks, since a black pole that returns nothing may be only a block wide.
    """
    n = min(math.ceil(math.sqrt(capture.depth.size / MAX_PIXELS)), *capture.depth.shape)
    rows, columns = np.array(capture.depth.shape) // n
    depths, holes = (
        np.array([image[i::n, j::n][:rows, :columns] for i, j in np.ndindex(n, n)])
        for image in (capture.depth, find_holes(~(capture.depth > 0)))
    )
    depth = np.where((depths > 0).any(0), depths.min(0, where=depths > 0, initial=np.inf), 0)
    shrink = np.array([[1 / n, 0, (1 / n - 1) / 2], [0, 1 / n, (1 / n - 1) / 2], [0, 0, 1]])
    return Capture(depth, shrink @ capture.intrinsics, capture.pose, capture.max_depth), holes.mean(0) >= 0.5


def _safe_depth(capture: Capture, holes: np.ndarray, voxel: float) -> np.ndarray:
    """The depths up to which a voxel's centre tells that all of the voxel is empty.

    Each point casts the shadow of a whole voxel, so that a shelf seen edge-on hides the voxels that it runs through.
    Missing pixels outside `holes` take their neighbours' depth, or a real sensor's speckle would leave no space free.
    """
    depth = np.where(capture.depth > 0, capture.depth, np.inf)
    radii = np.ceil(voxel / 2 * capture.intrinsics[:2, :2].max() / depth).clip(1, max(depth.shape))
    safe = depth.copy()
    for radius in np.unique(radii):
        np.minimum(
            safe, ndimage.minimum_filter(np.where(radii == radius, depth, np.inf), int(2 * radius + 1)), out=safe
        )
    return np.where(ndimage.maximum_filter(holes, 3), 0, safe)
