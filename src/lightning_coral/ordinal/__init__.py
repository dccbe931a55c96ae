"""Ordinal regression on a continuous target: bins, head, losses and decoding."""

from lightning_coral.ordinal.binner import RriOrdinalBinner, ordinal_labels_to_levels
from lightning_coral.ordinal.coral_head import CoralHead
from lightning_coral.ordinal.functional import coral_loss, corn_loss
from lightning_coral.ordinal.loss_base import OrdinalLoss
from lightning_coral.ordinal.losses import CoralLoss, CornLoss, CrpsLoss
from lightning_coral.ordinal.mixture_head import MixtureHead
from lightning_coral.ordinal.prediction import OrdinalPrediction

__all__ = [
    "CoralHead",
    "CoralLoss",
    "CornLoss",
    "CrpsLoss",
    "MixtureHead",
    "OrdinalLoss",
    "OrdinalPrediction",
    "RriOrdinalBinner",
    "coral_loss",
    "corn_loss",
    "ordinal_labels_to_levels",
]
