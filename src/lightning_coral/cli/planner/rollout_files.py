"""The tables, the plots and the clouds that `coral-eval` writes of its roll-outs."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from lightning_coral.cli.leaderboard.text import as_field
from lightning_coral.nbv import Rollouts
from lightning_coral.nbv.planning.plots import plot_error_curves


def write_rollouts(rollouts: Rollouts, folder: Path) -> None:
    """Write the means, each scene's means, every scan, the paired comparisons, and each planner's first scan."""
    _write_measures(rollouts, folder)
    _write_comparisons(rollouts, folder)
    for planner in rollouts.picks:
        rollouts.export(folder / f"rollout_{quote(planner, safe='')}.ply", planner)
    plot_error_curves(rollouts).savefig(folder / "rollout.png", dpi=130)
    plot_error_curves(rollouts, by_distance=True).savefig(folder / "rollout_distance.png", dpi=130)
    for planner, robot in rollouts.robots.items():
        robot.plot().savefig(folder / f"rollout_path_{quote(planner, safe='')}.png", dpi=130)


def _write_measures(rollouts: Rollouts, folder: Path) -> None:
    """Write the measures after each view: their means, each scene's means, and those of every scan."""
    names = [scene.name for scene in rollouts.scenes]
    means = []
    scenes = []
    scans = []
    for planner, picks in rollouts.picks.items():
        # [scenes, starts, views, measures]
        values = np.stack([planners[planner] for planners in rollouts.values.values()], axis=-1)
        bounds = rollouts.interval(planner).T
        for view, row in enumerate(values.mean((0, 1))):
            means.append([planner, view + 1, row[0], *bounds[view], *row[1:]])
        scene_means = values.mean(1)
        for scene, view in np.ndindex(scene_means.shape[:2]):
            scenes.append([planner, names[scene], view + 1, *scene_means[scene, view]])
        for (scene, start, view), pick in np.ndenumerate(picks):
            scans.append([planner, names[scene], start, view + 1, pick, *values[scene, start, view]])

    error, *others = rollouts.values
    _write_csv(folder / "rollout.csv", ["planner", "views", error, "lower", "upper", *others], means)
    _write_csv(folder / "rollout_scenes.csv", ["planner", "scene", "views", error, *others], scenes)
    _write_csv(folder / "rollout_starts.csv", ["planner", "scene", "start", "views", "pick", error, *others], scans)


def _write_comparisons(rollouts: Rollouts, folder: Path) -> None:
    """Write how each planner that is no baseline differs from the best baseline."""
    leads = [name.replace("error", "lead") for name in rollouts.scalars if "error" in name]
    planners = [planner for planner in rollouts.picks if planner not in rollouts.baselines]
    rows = [
        [planner, measure, *rollouts.compare(planner, measure)]
        for planner in planners
        for measure in [*leads, *rollouts.scalars]
    ]
    _write_csv(folder / "rollout_paired.csv", ["planner", "measure", "baseline", "value", "lower", "upper"], rows)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for row in rows:
            plain = [value.item() if isinstance(value, np.generic) else value for value in row]
            writer.writerow(map(as_field, plain))
