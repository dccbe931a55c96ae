"""Greedy captures by several planners, from the same starts and among the same candidates."""

import csv
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from lightning_coral.geometry.threads import thread_map
from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.planning.planners import Planner, Step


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
        """The mean errors by their logged names."""
        return {
            f"rollout/error_at_{n}/{planner}": float(error)
            for planner, errors in self.errors.items()
            for n, error in enumerate(errors.mean(0)[1:], start=2)
        }

    def write_csv(self, summary: Path, per_scene: Path) -> None:
        """Write the mean errors with their intervals to one file, and each scene's errors to the other."""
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
    planners: Mapping[str, Planner],
    scenes: Sequence[Scene],
    *,
    views: int,
    starts: int,
    weighting: str = "face",
    seed: int = 0,
) -> Rollouts:
    """Capture `views` views of each scene with each planner, from `starts` first views. Any valid view may be next."""

    def run(scene: Scene, labels: SceneLabels, start: int) -> list[list[float]]:
        first = int(scene.rng(seed).permutation(labels.starts)[start % len(labels.starts)])
        step = Step(labels, [first], labels.remaining([first]), weighting, scene.rng(seed, start, 2))
        return [_greedy_errors(planner, step, views) for planner in planners.values()]

    progress = tqdm(scenes, desc="Planning", unit="scene")
    errors = np.array([thread_map(partial(run, scene, scene.labels()), range(starts)) for scene in progress]).mean(1)
    return Rollouts([scene.name for scene in scenes], dict(zip(planners, errors.swapaxes(0, 1), strict=True)))


def _greedy_errors(planner: Planner, step: Step, views: int) -> list[float]:
    """The error after each view, as a share of the first's. It stays the same once the candidates run out."""
    errors = [1.0]
    while len(errors) < views and len(step.candidates):
        pick = int(step.candidates[planner(step).argmax()])
        result = step.labels.score(step.captured, np.array([pick]), step.weighting)
        errors.append(errors[-1] * float(result.pm_dist_after / result.pm_dist_before))
        step = step._replace(captured=[*step.captured, pick], candidates=step.candidates[step.candidates != pick])
    return errors + errors[-1:] * (views - len(errors))
