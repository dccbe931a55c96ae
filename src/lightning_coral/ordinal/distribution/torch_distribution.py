"""A prediction as a `torch.distributions.Distribution`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from lightning_coral.arrays import to_tensor
from lightning_coral.ordinal.distribution.curves import QUADRATURE_POINTS, like, quadrature
from lightning_coral.ordinal.distribution.decoded import Decoded
from lightning_coral.ordinal.distribution.density import log_prob

MIN_PROBABILITY = 1e-6  # beyond which quantiles no longer move


class PredictedDistribution(Distribution):
    """One distribution for each row. Arguments broadcast against the batch's shape, as in all of torch's."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.real

    def __init__(self, decoded: Decoded) -> None:
        super().__init__(decoded.shape, validate_args=False)
        self._decoded = decoded

    @property
    def mean(self) -> Tensor:
        return self._decoded.evaluate(_mean, width=QUADRATURE_POINTS if self._decoded.calibrations else 1)

    @property
    def variance(self) -> Tensor:
        return self._decoded.evaluate(_variance, width=QUADRATURE_POINTS)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "PredictedDistribution":
        n_axes = len(self.batch_shape)
        expanded = self._decoded.map(lambda tensor: tensor.expand((*batch_shape, *tensor.shape[n_axes:])))
        return PredictedDistribution(expanded)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        return self.icdf(torch.rand(shape, dtype=torch.float32, device=self._decoded.logits.device))

    def cdf(self, value: Tensor) -> Tensor:
        return self._row_by_row(_cdf, value)

    def icdf(self, value: Tensor) -> Tensor:
        return self._row_by_row(_icdf, value)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-probability of a whole or repeated value, and else the log-density. It is finite within `bounds`."""
        return self._row_by_row(log_prob, value)

    def _row_by_row(self, function: Callable[[Decoded, Tensor], Tensor], value: Tensor) -> Tensor:
        """Apply a function of `[..., Q]` to values whose sample axes come first."""
        logits = self._decoded.logits
        dtype = torch.promote_types(logits.dtype, self._decoded.rows.dtype)
        value = like(to_tensor(value), logits.new_empty(0, dtype=dtype))
        shape = torch.broadcast_shapes(value.shape, self.batch_shape)

        # A batch axis of length 1 may hold several values too.
        n_axes = len(shape) - len(self.batch_shape)
        own = [n_axes + axis for axis, length in enumerate(self.batch_shape) if length == shape[n_axes + axis]]
        order = own + [axis for axis in range(len(shape)) if axis not in own]
        moved = value.expand(shape).permute(order)

        width = moved.shape[len(own) :].numel()
        results = self._decoded.evaluate(function, moved.reshape(*self.batch_shape, width), width=width)
        return results.reshape(moved.shape).permute([order.index(axis) for axis in range(len(shape))])


def _cdf(decoded: Decoded, values: Tensor) -> Tensor:
    return decoded.curve().level(values).sigmoid()


def _icdf(decoded: Decoded, probabilities: Tensor) -> Tensor:
    is_valid = (probabilities >= 0) & (probabilities <= 1)
    return decoded.quantile(probabilities.logit(eps=MIN_PROBABILITY)).masked_fill(~is_valid, torch.nan)


def _mean(decoded: Decoded) -> Tensor:
    if not decoded.calibrations:
        return decoded.mean()
    values, shares = quadrature(decoded.curve(hides_censored=False))
    median = values[..., QUADRATURE_POINTS // 2]  # summing round it keeps the digits of a large offset
    return decoded.units().clamp(median + ((values - median.unsqueeze(-1)) * shares).sum(-1))


def _variance(decoded: Decoded) -> Tensor:
    values, shares = quadrature(decoded.curve(hides_censored=False))
    return ((values - _mean(decoded).unsqueeze(-1)).square() * shares).sum(-1)
