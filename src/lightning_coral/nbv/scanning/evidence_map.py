"""The scanner's map: a grid of voxels, each with what the captures say for and against a surface in it."""

import itertools
import math

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.scanning.depth_filter import focal_length, nearest_depths
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.pinhole import normalize
from lightning_coral.nbv.scorer.occupancy import projection

# A voxel's states, from the safest to the least safe. A path may touch only the first.
FREE = 0  # all of it was seen through, from so near that a thin thing would have shown
GLIMPSED = 1  # its centre was seen through
UNSEEN = 2
HIDDEN = 3  # it lay behind a measured point
UNANSWERED = 4  # it lay in a hole of the image
GIVEN_UP = 5  # a view that was meant to free it did not
SURFACE = 6  # it has held a measured point. Each further step is more evidence for that.

MAX_VOXELS = 50_000_000
_HIT = 4  # the evidence that a capture adds to a voxel with a point
_SHARP_MISS = 3  # what it takes from a voxel that it sees through from near,
_BLURRED_MISS = 1  # and from afar, where a thin thing may slip between the rays
_MOST_CERTAIN = SURFACE + 8  # so three views from near clear anything that has moved away
_PIXELS_ACROSS = 1.1  # that a thing must span to be sure to be hit


def sharp_range(intrinsics: np.ndarray, max_depth: float | None, thinnest: float) -> float:
    """The depth up to which a camera shows every thing of that width."""
    return min(thinnest * focal_length(intrinsics) / _PIXELS_ACROSS, max_depth or math.inf)


def upright_frame(up: np.ndarray) -> np.ndarray:
    """The rotation from coordinates with z up to the world's. It keeps to the world's axes where it can."""
    axis = np.eye(3)[np.abs(up).argmin()]
    x = normalize(axis - (axis @ up) * up)
    return np.column_stack([x, np.cross(up, x), up])


def box_corners(box: np.ndarray) -> np.ndarray:
    """The corners `[8, 3]` of a box `[2, 3]`."""
    return np.array(list(itertools.product(*box.T)))


def check_size(lengths: np.ndarray, voxel: float) -> None:
    """Refuse a map that would not fit in memory."""
    voxels = math.prod(length / voxel for length in lengths.tolist())
    if voxels > MAX_VOXELS:
        raise ValueError(
            f"The map of this volume would be too large: {voxels:.2g} voxels, and the limit is {MAX_VOXELS:,}. Give a "
            "smaller `volume` or a larger `clearance`, in the same units."
        )


