"""The choice of the view to head for: proposals are sifted by their quick estimates, and a planner scores the best."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_coral.nbv.scanning.proposals import Proposals, RoomProposals, Views


class _Effort(NamedTuple):
    """How many views the planner scores: at first, and in a round of refinement for each of the `scales`."""

    pass_mark: float  # the share of the best view's worth that another needs to be offered
    first: int
    kept: int = 0  # are scored again, since a planner's scores may depend on the other candidates
    fresh: int = 0
    scales: tuple[float, ...] = ()


_ON_A_TOUR = _Effort(0.7, 16)
_IN_A_ROOM = _Effort(0.15, 128, 6, 80, (0.35, 0.2, 0.1))
_ROUND_AN_OBJECT = _Effort(0.15, 160, 96, 48, (0.15,))
_PARENTS = 6  # the best views, round which others are tried
_LOYALTY = 1.4  # how much more the place counts that the robot has set out for
_MOST_DRAWS = 4
_ENOUGH_ALLOWED = 20


class Goal(NamedTuple):
    """The view to head for."""

    pose: np.ndarray
    place: int
    score: float  # the planner's
    is_worthwhile: bool  # whether any view of a room is expected to pay for its way


@dataclass
class Search:
    """Finds one goal.

    Attributes:
        scores: The planner, as a function of poses `[N, 4, 4]`.
        travel_cost: What a unit of length takes from a score. With None, a room's views count by score over cost.
        step: The length of way that takes one view.
        least_worth: What the best view of a room must be worth.
        earlier_goal: The place that the robot is on its way to, or else its own.
    """

    proposals: Proposals
    scores: Callable[[np.ndarray], np.ndarray]
    travel_cost: float | None
    step: float
    least_worth: float
    earlier_goal: int

    def choose(self) -> Goal | None:
        """The best view. None if no pose may be taken."""
        views = self._draw()
        is_worthwhile = bool(views.worth.max() >= self.least_worth)
        effort = _ROUND_AN_OBJECT
        if self._is_tour:
            effort = _ON_A_TOUR
        elif isinstance(self.proposals, RoomProposals):
            effort = _IN_A_ROOM
            views = views.join(self.proposals.draw_widely())

        views = self._weighed(views)
        least = effort.pass_mark * views.worth.max()
        views, scores = self._ranked(self._shortlist(views, least, effort.first))
        for scale in effort.scales:
            if not len(scores):
                break
            varied = self._weighed(self.proposals.vary(views.take(slice(_PARENTS)), 3 * effort.fresh, scale))
            varied = varied.take(np.flatnonzero(varied.worth > least)[: effort.fresh])
            views, scores = self._ranked(views.take(slice(effort.kept)).join(varied))

        if not len(scores):
            return None
        return Goal(views.poses[0], int(views.places[0]), float(scores[0]), is_worthwhile)

    @property
    def _is_tour(self) -> bool:
        return self.travel_cost is None and isinstance(self.proposals, RoomProposals)

    def _draw(self) -> Views:
        """It draws again if the robot can reach few of the views, or before it takes a room for done."""
        views = self.proposals.draw(self.earlier_goal)
        for _ in range(_MOST_DRAWS - 1):
            if np.count_nonzero(views.gains) >= _ENOUGH_ALLOWED and views.worth.max() >= self.least_worth:
                break
            views = views.join(self.proposals.draw(self.earlier_goal))
        return views

    def _weighed(self, views: Views) -> Views:
        """On a tour the proposals have weighed the way. Otherwise a view counts less for each step that it needs."""
        weights = views.weights
        if not self._is_tour:
            weights = 1 / np.ceil(self.proposals.routes.lengths[views.places] / self.step).clip(min=1)
        is_goal = (views.places == self.earlier_goal) & (views.places != 0)
        return views._replace(weights=np.where(is_goal, _LOYALTY * weights, weights))

    def _shortlist(self, views: Views, least: float, count: int) -> Views:
        """Mostly the best of the views that pass, and some of the others, since the estimates are rough."""
        passed = np.argsort(-views.worth, kind="stable")[: np.count_nonzero(views.worth > least)]
        best = 3 * count // 4
        return views.take(np.append(passed[:best], self.proposals.rng.permutation(passed[best:]))[:count])

    def _ranked(self, views: Views) -> tuple[Views, np.ndarray]:
        """The views that the planner allows and their scores, the best for its way first."""
        if not len(views.places):
            return views, np.empty(0)
        scores = self.scores(views.poses)
        views = views.take(scores > -np.inf)
        scores = scores[scores > -np.inf]

        values = (scores - scores.min(initial=0)) * views.weights
        values -= (self.travel_cost or 0) * self.proposals.routes.lengths[views.places]
        order = np.argsort(-values, kind="stable")
        return views.take(order), scores[order]
