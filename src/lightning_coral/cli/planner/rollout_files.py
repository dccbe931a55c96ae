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
    names, (error, *others) = [scene.name for scene in rollouts.scenes], rollouts.values
    means, scenes, scans = [], [], []
    for planner, picks in rollouts.picks.items():
        values = np.stack([planners[planner] for planners in rollouts.values.values()], axis=-1)
        overall, by_scene, bounds = values.mean((0, 1)), values.mean(1), rollouts.interval(planner).T
        means += [[planner, n + 1, row[0], *bounds[n], *row[1:]] for n, row in enumerate(overall)]
        scenes += [[planner, names[i], n + 1, *by_scene[i, n]] for i, n in np.ndindex(by_scene.shape[:2])]
        scans += [[planner, names[i], j, n + 1, pick, *values[i, j, n]] for (i, j, n), pick in np.ndenumerate(picks)]
        rollouts.export(folder / f"rollout_{quote(planner, safe='')}.ply", planner)
    measures = [*(name.replace("error", "lead") for name in rollouts.scalars if "error" in name), *rollouts.scalars]
    paired = (
        [planner, measure, *rollouts.compare(planner, measure)]
        for planner in rollouts.picks
        for measure in measures
        if planner not in rollouts.baselines
    )
    _write_csv(folder / "rollout.csv", ["planner", "views", error, "lower", "upper", *others], means)
    _write_csv(folder / "rollout_scenes.csv", ["planner", "scene", "views", error, *others], scenes)
    _write_csv(folder / "rollout_starts.csv", ["planner", "scene", "start", "views", "pick", error, *others], scans)
    _write_csv(folder / "rollout_paired.csv", ["planner", "measure", "baseline", "value", "lower", "upper"], paired)
    plot_error_curves(rollouts).savefig(folder / "rollout.png", dpi=130)
    plot_error_curves(rollouts, by_distance=True).savefig(folder / "rollout_distance.png", dpi=130)
    for planner, robot in rollouts.robots.items():
        robot.plot().savefig(folder / f"rollout_path_{quote(planner, safe='')}.png", dpi=130)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        plain = ([x.item() if isinstance(x, np.generic) else x for x in row] for row in rows)
        csv.writer(file).writerows([header, *([*map(as_field, row)] for row in plain)])
