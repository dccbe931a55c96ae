"""The planners that need no training. A planner gives every candidate a score, and the highest is taken."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lightning_coral.arrays import to_float64
from lightning_coral.nbv.planning.heuristic import Heuristic
from lightning_coral.nbv.scenes.observation import Observation
from lightning_coral.nbv.scorer.occupancy import grid_of
from lightning_coral.nbv.scorer.prospects import Prospects
from lightning_coral.nbv.scorer.surface_priors import SurfacePriors

Planner = Callable[[Observation], Any]
BASELINES = ("heuristic", "farthest", "coverage", "random")
ORACLE = "oracle"


def baselines(layout: str) -> dict[str, Planner]:
    """The untrained planners by their logged names."""
    return dict(zip(BASELINES, (Heuristic(layout), farthest, coverage, random), strict=True))


def random(observation: Observation) -> np.ndarray:
    """True for one candidate, drawn evenly."""
    count = len(observation.candidates)
    return np.arange(count) == observation.rng.integers(count)


def farthest(observation: Observation) -> np.ndarray:
    """The distance to the nearest earlier camera."""
    earlier = np.array([capture.pose[:3, 3] for capture in observation.captures])
    return np.linalg.norm(observation.candidates[:, None, :3, 3] - earlier, axis=-1).min(1)


def coverage(observation: Observation) -> np.ndarray:
    """The unknown volume in sight."""
    grid = grid_of(observation)
    return grid.derived(SurfacePriors).unknown_volume(grid.to_grid(observation.candidates), observation.sensor)


def frontier(observation: Observation) -> np.ndarray:
    """The classic explorer's score: the area in sight of the border between the empty and the unknown space."""
    return grid_of(observation).derived(Prospects).frontier(observation.candidates, observation.sensor)


def checked_scores(name: str, planner: Planner, observation: Observation) -> np.ndarray:
    """A planner's scores `[C]`, or an error that says what is wrong with them."""
    count = len(observation.candidates)
    result = planner(observation)
    try:
        scores = to_float64(result, masked_as=-np.inf)
    except (TypeError, ValueError):
        scores = np.empty(())
    if scores.shape != (count,):
        shape = f" of shape {list(result.shape)}" if isinstance(result, np.ndarray | torch.Tensor) else ""
        raise ValueError(
            f"The planner {name!r} must return one score for each of the {count} candidates, but returned "
            f"{type(result).__name__}{shape}."
        )
    if np.isnan(scores).any():
        raise ValueError(f"The planner {name!r} returned NaN. Give -inf to a candidate that must not be picked.")
    return scores
