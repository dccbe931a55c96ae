"""Filling in a distribution between and beyond the edges, where the logits say nothing.

Inside a class, the log-odds of exceeding a value are linear in it. The two open-ended classes have generalised Pareto
tails with the class's own mean and spread, which are heavy for a long tail. Where that would end, as for a class that
its samples fill evenly, the share that the next sample could take decays exponentially instead.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner, class_centres
from lightning_coral.ordinal.distribution.curves import half_above, like

_MAX_LOGIT = 1e4
_MAX_STDS = 4  # from a class's mean; an evenly filled class ends at 1.7
_ENOUGH_SAMPLES = 10  # with fewer, a class's samples may be close together or equal by chance
_UNCOUNTED_SAMPLES = 100  # what a class counts as if the binner has no counts


class _Tail(NamedTuple):
    """The distance past a class's inner end: generalised Pareto, and exponential for the last `exp(log_rest)` of it.

    A scale of 0 is one value.
    """

    scale: Tensor
    shape: Tensor
    log_rest: Tensor
    rest_scale: Tensor

    def distance(self, log_share: Tensor) -> Tensor:
        """The distance beyond which `exp(log_share)` of the class lies."""
        pareto = self.scale / self.shape * (-self.shape * log_share.clamp(max=0).maximum(self.log_rest)).expm1()
        return pareto + self.rest_scale * (self.log_rest - log_share).clamp(min=0)

    def log_share(self, distance: Tensor) -> Tensor:
        """The inverse of `distance`."""
        growth = self.shape * distance.clamp(min=0) / self.scale.clamp(min=1e-37)
        pareto = -growth.clamp(min=-1).log1p() / self.shape
        rest = self.log_rest - (distance - self.distance(self.log_rest)) / self.rest_scale.clamp(min=1e-37)
        return torch.where(pareto < self.log_rest, rest, pareto)


class Binned:
    """The `Curve` of the standardised target, from log-odds of y > k, `[..., K-1]`, that never increase."""

    def __init__(self, logits: Tensor, binner: RriOrdinalBinner) -> None:
        # An edge at 55 and one at 55.9 part whole numbers alike, and rounding will part them at 55.5.
        edges = half_above(binner.edges) if binner.whole and not binner.relative_to else binner.edges
        self._logits = logits.clamp(-_MAX_LOGIT, _MAX_LOGIT)
        self._is_nan = self._logits.sum(-1, keepdim=True).isnan()
        self._edges = like(edges, logits)
        extents = _extents(binner, edges)
        self._floors, self._ceilings = like(extents, logits)
        tails = like(_tails(binner, extents), logits)
        self._low_tail = _Tail(*tails[0])
        self._high_tail = _Tail(*tails[-1])

    def quantile(self, levels: Tensor) -> Tensor:
        logits = self._logits
        floors = self._floors
        ceilings = self._ceilings
        levels = like(levels, logits)
        label = _count_below(-logits, levels.expand(*logits.shape[:-1], -1))
        start, stop = _logits_around(logits, label)
        fraction = (start + levels) / torch.where(start > stop, start - stop, 1)
        value = torch.lerp(floors[label], ceilings[label], fraction.clamp(0, 1))
        below = ceilings[0] - self._low_tail.distance(log_sigmoid(levels) - log_sigmoid(-logits[..., :1]))
        above = floors[-1] + self._high_tail.distance(log_sigmoid(-levels) - log_sigmoid(logits[..., -1:]))
        value = torch.where(label == 0, below, torch.where(label == logits.shape[-1], above, value))
        return value.masked_fill(self._is_nan, torch.nan)

    def level(self, values: Tensor, strict: bool = False) -> Tensor:
        logits = self._logits
        floors = self._floors
        ceilings = self._ceilings
        values = values.float()  # rounded as the targets are
        if strict:  # the float next to 0 is too small to compute with
            values = values.nextafter(values.new_full((), -torch.inf)).minimum(values - 1e-36)
        values = values.to(logits).expand(*logits.shape[:-1], -1)
        label = _count_below(self._edges, values)
        start, stop = _logits_around(logits, label)
        floor = floors[label]
        ceiling = ceilings[label]
        fraction = ((values - floor) / torch.where(ceiling > floor, ceiling - floor, 1)).clamp(0, 1)
        inner = -torch.where(values >= ceiling, stop, torch.lerp(start, stop, fraction))
        below = _log_odds(log_sigmoid(-logits[..., :1]) + self._low_tail.log_share(ceilings[0] - values))
        above = -_log_odds(log_sigmoid(logits[..., -1:]) + self._high_tail.log_share(values - floors[-1]))
        above = above.masked_fill((self._high_tail.scale == 0) & (values >= floors[-1]), torch.inf)
        result = torch.where(label == 0, below, torch.where(label == logits.shape[-1], above, inner))
        return result.masked_fill(self._is_nan | values.isnan(), torch.nan)


def class_spacing(binner: RriOrdinalBinner) -> Tensor:
    """The typical distance between neighbouring classes, where the samples are."""
    counts = torch.ones_like(class_centres(binner)) if binner.bin_counts is None else binner.bin_counts
    weights = counts[:-1].double() * counts[1:] + 1e-9
    return (weights * class_centres(binner).diff()).sum() / weights.sum()


def log_sigmoid(logits: Tensor) -> Tensor:
    """Unlike torch's own, it keeps its precision in ONNX."""
    return -softplus(-logits)


