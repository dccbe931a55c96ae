"""Greedy captures by the scorer and by its baselines, from the same starts and among the same candidates."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from lightning_coral.geometry.threads import thread_map
from lightning_coral.nbv.cache import Scene
from lightning_coral.nbv.features import describe
from lightning_coral.nbv.labels import SceneLabels
from lightning_coral.nbv.scorer import ViewScorer

PLANNERS = ("scorer", "random", "farthest", "coverage", "oracle")


class Rollouts(NamedTuple):
    """`errors[planner][scene, n - 1]`: the error after n views as a share of the first view's, averaged over starts."""

    scenes: list[str]
    errors: dict[str, np.ndarray]

    def interval(self, planner: str) -> np.ndarray:
        """The 95% bootstrap interval over scenes of the mean error, `[2, views]`."""
        errors = self.errors[planner]
        resampled = np.random.default_rng(0).integers(len(errors), size=(2000, len(errors)))
        return np.quantile([errors[rows].mean(0) for rows in resampled], [0.025, 0.975], axis=0)

    def metrics(self) -> dict[str, float]:
        return {
            f"rollout/error_at_{n}/{planner}": float(error)
            for planner, errors in self.errors.items()
            for n, error in enumerate(errors.mean(0)[1:], start=2)
        }

    def write_csv(self, summary: Path, per_scene: Path) -> None:
        with summary.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["planner", "views", "error", "lower", "upper"])
            for planner, errors in self.errors.items():
                rows = np.vstack([errors.mean(0), self.interval(planner)]).T
                writer.writerows([planner, n, *row] for n, row in enumerate(rows, start=1))
        with per_scene.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            writer = csv.writer(file)
            writer.writerow(["planner", "scene", "views", "error"])
            for planner, errors in self.errors.items():
                writer.writerows([planner, self.scenes[i], n + 1, error] for (i, n), error in np.ndenumerate(errors))


def roll_out(
    scorer: ViewScorer,
    scenes: Sequence[Scene],
    *,
    views: int,
    starts: int,
    weighting: str = "face",
    seed: int = 0,
    planners: Sequence[str] = PLANNERS,
) -> Rollouts:
    """Capture `views` views of each scene with each planner, from `starts` first views. Any valid view may be next."""

    def run(job: tuple[Scene, int]) -> list[list[float]]:
        scene, start = job
        labels, rng = scene.labels(), scene.rng(seed, start, 2)
        first = int(scene.rng(seed).permutation(labels.starts)[start % len(labels.starts)])
        return [_capture(planner, scorer, labels, first, views, weighting, rng) for planner in planners]

    scenes_done = tqdm(scenes, desc="Planning", unit="scene")
    errors = np.array([thread_map(run, [(scene, start) for start in range(starts)]) for scene in scenes_done]).mean(1)
    return Rollouts([scene.name for scene in scenes], dict(zip(planners, errors.swapaxes(0, 1), strict=True)))


@torch.no_grad()
def plan(planner: str, scorer: ViewScorer, labels: SceneLabels, captured: list[int], offer: np.ndarray) -> np.ndarray:
    """The scores that the scorer, or the farthest-view or coverage planner, gives the offered views."""
    features = describe(labels.captures(captured), labels.volume, labels.poses[offer], labels.sensor)
    return (scorer.expected_rri(scorer(features)) if planner == "scorer" else getattr(features, planner)).numpy()


def _capture(
    planner: str,
    scorer: ViewScorer,
    labels: SceneLabels,
    first: int,
    views: int,
    weighting: str,
    rng: np.random.Generator,
) -> list[float]:
    captured, errors = [first], [1.0]
    while len(errors) < views:
        if not len(offer := labels.remaining(captured)):
            errors.append(errors[-1])
            continue
        result = labels.score(captured, offer, weighting)
        if planner == "random":
            pick = int(rng.integers(len(offer)))
        else:
            pick = int((result.rri if planner == "oracle" else plan(planner, scorer, labels, captured, offer)).argmax())
        captured.append(int(offer[pick]))
        errors.append(errors[-1] * float(result.pm_dist_after[pick] / result.pm_dist_before[pick]))
    return errors
