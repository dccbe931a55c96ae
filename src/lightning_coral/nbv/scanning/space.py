"""Where a robot may go: its map, its bounds, and the little that is taken for free without having been seen."""

import math

import numpy as np

from lightning_coral.nbv.scanning.bodies import Ball, Cylinder
from lightning_coral.nbv.scanning.evidence_map import FREE, GIVEN_UP, SURFACE, UNSEEN, box_corners, check_size
from lightning_coral.nbv.scanning.obstacles import Obstacles
from lightning_coral.nbv.scanning.settings import Settings
from lightning_coral.nbv.scanning.surroundings import Surroundings
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.sensor import Sensor

_ORBIT = 1.5  # how far from an object's centre the camera goes, in lengths of the volume
_VOXELS_ROUND_AN_OBJECT = 90**3
_FAR_OFF = 10  # the lengths of an object's map beyond which a pose is taken for a mistake
_MOST_CELLS = 200_000  # that are taken for free at once


def body_of(settings: Settings) -> Ball:
    """The robot's shape."""
    if settings.robot is None:
        return Ball(settings.clearance)
    return Cylinder(settings.robot, settings.clearance, needs_floor=settings.layout == "room")


def check_room(settings: Settings) -> None:
    """Refuse a room in which the robot could not stand, or whose map would not fit in memory."""
    size = np.ptp(settings.volume, axis=0)
    if 2 * settings.clearance >= size.min():
        raise ValueError(
            f"A clearance of {settings.clearance:g} on each side does not fit in a room of {size.round(3).tolist()}. "
            "Give `clearance` and `volume` in the same units."
        )
    check_size(size, body_of(settings).voxel)


class Space:
    """The map of one scan, and the robot in it.

    Attributes:
        bounds: The box in the world that the camera stays in.
        camera: Its latest position.
        has_left: Whether it has moved away from the start.
        surroundings: What may stand round an object. A room has none.
    """

    def __init__(self, settings: Settings, start: np.ndarray) -> None:
        self._settings = settings
        self.body = body_of(settings)
        self.start = start.copy()
        self.camera = start.copy()
        self.has_left = False

        self.bounds = settings.volume
        voxel = self.body.voxel
        if settings.layout == "object":
            self.bounds = _orbit(settings.volume, self.body.radius, start)
            voxel = np.cbrt((np.ptp(self.bounds, axis=0) + 2 * self.body.radius).prod() / _VOXELS_ROUND_AN_OBJECT)
        self.map = self.body.make_map(box_corners(self.bounds), start, settings.up, voxel)
        self.surroundings = Surroundings(settings.volume, self.map) if settings.layout == "object" else None

    def add(self, capture: Capture, points: np.ndarray, *, is_first: bool) -> bool:
        """Take in a capture and its points. Returns whether that has cleared a surface."""
        self.camera = capture.pose[:3, 3].copy()
        self.has_left |= math.dist(self.camera, self.start) > self._settings.clearance / 2
        has_cleared = self.map.add(capture, self.body.as_mapped(points), self._settings.thinnest)
        if self.surroundings:
            self.surroundings.add(capture)

        here = Obstacles(self.map, self.map.states, self.body, self.camera)
        standing = np.array([here.camera, here.camera])
        self._assume_free(here, standing, self.body.core / self.map.voxel, GIVEN_UP)
        if is_first:
            self._assume_free(here, standing, here.radius + self.body.lane_slack, GIVEN_UP)
        if not self.has_left:
            self._assume_free(here, self._lane(here, capture, is_first), here.radius + self.body.lane_slack, UNSEEN)
        return has_cleared

    def obstacles(self, states: np.ndarray | None = None) -> Obstacles:
        """What is in the robot's way, by the map's states or by these."""
        if states is None:
            states = self.map.states
        if self.surroundings:
            states = states * (self.surroundings.may_be_solid | (states >= SURFACE))
        return Obstacles(self.map, states, self.body, self.camera)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether world points `[..., 3]` lie within the camera's bounds."""
        x, y, z = np.moveaxis((self.bounds[0] <= points) & (points <= self.bounds[1]), -1, 0)
        return x & y & z

    def is_mapped(self, points: np.ndarray) -> np.ndarray:
        """Whether the map can tell anything of world points `[..., 3]`. Round an object it can of all."""
        return np.isfinite(points).all(-1) if self.surroundings else self.holds(points)

    def is_on_the_map(self) -> bool:
        """Whether a way may start at the camera. Beyond a room nothing is known, and round an object it is only far."""
        margin = self._settings.clearance
        if self.surroundings:
            margin = _FAR_OFF * np.ptp(self.bounds, axis=0).max()
        return math.dist(self.camera, self.camera.clip(*self.bounds)) <= margin

    def _lane(self, here: Obstacles, capture: Capture, is_first: bool) -> np.ndarray:
        """The way straight ahead, until the view holds the whole body or that would meet a surface.

        A view starts out narrow, so no robot could leave its start without trusting the space beside it. Only the lane
        of a view that was taken is trusted, because a floor or a wall that cuts into it then shows.
        """
        body = self.body
        least = body.start_radius - body.radius
        length = max(body.blind_distance(Sensor(capture.intrinsics, *capture.depth.shape)), least)
        if self._settings.robot and not is_first:  # low things do not show, so it may trust no more than was promised
            length = least - body.lane_slack * self.map.voxel
        heading = body.heading(capture.pose[:3, 2], self._settings.up)
        lane = here.to_grid(self.camera + np.outer([0, length], heading))

        lengths, _ = here.touched(lane, SURFACE, 1)
        if len(lengths):
            lane[1] = lane[0] + (lane[1] - lane[0]) * lengths[0] * self.map.voxel / length
        return lane

    def _assume_free(self, here: Obstacles, path: np.ndarray, radius: float, doubt: int) -> None:
        _, cells = here.touched(path, FREE + 1, _MOST_CELLS, radius)
        self.body.assume_free(self.map.states, cells, doubt)


def _orbit(volume: np.ndarray, radius: float, start: np.ndarray) -> np.ndarray:
    """The box that the camera stays in round an object."""
    reach = _ORBIT * np.ptp(volume, axis=0).max() + radius
    corners = np.array([volume.mean(0) - reach, volume.mean(0) + reach, start])
    return np.array([corners.min(0), corners.max(0)])
