"""Advice that finer bins would suit the target better. The predictions are right either way, but less sharp."""

import warnings

import torch

from lightning_coral.ordinal import RriOrdinalBinner
from lightning_coral.ordinal.bins.schemes import Bins

_MIN_TARGETS = 500  # on fewer, finer classes would be nearly empty
_MAX_HIDDEN_VARIANCE = 0.1


def warn_of_coarse_classes(binner: RriOrdinalBinner, bins: Bins) -> None:
    """Warn if much of the target's variance lies within the classes, or most of its samples lie in one of them."""
    counts, means, stds = (
        torch.tensor(binner.to_dict()[f"bin_{name}"]).double() for name in ("counts", "means", "stds")
    )
    if counts.sum() < _MIN_TARGETS:
        return
    shares = counts / counts.sum()
    mean = shares @ means
    within = shares @ stds.square()
    between = shares @ (means - mean).square()
    crowded = (shares * (stds > 0)).max()
    is_finest = bins == "tails" and binner.num_classes >= 64
    remedy = "Give the loss bins='tails', and it and the head 64 or more classes, as CrpsLoss and MixtureHead have."
    if within > _MAX_HIDDEN_VARIANCE * (within + between) and not is_finest:
        problem = f"{within / (within + between):.0%} of its variance lies within the classes"
    elif crowded > max(0.5, 2 / binner.num_classes) and bins != "tails":
        problem = f"{crowded:.0%} of its values share one class"
    else:
        return
    if not isinstance(bins, str):
        remedy += " If only your own classes matter, and not the values within them, ignore this."
    warnings.warn(
        f"The {binner.num_classes} classes are too coarse for the target: {problem}, and no prediction can tell two "
        f"values in one class apart. {remedy}",
        stacklevel=2,
    )
