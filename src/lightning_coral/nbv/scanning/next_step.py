"""One round of a scan: find the ways, choose a goal, and take a step towards it or stop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_coral.nbv.planning.planners import Planner, checked_scores
from lightning_coral.nbv.scanning.aiming import Aiming
from lightning_coral.nbv.scanning.approach import NO_VOXELS, Approach, Step
from lightning_coral.nbv.scanning.evidence_map import give_up, sharp_range
from lightning_coral.nbv.scanning.obstacles import HOPEFUL, STRICT
from lightning_coral.nbv.scanning.paths import path_length
from lightning_coral.nbv.scanning.pose_filter import PoseFilter
from lightning_coral.nbv.scanning.proposals import ObjectProposals, Proposals, RoomProposals
from lightning_coral.nbv.scanning.routes import Routes
from lightning_coral.nbv.scanning.search import Goal, Search
from lightning_coral.nbv.scanning.state import ScanState
from lightning_coral.nbv.scanning.view_gain import ViewGain
from lightning_coral.nbv.scorer.prospects import Prospects

_HOPEFUL_TRIES = 3  # goals whose way cannot be looked at, before only known ways count
_VIEW_COST = 0.025  # the way that one view is worth, in lengths of the volume
_LEAST_RATE = 0.001  # the share that the known surface must grow by for each such length

_NOTHING_REACHABLE = (
    "No new pose is reachable. Check that `reachable` and the planner allow some, and that `clearance` leaves the "
    "robot room to move."
)
_HEMMED_IN = (
    "No other place is reachable, and turning adds little. Check that `clearance` leaves the robot room to move, and "
    "that the sensor measures what is round it, and the floor if the robot rolls."
)
_NOTHING_LEFT = "All that is reachable seems scanned: no view is expected to add enough surface for the way there."
_TOO_FAR = "No reachable view is expected to gain what the way there costs."


class NextStep:
    """Plans one step. It changes nothing in the scan, and its random numbers depend on that alone."""

    def __init__(self, scan: ScanState, planner: Planner, reachable: Callable[[np.ndarray], Any] | None) -> None:
        self._scan = scan
        self._settings = scan.settings
        self._planner = planner
        self.rng = np.random.default_rng([scan.settings.seed, len(scan.tried)])

        space = scan.space
        latest = scan.memory.captures[-1]
        sensor = scan.memory.sensor
        self._is_allowed = PoseFilter(space, reachable, scan.tried)
        self._heights = self._is_allowed.heights(latest.pose, self.rng)
        self._aiming = Aiming(space.body, sensor, space.map.frame, latest.pose)
        self._sharp_range = sharp_range(sensor.intrinsics, latest.max_depth, scan.settings.thinnest)
        self._length = np.ptp(scan.settings.volume, axis=0).max()
        self._gain = None
        if scan.settings.layout == "room":
            self._gain = ViewGain(space.map, scan.settings.volume, sensor, latest.max_depth)

    def plan(self, *, stop: bool) -> Step | str:
        """The step, or the reason why there is none."""
        states = self._scan.space.map.states
        levels = [STRICT]
        if self._gain:
            levels = [HOPEFUL] * _HOPEFUL_TRIES + levels

        hopeless = NO_VOXELS
        for level in levels:
            proposals = self._proposals(self._routes(states, level))
            goal = self._search(proposals).choose()
            if goal is None:
                continue
            if stop and (reason := self._reason_to_stop(goal, proposals.routes)):
                return reason

            approach = Approach(
                proposals, self._scores, self._scan.memory.sensor, self._sharp_range, self._settings.max_step
            )
            step, voxels = approach.step_towards(goal)
            if step:
                return step._replace(doubted=np.vstack([hopeless, step.doubted]))
            hopeless = np.vstack([hopeless, voxels])
            states = states.copy()
            give_up(states, voxels)
        return _NOTHING_REACHABLE

    def _routes(self, states: np.ndarray, level: int) -> Routes:
        space = self._scan.space
        return Routes(space, space.obstacles(states), level, self._heights)

    def _proposals(self, routes: Routes) -> Proposals:
        shared = (routes, self._aiming, self._is_allowed, self._settings.volume, self.rng)
        if self._gain:
            return RoomProposals(*shared, self._gain, _VIEW_COST * self._length)
        memory = self._scan.memory
        return ObjectProposals(*shared, memory.grid.derived(Prospects), memory.sensor)

    def _search(self, proposals: Proposals) -> Search:
        earlier_goal = 0
        if self._scan.goal is not None:
            earlier_goal = max(int(proposals.routes.nearest(self._scan.goal[None])[0]), 0)

        step = self._settings.max_step
        least_worth = 0.0
        if self._gain:
            step = min(step, self._sharp_range)
            least_worth = _LEAST_RATE * self._gain.known_area / self._length
        return Search(proposals, self._scores, self._settings.travel_cost, step, least_worth, earlier_goal)

    def _scores(self, poses: np.ndarray) -> np.ndarray:
        memory = self._scan.memory
        if not len(memory.grid.points):  # a planner needs a point to go by, so the proposals' order stands
            return np.zeros(len(poses))
        name = getattr(self._planner, "__name__", type(self._planner).__name__)
        return checked_scores(name, self._planner, memory.observe(poses, self.rng))

    def _reason_to_stop(self, goal: Goal, routes: Routes) -> str | None:
        if travel_cost := self._settings.travel_cost:
            length = path_length(routes.path(goal.place)) * self._scan.space.map.voxel
            if 0 <= goal.score < travel_cost * length:
                return _TOO_FAR

        reason = self._scan.progress.stall(str(self._settings.layout))
        if not goal.is_worthwhile:
            reason = reason or _NOTHING_LEFT
        if reason and self._is_hemmed_in():
            return _HEMMED_IN
        return reason

    def _is_hemmed_in(self) -> bool:
        if self._scan.came_by_path:
            return False
        routes = self._routes(self._scan.space.map.states, STRICT)
        return bool(routes.lengths.max() < self._settings.clearance)
