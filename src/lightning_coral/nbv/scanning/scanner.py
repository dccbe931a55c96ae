"""Scanning in a closed loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from lightning_coral.files import StrPath
from lightning_coral.nbv.planning.planners import Planner
from lightning_coral.nbv.planning.view_planner import ViewPlanner
from lightning_coral.nbv.scanning.arguments import as_points
from lightning_coral.nbv.scanning.depth_filter import without_strays
from lightning_coral.nbv.scanning.ground_robot import GroundRobot
from lightning_coral.nbv.scanning.next_step import NextStep
from lightning_coral.nbv.scanning.scan_file import read_scan, write_scan
from lightning_coral.nbv.scanning.settings import Settings, default_thinnest
from lightning_coral.nbv.scanning.space import check_room
from lightning_coral.nbv.scanning.start_checks import check_start, lack_of_room
from lightning_coral.nbv.scanning.state import ScanState
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.conventions import convention_mistake, refuse, unit_mistake
from lightning_coral.nbv.scenes.observation import inside

_CHECKED_PLACES = 4  # the first that captures come from. A wrong depth scale shows only between two of them.


@dataclass(frozen=True, eq=False)
class NextView:
    """What `Scanner.next_view` asks the robot to do.

    Args:
        pose: The camera-to-world matrix `[4, 4]` to take the next capture from.
        path: The corners `[N, 3]` of the way from the camera's position to the pose's. Follow it in straight lines.
        rri: The share of the error that a `ViewPlanner` expects the view to remove, or another planner's score.
        interval: The bounds that should hold the true RRI with a probability of 80%. They are NaN for other planners,
            and where a `ViewPlanner` has none that hold.
    """

    pose: np.ndarray
    path: np.ndarray
    rri: float
    interval: tuple[float, float]


class Scanner:
    """Leads a robot with a depth camera through an unknown room or round an object, until the scan is done.

    It maps the free space, proposes poses that can be reached, lets a planner choose among them, and finds the way
    there. It is no safety system: it cannot see glass, and knows nothing of the robot's arm.

    Args:
        planner: A `ViewPlanner`, a `Heuristic`, or anything else that scores the candidates of an `Observation`.
        volume: The lower and upper corners `[2, 3]` of a box round what is to be scanned. In a room, the camera stays
            inside. Round an object, the space outside is free unless a capture shows something there.
        up: The world's up direction, `[3]`. All proposed cameras are upright.
        clearance: The distance that the robot keeps from all that has been seen, and from unknown space. The first
            pose must have 2.5 clearances of empty space round it.
        robot: A `GroundRobot`, or None for a camera that flies.
        thinnest: The width of the thinnest thing to avoid. Space is free only where the sensor would have shown one.
            The default is 0.015, for metres. With a clearance above 2, which is in other units, it is 7.5% of that.
        max_step: The longest path to a view. A place farther away is reached over several views.
        travel_cost: The score that each unit of a path's length must pay for. By default, a room's views are chosen by
            their score for the distance, and an object's by their score alone.
        reachable: Your own test of camera poses `[N, 4, 4]`, which returns `[N]` truth values. Paths keep to the
            heights at which it allows any.
        seed: The seed of the proposals.
        layout: "room" or "object". By default that is the planner's `layout`. If it has none, it is "room" if the
            first pose lies in the volume.
        check: Whether to refuse captures that seem to have other units or another convention, and a start that seems
            to have no room.

    Attributes:
        stop_reason: Why `next_view` last returned None, in words. It is None while the scan goes on.

    >>> from lightning_coral.nbv import Heuristic, look_at
    >>> scanner = Scanner(Heuristic("room"), [[0, 0, 0], [4, 3, 2]], up=[0, 0, 1], clearance=0.2)
    >>> scanner.add(Capture(np.full((240, 320), 2.9), [200, 200, 159.5, 119.5], look_at([1, 1.5, 1], [4, 1.5, 1])))
    >>> scanner.is_free([[3, 1.5, 1], [3.8, 1.5, 1], [0.3, 1.5, 1]])
    array([ True, False, False])
    >>> scanner.next_view().path[0]
    array([1. , 1.5, 1. ])
    """

    def __init__(
        self,
        planner: Planner,
        volume: Any,
        *,
        up: Any,
        clearance: float,
        robot: GroundRobot | None = None,
        thinnest: float | None = None,
        max_step: float | None = None,
        travel_cost: float | None = None,
        reachable: Callable[[np.ndarray], Any] | None = None,
        seed: int = 0,
        layout: str | None = None,
        check: bool = True,
    ) -> None:
        if not callable(planner) or isinstance(planner, type):
            raise ValueError(
                f"`planner` must score an Observation, as ViewPlanner.pretrained('room') does: {planner!r}."
            )
        if not (reachable is None or callable(reachable)):
            raise ValueError(f"`reachable` must be a function of poses [N, 4, 4], or None, got {reachable!r}.")
        if thinnest is None:
            thinnest = default_thinnest(clearance)
        if max_step is None:
            max_step = math.inf
        layout = layout or getattr(planner, "layout", None)

        self._planner = planner
        self._reachable = reachable
        self._settings = Settings(volume, up, clearance, robot, thinnest, max_step, travel_cost, seed, layout, check)
        self._scan: ScanState | None = None
        self.stop_reason: str | None = None
        if layout == "room":
            check_room(self._settings)

    def add(self, capture: Capture) -> None:
        """Take in a capture. The camera is now where it was taken, which need not be where it was sent.

        Args:
            capture: A `Capture`. Give it the sensor's `max_depth`, if it has one. One that is refused changes nothing.
        """
        if not isinstance(capture, Capture):
            raise ValueError(f"`add` takes one Capture(depth, intrinsics, pose), got {type(capture).__name__}.")
        if not capture.depth.size:
            raise ValueError("The depth image has no pixels. If the sensor returned nothing, give an image of zeros.")
        capture = without_strays(capture)
        points = capture.points()
        if self._settings.check:
            self._check_conventions(capture)

        self._scan = self._scan or self._begin(capture, points)
        self._scan.add(capture, points)
        self.stop_reason = None

    def next_view(self, *, stop: bool = True) -> NextView | None:
        """Choose where to look next, and the way there.

        Args:
            stop: Whether to stop once views no longer pay. Without it, the scan goes on while there is any view.

        Returns:
            The view, or None if there is none worth taking. `stop_reason` then says why.
        """
        scan = self._scan
        if scan is None:
            raise ValueError("The scanner does not know where the camera is. `add` a first capture.")
        scan.asked = None
        if not scan.space.is_on_the_map():
            self.stop_reason = (
                f"No pose is reachable from {scan.space.camera.round(3).tolist()}, which is off the map. Check the "
                "pose's units, or bring the camera back and `add` a capture."
            )
            return None

        planning = NextStep(scan, self._planner, self._reachable)
        step = planning.plan(stop=stop)
        if isinstance(step, str):
            self.stop_reason = step
            return None
        self.stop_reason = None
        scan.asked = step

        prediction = [step.score, math.nan, math.nan]
        if isinstance(self._planner, ViewPlanner) and len(scan.memory.grid.points):
            [prediction] = self._planner.predict(scan.memory.observe(step.pose[None], planning.rng))
        rri, lower, upper = map(float, prediction)
        return NextView(step.pose.copy(), step.path.copy(), rri, (lower, upper))

    def points(self) -> np.ndarray:
        """The cloud in the volume, `[N, 3]`, with one point in each of about 16 million cubes, less what has gone."""
        return self._scan.memory.points() if self._scan else np.empty((0, 3))

    def is_free(self, points: Any) -> np.ndarray:
        """Whether the robot is known to keep its clearance at points, `[...]`. Before the first capture, it is at none.

        Args:
            points: Positions of the camera in the world, `[..., 3]`. For a `GroundRobot`, their height does not count.
        """
        points = as_points("points", points)
        is_free = np.zeros(points.shape[:-1], bool)
        if self._scan:
            space = self._scan.space
            obstacles = space.obstacles()
            is_mapped = space.is_mapped(points)
            is_free[is_mapped] = obstacles.are_free(obstacles.to_grid(points[is_mapped]))
        return is_free[()]

    def is_clear(self, path: Any) -> bool:
        """Whether a path keeps the clearance, given all captures so far, such as those that were added on its way.

        Args:
            path: The corners `[N, 3]` of a view's path, or of what is left of it. If it starts at the camera and that
                is too near to something, it may only move away.
        """
        path = as_points("path", path)
        if path.ndim != 2 or not len(path):
            raise ValueError(f"`path` must have the shape [N, 3], with at least one point, got {list(path.shape)}.")
        if self._scan is None:
            return False
        space = self._scan.space
        if not (space.is_mapped(path) | (path == space.camera).all(1)).all():
            return False
        obstacles = space.obstacles()
        return obstacles.keeps_clearance(obstacles.to_grid(np.vstack([path, path[-1]])))

    def save(self, path: StrPath) -> None:
        """Write the scan and its settings to a file. The planner and `reachable` are not saved.

        Args:
            path: The file. It is replaced at once, so a process that is killed leaves the earlier one whole.
        """
        settings = self._scan.settings if self._scan else self._settings
        write_scan(Path(path).expanduser(), settings, self._scan, has_reachable=self._reachable is not None)

    @classmethod
    def load(cls, path: StrPath, planner: Planner, *, reachable: Callable[[np.ndarray], Any] | None = None) -> Self:
        """The scanner that `save` wrote. It goes on as that one would have.

        Args:
            path: The file.
            planner: The planner, as for `Scanner`.
            reachable: Your test of poses, which must be given again if the scanner had one.
        """
        settings, scan, had_reachable = read_scan(Path(path).expanduser())
        if had_reachable and reachable is None:
            raise ValueError(f"The scanner in {path} had a `reachable`, which no file can hold. Give it to `load`.")
        scanner = cls(planner, **vars(settings), reachable=reachable)
        scanner._scan = scan
        return scanner

    def _check_conventions(self, capture: Capture) -> None:
        """Compare a capture with the first from each earlier place, until there are a few of those."""
        refuse(unit_mistake(capture, self._settings.volume))
        captures = [*self._scan.memory.captures, capture] if self._scan else [capture]
        firsts = captures[:1]
        for other in captures[1:]:
            if math.dist(other.pose[:3, 3], firsts[-1].pose[:3, 3]) > self._settings.clearance:
                firsts.append(other)
            if len(firsts) > _CHECKED_PLACES:
                return
        if len(captures) <= _CHECKED_PLACES or firsts[-1] is capture:
            refuse(convention_mistake(captures, volume=self._settings.volume, up=self._settings.up))

    def _begin(self, capture: Capture, points: np.ndarray) -> ScanState:
        settings = self._settings
        start = capture.pose[:3, 3]
        if settings.layout is None:
            settings = replace(settings, layout="room" if len(inside(settings.volume, start[None])) else "object")
        if settings.layout == "room":
            check_room(settings)
            check_start(settings, capture)
        if settings.check and settings.layout == "object" and len(inside(settings.volume, start[None])):
            refuse(
                "The first pose lies inside `volume`, as in a room, but the scan is round an object, where all space "
                "outside the volume counts as empty. Use a planner for rooms, such as Heuristic('room')."
            )
        if settings.check:
            refuse(lack_of_room(settings, capture, points))
        return ScanState(settings, start)
