"""The planners that roll-outs compare. Each gives every candidate a score, and the highest is taken."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.scorer import ViewScorer
from lightning_coral.nbv.scorer.features import Features, compute_features


class Step(NamedTuple):
    """One choice in a roll-out, among the views `candidates` of a labelled scene."""

    labels: SceneLabels
    captured: list[int]
    candidates: np.ndarray
    weighting: str
    rng: np.random.Generator


Planner = Callable[[Step], np.ndarray]


def built_in_planners(scorer: ViewScorer) -> dict[str, Planner]:
    """The trained scorer, its baselines and the oracle, by their logged names."""
    baselines = {"random": random, "farthest": farthest, "coverage": coverage}
    return {"scorer": partial(learned, scorer), **baselines, "oracle": oracle}


@torch.no_grad()
def learned(scorer: ViewScorer, step: Step) -> np.ndarray:
    """The RRI that `scorer` expects."""
    return scorer.expected_rri(scorer(_features(step))).numpy()


def random(step: Step) -> np.ndarray:
    """True for one candidate, drawn evenly."""
    return np.arange(len(step.candidates)) == step.rng.integers(len(step.candidates))


def farthest(step: Step) -> np.ndarray:
    """The distance to the nearest earlier camera."""
    eyes = step.labels.poses[:, :3, 3]
    return np.linalg.norm(eyes[step.candidates, None] - eyes[step.captured], axis=-1).min(1)


def coverage(step: Step) -> np.ndarray:
    """The unknown volume in sight."""
    return _features(step).coverage.numpy()


def oracle(step: Step) -> np.ndarray:
    """The true RRI, which takes the mesh to know."""
    return step.labels.score(step.captured, step.candidates, step.weighting).rri.numpy()


def _features(step: Step) -> Features:
    labels = step.labels
    return compute_features(labels.captures(step.captured), labels.volume, labels.poses[step.candidates], labels.sensor)
