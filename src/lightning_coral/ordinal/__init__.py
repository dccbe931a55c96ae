"""Ordinal regression on a continuous target: bins, head, losses and decoding."""

from lightning_coral.migrations.pickles import register_old_names
from lightning_coral.ordinal.bins.binner import RriOrdinalBinner, ordinal_labels_to_levels
from lightning_coral.ordinal.distribution.prediction import OrdinalPrediction
from lightning_coral.ordinal.heads.coral import CoralHead
from lightning_coral.ordinal.heads.mixture import MixtureHead
from lightning_coral.ordinal.losses import CoralLoss, CornLoss, CrpsLoss
from lightning_coral.ordinal.losses.base import OrdinalLoss
from lightning_coral.ordinal.losses.functional import coral_loss, corn_loss
from lightning_coral.ordinal.probe.arrays import fit_probe

register_old_names()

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
    "fit_probe",
    "ordinal_labels_to_levels",
]
