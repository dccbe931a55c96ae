"""The learned view scorers: their inputs, their networks and their checkpoints."""

from lightning_coral.nbv.scorer.cell_scorer import CellScorer
from lightning_coral.nbv.scorer.network import ViewNetwork
from lightning_coral.nbv.scorer.view_scorer import ViewScorer

__all__ = ["CellScorer", "ViewNetwork", "ViewScorer"]
