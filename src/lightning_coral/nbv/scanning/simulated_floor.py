"""A `GroundRobot` in a mesh: where it can start, and how near its cylinder comes to things."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lightning_coral.geometry.crop import Crop
from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.scanning.bodies import Cylinder
from lightning_coral.nbv.scanning.ground_robot import GroundRobot
from lightning_coral.nbv.scenes.cameras.pinhole import look_at
from lightning_coral.nbv.scenes.poses import sample_poses
from lightning_coral.nbv.scenes.rig import Rig

_TRIES = 1000
_DOWN = np.array([[0.0, 0, -1]])
_TURNS = np.linspace(0, 2 * math.pi, 24, endpoint=False)
_RING = np.column_stack([np.cos(_TURNS), np.sin(_TURNS), np.zeros(len(_TURNS))])
_DISC = np.vstack([_RING, _RING[::2] * 2 / 3, _RING[::4] / 3, np.zeros(3)])


class SimulatedFloor:
    """Measures against the true mesh. Inside it, z is up."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, rig: Rig, robot: GroundRobot) -> None:
        self._mesh = (vertices @ rig.upright, faces)
        self._surface = Surface(*self._mesh)
        self._rig = rig
        self._robot = robot
        self._plans: dict[tuple[float, float], Surface | None] = {}

    def starts(self, volume: np.ndarray, clearance: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Poses above a floor with room all round, and with an empty lane as far ahead as the camera is blind."""
        robot = self._robot
        upright = self._rig.upright
        body = Cylinder(robot, clearance)
        blind = body.blind_distance(self._rig.sensor)
        tilt = math.radians(min(robot.tilts, key=abs))

        poses = sample_poses(replace(self._rig, views=_TRIES), volume, rng)
        eyes = poses[:, :3, 3] @ upright
        floors = np.array([self._floor_under(eye) for eye in eyes])
        for number in np.argsort(floors.round(2), kind="stable"):  # the lowest floor first, and not a table
            if floors[number] == np.inf:
                return
            eye = np.append(eyes[number, :2], floors[number] + robot.camera_height)
            heading = body.heading(poses[number, :3, 2] @ upright, -_DOWN[0])
            lane = eye + np.outer(np.linspace(0, blind, 8), heading)
            if self._has_room(lane, floors[number], body, clearance):
                aim = math.cos(tilt) * heading - math.sin(tilt) * _DOWN[0]
                yield look_at(upright @ eye, upright @ (eye + aim), upright[:, 2])

    def gaps(self, cameras: np.ndarray) -> np.ndarray:
        """For the camera's positions `[N, 3]` in the world, the distance from the cylinder to all but the floor."""
        robot = self._robot
        cameras = cameras @ self._rig.upright
        floor = cameras[0, 2] - robot.camera_height
        beside = self._distances_beside(cameras, floor + robot.step, floor + robot.top) - robot.radius

        lids = cameras[:, None] + robot.radius * _DISC + [0, 0, robot.top - robot.camera_height]
        above = np.sqrt(self._surface.point_distances(lids.reshape(-1, 3))).reshape(len(cameras), -1).min(1)
        return np.minimum(beside, np.where(above < 0.999 * robot.top, above, np.inf)).clip(min=0)

    def _has_room(self, lane: np.ndarray, floor: float, body: Cylinder, clearance: float) -> bool:
        robot = self._robot
        distances = self._distances_beside(lane, floor + robot.step, floor + robot.top + clearance)
        if distances[0] < body.start_radius or distances.min() < body.radius + clearance / 2:
            return False
        rim = (lane[[0, -1], None] + body.start_radius * _DISC[::3]).reshape(-1, 3)
        return all(abs(self._floor_under(point) - floor) < robot.step for point in rim)

    def _floor_under(self, point: np.ndarray) -> float:
        """The height of the surface below a point, or inf."""
        drop = self._surface.cast(point, _DOWN)[0]
        return point[2] - drop if drop < np.inf else np.inf

    def _distances_beside(self, points: np.ndarray, bottom: float, top: float) -> np.ndarray:
        """The level distances from points to the part of the mesh between two heights."""
        heights = (round(bottom, 6), round(top, 6))
        if heights not in self._plans:
            self._plans[heights] = self._plan(*heights)
        plan = self._plans[heights]
        if plan is None:
            return np.full(len(points), np.inf)
        return np.sqrt(plan.point_distances(points * [1, 1, 0]))

    def _plan(self, bottom: float, top: float) -> Surface | None:
        """That part, pressed flat."""
        try:
            vertices, faces = Crop(([-np.inf, -np.inf, bottom], [np.inf, np.inf, top])).mesh(*self._mesh)
        except ValueError:  # nothing stands there
            return None
        return Surface(vertices * [1, 1, 0], faces)
