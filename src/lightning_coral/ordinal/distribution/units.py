"""From the standardised target, which the bins describe, to the target's own units and limits."""

import math

import torch
from torch import Tensor

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner, class_centres
from lightning_coral.ordinal.distribution.calibration import Calibration
from lightning_coral.ordinal.distribution.curves import Clamped, Curve, Rounded, Scaled, like
from lightning_coral.ordinal.rows import UNBOUNDED, Bounds, Rows

_EPS = torch.finfo(torch.float32).eps


class Units:
    """The units of the rows of `logits`. `offset` and the positive `scale` are `[..., 1]`, or `[1]` for all rows."""

    def __init__(self, rows: Rows, binner: RriOrdinalBinner, bounds: Bounds, logits: Tensor) -> None:
        self.rows, self.bounds, self._binner, self._logits = rows, bounds, binner, logits
        zero = logits.new_zeros(1, dtype=torch.float32)
        offset = zero if rows.offset is None else zero + rows.offset.unsqueeze(-1)
        scale = zero + (1 if rows.scale is None else torch.where(rows.scale > 0, rows.scale, 1).unsqueeze(-1))
        self.dtype = torch.promote_types(offset.dtype, scale.dtype)
        self.offset, self.scale = offset.to(self.dtype), scale.to(self.dtype)

    def restore(self, curve: Curve) -> Curve:
        """The distribution of the target, from that of the standardised one."""
        curve = Scaled(curve, self.offset, self.scale) if self.rows.relative_to else curve
        curve = Rounded(curve) if self._binner.whole else curve
        return curve if self.rows.scale is None and self.bounds == UNBOUNDED else Clamped(curve, *self._limits())

    def mean(self, probs: Tensor) -> Tensor:
        """The expected target, if each class stands for its mean or for the limit that this passes."""
        if not self.rows.relative_to and self.bounds == UNBOUNDED:
            return self._binner.expected_from_probs(probs)
        (low, high), steps = self._limits(), self.scale * like(class_centres(self._binner), self.scale)
        steps = steps.maximum(low - self.offset).minimum(high - self.offset)
        return (self.offset + (probs * steps).sum(-1, keepdim=True)).maximum(low).minimum(high).squeeze(-1)

    def clamp(self, values: Tensor) -> Tensor:
        """Within the bounds."""
        return values if self.bounds == UNBOUNDED else values.clamp(*self.bounds)

    def widen(self, ends: Tensor, levels: Tensor, calibration: Calibration) -> Tensor:
        """Move calibrated ends away from the median: so far that rounding loses no target, or past a horizon."""
        is_upper, slack = like(levels, ends) >= 0, _EPS * calibration.inexact * ends.abs()
        if self.rows.relative_to and not self._binner.whole:  # the bins know the standardised target in float32
            slack = slack + 4 * _EPS * (ends - self.offset).abs()
        ends = ends + torch.where(is_upper, 1, -1) * slack.detach().nan_to_num(0, 0)
        if calibration.has_horizons:
            horizons = like(calibration.horizons, ends)[calibration.row(self.rows.group, ends)]
            low, high, low_z, high_z = horizons.unbind(-1)
            # What lies beyond a horizon falls in the end class, so the model cannot place anything in that class.
            first, last = like(self._binner.edges[[0, -1]], ends).unbind()
            low_z = torch.where(low_z.isfinite(), low_z.maximum(first), low_z)
            high_z = torch.where(high_z.isfinite(), high_z.minimum(last), high_z)
            low, high = low.maximum(self.offset + self.scale * low_z), high.minimum(self.offset + self.scale * high_z)
            ends = ends.masked_fill(~is_upper & (ends <= low), -math.inf).masked_fill(
                is_upper & (ends >= high), math.inf
            )
        # In float32 a bound such as 0.1 lies beside the float64 targets that are on it.
        has_inexact_bound = any(math.isfinite(bound) and bound * 256 % 1 != 0 for bound in self.bounds)
        return ends.double() if calibration.inexact and has_inexact_bound and not ends.is_mps else ends

    def _limits(self) -> tuple[Tensor, Tensor]:
        """The least and the largest value of each row. With a scale of 0, both are its offset."""
        offset = self.offset.to(torch.promote_types(self.dtype, self._logits.dtype))
        low, high = offset.new_full((1,), self.bounds[0]), offset.new_full((1,), self.bounds[1])
        if self.rows.scale is None:
            return low, high
        is_constant, constant = self.rows.scale.unsqueeze(-1) == 0, self.clamp(offset)
        return torch.where(is_constant, constant, low), torch.where(is_constant, constant, high)