def _count_below(ascending: Tensor, values: Tensor) -> Tensor:
    """How many of `ascending`, `[N]` or `[..., N]`, lie below each of `values` `[..., T]`."""
    if torch.compiler.is_compiling():  # ONNX has no binary search
        return (ascending.unsqueeze(-2) < values.unsqueeze(-1)).sum(-1)
    return torch.searchsorted(ascending.contiguous(), values.contiguous())


def _logits_around(logits: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """The logits at each class's lower and upper edge. An open-ended class has its one edge twice."""
    return logits.gather(-1, (label - 1).clamp(min=0)), logits.gather(-1, label.clamp(max=logits.shape[-1] - 1))


def _log_odds(log_probability: Tensor) -> Tensor:
    log_probability = log_probability.clamp(max=-1e-37)
    return log_probability - (-log_probability.expm1()).log()


def _extents(binner: RriOrdinalBinner, edges: Tensor) -> Tensor:
    """Where each class starts and ends, tails aside, `[2, K]`: at its edges, or where its samples give out."""
    if binner.classes is not None:
        return binner.classes.expand(2, -1)
    extents = torch.stack([torch.cat([edges[:1], edges]), torch.cat([edges, edges[-1:]])])
    means = binner.bin_means
    stds = binner.bin_stds
    counts = binner.bin_counts
    if means is None or stds is None or counts is None:
        return extents

    is_discrete = (stds.sum() == 0) & (counts.sum() >= 2 * (counts > 0).sum())
    spread_is_known = (counts >= _ENOUGH_SAMPLES) | is_discrete
    to_neighbours = pad(means.diff(), (1, 1), value=torch.inf)
    to_nearer = to_neighbours[:-1].minimum(to_neighbours[1:])
    reach = _MAX_STDS * torch.where(spread_is_known, stds, stds.maximum(to_nearer))
    return torch.where(counts > 0, extents.clamp(means - reach, means + reach), extents)


def _tails(binner: RriOrdinalBinner, extents: Tensor) -> Tensor:
    """The fields of the `_Tail` that each class would have as an open-ended one, `[K, 4]`."""
    means = class_centres(binner)
    stds = torch.zeros_like(means) if binner.bin_stds is None else binner.bin_stds
    counts = torch.full_like(means, _UNCOUNTED_SAMPLES) if binner.bin_counts is None else binner.bin_counts
    distances = (means.double() - extents[0]).abs()
    if binner.bin_counts is not None and binner.bin_means is not None:
        distances = distances * (counts > 0)

    shapes = torch.where(stds > 0, (1 - (distances / stds) ** 2) / 2, -1)
    shapes = torch.where(shapes == 0, 1e-6, shapes)
    log_rests = torch.where(shapes < 0, -counts.double().log1p(), -50)  # a heavy tail needs no rest
    return torch.stack([distances * (1 - shapes), shapes, log_rests, distances], dim=1)
