"""Cumulative distributions with their inverses, and the steps that make one from another.

A *level* is the log-odds of a cumulative probability, which keeps its precision in both tails. Levels and values lie
along the last axis: they come as `[Q]` for all rows or as `[..., Q]`, and results as `[..., Q]`.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from lightning_coral.ordinal.rows import can_look_at

QUADRATURE_POINTS = 241
_BISECTIONS = 40
_CLOSE_ENOUGH = 1e-3  # in levels, which is at most 0.025% of probability


class Curve(Protocol):
    """A distribution for each row."""

    def quantile(self, levels: Tensor) -> Tensor:
        """The least values at which the distribution reaches `levels`."""

    def level(self, values: Tensor, strict: bool = False) -> Tensor:
        """The log-odds of y <= `values` or, if `strict`, of y < `values`."""


class Extended:
    """Continued in straight lines beyond the levels of -`knee` and +`knee`, so that every value has a finite level.

    The slopes follow each row's own spread, and are at least that of one class with the given `spacing`.
    """

    def __init__(self, inner: Curve, spacing: Tensor, knee: float) -> None:
        self._inner = inner
        self._knee = knee
        self._low, median, self._high = inner.quantile(torch.tensor([-knee, 0, knee], device="cpu")).split(1, -1)
        least = like(spacing, median).clamp(min=1e-30)
        self._slope_down = (median - self._low).maximum(least) / knee
        self._slope_up = (self._high - median).maximum(least) / knee

    def quantile(self, levels: Tensor) -> Tensor:
        levels = like(levels, self._low)
        within = levels.clamp(-self._knee, self._knee)
        slope = torch.where(levels > 0, self._slope_up, self._slope_down)
        return self._inner.quantile(within) + (levels - within) * slope

    def level(self, values: Tensor, strict: bool = False) -> Tensor:
        values = values.float().to(self._low)
        above = (values - self._high) / self._slope_up + self._knee
        below = (values - self._low) / self._slope_down - self._knee
        within = self._inner.level(values, strict).clamp(-self._knee, self._knee)
        return torch.where(values > self._high, above, torch.where(values < self._low, below, within))


@dataclass
class Scaled:
    """The distribution of `offset + scale * z`, for positive scales."""

    inner: Curve
    offset: Tensor
    scale: Tensor

    def quantile(self, levels: Tensor) -> Tensor:
        return self.offset + self.scale * self.inner.quantile(levels)

    def level(self, values: Tensor, strict: bool = False) -> Tensor:
        return self.inner.level((values - self.offset) / self.scale, strict)


@dataclass
class Rounded:
    """The distribution of the nearest whole number."""

    inner: Curve

    def quantile(self, levels: Tensor) -> Tensor:
        values = self.inner.quantile(levels)
        return torch.where(_has_halves(values), 0 - (0.5 - values).floor(), values)  # which gives no negative zero

    def level(self, values: Tensor, strict: bool = False) -> Tensor:
        return self.inner.level(-half_above(-values) if strict else half_above(values), strict)


@dataclass
class Clamped:
    """With all that lies beyond `low` or `high` moved onto it."""

    inner: Curve
    low: Tensor
    high: Tensor

    def quantile(self, levels: Tensor) -> Tensor:
        return self.inner.quantile(levels).maximum(self.low).minimum(self.high)

    def level(self, values: Tensor, strict: bool = False) -> Tensor:
        levels = self.inner.level(values, strict)
        values = values.to(self.low.dtype)
        none, every = (values <= self.low, values > self.high) if strict else (values < self.low, values >= self.high)
        return torch.where(levels.isnan(), levels, levels.masked_fill(none, -torch.inf).masked_fill(every, torch.inf))


@dataclass
class Censored:
    """Known only between `low` and `high`, as when a study ends. The CDF stays flat beyond them.

    A quantile that lies beyond errs outwards: an upper one above `high` is infinite, and a lower one is `high` itself.
    """

    inner: Curve
    low: Tensor
    high: Tensor

    def quantile(self, levels: Tensor) -> Tensor:
        values = self.inner.quantile(levels)
        upper = values.maximum(self.low).masked_fill(values >= self.high, torch.inf)
        lower = values.minimum(self.high).masked_fill(values <= self.low, -torch.inf)
        return torch.where(like(levels, values) >= 0, upper, lower)

    def level(self, values: Tensor, strict: bool = False) -> Tensor:
        levels = self.inner.level(values, strict)
        known = levels.maximum(self.inner.level(self.low)).minimum(self.inner.level(self.high, strict=True))
        return torch.where(values.abs() < torch.inf, known, levels)


@dataclass
class Mixture:
    """The even mixture of all the members that lie along the first axis of its `stacks`.

    Its quantiles are found by bisection between its members', and have no gradient.
    """

    stacks: list[Curve]

    def quantile(self, levels: Tensor) -> Tensor:
        own = torch.cat([stack.quantile(levels) for stack in self.stacks]).detach()
        least = own.amin(0)
        high = own.amax(0)
        levels = like(levels, own)
        low = least
        # At a repeated value the level jumps, so there the search goes on as far as the digits do.
        at_low = torch.full_like(low, -torch.inf)
        at_high = torch.full_like(low, torch.inf)
        can_stop_early = can_look_at(own) and not torch.jit.is_tracing()
        for _ in range(_BISECTIONS):
            middle = low / 2 + high / 2
            is_open = (at_high - at_low > _CLOSE_ENOUGH) & (low < middle) & (middle < high)
            if can_stop_early and not is_open.any():
                break
            at_middle = self.level(middle)
            lowers_high = is_open & (at_middle >= levels)
            raises_low = is_open & (at_middle < levels)
            high = torch.where(lowers_high, middle, high)
            at_high = torch.where(lowers_high, at_middle, at_high)
            low = torch.where(raises_low, middle, low)
            at_low = torch.where(raises_low, at_middle, at_low)

        for simpler in (high.floor().maximum(least), least):  # bisection only comes near a repeated value such as 0
            high = torch.where(self.level(simpler) >= levels, simpler, high)
        return high

    def level(self, values: Tensor, strict: bool = False) -> Tensor:
        levels = torch.cat([stack.level(values, strict) for stack in self.stacks])
        return logsigmoid(levels).logsumexp(0) - logsigmoid(-levels).logsumexp(0)


def quadrature(curve: Curve) -> tuple[Tensor, Tensor]:
    """Values `[..., Q]` and their probabilities `[Q]`, over which a sum stands for an expectation."""
    levels = torch.linspace(-12, 12, QUADRATURE_POINTS, dtype=torch.float32, device="cpu")
    values = curve.quantile(levels)
    density = levels.sigmoid() * (-levels).sigmoid()
    return values, like(density / density.sum(), values)


def half_above(values: Tensor) -> Tensor:
    """The point halfway to the next larger whole number from the one at or below each value."""
    return torch.where(_has_halves(values), values.floor() + 0.5, values)


def like(tensor: Tensor, other: Tensor) -> Tensor:
    """In the dtype of `other`, and only then on its device, which may have no float64."""
    return tensor.to(other.dtype).to(other.device)


def _has_halves(values: Tensor) -> Tensor:
    return values.abs() < 1 / torch.finfo(values.dtype).eps
