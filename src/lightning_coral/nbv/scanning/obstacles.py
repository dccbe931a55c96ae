"""What the robot's body would touch, as the map stands at one moment."""

import math

import numpy as np

from lightning_coral.nbv.scanning.bodies import Ball
from lightning_coral.nbv.scanning.collisions import STEP, are_clear, gaps_round, touched_voxels
from lightning_coral.nbv.scanning.evidence_map import GLIMPSED, HIDDEN, EvidenceMap

# The least states that block a way:
STRICT = GLIMPSED  # that the robot is to take
HOPEFUL = HIDDEN  # that it is to look along first

_FULL_SIZE = (0.0, 0.0, 0.0, math.inf, math.inf)  # a start that spares nothing


class Obstacles:
    """The grid in which the body is a ball. Paths are in its coordinates, and lengths in voxels.

    Args:
        world: The map.
        states: The states to take for the map's voxels.
        body: The robot's shape.
        camera: Its position in the world. If that is too near to something, a path may only move away.
    """

    def __init__(self, world: EvidenceMap, states: np.ndarray, body: Ball, camera: np.ndarray) -> None:
        self.world = world
        self.states = states
        self.body = body
        self.grid = body.flatten(states)
        self.camera = self.to_grid(camera)
        self._least_gap = body.radius / world.voxel
        self.radius = math.hypot(self._least_gap, STEP / 2)  # which keeps that gap between the tested points too
        x, y, z = self.camera.tolist()
        self._start = (x, y, z, *gaps_round(self.grid, self.camera, self.radius + 1))

    def to_grid(self, points: np.ndarray) -> np.ndarray:
        """World points `[..., 3]` in the grid's coordinates."""
        return self.body.to_grid(self.world.to_map(points))

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """The reverse of `to_grid`."""
        return self.world.to_world(self.body.from_grid(points))

    def are_free(self, points: np.ndarray) -> np.ndarray:
        """Whether the body keeps its clearance at points `[N, 3]`."""
        return are_clear(self.grid, STRICT, points, self._least_gap)

    def keeps_clearance(self, path: np.ndarray) -> bool:
        """Whether it does so along a path that has been planned, or that a user has made."""
        start = self._start if math.dist(path[0], self.camera) < STEP else _FULL_SIZE
        return not len(touched_voxels(self.grid, STRICT, path, self._least_gap, start, 1))

    def is_open(self, path: np.ndarray, level: int, margin: float = 0.0) -> bool:
        """Whether a way may be planned along a path."""
        return not len(touched_voxels(self.grid, level, path, self.radius + margin, self._start, 1))

    def touched(
        self, path: np.ndarray, level: int, limit: int, radius: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far along a path the body meets each of its first `limit` blocked cells, and those cells `[N, 3]`.

        With a `radius` in place of the body's, no cell is spared for being near to the camera.
        """
        if radius is None:
            rows = touched_voxels(self.grid, level, path, self.radius, self._start, limit)
        else:
            rows = touched_voxels(self.grid, level, path, radius, _FULL_SIZE, limit)
        return rows[:, 0], rows[:, 1:].astype(int)