class EvidenceMap:
    """Voxels with z up. In the map's coordinates, voxel (i, j, k) reaches from there to (i + 1, j + 1, k + 1).

    Args:
        extent: World points `[N, 3]` that the map must hold.
        margin: How far it reaches beyond them.
        anchor: A world point that is to be a voxel's centre.
        up: The world's up direction.
        voxel: The length of a voxel's side.
    """

    def __init__(self, extent: np.ndarray, margin: float, anchor: np.ndarray, up: np.ndarray, voxel: float) -> None:
        self.voxel = voxel
        self.frame = upright_frame(up)
        offsets = (extent - anchor) @ self.frame
        check_size(np.ptp(offsets, axis=0) + 2 * margin, voxel)

        # The outermost voxels collect all points beyond the map, so they lie outside the margin.
        below = np.ceil((margin - offsets.min(0)) / voxel).astype(int) + 1
        above = np.ceil((margin + offsets.max(0)) / voxel).astype(int) + 1
        self.anchor = below
        self._origin = anchor - self.frame @ (below + 0.5) * voxel
        self.states = np.full(below + above + 1, UNSEEN, np.uint8)

    def add(self, capture: Capture, points: np.ndarray, thinnest: float) -> bool:
        """Weigh a capture and its points. Returns whether that has cleared a surface."""
        small = nearest_depths(capture)
        max_depth = (capture.max_depth or np.inf) / self.voxel
        sharp_depth = sharp_range(capture.intrinsics, capture.max_depth, thinnest) / self.voxel
        has_cleared = _add_misses(self.states, self.projection(small), small.depth / self.voxel, max_depth, sharp_depth)

        hits = np.ravel_multi_index(self._indices(points), self.states.shape)
        states = self.states.reshape(-1)
        states[hits] = (np.maximum(states[hits], SURFACE - 1) + _HIT).clip(max=_MOST_CERTAIN)
        return has_cleared

    def is_surface(self, points: np.ndarray) -> np.ndarray:
        """Whether there is still evidence for a surface at world points `[N, 3]`."""
        return self.states[self._indices(points)] >= SURFACE

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """World points `[..., 3]` in the map's coordinates."""
        return (points - self._origin) @ (self.frame / self.voxel)

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """The reverse of `to_map`."""
        return self._origin + points @ (self.frame.T * self.voxel)

    def projection(self, capture: Capture) -> np.ndarray:
        """The matrix `[3, 4]` that takes a point of the map to its pixel times its depth in voxels."""
        pose = np.eye(4)
        pose[:3, :3] = self.frame.T @ capture.pose[:3, :3]
        pose[:3, 3] = self.to_map(capture.pose[:3, 3])
        return projection(capture.intrinsics, pose)

    def _indices(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        axes = zip(self.to_map(points).T, self.states.shape, strict=True)
        return tuple(coordinates.clip(0, count - 1).astype(int) for coordinates, count in axes)


def give_up(states: np.ndarray, voxels: np.ndarray) -> None:
    """Stop hoping for a way through those of the `voxels` `[N, 3]` that are still unknown."""
    indices = tuple(voxels.T)
    found = states[indices]
    states[indices] = np.where((found > FREE) & (found < SURFACE), GIVEN_UP, found)


@kernel
def _add_misses(
    states: np.ndarray, camera: np.ndarray, depth: np.ndarray, max_depth: float, sharp_depth: float
) -> bool:
    """Update the voxels in a depth image's view by what its rays passed through. Lengths are in voxels."""
    height, width = depth.shape
    half_depth = np.abs(camera[2, :3]).sum() / 2
    has_cleared = False
    for i in range(states.shape[0]):
        for j in range(states.shape[1]):
            u0 = camera[0, 0] * (i + 0.5) + camera[0, 1] * (j + 0.5) + camera[0, 3]
            v0 = camera[1, 0] * (i + 0.5) + camera[1, 1] * (j + 0.5) + camera[1, 3]
            z0 = camera[2, 0] * (i + 0.5) + camera[2, 1] * (j + 0.5) + camera[2, 3]
            for k in range(states.shape[2]):
                state = states[i, j, k]
                z = z0 + camera[2, 2] * (k + 0.5)
                if state == FREE or not half_depth < z < max_depth:
                    continue
                u = u0 + camera[0, 2] * (k + 0.5)
                v = v0 + camera[1, 2] * (k + 0.5)
                if not (-0.5 * z < u < (width - 0.5) * z and -0.5 * z < v < (height - 0.5) * z):
                    continue

                measured = depth[min(int(v / z + 0.5), height - 1), min(int(u / z + 0.5), width - 1)]
                if measured <= z:
                    if measured == 0 and UNSEEN <= state <= HIDDEN:
                        states[i, j, k] = UNANSWERED
                    elif state == UNSEEN:
                        states[i, j, k] = HIDDEN
                    continue

                is_sharp = z + half_depth < sharp_depth
                is_empty = False
                if (is_sharp or state >= SURFACE) and z + half_depth < max_depth:
                    is_empty = _sees_through(camera, depth, u / z, v / z, z, half_depth)
                states[i, j, k] = _after_miss(state, is_empty, is_sharp)
                has_cleared |= states[i, j, k] < SURFACE <= state
    return has_cleared


@kernel
def _sees_through(camera: np.ndarray, depth: np.ndarray, u: float, v: float, z: float, half_depth: float) -> bool:
    """Whether all of the voxel at pixel (u, v) and depth z lies in the image, and in front of what it shows."""
    half_width = half_height = 0.0
    for axis in range(3):
        half_width += abs(camera[0, axis] - u * camera[2, axis]) / (2 * (z - half_depth))
        half_height += abs(camera[1, axis] - v * camera[2, axis]) / (2 * (z - half_depth))
    left = u - half_width + 0.5
    right = u + half_width + 0.5
    top = v - half_height + 0.5
    bottom = v + half_height + 0.5
    if left < 0 or top < 0 or right >= depth.shape[1] or bottom >= depth.shape[0]:
        return False

    for row in range(int(top), int(bottom) + 1):
        for column in range(int(left), int(right) + 1):
            if depth[row, column] <= z + half_depth:
                return False
    return True


@kernel
def _after_miss(state: int, is_empty: bool, is_sharp: bool) -> int:
    """The state of a voxel whose centre was seen through. `is_empty` says that all of it was."""
    if state >= SURFACE:
        if not is_empty:
            return state
        weakened = state - (_SHARP_MISS if is_sharp else _BLURRED_MISS)
        if weakened >= SURFACE:
            return weakened
    if is_empty and is_sharp:
        return FREE
    return GIVEN_UP if state == GIVEN_UP else GLIMPSED
