"""What a network cannot know of a view: that the sensor has failed there, or that a long scan has been there before."""

import numpy as np

from lightning_coral.nbv.scenes.observation import Observation
from lightning_coral.nbv.scorer.occupancy import grid_of
from lightning_coral.nbv.scorer.prospects import share_answered


def tempering(observation: Observation, layout: str, max_captures: int) -> np.ndarray:
    """The factors `[C]` by which to lower the candidates' RRIs.

    A network that has trained on `max_captures` goes on expecting error where no view can remove it, as inside a mug's
    wall. So each later capture halves the RRI of a view just like it.
    """
    poses = observation.candidates
    half = np.ptp(observation.volume, axis=0).max() / 2
    later = np.array([capture.pose for capture in observation.captures])[max_captures:]
    moves, turns = (((poses[:, None, :3, axis] - later[:, :3, axis]) ** 2).sum(-1) for axis in (3, 2))
    likeness = np.exp(-2 * turns) if layout == "object" else np.exp(-4 * turns - 6 * moves / half**2)
    return (1 - likeness / 2).prod(1) * share_answered(grid_of(observation), poses, observation.sensor)
