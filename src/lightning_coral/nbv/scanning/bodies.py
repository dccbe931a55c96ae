"""The shapes that must keep clear of things: a ball that flies, and a cylinder that rolls.

A body turns the map into a grid in which it is a ball round a point, so that the rest need not know its shape.
"""

import math

import numpy as np

from lightning_coral.nbv.scanning.evidence_map import (
    FREE,
    GIVEN_UP,
    HIDDEN,
    SURFACE,
    UNSEEN,
    EvidenceMap,
)
from lightning_coral.nbv.scanning.ground_robot import GroundRobot
from lightning_coral.nbv.scenes.cameras.sensor import Sensor

_VOXELS_PER_CLEARANCE = 4
_VOXELS_PER_RADIUS = 8  # at most, of a cylinder


class Ball:
    """A camera that flies and looks anywhere.

    Attributes:
        radius: The distance to keep from the camera.
        core: The radius of what the robot fills wherever it stands.
        start_radius: The radius that must be empty round the first pose.
        voxel: The size of the voxels that suit it.
        stride: The voxels between the waypoints of a route.
        lane_slack: How many voxels wider than the body the lane is that it starts along.
        floor_layers: How many of the map's lowest layers hold the floor that it stands on.
    """

    stride = 3
    lane_slack = 0.4
    floor_layers = 0

    def __init__(self, clearance: float) -> None:
        self.radius = clearance
        self.core = clearance / 2
        self.start_radius = 2.5 * clearance
        self.voxel = clearance / _VOXELS_PER_CLEARANCE

    def make_map(self, extent: np.ndarray, start: np.ndarray, up: np.ndarray, voxel: float) -> EvidenceMap:
        """A map for a camera that stays among the points `extent`."""
        return EvidenceMap(extent, self.radius, start, up, voxel)

    def as_mapped(self, points: np.ndarray) -> np.ndarray:
        """Measured points `[N, 3]` as the map should take them."""
        return points

    def flatten(self, states: np.ndarray) -> np.ndarray:
        """The states of the grid in which the body is a ball."""
        return states

    def to_grid(self, points: np.ndarray) -> np.ndarray:
        """The camera's positions `[..., 3]` in the map, as points of that grid."""
        return points

    def from_grid(self, points: np.ndarray) -> np.ndarray:
        """The reverse of `to_grid`."""
        return points

    def unknown_voxels(self, states: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The map's voxels that must be seen to free the grid's `cells` `[N, 3]`, and the number of each one's cell."""
        return cells, np.arange(len(cells))

    def assume_free(self, states: np.ndarray, cells: np.ndarray, doubt: int) -> None:
        """Free the grid's `cells` `[N, 3]`, as far as their voxels' states are no worse than `doubt`."""
        indices = tuple(cells.T)
        states[indices] = np.where(states[indices] <= doubt, FREE, states[indices])

    def distances(self, offsets: np.ndarray, up: np.ndarray) -> np.ndarray:
        """How far points are from the camera, by their offsets `[N, 3]` from it, as `radius` counts."""
        return np.linalg.norm(offsets, axis=1)

    def heading(self, aim: np.ndarray, up: np.ndarray) -> np.ndarray:
        """The direction in which it moves ahead."""
        return aim

    def blind_distance(self, sensor: Sensor) -> float:
        """How far ahead the camera's view begins to hold the whole body."""
        return (self.radius + 1.5 * self.voxel) / math.tan(min(half_angles(sensor)))

    def least_range(self, sensor: Sensor) -> float:
        """How far the camera must see sharply for the body to get anywhere."""
        return 2 * self.radius

    def tilts(self, sensor: Sensor) -> np.ndarray:
        """The angles above the horizon at which views leave nothing out."""
        count = math.ceil(math.pi / 4 / half_angles(sensor)[1])
        return np.linspace(-1, 1, 2 * count + 1) * math.radians(80)

    def nearest_tilts(self, tilts: np.ndarray) -> np.ndarray:
        """The angles that the camera can take instead of these."""
        return tilts


class Cylinder(Ball):
    """A `GroundRobot`. Its grid is a floor plan, in which each cell stands for a column of the map."""

    stride = 1
    lane_slack = 1.5

    def __init__(self, robot: GroundRobot, clearance: float, *, needs_floor: bool = True) -> None:
        self.radius = robot.radius + clearance
        self.core = robot.radius
        self.start_radius = robot.radius + 2 * clearance
        self.voxel = max(clearance / _VOXELS_PER_CLEARANCE, robot.radius / _VOXELS_PER_RADIUS)
        self._robot = robot
        self._top = robot.top + clearance
        self._needs_floor = needs_floor

    def make_map(self, extent: np.ndarray, start: np.ndarray, up: np.ndarray, voxel: float) -> EvidenceMap:
        robot = self._robot
        floor = start - robot.camera_height * up
        extent = np.vstack([extent, floor, floor + robot.top * up])
        world = EvidenceMap(extent, self.radius, floor + (robot.step + voxel / 2) * up, up, voxel)

        self.floor_layers = int(world.anchor[2])
        self._floor = slice(self.floor_layers - math.ceil(2 * robot.step / voxel), self.floor_layers)
        self._body = slice(self.floor_layers, self.floor_layers + math.ceil((self._top - robot.step) / voxel))
        self._camera_level = world.to_map(start)[2]
        self._up = up
        self._lowest_floor = floor @ up - robot.step
        self._layer = voxel
        return world

    def as_mapped(self, points: np.ndarray) -> np.ndarray:
        # The floor's layers reach deeper than a step. Points down there go one layer lower, and are then no floor.
        is_too_low = points @ self._up < self._lowest_floor
        return points - np.outer(is_too_low * self._layer, self._up)

    def flatten(self, states: np.ndarray) -> np.ndarray:
        # No ray passes through all of the lowest layer without meeting the floor. Seeing that floor must do instead.
        body = states[:, :, self._body]
        plan = np.where(body[:, :, 0] >= SURFACE, body[:, :, 0], body[:, :, 1:].max(2, initial=FREE))
        if self._needs_floor:
            plan = np.maximum(plan, self._floor_states(states[:, :, self._floor]))
        return plan[:, :, None].copy()

    def to_grid(self, points: np.ndarray) -> np.ndarray:
        return _at_height(points, 0.5)

    def from_grid(self, points: np.ndarray) -> np.ndarray:
        return _at_height(points, self._camera_level)

    def unknown_voxels(self, states: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns = states[cells[:, 0], cells[:, 1]]
        is_unknown = np.zeros(columns.shape, bool)
        is_unknown[:, self._body][:, 1:] = columns[:, self._body][:, 1:] != FREE
        is_unknown[:, self._floor.start] = self._floor_states(columns[:, self._floor]) != FREE
        numbers, layers = np.nonzero(is_unknown)
        return np.column_stack([cells[numbers, :2], layers]), numbers

    def assume_free(self, states: np.ndarray, cells: np.ndarray, doubt: int) -> None:
        x, y = cells[:, :2].T
        body = states[x, y, self._body]
        states[x, y, self._body] = np.where(body <= doubt, FREE, body)

        # Floor is assumed only out of view. What lay hidden in the image may be the drop behind an edge.
        is_unseen = states[x, y, self._floor.start] == UNSEEN
        states[x[is_unseen], y[is_unseen], self._floor.start] = SURFACE

    def distances(self, offsets: np.ndarray, up: np.ndarray) -> np.ndarray:
        rises = offsets @ up
        heights = self._robot.camera_height + rises
        is_level = (heights > self._robot.step) & (heights < self._top)
        return np.where(is_level, np.linalg.norm(offsets - np.outer(rises, up), axis=1), np.inf)

    def heading(self, aim: np.ndarray, up: np.ndarray) -> np.ndarray:
        level = aim - (aim @ up) * up
        return level / max(np.linalg.norm(level), 1e-9)

    def blind_distance(self, sensor: Sensor) -> float:
        tilts = self.tilts(sensor)
        half_height = half_angles(sensor)[1]
        below = self._robot.camera_height + 1.5 * self.voxel
        above = self._top - self._robot.camera_height + 1.5 * self.voxel
        down = np.clip(half_height - tilts.min(), 1e-6, math.pi / 2)
        up = np.clip(half_height + tilts.max(), 1e-6, math.pi / 2)
        return max(below / math.tan(down), above / math.tan(up))

    def least_range(self, sensor: Sensor) -> float:
        tallest = max(self._robot.camera_height, self._top - self._robot.camera_height)
        return max(self.blind_distance(sensor), self.radius, tallest) + 4 * self.voxel

    def tilts(self, sensor: Sensor) -> np.ndarray:
        return np.radians(self._robot.tilts)

    def nearest_tilts(self, tilts: np.ndarray) -> np.ndarray:
        allowed = np.radians(self._robot.tilts)
        return allowed[np.abs(tilts[..., None] - allowed).argmin(-1)]

    def _floor_states(self, layers: np.ndarray) -> np.ndarray:
        """FREE for the columns `[..., L]` with a floor, HIDDEN for those with a drop, and otherwise UNSEEN."""
        lowest = layers[..., 0]
        states = np.full(lowest.shape, UNSEEN, np.uint8)
        states[(lowest == FREE) | (lowest == GIVEN_UP)] = HIDDEN
        states[layers.max(-1) >= SURFACE] = FREE
        return states


def half_angles(sensor: Sensor) -> tuple[float, float]:
    """Half the horizontal and half the vertical field of view, in radians."""
    return (
        math.atan(sensor.width / 2 / sensor.intrinsics[0, 0]),
        math.atan(sensor.height / 2 / sensor.intrinsics[1, 1]),
    )


def _at_height(points: np.ndarray, height: float) -> np.ndarray:
    points = points.copy()
    points[..., 2] = height
    return points
