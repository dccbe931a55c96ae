"""Next-best-view planning: scenes with oracle labels, networks that score views, planners and their roll-outs."""

from lightning_coral.nbv.data.datamodule import SceneData
from lightning_coral.nbv.planning.fine_tuning import StartFrom
from lightning_coral.nbv.planning.heuristic import Heuristic
from lightning_coral.nbv.planning.results import Rollouts
from lightning_coral.nbv.planning.rollout import roll_out
from lightning_coral.nbv.planning.view_planner import RankedView, ViewPlanner
from lightning_coral.nbv.scanning.ground_robot import GroundRobot
from lightning_coral.nbv.scanning.robot import SimulatedRobot
from lightning_coral.nbv.scanning.scanner import NextView, Scanner
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.pinhole import look_at
from lightning_coral.nbv.scenes.generators.interiors import generate_interior
from lightning_coral.nbv.scenes.observation import Observation
from lightning_coral.nbv.scenes.recordings.recording import read_recording
from lightning_coral.nbv.scorer import CellScorer, ViewNetwork, ViewScorer
from lightning_coral.nbv.scorer.raw_state import RawState

__all__ = [
    "Capture",
    "CellScorer",
    "GroundRobot",
    "Heuristic",
    "NextView",
    "Observation",
    "RankedView",
    "RawState",
    "Rollouts",
    "Scanner",
    "SceneData",
    "SimulatedRobot",
    "StartFrom",
    "ViewNetwork",
    "ViewPlanner",
    "ViewScorer",
    "generate_interior",
    "look_at",
    "read_recording",
    "roll_out",
]
