"""From scenes to batches: oracle labels, their cache, splits, states and the datamodule."""

from lightning_coral.nbv.data.datamodule import SceneData

__all__ = ["SceneData"]
