"""Greedy scans by several planners, from the same starts: among the same candidates, or in a closed loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from lightning_coral.geometry.surface import Surface
from lightning_coral.geometry.threads import thread_map
from lightning_coral.nbv.data.datamodule import SceneData
from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.planning.closed_loop import ClosedLoop, as_robot, scanner_baselines
from lightning_coral.nbv.planning.measures import ScanMeter
from lightning_coral.nbv.planning.planners import BASELINES, ORACLE, Planner, baselines, checked_scores
from lightning_coral.nbv.planning.results import Rollouts
from lightning_coral.nbv.scanning.ground_robot import GroundRobot
from lightning_coral.nbv.scanning.robot import SimulatedRobot

MAX_COUNT = 1000  # of views, and of starts


def roll_out(
    planners: Mapping[str, Planner],
    data: SceneData,
    *,
    scenes: Sequence[Scene] | None = None,
    views: int = 8,
    starts: int = 8,
    max_step: float | None = None,
    cost_per_metre: float = 0.0,
    threshold: float | None = None,
    discount: float = 0.9,
    clearance: float | None = None,
    robot: GroundRobot | Mapping[str, Any] | None = None,
    thinnest: float | None = None,
) -> Rollouts:
    """Scan each test scene with your planners, the baselines and the oracle, one view at a time.

    Lengths are in the meshes' units, for which a metre stands here.

    Args:
        planners: Your planners by name. Each is called with an `Observation`, from one thread and scan by scan, and
            returns one score for each candidate. The view with the highest score is taken.
        data: The scenes, and the layout, weighting and seed to use. What is not labelled yet gets labelled.
        scenes: Other scenes of `data` than the test scenes, such as `data.scenes["val"]`.
        views: The number of views in a scan, the first included.
        starts: How many scans to make of each scene. Every planner gets the same first views.
        max_step: The farthest that the camera may move between views. Only the poses within reach are candidates, and
            a scan ends early if there are none.
        cost_per_metre: What is subtracted from each score, and from the RRI in `discounted_rri`, for each metre moved.
        threshold: The distance within which F-score and coverage count a point. The default is 1% of the working
            volume's longest side.
        discount: The factor by which each RRI in `discounted_rri` counts less than the one before it.
        clearance: Close the loop. Each planner then drives a `Scanner` with this clearance, and with `max_step` and
            `cost_per_metre` as its `travel_cost`. The baselines are "heuristic", "frontier" and "random".
        robot: In a closed loop, a `GroundRobot` or a mapping of its arguments. With None, the camera flies.
        thinnest: In a closed loop, the width of the thinnest thing to avoid, as for `Scanner`.

    Returns:
        The picks and the measures of every scan.
    """
    check_settings(views, starts, max_step, cost_per_metre, threshold, discount, clearance, robot, thinnest)
    check_names(planners, clearance)
    if scenes is None:
        data.prepare_test_data()
        scenes = data.unseen_scenes
    layout = data.cache.rig.layout
    settings = data.settings
    untrained = baselines(layout) if clearance is None else scanner_baselines(layout)
    picks: dict[str, list[list[int]]] = defaultdict(list)
    values: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    robots: dict[str, SimulatedRobot] = {}

    def record(name: str, taken: list[int], measures: dict[str, np.ndarray]) -> None:
        picks[name].append(taken + [-1] * (views - len(taken)))
        for measure, found in measures.items():
            padding = np.full(views - len(taken), 0 if measure == "rri" else found[-1])
            values[measure][name].append(np.append(found, padding))

    def each_start(name: str, scan: Callable[[int], Any]) -> Iterable[Any]:
        return map(scan, range(starts)) if name in planners else thread_map(scan, range(starts))

    for scene in tqdm(scenes, desc="Planning", unit="scene"):
        if clearance is None:
            labels = scene.labels()
            picker = _Picker(
                scene, labels, settings.weighting, settings.seed, views, max_step or math.inf, cost_per_metre
            )
            meter = ScanMeter(Surface(*scene.mesh(labels)), labels, settings.weighting, threshold)
            for name, planner in {**planners, **untrained, ORACLE: None}.items():
                for taken in each_start(name, partial(picker.scan, name, planner)):
                    record(name, taken, meter(taken))
        else:
            loop = ClosedLoop(
                scene,
                settings,
                data.cache.surface_samples,
                views,
                clearance,
                max_step,
                cost_per_metre,
                as_robot(robot),
                thinnest,
            )
            for name, driver in {**planners, **untrained}.items():
                for driven in each_start(name, partial(loop.scan, driver)):
                    record(name, list(range(len(driven.captures))), loop.measure(driven, threshold))
                    robots.setdefault(name, driven)

    def arrays(rows: Mapping[str, list]) -> dict[str, np.ndarray]:
        return {name: np.reshape(part, (len(scenes), starts, views)) for name, part in rows.items()}

    measures = {measure: arrays(rows) for measure, rows in values.items()}
    return Rollouts(list(scenes), arrays(picks), measures, discount, cost_per_metre, tuple(untrained), robots)


def check_names(planners: Mapping[str, Planner], clearance: float | None) -> None:
    """Refuse a user's planners that cannot be called, or would be mistaken for ours."""
    for name, planner in planners.items():
        if name in (*BASELINES, ORACLE, "best") or (name == "frontier" and clearance is not None):
            raise ValueError(f"The name {name!r} belongs to a built-in planner, which always runs. Choose another.")
        if not callable(planner):
            raise ValueError(f"The planner {name!r} cannot be called. Give it `__call__(self, observation)`.")


