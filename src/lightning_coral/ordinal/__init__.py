"""Ordinal regression on a continuous target: bins, head, losses and decoding."""

from lightning_coral.ordinal.binner import RriOrdinalBinner, ordinal_labels_to_levels
from lightning_coral.ordinal.functional import coral_loss, corn_loss
from lightning_coral.ordinal.head import CoralHead
from lightning_coral.ordinal.losses import CoralLoss, CornLoss
from lightning_coral.ordinal.prediction import OrdinalPrediction

__all__ = [
    "CoralHead",
    "CoralLoss",
    "CornLoss",
    "OrdinalPrediction",
    "RriOrdinalBinner",
    "coral_loss",
    "corn_loss",
    "ordinal_labels_to_levels",
]
