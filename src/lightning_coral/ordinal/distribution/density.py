"""The density of a predicted distribution, from the slope of its curve."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from lightning_coral.ordinal.distribution.curves import Curve, like
from lightning_coral.ordinal.distribution.decoded import Decoded
from lightning_coral.ordinal.distribution.interpolation import class_spacing

_MAX_LEVEL = 80.0
_MIN_JUMP = 1e-4  # in levels, of a value that has a probability of its own
_WINDOW = 0.04  # the levels on either side of a value within which its density is taken
_UNFORESEEN_SHARE = 1e-4


def log_prob(decoded: Decoded, values: Tensor) -> Tensor:
    """The log-probability of each of `values` `[..., Q]` that is whole or repeated, and the others' log-density.

    A curve is flat where training saw nothing, as in a gap between two clusters. That a target lies there is unlikely
    but not impossible, so one part in 10,000 of a wide distribution is added to every density.
    """
    curve = decoded.curve(hides_censored=False)
    foreseen = _log_slope(curve, values) + math.log1p(-_UNFORESEEN_SHARE)
    unforeseen = _log_cauchy(decoded, curve, values) + math.log(_UNFORESEEN_SHARE)
    low, high = decoded.bounds
    is_impossible = (values < low) | (values > high) | (values.abs() == math.inf)
    return torch.stack([foreseen, unforeseen]).logsumexp(0).masked_fill(is_impossible, -math.inf)


def _log_slope(curve: Curve, values: Tensor) -> Tensor:
    below = curve.level(values, strict=True)
    at = curve.level(values)
    rounding = 8 * torch.finfo(values.dtype).eps * values.abs() + 1e-30
    # A value has a probability of its own if the level jumps there, and hardly moves within a few roundings of it.
    nearby_rise = curve.level(values + rounding) - curve.level(values - rounding)
    is_repeated = (at - below > _MIN_JUMP) & (at - below >= nearby_rise / 2)

    # Half of the way to the nearer of two quantiles does not reach across a gap.
    middle = at.detach().clamp(-30, 30)
    to_upper = curve.quantile(middle + _WINDOW) - values
    to_lower = values - curve.quantile(middle - _WINDOW)
    step = (to_upper.minimum(to_lower) / 2).maximum(rounding).detach()
    left = values - step
    right = values + step
    density = _log_share(curve.level(left), curve.level(right)) - (right - left).log()
    return torch.where(is_repeated, _log_share(below, at), density)


def _log_share(lower: Tensor, upper: Tensor) -> Tensor:
    """The log of the probability between two levels, which is very low but finite if there is none."""
    lower = lower.clamp(-_MAX_LEVEL, _MAX_LEVEL)
    upper = upper.clamp(-_MAX_LEVEL, _MAX_LEVEL)
    between = logsigmoid(upper) + logsigmoid(-lower) + (-(lower - upper).clamp(max=-1e-30).expm1()).log()
    return between.masked_fill(upper <= lower, -1e4)


def _log_cauchy(decoded: Decoded, curve: Curve, values: Tensor) -> Tensor:
    """The log-density of a Cauchy distribution that is about as wide as each row's, and at least as a class."""
    low, median, high = curve.quantile(torch.tensor([-3.0, 0, 3], device="cpu")).detach().split(1, -1)
    least = decoded.units().scale * like(class_spacing(decoded.binner), median)
    scale = ((high - low) / 2).maximum(least).clamp(min=1e-30)
    log_distance = (values - median).abs().clamp(min=1e-30).log() - scale.log()  # its square could overflow
    return logsigmoid(-2 * log_distance) - (math.pi * scale).log()