def check_settings(
    views: int,
    starts: int,
    max_step: float | None,
    cost_per_metre: float,
    threshold: float | None,
    discount: float,
    clearance: float | None = None,
    robot: GroundRobot | Mapping[str, Any] | None = None,
    thinnest: float | None = None,
) -> None:
    """Refuse settings of `roll_out` that are out of range."""
    if not all(isinstance(n, int) and 1 <= n <= MAX_COUNT for n in (views, starts)):
        raise ValueError(
            f"The rollout's `views` and `starts` must be integers of at least 1 and at most {MAX_COUNT}, got {views!r} "
            f"and {starts!r}."
        )
    if (as_robot(robot) or thinnest) and clearance is None:
        raise ValueError("The rollout's `robot` and `thinnest` are a scanner's. Give a `clearance` to drive one.")
    lengths = {"max_step": max_step, "threshold": threshold, "clearance": clearance, "thinnest": thinnest}
    for name, length in lengths.items():
        if not (length is None or (isinstance(length, Real) and length > 0)):
            raise ValueError(f"The rollout's `{name}` must be a length above 0, or null, got {length!r}.")
    if not (isinstance(cost_per_metre, Real) and 0 <= cost_per_metre < math.inf):
        raise ValueError(f"The rollout's `cost_per_metre` must be a number of at least 0, got {cost_per_metre!r}.")
    if not (isinstance(discount, Real) and 0 <= discount <= 1):
        raise ValueError(f"The rollout's `discount` must be a number from 0 to 1, got {discount!r}.")


@dataclass
class _Picker:
    """Takes the views of one scene that a planner asks for."""

    scene: Scene
    labels: SceneLabels
    weighting: str | None
    seed: int
    views: int
    max_step: float
    cost_per_metre: float

    def scan(self, name: str, planner: Planner | None, start: int) -> list[int]:
        """The views that a planner takes from start number `start`. None is the oracle, which alone sees the labels."""
        labels = self.labels
        rng = self.scene.rng(self.seed, start, 2)
        taken = [int(self.scene.rng(self.seed).permutation(labels.starts)[start % len(labels.starts)])]
        while len(taken) < self.views:
            steps = np.linalg.norm(labels.poses[:, :3, 3] - labels.poses[taken[-1], :3, 3], axis=1) * labels.scale
            candidates = labels.remaining(taken)
            if not len(candidates := candidates[steps[candidates] <= self.max_step]):
                break
            if planner is None:
                scores = labels.score(taken, candidates, self.weighting).rri.numpy()
            else:
                scores = checked_scores(name, planner, labels.observe(taken, candidates, rng))
            taken.append(int(candidates[(scores - self.cost_per_metre * steps[candidates]).argmax()]))
        return taken
