"""A quick estimate, from the map, of how much new surface a view of a room would show."""

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.scanning.evidence_map import (
    GLIMPSED,
    HIDDEN,
    SURFACE,
    UNSEEN,
    EvidenceMap,
    box_corners,
)
from lightning_coral.nbv.scenes.cameras.sensor import Sensor

_BLOCKS = 64  # along the volume's longest side
_OPACITY = 0.08  # the chance that a block of unknown space stops a ray
_WALL_CHANCE = 0.5  # that the volume's side does, after unknown space
_HOPE_AFTER_A_HOLE = 0.05


class ViewGain:
    """Casts rays through blocks of voxels. Unknown space may hold a surface, and known surface ends a ray.

    Attributes:
        known_area: About the area of the surface in the map, in the same units as the gains.
    """

    def __init__(self, world: EvidenceMap, volume: np.ndarray, sensor: Sensor, max_depth: float | None) -> None:
        self._world = world
        self._sensor = sensor
        corners = world.to_map(box_corners(volume))
        self._corner = corners.min(0).astype(int)
        end = corners.max(0).astype(int) + 1
        self._side = max(round((end - self._corner).max() / _BLOCKS), 1)
        self._max_depth = (max_depth or np.inf) / world.voxel / self._side

        blocks = _coarsen(world.states, self._corner, end, self._side)
        self.known_area = float(np.count_nonzero(blocks == SURFACE))
        self._blocks = _close_gaps(blocks)

    def __call__(self, poses: np.ndarray, rows: int) -> np.ndarray:
        """The area `[N]` that each of the poses `[N, 4, 4]` may add, from an image with so many rows."""
        sensor = self._sensor
        rays = sensor.rays(rows, rows * 4 // 3)
        eyes = (self._world.to_map(poses[:, :3, 3]) - self._corner) / self._side
        rotations = self._world.frame.T @ poses[:, :3, :3]
        areas = _cast(self._blocks, eyes, rays @ rotations.mT, self._max_depth / rays[:, 2])
        return areas * sensor.width * sensor.height / np.linalg.det(sensor.intrinsics) / len(rays)


@kernel
def _coarsen(states: np.ndarray, first: np.ndarray, end: np.ndarray, side: int) -> np.ndarray:
    """A block is a surface if any of its voxels is, and otherwise is like its middle one."""
    nx, ny, nz = (end - first + side - 1) // side
    blocks = np.zeros((nx, ny, nz), np.uint8)
    for i in range(first[0], end[0]):
        for j in range(first[1], end[1]):
            column = blocks[(i - first[0]) // side, (j - first[1]) // side]
            for k in range(first[2], end[2]):
                if states[i, j, k] >= SURFACE:
                    column[(k - first[2]) // side] = SURFACE

    for i in range(nx):
        x = min(first[0] + i * side + side // 2, end[0] - 1)
        for j in range(ny):
            y = min(first[1] + j * side + side // 2, end[1] - 1)
            for k in range(nz):
                z = min(first[2] + k * side + side // 2, end[2] - 1)
                if blocks[i, j, k] != SURFACE:
                    blocks[i, j, k] = states[x, y, z]
    return blocks


def _close_gaps(blocks: np.ndarray) -> np.ndarray:
    """Take unknown blocks beside a surface for surface, or rays would slip between its points."""
    is_surface = np.pad(blocks == SURFACE, 1)
    is_beside = np.zeros_like(is_surface)
    for axis in range(3):
        is_beside |= np.roll(is_surface, 1, axis)
        is_beside |= np.roll(is_surface, -1, axis)
    blocks[is_beside[1:-1, 1:-1, 1:-1] & (blocks > GLIMPSED)] = SURFACE
    return blocks


@kernel
def _cast(blocks: np.ndarray, eyes: np.ndarray, rays: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each camera, the sum over its unit `rays` `[C, R, 3]` of the squared range at which they meet new surface."""
    nx, ny, nz = blocks.shape
    areas = np.zeros(len(eyes))
    for camera in range(len(eyes)):
        for ray in range(rays.shape[1]):
            light = 1.0
            hope = 0.0  # that the sensor would measure a surface here
            t = 0.5
            while t < lengths[ray]:
                x = eyes[camera, 0] + t * rays[camera, ray, 0]
                y = eyes[camera, 1] + t * rays[camera, ray, 1]
                z = eyes[camera, 2] + t * rays[camera, ray, 2]
                if not (0 <= x < nx and 0 <= y < ny and 0 <= z < nz):
                    areas[camera] += light * _WALL_CHANCE * hope * t * t
                    break
                state = blocks[np.uint32(x), np.uint32(y), np.uint32(z)]
                if state == SURFACE:
                    break

                hope = 0.0
                if state > GLIMPSED:
                    hope = 1.0 if UNSEEN <= state <= HIDDEN else _HOPE_AFTER_A_HOLE
                    areas[camera] += light * _OPACITY * hope * t * t
                    light *= 1 - _OPACITY
                t += 1
    return areas
