"""The views that are offered to a planner, each with a quick estimate of its gain."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_coral.nbv.scanning.aiming import Aiming
from lightning_coral.nbv.scanning.pose_filter import PoseFilter
from lightning_coral.nbv.scanning.routes import Routes
from lightning_coral.nbv.scanning.view_gain import ViewGain
from lightning_coral.nbv.scenes.cameras.pinhole import normalize
from lightning_coral.nbv.scenes.cameras.sensor import Sensor
from lightning_coral.nbv.scorer.prospects import Prospects

_LEAST_GAIN = 1e-9  # of a view that may be taken


class Views(NamedTuple):
    """N views at places of the routes."""

    poses: np.ndarray  # [N, 4, 4]
    places: np.ndarray  # [N]
    gains: np.ndarray  # [N]: 0 for those that may not be taken
    weights: np.ndarray  # [N]: what a unit of gain is worth there, given the way

    @property
    def worth(self) -> np.ndarray:
        return self.gains * self.weights

    def take(self, chosen: np.ndarray | slice) -> "Views":
        return Views(*(part[chosen] for part in self))

    def join(self, other: "Views") -> "Views":
        return Views(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass
class Proposals(ABC):
    """Draws views at the places that the routes lead to."""

    routes: Routes
    aiming: Aiming
    is_allowed: PoseFilter
    volume: np.ndarray
    rng: np.random.Generator

    @abstractmethod
    def draw(self, goal: int) -> Views:
        """Views all over the scene. `goal` is the place that the robot is on its way to, or else its own."""

    @abstractmethod
    def vary(self, parents: Views, count: int, scale: float) -> Views:
        """Up to `count` views near the given ones. `scale` is about the angle by which they differ, in radians."""

    @abstractmethod
    def estimate(self, poses: np.ndarray) -> np.ndarray:
        """The gain of each of the poses `[N, 4, 4]`."""

    def rated(self, poses: np.ndarray, places: np.ndarray) -> Views:
        """Poses as views, in which the way counts for nothing."""
        gains = (self.estimate(poses) + _LEAST_GAIN) * self.is_allowed(poses)
        return Views(poses, places, gains, np.ones(len(poses)))

    def _moved(self, parents: Views, count: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
        """The parents' poses in turn, and for each a place some way off, or its own if there is none."""
        parents = parents.take(np.arange(count) % len(parents.places))
        moves = self.rng.normal(0, spread * np.ptp(self.volume, axis=0).max(), (count, 3))
        places = self.routes.nearest(parents.poses[:, :3, 3] + moves)
        return parents.poses, np.where(places < 0, parents.places, places)

    def _draw_places(self, count: int, density: np.ndarray, nearby_share: float) -> np.ndarray:
        """Places by a `density`, of which a share favours short ways instead."""
        nearby = (self.routes.lengths + 4 * self.routes.spacing) ** -3
        chances = (1 - nearby_share) * density / density.sum() + nearby_share * nearby / nearby.sum()
        return self.rng.choice(len(chances), count, p=chances)


@dataclass
class RoomProposals(Proposals):
    """Fans of views. A place is worth all that can be seen from it, for the way there and the time of the views.

    Attributes:
        view_cost: The length of way that one more view is worth.
    """

    gain: ViewGain
    view_cost: float

    _PLACES = 128
    _BEST_PLACES = 6  # are rated again with more rays,
    _FANS = 3  # and with so many fans each

    def draw(self, goal: int) -> Views:
        places = self._draw_places(self._PLACES, np.ones(len(self.routes.places)), nearby_share=0.5)
        rates = self._fans(places, rows=3).worth.reshape(len(places), -1).max(1)
        best = places[np.argsort(-rates)[: self._BEST_PLACES]]
        return self._fans(np.unique([0, goal, *best]).repeat(self._FANS), rows=6)

    def draw_widely(self) -> Views:
        """Views for a planner that weighs the way itself."""
        places = self._draw_places(self._PLACES, np.ones(len(self.routes.places)), nearby_share=0.2)
        return self._fans(np.append([0, 0], places), rows=4)

    def vary(self, parents: Views, count: int, scale: float) -> Views:
        poses, places = self._moved(parents, count, 0.35 * scale)
        aims = poses[:, :3, 2] + self.rng.normal(0, scale, (count, 3))
        return self.rated(self.aiming.along(self.routes.places[places], aims), places)

    def estimate(self, poses: np.ndarray) -> np.ndarray:
        return self.gain(poses, rows=6)

    def _fans(self, places: np.ndarray, rows: int) -> Views:
        fans = self.aiming.fans(self.routes.places[places], self.rng)
        poses = fans.reshape(-1, 4, 4)
        gains = (self.gain(poses, rows) + _LEAST_GAIN) * self.is_allowed(poses)

        # The robot would take a fan's best views, for as long as they raise the gain for each unit of cost.
        ordered = -np.sort(-gains.reshape(fans.shape[:2]))
        costs = self.routes.lengths[places, None] + self.view_cost * np.arange(1, fans.shape[1] + 1)
        rates = (ordered.cumsum(1) / costs).max(1)
        weights = rates / ordered[:, 0].clip(min=_LEAST_GAIN)
        return Views(poses, places.repeat(fans.shape[1]), gains, weights.repeat(fans.shape[1]))


@dataclass
class ObjectProposals(Proposals):
    """Views from all round that look at an object, or at the parts of it that seem to be missing."""

    prospects: Prospects
    sensor: Sensor

    _COUNT = 1500
    _STAYING = 75  # of them only turn the camera

    def draw(self, goal: int) -> Views:
        centre = self.volume.mean(0)
        half = np.ptp(self.volume, axis=0).max() / 2
        squared_ranges = ((self.routes.places - centre) ** 2).sum(1)
        places = self._draw_places(self._COUNT, 1 / squared_ranges.clip(min=half**2), nearby_share=0.15)
        places[: self._STAYING] = 0
        places[-self._STAYING // 3 :] = goal

        targets = centre + self.rng.normal(0, 0.3 * half, (self._COUNT, 3))
        targets[::2] = self.prospects.targets(self._COUNT // 2, self.rng)
        eyes = self.routes.places[places]
        keeps_tilt = np.arange(self._COUNT) % 8 == 1
        return self.rated(self.aiming.along(eyes, targets - eyes, keeps_tilt), places)

    def vary(self, parents: Views, count: int, scale: float) -> Views:
        poses, places = self._moved(parents, count, 0.75 * scale)
        ranges = np.linalg.norm(poses[:, :3, 3] - self.volume.mean(0), axis=1, keepdims=True)
        targets = poses[:, :3, 3] + ranges * poses[:, :3, 2]  # it goes on looking at the same part
        eyes = self.routes.places[places]
        aims = normalize(targets - eyes) + self.rng.normal(0, scale / 3, (count, 3))
        return self.rated(self.aiming.along(eyes, aims), places)

    def estimate(self, poses: np.ndarray) -> np.ndarray:
        return self.prospects(poses, self.sensor)
