"""Telling whether a floating-point type has enough digits for a target."""

import torch

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner

_MIN_STEPS = 8  # of the type, in the target's standard deviation. Rounding then adds under 4% of that.


def is_blurred_by(binner: RriOrdinalBinner, dtype: torch.dtype) -> bool:
    """Whether rounding to `dtype` would take much from the targets that the binner was fitted on."""
    if binner.bin_means is None or binner.bin_stds is None or binner.span is None:
        return False
    limits = torch.finfo(dtype)
    largest = max(map(abs, binner.span))
    if largest > limits.max:
        return True
    if binner.whole and largest <= 2 / limits.eps:  # such whole numbers are exact
        return False

    shares = binner.class_priors().double()
    means = binner.bin_means.double()
    mean = shares @ means
    std = (shares @ (binner.bin_stds.double().square() + (means - mean).square())).sqrt()
    is_small_constant = std == 0 and not binner.whole
    return bool(std < _MIN_STEPS * limits.eps * mean.abs()) and not is_small_constant
