"""Training views that a `Scanner` chose, so that a scorer learns on the poses and the long scans that it will meet."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lightning_coral.nbv.planning.heuristic import Heuristic
from lightning_coral.nbv.scanning.robot import SimulatedRobot
from lightning_coral.nbv.scanning.scanner import Scanner
from lightning_coral.nbv.scenes.generators.simple_scenes import Mesh
from lightning_coral.nbv.scenes.observation import Observation
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.scans import Scan, render, set_stage
from lightning_coral.nbv.scenes.varied import other_sensor

VIEWS_PER_STEP = 4  # the one that was taken, and others that the scanner had offered
_RANGES = {"room": (0.6, 1.8), "object": (2.0, 4.0)}  # in half-lengths of the volume


def scanned(mesh: Mesh, rig: Rig, clearance: float, rng: np.random.Generator, varied: bool) -> Scan:
    """First the views of one scan in their order, and then other poses that were offered on its way.

    `Heuristic` leads it, so that the labels depend on no weights. A `varied` scan may have another sensor and range.
    """
    stage = set_stage(mesh, rig.layout, rng)
    if varied and rng.random() < 0.5:
        rig = other_sensor(rig, rng)
    if varied and rng.random() < 0.4:
        rig = replace(rig, max_depth=rig.near + stage.scale * rng.uniform(*_RANGES[rig.layout]))
    robot = SimulatedRobot(*mesh, asdict(rig), volume=stage.origin + stage.scale * stage.volume, seed=rng)
    heuristic = Heuristic(rig.layout)
    offered = [np.empty((0, 4, 4))]

    def planner(observation: Observation) -> np.ndarray:
        offered.append(observation.candidates)
        return heuristic(observation)

    # No robot follows these paths, so no view is spent on keeping them short or clear of thin things.
    unhindered: dict[str, Any] = {"thinnest": np.inf, "travel_cost": 0, "check": False}
    scanner = Scanner(planner, robot.volume, up=robot.up, clearance=clearance, layout=rig.layout, **unhindered)
    scanner.add(robot.start(clearance))
    while len(robot.captures) < rig.views // VIEWS_PER_STEP and (view := scanner.next_view(stop=False)):
        scanner.add(robot.go_and_look(view.path, view.pose))
    others = rng.permutation(np.concatenate(offered))[: rig.views - len(robot.captures)]
    poses = np.concatenate([[capture.pose for capture in robot.captures], others])
    return render(stage, rig, stage.place(poses), np.ones(len(poses), bool), rng)
