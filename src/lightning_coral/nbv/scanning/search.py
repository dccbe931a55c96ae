"""The search for the next pose: many proposals, a quick sieve, and then the planner's scores round the best."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_coral.nbv.scanning.proposals import Poses, Proposals
from lightning_coral.nbv.scanning.sieve import Sieve


class _Effort(NamedTuple):
    """How many poses the planner scores: at first, and in a round of refinement for each of the `scales`."""

    first: int
    kept: int  # are scored again, since a planner's scores may depend on the other candidates
    fresh: int
    scales: tuple[float, ...]


_EFFORTS = {"room": _Effort(128, 6, 80, (0.35, 0.2, 0.1)), "object": _Effort(160, 96, 48, (0.15,))}
_PROPOSALS, _MAX_DRAWS, _PARENTS = 1500, 8, 6
_GOALS, _AIMS = 48, 128  # the far poses that the planner scores, and the directions on the way to one
_DETOUR = 2.0  # how many times the best nearby view's worth a far one needs, for each step on the way there


class Choice(NamedTuple):
    """A pose, the place that its path leads to or towards, and the planner's score."""

    pose: np.ndarray
    place: int
    score: float
    goal: np.ndarray | None = None  # the pose at that place, if it is more than one step away


@dataclass
class Search:
    """Finds one view. `scores` is the planner, as a function of poses `[N, 4, 4]`."""

    proposals: Proposals
    sieve: Sieve
    scores: Callable[[np.ndarray], np.ndarray]
    max_step: float
    travel_cost: float

    def choose(self, earlier_goal: np.ndarray | None, is_stalled: bool) -> Choice | None:
        """The best view within one step, or one on the way to a far better one. None if no pose may be taken."""
        is_near = self.proposals.routes.lengths <= self.max_step
        poses, worth = self._draw(is_near)
        goal = None if is_near.all() else self._goal(~is_near, earlier_goal, worth.max(initial=0), is_stalled)
        return (goal and self._on_the_way(goal, poses)) or self._refine(poses, worth)

    def _draw(self, allowed: np.ndarray) -> tuple[Poses, np.ndarray]:
        """Poses that may be taken and their worth, the best first. It draws again if the robot can reach few."""
        poses, worth = Poses(np.empty((0, 4, 4)), np.empty(0, int)), np.empty(0)
        for _ in range(_MAX_DRAWS):
            more = self.proposals.draw(allowed, self.sieve.prospects.targets(_PROPOSALS, self.proposals.rng))
            poses, worth = poses.join(more), np.append(worth, self.sieve(more.matrices))
            if np.count_nonzero(worth) > _PROPOSALS // 20:
                break
        order = np.argsort(-worth, kind="stable")[: np.count_nonzero(worth)]
        return poses.take(order), worth[order]

    def _refine(self, poses: Poses, worth: np.ndarray) -> Choice | None:
        effort, least = _EFFORTS[self.proposals.layout], self.sieve.pass_mark * worth.max(initial=0)
        passed, sure = np.flatnonzero(worth > least), 3 * effort.first // 4
        offered = np.append(passed[:sure], self.proposals.rng.permutation(passed[sure:]))[: effort.first]
        poses, scores = self._ranked(poses.take(offered))
        for scale in effort.scales if len(scores) else ():
            varied = self.proposals.vary(poses.take(slice(_PARENTS)), 3 * effort.fresh, scale)
            varied = varied.take(self._lengths(varied) <= self.max_step)
            varied = varied.take(np.flatnonzero(self.sieve(varied.matrices) > least)[: effort.fresh])
            poses, scores = self._ranked(poses.take(slice(effort.kept)).join(varied))
            if not len(scores):
                break
        return Choice(poses.matrices[0], poses.places[0], scores[0]) if len(scores) else None

    def _goal(
        self, is_far: np.ndarray, earlier_goal: np.ndarray | None, nearby_worth: float, is_stalled: bool
    ) -> Poses | None:
        """The pose beyond one step that is worth setting out for, if there is one."""
        poses, worth = self._draw(is_far)
        if earlier_goal is not None and is_far[place := self.proposals.routes.nearest(earlier_goal[:3, 3])]:
            poses = poses.join(Poses(earlier_goal[None], np.array([place])))
            worth = np.append(worth, self.sieve(earlier_goal[None]))
        if not is_stalled:  # when the views here add nothing, no way is too long
            worth = worth / np.ceil(self._lengths(poses) / self.max_step)
        best = np.argsort(-worth)[:_GOALS]
        poses, scores = self._ranked(poses.take(best[worth[best] > _DETOUR * nearby_worth]))
        if not len(scores) or (self.travel_cost and scores[0] < self.travel_cost * self._lengths(poses)[0]):
            return None
        return poses.take(slice(1))

    def _on_the_way(self, goal: Poses, aims: Poses) -> Choice | None:
        """The best view from where one step towards `goal` ends, in the direction of the goal or of one of `aims`."""
        matrices, [place] = goal.join(aims).matrices[:_AIMS], goal.places
        matrices[:, :3, 3] = self.proposals.routes.path(place, self.max_step)[-1]
        poses, scores = self._ranked(Poses(matrices, np.full(len(matrices), place)).take(self.sieve(matrices) > 0))
        return Choice(poses.matrices[0], place, scores[0], goal.matrices[0]) if len(scores) else None

    def _ranked(self, poses: Poses) -> tuple[Poses, np.ndarray]:
        """The poses that the planner allows and their scores, the best after the cost of travel first."""
        scores = self.scores(poses.matrices) if len(poses.places) else np.empty(0)
        order = np.argsort(self.travel_cost * self._lengths(poses) - scores, kind="stable")
        order = order[scores[order] > -np.inf]
        return poses.take(order), scores[order]

    def _lengths(self, poses: Poses) -> np.ndarray:
        return self.proposals.routes.lengths[poses.places]
