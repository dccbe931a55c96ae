"""The Hydra commands, for any LightningModule."""

from lightning_coral.cli.extension import Extension

__all__ = ["Extension"]
