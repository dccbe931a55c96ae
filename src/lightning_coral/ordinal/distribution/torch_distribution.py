"""A prediction as a `torch.distributions.Distribution`."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import logsigmoid

from lightning_coral.arrays import to_tensor
from lightning_coral.ordinal.distribution.curves import Curve, like, quadrature

MIN_PROBABILITY = 1e-6  # beyond which quantiles no longer move
_MAX_LEVEL, _MIN_JUMP = 80.0, 1e-4
_WINDOW = 0.04  # the levels on either side of a value within which its density is taken


class PredictedDistribution(Distribution):
    """One distribution for each row. Arguments broadcast against the batch's shape, as in all of torch's."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.real

    def __init__(self, curve: Curve, mean: Tensor) -> None:
        super().__init__(mean.shape, validate_args=False)
        self._curve, self._mean = curve, mean

    @property
    def mean(self) -> Tensor:
        return self._mean

    @property
    def variance(self) -> Tensor:
        values, shares = quadrature(self._curve)
        return ((values - self._mean.unsqueeze(-1)).square() * shares).sum(-1)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(torch.rand((*sample_shape, *self.batch_shape), dtype=torch.float32, device=self._mean.device))

    def cdf(self, value: Tensor) -> Tensor:
        return self._row_by_row(self._curve.level, value).sigmoid()

    def icdf(self, value: Tensor) -> Tensor:
        return self._row_by_row(partial(_quantile, self._curve), value)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-probability of a whole or repeated value, and else the log-density. It never falls below -87."""
        return self._row_by_row(partial(_log_prob, self._curve), value)

    def _row_by_row(self, function: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
        """Apply a function of `[..., Q]` to values whose sample axes come first."""
        value = like(to_tensor(value), self._mean)
        shape = torch.broadcast_shapes(value.shape, self.batch_shape)
        n_axes = len(shape) - len(self.batch_shape)
        # A batch axis of length 1 may hold several values too.
        own = [n_axes + axis for axis, length in enumerate(self.batch_shape) if length == shape[n_axes + axis]]
        samples = [axis for axis in range(len(shape)) if axis not in own]
        moved = value.expand(shape).permute(own + samples)
        results = function(moved.reshape(*self.batch_shape, moved.shape[len(own) :].numel())).reshape(moved.shape)
        return results.permute([(own + samples).index(axis) for axis in range(len(shape))])


def _quantile(curve: Curve, probabilities: Tensor) -> Tensor:
    is_valid = (probabilities >= 0) & (probabilities <= 1)
    return curve.quantile(probabilities.logit(eps=MIN_PROBABILITY)).masked_fill(~is_valid, torch.nan)


def _log_prob(curve: Curve, values: Tensor) -> Tensor:
    below, at = curve.level(values, strict=True), curve.level(values)
    rounding, middle = 8 * torch.finfo(values.dtype).eps * values.abs() + 1e-30, at.detach().clamp(-30, 30)
    # A value has a probability of its own if the level jumps there, and hardly moves within a few roundings of it.
    is_repeated = (at - below > _MIN_JUMP) & (
        at - below >= (curve.level(values + rounding) - curve.level(values - rounding)) / 2
    )
    # Half of the way to the nearer of two quantiles does not reach across a gap.
    step = (curve.quantile(middle + _WINDOW) - values).minimum(values - curve.quantile(middle - _WINDOW)) / 2
    step = step.maximum(rounding).detach()
    density = _log_share(curve.level(values - step), curve.level(values + step)) - (2 * step).log()
    return torch.where(is_repeated, _log_share(below, at), density).clamp(min=-87)


def _log_share(lower: Tensor, upper: Tensor) -> Tensor:
    """The log of the probability between two levels, which is very low but finite if there is none."""
    lower, upper = lower.clamp(-_MAX_LEVEL, _MAX_LEVEL), upper.clamp(-_MAX_LEVEL, _MAX_LEVEL)
    between = logsigmoid(upper) + logsigmoid(-lower) + (-(lower - upper).clamp(max=-1e-30).expm1()).log()
    return between.masked_fill(upper <= lower, -1e4)
