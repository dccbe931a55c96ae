"""From the standardised target, which the bins describe, to the target's own units and limits."""

import math

import torch
from torch import Tensor

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner, class_centres
from lightning_coral.ordinal.distribution.curves import Censored, Clamped, Curve, Rounded, Scaled, like
from lightning_coral.ordinal.rows import UNBOUNDED, Bounds, Rows

_EPS = torch.finfo(torch.float32).eps


class Units:
    """The units of the rows of `logits`. `offset` and the positive `scale` are `[..., 1]`, or `[1]` for all rows."""

    def __init__(self, rows: Rows, binner: RriOrdinalBinner, bounds: Bounds, logits: Tensor) -> None:
        self.rows = rows
        self.bounds = bounds
        self._binner = binner
        self._logits = logits
        zero = logits.new_zeros(1, dtype=torch.float32)
        offset = zero if rows.offset is None else zero + rows.offset.unsqueeze(-1)
        scale = zero + (1 if rows.scale is None else torch.where(rows.scale > 0, rows.scale, 1).unsqueeze(-1))
        self.dtype = rows.dtype
        self.offset = offset.to(self.dtype)
        self.scale = scale.to(self.dtype)

    def restore(self, curve: Curve) -> Curve:
        """The distribution of the target, from that of the standardised one."""
        curve = Scaled(curve, self.offset, self.scale) if self.rows.relative_to else curve
        curve = Rounded(curve) if self._binner.whole else curve
        return curve if self.rows.scale is None and self.bounds == UNBOUNDED else Clamped(curve, *self._limits())

    def mean(self, probs: Tensor) -> Tensor:
        """The expected target, if each class stands for its mean or for the limit that this passes."""
        if not self.rows.relative_to and self.bounds == UNBOUNDED:
            return self._binner.expected_from_probs(probs)
        low, high = self._limits()
        steps = self.scale * like(class_centres(self._binner), self.scale)
        steps = steps.maximum(low - self.offset).minimum(high - self.offset)
        return (self.offset + (probs * steps).sum(-1, keepdim=True)).maximum(low).minimum(high).squeeze(-1)

    def clamp(self, values: Tensor) -> Tensor:
        """Within the bounds."""
        return values if self.bounds == UNBOUNDED else values.clamp(*self.bounds)

    def hide_censored(self, curve: Curve, horizons: Tensor) -> Curve:
        """The curve, as far as censoring has let the targets be seen. `horizons` are a calibration's for each row."""
        low, high, low_standardised, high_standardised = like(horizons, self.offset).unbind(-1)
        # What lies beyond a horizon falls in the end class, so the model cannot place anything in that class.
        first, last = like(self._binner.edges[[0, -1]], self.offset).unbind()
        low_standardised = torch.where(low_standardised.isfinite(), low_standardised.maximum(first), -math.inf)
        high_standardised = torch.where(high_standardised.isfinite(), high_standardised.minimum(last), math.inf)
        low = low.maximum(self.offset + self.scale * low_standardised)
        high = high.minimum(self.offset + self.scale * high_standardised)
        if self._binner.whole:
            low = low.floor()
            high = high.ceil()
        return Clamped(Censored(curve, low, high), *self._limits())

    def round_outwards(self, quantiles: Tensor, levels: Tensor, inexact: bool) -> Tensor:
        """Move quantiles away from the median, so far that rounding loses no target that is equal to one.

        Args:
            quantiles: Calibrated quantiles, `[..., Q]`.
            levels: Their levels.
            inexact: Whether the targets have more digits than the quantiles.
        """
        slack = _EPS * inexact * quantiles.abs()
        if self.rows.relative_to and not self._binner.whole:  # the bins know the standardised target in float32
            slack = slack + 4 * _EPS * (quantiles - self.offset).abs()
        outwards = torch.where(like(levels, quantiles) >= 0, 1, -1)
        quantiles = quantiles + outwards * slack.detach().nan_to_num(0, 0)
        # In float32 a bound such as 0.1 lies beside the float64 targets that are on it.
        has_inexact_bound = any(math.isfinite(bound) and bound * 256 % 1 != 0 for bound in self.bounds)
        if inexact and has_inexact_bound and not quantiles.is_mps:
            quantiles = quantiles.double()
        return self.clamp(quantiles)

    def _limits(self) -> tuple[Tensor, Tensor]:
        """The least and the largest value of each row. With a scale of 0, both are its offset."""
        offset = self.offset.to(torch.promote_types(self.dtype, self._logits.dtype))
        low = offset.new_full((1,), self.bounds[0])
        high = offset.new_full((1,), self.bounds[1])
        if self.rows.scale is None:
            return low, high
        is_constant = self.rows.scale.unsqueeze(-1) == 0
        constant = self.clamp(offset)
        return torch.where(is_constant, constant, low), torch.where(is_constant, constant, high)
