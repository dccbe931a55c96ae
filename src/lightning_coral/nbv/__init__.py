"""Next-best-view planning: scenes, oracle labels, the view scorer and the planner."""

from lightning_coral.nbv.data import SceneData
from lightning_coral.nbv.planning.view_planner import RankedView, ViewPlanner
from lightning_coral.nbv.scenes.cameras import Capture, look_at
from lightning_coral.nbv.scorer import ViewScorer

__all__ = ["Capture", "RankedView", "SceneData", "ViewPlanner", "ViewScorer", "look_at"]
