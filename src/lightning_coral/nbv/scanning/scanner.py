"""Scanning in a closed loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lightning_coral.arrays import to_float64, to_numpy
from lightning_coral.nbv.planning.planners import Planner, checked_scores
from lightning_coral.nbv.planning.view_planner import ViewPlanner
from lightning_coral.nbv.scanning.free_space import FreeSpace, check_room
from lightning_coral.nbv.scanning.memory import Memory
from lightning_coral.nbv.scanning.proposals import Proposals
from lightning_coral.nbv.scanning.routes import Routes, path_length
from lightning_coral.nbv.scanning.search import Choice, Search
from lightning_coral.nbv.scanning.sieve import Sieve
from lightning_coral.nbv.scenes.cameras import Capture, normalize
from lightning_coral.nbv.scenes.conventions import convention_mistake, refuse
from lightning_coral.nbv.scenes.observation import as_volume, inside
from lightning_coral.nbv.scenes.rig import check_layout
from lightning_coral.nbv.scorer.prospects import Prospects

_CHECKED = 8  # the first captures, in which a wrong depth scale would show
_NOTHING_REACHABLE = (
    "No new pose is reachable. Check that `reachable` and the planner allow some, and that `clearance` leaves the "
    "robot room to move."
)
_HEMMED_IN = (
    "No other place is reachable, and turning adds little. Check that `clearance` leaves the robot room to move, and "
    "that the sensor measures what is round it."
)


@dataclass(frozen=True, eq=False)
class NextView:
    """What `Scanner.next_view` asks the robot to do.

    Args:
        pose: The camera-to-world matrix `[4, 4]` to take the next capture from.
        path: The corners `[N, 3]` of the way from the camera's position to the pose's. Follow it in straight lines.
        rri: The share of the error that a `ViewPlanner` expects the view to remove, or another planner's score.
        interval: The bounds that should hold the true RRI with a probability of 80%. They are NaN for other planners.
    """

    pose: np.ndarray
    path: np.ndarray
    rri: float
    interval: tuple[float, float]


class Scanner:
    """Leads a robot with a depth camera through an unknown room or round an object, until the scan is done.

    It maps the free space, proposes poses that can be reached, refines those that the planner likes, and finds the way
    there. It is no safety system: it knows nothing of glass, thin wires, moving things, or the robot's arm.

    Args:
        planner: A `ViewPlanner`, a `Heuristic`, or anything else that scores the candidates of an `Observation`.
        volume: The lower and upper corners `[2, 3]` of a box round what is to be scanned. In a room, the camera stays
            inside. Round an object, the space outside is free unless a capture shows something there.
        up: The world's up direction, `[3]`. All proposed cameras are upright.
        clearance: The distance that paths keep from all that has been seen, and from unknown space. The first pose
            must have 2.5 clearances of free space round it.
        max_step: The longest path to a view. A place farther away is reached over several views.
        travel_cost: The score that each unit of a path's length must pay for.
        reachable: Your own test of camera poses `[N, 4, 4]`, which returns `[N]` truth values.
        seed: The seed of the proposals.
        layout: "room" or "object". By default that is the planner's `layout`. If it has none, it is "room" if the
            first pose lies in the volume.
        check: Whether to refuse captures that seem to have other units or another convention.

    Attributes:
        stop_reason: Why `next_view` last returned None, in words. It is None while the scan goes on.

    >>> from lightning_coral.nbv import Heuristic, look_at
    >>> scanner = Scanner(Heuristic("room"), [[0, 0, 0], [4, 3, 2]], up=[0, 0, 1], clearance=0.2)
    >>> scanner.add(Capture(np.full((48, 64), 2.9), [40, 40, 31.5, 23.5], look_at([1, 1.5, 1], [4, 1.5, 1])))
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
        max_step: float | None = None,
        travel_cost: float = 0.0,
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
        if not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ValueError(f"`seed` must be an integer of at least 0, got {seed!r}.")
        self._planner, self._reachable, self._seed = planner, reachable, seed
        self._volume, self._up = as_volume(volume), _as_direction(up)
        self._clearance = _as_number("clearance", clearance, "a length above 0", lambda x: 0 < x < math.inf)
        max_step = math.inf if max_step is None else max_step
        self._max_step = _as_number("max_step", max_step, "a length above 0, or None", lambda x: x > 0)
        self._travel_cost = _as_number("travel_cost", travel_cost, "at least 0", lambda x: 0 <= x < math.inf)
        self._layout = layout or getattr(planner, "layout", None)
        if self._layout and check_layout(self._layout) == "room":
            check_room(self._volume, self._clearance)
        self._memory = Memory(self._volume)
        self._space: FreeSpace | None = None
        self._tried = np.empty((0, 4, 4))  # the poses that were taken, and those that were asked for instead
        self._asked: Choice | None = None
        self._goal: np.ndarray | None = None  # a pose more than one step away, to which the robot is on its way
        self._check, self._is_held_up = check, False
        self.stop_reason: str | None = None

    def add(self, capture: Capture) -> None:
        """Take in a capture. The camera is now where it was taken, which need not be where it was sent.

        Args:
            capture: A `Capture`. Give it the sensor's `max_depth`, if it has one.
        """
        if not isinstance(capture, Capture):
            raise ValueError(f"`add` takes one Capture(depth, intrinsics, pose), got {type(capture).__name__}.")
        if not capture.depth.size:
            raise ValueError("The depth image has no pixels. If the sensor returned nothing, give an image of zeros.")
        if self._check and len(earlier := self._memory.album) < _CHECKED:
            refuse(convention_mistake([*earlier, capture], volume=self._volume, up=self._up))
        space, points = self._space or self._first_map(capture.pose[:3, 3]), capture.points()
        space.add(capture, points)
        asked, goal = (self._asked.pose, self._asked.goal) if self._asked else (capture.pose, None)
        has_arrived = math.dist(asked[:3, 3], capture.pose[:3, 3]) < min(self._clearance, self._max_step / 2)
        self._goal, self._is_held_up = goal, not has_arrived
        self._memory.add(capture, points, in_passing=goal is not None and has_arrived)
        self._tried = np.concatenate([self._tried, [asked, capture.pose]])
        self._space, self._asked, self.stop_reason = space, None, None

    def next_view(self, *, stop: bool = True) -> NextView | None:
        """Choose where to look next, and the way there.

        Args:
            stop: Whether to stop once views no longer pay. Without it, the scan goes on while there is any view.

        Returns:
            The view, or None if there is none worth taking. `stop_reason` then says why.
        """
        if self._space is None:
            raise ValueError("The scanner does not know where the camera is. `add` a first capture.")
        memory, rng = self._memory, np.random.default_rng([self._seed, len(self._tried)])
        poses = np.array([capture.pose for capture in memory.album])
        if not self._space.leads_back_from(position := poses[-1, :3, 3]):
            self.stop_reason = (
                f"No pose is reachable from {position.round(3).tolist()}, which is off the map. Check the pose's "
                "units, or bring the camera back and `add` a capture."
            )
            return None
        routes = Routes(self._space, poses)
        proposals = Proposals(routes, poses[-1], self._volume, layout := str(self._layout), self._up, rng)
        is_stalled, prospects = memory.is_stalled(layout), memory.grid.derived(Prospects)
        explores = is_stalled and layout == "room"
        sieve = Sieve(prospects, memory.sensor, self._space, self._tried, self._reachable, explores)
        search = Search(proposals, sieve, partial(self._scores, rng=rng), self._max_step, self._travel_cost)
        self._asked, self.stop_reason = None, _NOTHING_REACHABLE
        if not (choice := search.choose(self._goal, is_stalled)):
            return None
        path, stall = routes.path(choice.place, self._max_step), memory.reason_to_stop(layout)
        if stall and len(routes.places) == 1:
            stall = _HEMMED_IN
        self.stop_reason = self._reason_to_stop(choice, path_length(path), stall) if stop else None
        if self.stop_reason:
            return None
        self._asked, (rri, lower, upper) = choice, (choice.score, math.nan, math.nan)
        if isinstance(self._planner, ViewPlanner) and len(memory.grid.points):
            [[rri, lower, upper]] = self._planner.predict(memory.observe(choice.pose[None], rng))
        return NextView(choice.pose.copy(), path, float(rri), (float(lower), float(upper)))

    def points(self) -> np.ndarray:
        """The cloud in the volume so far, `[N, 3]`, with one point in each of about 16 million cubes."""
        return self._memory.cloud.points()

    def is_free(self, points: Any) -> np.ndarray:
        """Whether points are known to be free, with the clearance, `[...]`. Before the first capture, none is.

        Args:
            points: Positions in the world, `[..., 3]`.
        """
        points = to_float64(points)
        points = points.reshape(0, 3) if points.shape == (0,) else points
        if points.shape[-1:] != (3,):
            raise ValueError(f"`points` must have the shape [..., 3], got {list(points.shape)}.")
        is_free, is_finite = np.zeros(points.shape[:-1], bool), np.isfinite(points).all(-1)
        if self._space:
            is_free[is_finite] = self._space.is_free(points[is_finite])
        return is_free[()]

    def _first_map(self, start: np.ndarray) -> FreeSpace:
        is_inside = len(inside(self._volume, start[None])) > 0
        layout = self._layout or ("room" if is_inside else "object")
        if layout == "room" and not is_inside:
            raise ValueError(
                f"The first pose, at {start.round(3).tolist()}, lies outside the room's volume "
                f"{self._volume.tolist()}. Give a `volume` that holds the camera, and poses from camera to world."
            )
        if layout == "room":
            check_room(self._volume, self._clearance)
        self._layout = layout
        return FreeSpace(self._volume, layout, start, self._clearance)

    def _scores(self, poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not len(self._memory.grid.points):  # a planner needs a point to go by, so the sieve's order stands
            return np.zeros(len(poses))
        name = getattr(self._planner, "__name__", type(self._planner).__name__)
        return checked_scores(name, self._planner, self._memory.observe(poses, rng))

    def _reason_to_stop(self, choice: Choice, length: float, stall: str | None) -> str | None:
        if choice.goal is not None:  # the scan goes on for the sake of that, unless the robot does not get there
            return stall if self._is_held_up else None
        is_too_far = 0 <= choice.score < self._travel_cost * length
        return "No reachable view is expected to gain what the way there costs." if is_too_far else stall


def _as_number(name: str, value: Any, expected: str, is_valid: Callable[[float], bool]) -> float:
    number = to_numpy(value)
    if number.shape or number.dtype.kind not in "iuf" or not is_valid(float(to_float64(number))):
        raise ValueError(f"`{name}` must be {expected}, got {value!r}.")
    return float(number)


def _as_direction(up: Any) -> np.ndarray:
    vector = np.empty(0) if isinstance(up, str) else to_float64(up)
    if vector.shape != (3,) or not np.isfinite(vector).all() or not vector.any():
        raise ValueError(f"`up` must be a direction such as [0, 0, 1], got {up!r}.")
    return normalize(vector)
