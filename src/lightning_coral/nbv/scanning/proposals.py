"""The poses that a scanner tries: upright cameras at places that it can reach."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_coral.nbv.scanning.routes import Routes
from lightning_coral.nbv.scenes.cameras import look_at, normalize

_STAYING, _NEARBY = 0.05, 0.15  # the shares of poses that only turn the camera, and that favour short ways


class Poses(NamedTuple):
    """N poses, and the numbers of their places in the routes."""

    matrices: np.ndarray  # [N, 4, 4]
    places: np.ndarray  # [N]

    def take(self, chosen: np.ndarray | slice) -> "Poses":
        return Poses(self.matrices[chosen], self.places[chosen])

    def join(self, *others: "Poses") -> "Poses":
        return Poses(*map(np.concatenate, zip(self, *others, strict=True)))


@dataclass
class Proposals:
    """Draws poses in a room or round an object."""

    routes: Routes
    pose: np.ndarray  # the camera's
    volume: np.ndarray
    layout: str
    up: np.ndarray
    rng: np.random.Generator

    def draw(self, allowed: np.ndarray, targets: np.ndarray) -> Poses:
        """A pose for each of the `targets` `[N, 3]`, at the `allowed` places. Half of them look at their target."""
        routes, rng, count = self.routes, self.rng, len(targets)
        centre, half = self.volume.mean(0), np.ptp(self.volume, axis=0).max() / 2
        spread = allowed.astype(float)
        if self.layout == "object":  # evenly by the distance, of which the far ones have most places
            spread /= ((routes.places - centre) ** 2).sum(1).clip(min=half**2)
        nearby = allowed / (routes.lengths + routes.spacing) ** 3
        chances = (1 - _STAYING - _NEARBY) * spread / spread.sum() + _NEARBY * nearby / nearby.sum()
        chances[0] += _STAYING * allowed[0]
        places = rng.choice(len(chances), count, p=chances / chances.sum())
        eyes, aims = routes.places[places], rng.normal(size=(count, 3))
        if self.layout == "object":
            aims = centre + 0.3 * half * aims - eyes
        else:  # mostly level
            aims -= 0.5 * np.outer(aims @ self.up, self.up)
        aims[::2] = (targets - eyes)[::2]
        tilt, level = self.pose[:3, 2] @ self.up, normalize(aims - np.outer(aims @ self.up, self.up))
        aims[1::8] = (tilt * self.up + np.sqrt(max(1 - tilt**2, 0)) * level)[1::8]  # for a camera that cannot tilt
        return self._aimed(places, aims)

    def vary(self, poses: Poses, count: int, scale: float) -> Poses:
        """`count` poses near the given ones. `scale` is about the angle by which they differ, in radians."""
        parents, half = poses.take(np.arange(count) % len(poses.places)), np.ptp(self.volume, axis=0).max() / 2
        moves, turns = self.rng.normal(0, scale, (2, count, 3))
        eyes, aims = parents.matrices[:, :3, 3], parents.matrices[:, :3, 2]
        places = self.routes.nearest(eyes + moves * half * (1.5 if self.layout == "object" else 0.7))
        if self.layout == "object":  # go on looking at the same part of it
            foci = eyes + aims * np.linalg.norm(eyes - self.volume.mean(0), axis=1, keepdims=True)
            aims, turns = normalize(foci - self.routes.places[places]), turns / 3
        return self._aimed(places, aims + turns)

    def _aimed(self, places: np.ndarray, aims: np.ndarray) -> Poses:
        matrices = look_at(np.zeros(3), aims, self.up)
        matrices[:, :3, 3] = self.routes.places[places]
        return Poses(matrices, places)
