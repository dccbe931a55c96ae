"""Roll-outs in which each planner drives a `Scanner`, with no list of candidates."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.planning.heuristic import Heuristic
from lightning_coral.nbv.planning.measures import ScanMeter
from lightning_coral.nbv.planning.planners import Planner, frontier, random
from lightning_coral.nbv.scanning.ground_robot import GroundRobot
from lightning_coral.nbv.scanning.paths import path_length
from lightning_coral.nbv.scanning.robot import SimulatedRobot
from lightning_coral.nbv.scanning.scanner import Scanner
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.scans import Scan, Stage


def scanner_baselines(layout: str) -> dict[str, Planner]:
    """The untrained planners of a closed loop, by their logged names."""
    return {"heuristic": Heuristic(layout), "frontier": frontier, "random": random}


def as_robot(robot: GroundRobot | Mapping[str, Any] | None) -> GroundRobot | None:
    """The robot that a config describes by its arguments."""
    if robot is None or isinstance(robot, GroundRobot):
        return robot
    try:
        return GroundRobot(**robot)
    except TypeError:
        raise ValueError(
            "The rollout's `robot` must hold the arguments of a GroundRobot, such as "
            f"{{radius: 0.2, camera_height: 0.5}}, got {robot!r}."
        ) from None


@dataclass
class ClosedLoop:
    """Scans one scene with a simulated robot, and measures the scans. `settings` are those of `SceneData`."""

    scene: Scene
    settings: Any
    surface_samples: int | None
    views: int
    clearance: float
    max_step: float | None
    travel_cost: float
    robot: GroundRobot | None
    thinnest: float | None

    def scan(self, planner: Planner, start: int) -> SimulatedRobot:
        """The robot, after it has taken `views` views from start number `start`, or all that there were."""
        rig = Rig(**self.settings.rig)
        stage = self._stage
        mesh, volume = (stage.origin + stage.scale * part for part in (stage.vertices, stage.volume))
        rng = self.scene.rng(self.settings.seed, start, 3)
        robot = SimulatedRobot(mesh, stage.faces, asdict(rig), robot=self.robot, volume=volume, seed=rng)
        scanner = Scanner(
            planner,
            volume,
            up=robot.up,
            clearance=self.clearance,
            robot=self.robot,
            thinnest=self.thinnest,
            max_step=self.max_step,
            travel_cost=self.travel_cost,
            seed=start,
            layout=rig.layout,
        )
        scanner.add(robot.start(self.clearance))
        while len(robot.captures) < self.views and (view := scanner.next_view(stop=False)):
            scanner.add(robot.go_and_look(view.path, view.pose))
        return robot

    def measure(self, robot: SimulatedRobot, threshold: float | None) -> dict[str, np.ndarray]:
        """Each measure after each of the robot's views."""
        stage = self._stage
        captures = robot.captures
        poses = stage.place(np.array([x.pose for x in captures]))
        depths = np.array([x.depth for x in captures])
        scan = Scan(stage, captures[0].intrinsics, poses, np.ones(len(poses), bool), depths / stage.scale)
        labels = SceneLabels.measure(scan, self.surface_samples, least_views=1)
        found = ScanMeter(stage.surface, labels, self.settings.weighting, threshold)(range(len(captures)))
        return found | {"path": np.cumsum([*map(path_length, robot.paths)]), "gap": np.minimum.accumulate(robot.gaps)}

    @cached_property
    def _stage(self) -> Stage:
        labels = self.scene.labels()
        return Stage(self.scene.source.load(), labels.origin + labels.scale * labels.volume)
