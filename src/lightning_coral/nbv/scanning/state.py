"""The state of a scan that has begun."""

import math

import numpy as np

from lightning_coral.nbv.scanning.approach import Step
from lightning_coral.nbv.scanning.evidence_map import give_up
from lightning_coral.nbv.scanning.memory import Memory
from lightning_coral.nbv.scanning.progress import Progress
from lightning_coral.nbv.scanning.settings import Settings
from lightning_coral.nbv.scanning.space import Space
from lightning_coral.nbv.scenes.cameras.capture import Capture


class ScanState:
    """All that the next view depends on, but for the planner and the user's test of poses.

    Attributes:
        tried: The poses `[N, 4, 4]` that were taken, and those that were asked for instead.
        asked: The step that the robot was last sent on, until its capture arrives.
        goal: The position that the robot is on its way to.
        came_by_path: Whether a planned path led to where it stands, so that there is a way back.
    """

    def __init__(self, settings: Settings, start: np.ndarray) -> None:
        self.settings = settings
        self.space = Space(settings, start)
        self.memory = Memory(settings.volume, self.space.map)
        self.progress = Progress()
        self.tried = np.empty((0, 4, 4))
        self.asked: Step | None = None
        self.goal: np.ndarray | None = None
        self.came_by_path = False

    def add(self, capture: Capture, points: np.ndarray) -> None:
        """Take in a capture without strays, and its points."""
        has_moved = math.dist(self.space.camera, capture.pose[:3, 3]) > self.settings.clearance / 2
        has_cleared = self.space.add(capture, points, is_first=not len(self.tried))
        self.memory.add(capture, points)
        if has_cleared:
            self.memory.forget_cleared()

        step = self.asked or Step(capture.pose, np.empty((0, 3)), math.nan)
        tolerance = min(self.settings.clearance, self.settings.max_step / 2)
        has_arrived = math.dist(step.pose[:3, 3], capture.pose[:3, 3]) < tolerance
        if has_arrived:
            give_up(self.space.map.states, step.doubted)
        if has_moved:
            self.came_by_path = has_arrived and self.asked is not None

        in_passing = step.goal is not None and has_arrived and bool((capture.depth > 0).any())
        self.progress.add(self.memory.covered(), in_passing=in_passing)
        self.tried = np.concatenate([self.tried, [step.pose, capture.pose]])
        self.goal = step.goal
        self.asked = None
