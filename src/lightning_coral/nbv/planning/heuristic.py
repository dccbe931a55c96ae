"""The strongest planner that needs no training."""

import numpy as np

from lightning_coral.nbv.scenes.observation import Observation
from lightning_coral.nbv.scenes.rig import check_layout
from lightning_coral.nbv.scorer.occupancy import grid_of
from lightning_coral.nbv.scorer.prospects import share_answered
from lightning_coral.nbv.scorer.surface_priors import SurfacePriors


class Heuristic:
    """A planner that needs no checkpoint. Called with an `Observation`, it returns a score for each candidate.

    It assumes that an object is thin, so that its unseen surface lies just beside the captured points, and estimates
    the share of the error that a view would remove. In a room it estimates the share of the unknown space in sight,
    where each place counts by the square root of its distance from the cloud.

    Args:
        layout: "object" for cameras all round that look in, or "room" for cameras inside that look around.

    >>> from lightning_coral.nbv import Capture, look_at
    >>> front, back = look_at([[0, -3, 0], [0, 3, 0]], [0, 0, 0])
    >>> wall = Capture(np.full((24, 32), 3.0), [30, 30, 15.5, 11.5], front)
    >>> int(Heuristic("room")(Observation([wall], [front, back], [[-1, -1, -1], [1, 1, 1]])).argmax())
    1
    """

    def __init__(self, layout: str = "object") -> None:
        self.layout = check_layout(layout)

    def __call__(self, observation: Observation) -> np.ndarray:
        grid = grid_of(observation)
        poses = grid.to_grid(observation.candidates)
        sensor = observation.sensor
        if self.layout == "object":
            shares = grid.derived(SurfacePriors).share_seen(poses, sensor, "thin")
        else:
            shares = grid.derived(SurfacePriors, 0.5).share_seen(poses, sensor, "unknown")
        return shares * share_answered(grid, observation.candidates, sensor)
