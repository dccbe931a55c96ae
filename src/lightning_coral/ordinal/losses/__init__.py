"""Losses on the thresholds between the classes."""

from lightning_coral.ordinal.losses.builtin import CoralLoss, CornLoss, CrpsLoss

__all__ = ["CoralLoss", "CornLoss", "CrpsLoss"]
