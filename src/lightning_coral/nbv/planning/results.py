"""What roll-outs found, with intervals and paired comparisons."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lightning_coral.files import StrPath
from lightning_coral.metrics.bootstrap import scene_errors
from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.planning.export import export_scan
from lightning_coral.nbv.planning.measures import HIGHER_IS_BETTER
from lightning_coral.nbv.planning.planners import BASELINES
from lightning_coral.nbv.scanning.robot import SimulatedRobot

_RESAMPLES = 4000


class Comparison(NamedTuple):
    """A planner against the best baseline on the same scans: the estimate, and its 95% interval."""

    baseline: str
    value: float
    lower: float
    upper: float


@dataclass(eq=False)
class Rollouts:
    """The result of `roll_out`. Every array has the shape `[scene, start, view]`.

    Intervals are 95% bootstrap intervals over the scenes or, if there is only one, over its starts. They are widened to
    hold 95% with few of those too. Those of a single scan are NaN.

    Args:
        scenes: The scenes that were scanned, each with its `name`.
        picks: For each planner, the numbers of the views that it took, and -1 after a scan has ended early.
        values: For each measure and planner, the value after each view. The measures are "error", "chamfer", "fscore",
            "coverage", "path" and "rri". A closed loop adds "gap", the least distance from the path to the mesh.
        discount: The discount in `discounted_rri`.
        cost_per_metre: The cost of moving in `discounted_rri`.
        baselines: The names of the untrained planners.
        robots: In a closed loop, each planner's robot after its first scan. The `picks` then only count the views.
    """

    scenes: list[Scene]
    picks: dict[str, np.ndarray]
    values: dict[str, dict[str, np.ndarray]]
    discount: float = 0.9
    cost_per_metre: float = 0.0
    baselines: tuple[str, ...] = BASELINES
    robots: dict[str, SimulatedRobot] = field(default_factory=dict)

    @cached_property
    def scalars(self) -> dict[str, dict[str, np.ndarray]]:
        """For each logged measure, such as "error_at_5" or "coverage_auc", each planner's values `[scene, start]`."""
        views = self.picks[self.baselines[0]].shape[-1]
        path = self.values["path"]
        scalars = {
            f"{measure}_at_{n}": {planner: values[..., n - 1] for planner, values in planners.items()}
            for measure, planners in self.values.items()
            for n in range(2, views + 1)
        }
        scalars["coverage_auc"] = {planner: values.mean(-1) for planner, values in self.values["coverage"].items()}
        scalars["discounted_rri"] = {
            planner: (rri[..., 1:] - self.cost_per_metre * np.diff(path[planner]))
            @ self.discount ** np.arange(views - 1)
            for planner, rri in self.values["rri"].items()
        }
        return scalars

    def metrics(self) -> dict[str, float]:
        """The mean of each scalar, each lead, and a closed loop's "least_gap", as `rollout/<measure>/<planner>`."""
        metrics = {}
        for measure, planners in self.scalars.items():
            for planner, values in planners.items():
                metrics[f"rollout/{measure}/{planner}"] = float(values.mean())
                if (lead := measure.replace("error_", "lead_")) != measure:
                    metrics[f"rollout/{lead}/{planner}"] = self.compare(planner, lead).value
        gaps = self.values.get("gap", {})
        return metrics | {f"rollout/least_gap/{planner}": float(values.min()) for planner, values in gaps.items()}

    def interval(self, planner: str, measure: str = "error") -> np.ndarray:
        """The interval of a mean after each number of views, `[2, views]`.

        Args:
            planner: The planner's name.
            measure: A key of `values`.
        """
        units = _units(self.values[measure][planner]).T
        mean = units.mean(1)
        margins = _margins(units)
        return mean * np.exp(margins / mean) if measure == "error" else mean + margins  # errors differ by factors

    def compare(self, planner: str, measure: str = "lead_at_5") -> Comparison:
        """Compare a planner, scan by scan, with the untrained planner that is best by a measure.

        Args:
            planner: The planner's name.
            measure: A key of `scalars`, for the mean of the planner's value less the baseline's. Or "lead_at_<n>",
                for the share by which its error after n views lies below the baseline's, as a geometric mean over
                scenes.

        Returns:
            The `baseline`'s name, the `value`, and the `lower` and `upper` ends of its interval.
        """
        scalars = self.scalars
        is_lead = measure.startswith("lead_")
        if (scalar := measure.replace("lead_", "error_")) not in scalars or planner not in self.picks:
            raise ValueError(f"Give one of the planners {list(self.picks)}, and one of the measures {list(scalars)}.")
        values = {name: np.log(part.mean(1)) if is_lead else part for name, part in scalars[scalar].items()}
        sign = 1 if HIGHER_IS_BETTER.get(scalar.partition("_at_")[0], True) else -1
        best = max(self.baselines, key=lambda name: sign * values[name].mean())
        ours, theirs = (_units(scalars[scalar][name]) for name in (planner, best))
        if not is_lead:
            gaps = ours - theirs
        elif len(self.scenes) > 1:
            gaps = np.log(ours / theirs)
        else:  # the logarithm of the means' ratio, and each start's part in it
            gaps = np.log(ours.mean() / theirs.mean()) + ours / ours.mean() - theirs / theirs.mean()
        figures = gaps.mean() + np.append(0, _margins(gaps[None]))
        return Comparison(best, *(1 - np.exp(figures[[0, 2, 1]]) if is_lead else figures).tolist())

    def export(self, path: StrPath, planner: str, scene: int = 0, start: int = 0) -> None:
        """Write one scan's cloud and cameras as a PLY file in the mesh's coordinates, with a colour for each view.

        Args:
            path: The file to write. MeshLab, CloudCompare and Blender open it.
            planner: The planner's name.
            scene: The scene's place in `scenes`.
            start: The start's number. Of a closed loop, only the first scene's first start is kept.
        """
        if self.robots:
            if (scene, start) != (0, 0):
                raise ValueError("A closed loop keeps each planner's first scan only. Run others with `scenes=`.")
            return self.robots[planner].export(path)
        views = self.picks[planner][scene, start]
        export_scan(path, self.scenes[scene].labels().observe(views[views >= 0].tolist(), views[:0]))


def _margins(values: np.ndarray) -> np.ndarray:
    """What to add to the means of `values` `[M, units]` for the ends `[2, M]` of their 95% intervals."""
    if (count := values.shape[1]) < 2:
        return np.full((2, len(values)), np.nan)
    errors = scene_errors(values, np.arange(count), _RESAMPLES, np.random.default_rng(0))
    return np.quantile(np.abs(errors), 0.95, axis=1) * [[-1], [1]]


def _units(values: np.ndarray) -> np.ndarray:
    """What is resampled of `[scene, start, ...]`: the scenes' means, or the starts of the only scene."""
    return values[0] if len(values) == 1 else values.mean(1)
