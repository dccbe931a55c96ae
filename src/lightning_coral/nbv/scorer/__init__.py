"""The learned view scorer: its features, its network and its checkpoints."""

from lightning_coral.nbv.scorer.network import ViewScorer

__all__ = ["ViewScorer"]
