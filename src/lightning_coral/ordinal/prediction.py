"""From ordinal logits back to the target's units."""

import math
from dataclasses import dataclass
from operator import attrgetter

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from lightning_coral.ordinal.binner import RriOrdinalBinner

_MIN_LEVEL = 1e-6
_MAX_STDS = 4  # standard deviations from a class's mean; an evenly filled class ends at 1.7


@dataclass(eq=False)
class OrdinalPrediction:
    """A predicted distribution over the target, for each sample of a batch of shape `[...]`.

    Get one from `loss.decode(logits)` instead of building it yourself. NaN logits give NaN in everything but `label`,
    which is an integer.

    Args:
        _logits: The log-odds of y > k, of shape `[..., K-1]`, which never increase with k.
        _binner: The fitted binner that maps the classes back to the target's units.

    Example:
        >>> from lightning_coral import CoralLoss
        >>> loss = CoralLoss(4, binner=RriOrdinalBinner(4, edges=torch.tensor([1.0, 2.0, 3.0])))
        >>> prediction = loss.decode(torch.tensor([0.9, 0.5, 0.1]).logit())
        >>> prediction.probs, prediction.value, prediction.quantile(0.5)
        (tensor([0.1000, 0.4000, 0.4000, 0.1000]), tensor(2.), tensor(2.))
    """

    _logits: Tensor  # [..., K-1] log-odds of y > k, never increasing in k
    _binner: RriOrdinalBinner

    @property
    def probs(self) -> Tensor:
        """The probability of each class, of shape `[..., K]`."""
        above = self._logits.sigmoid()
        return (pad(above, (1, 0), value=1) - pad(above, (0, 1))).clamp(min=0)

    @property
    def label(self) -> Tensor:
        """The median class, of shape `[...]`: the number of thresholds k with P(y > k) > 0.5."""
        return (self._logits > 0).sum(-1)

    @property
    def value(self) -> Tensor:
        """The expected target, of shape `[...]`. Use it to rank, or for the least squared error."""
        return self._binner.expected_from_probs(self.probs)

    def quantile(self, q: float | Tensor) -> Tensor:
        """Compute quantiles of the target. The median, `quantile(0.5)`, has the least absolute error.

        Between edges the logits are interpolated. A class that holds one repeated value gives exactly that value, and a
        wide gap beside it stays empty. The two open-ended classes get tails that are estimated from their mean and
        spread. These can pass a hard bound such as 0, so clamp the result if your target has one.

        Args:
            q: One level between 0 and 1, or a list or tensor of Q levels.

        Returns:
            Values in the target's units, of shape `[...]` for one level and `[Q, ...]` for several. They never decrease
            as the level grows.

        Raises:
            ValueError: If a level lies outside [0, 1].
        """
        levels = torch.as_tensor(q, dtype=torch.float64, device="cpu")
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"`q` must lie between 0 and 1, got {levels.tolist()}.")
        levels, extents = levels.clamp(_MIN_LEVEL, 1 - _MIN_LEVEL), self._extents()
        quantiles = [self._quantile(level, extents) for level in levels.flatten().tolist()]
        return torch.stack(quantiles).reshape(levels.shape + self._logits.shape[:-1])

    def _quantile(self, q: float, extents: Tensor) -> Tensor:
        binner, logits = self._binner, self._logits.clamp(-1e4, 1e4)
        (floors, ceilings), last = extents.to(logits), binner.num_classes - 1
        level = math.log((1 - q) / q)
        label = (logits > level).sum(-1, keepdim=True)

        lower, upper = (label - 1).clamp(min=0), label.clamp(max=last - 1)
        start, stop = logits.gather(-1, lower), logits.gather(-1, upper)
        fraction = (start - level) / torch.where(start > stop, start - stop, 1)
        value = torch.lerp(floors[label], ceilings[label], fraction.clamp(0, 1))
        below = self._tail(0, extents, math.log(q) - logsigmoid(-stop))
        above = self._tail(-1, extents, math.log1p(-q) - logsigmoid(start))
        value = torch.where(label == 0, ceilings[0] - below, value)
        value = torch.where(label == last, floors[-1] + above, value)
        return value.squeeze(-1).masked_fill(logits.isnan().any(-1), torch.nan)

    def _extents(self) -> Tensor:
        """Where each class starts and ends, `[2, K]`, tails aside: at its edges, or where its samples give out."""
        edges, means, stds, counts = attrgetter("edges", "bin_means", "bin_stds", "bin_counts")(self._binner)
        extents = torch.stack([torch.cat([edges[:1], edges]), torch.cat([edges, edges[-1:]])])
        if means is None or stds is None or counts is None:
            return extents
        return torch.where(counts > 1, extents.clamp(means - _MAX_STDS * stds, means + _MAX_STDS * stds), extents)

    def _tail(self, end: int, extents: Tensor, log_share: Tensor) -> Tensor:
        """How far past its inner end `exp(log_share)` of an end class lies, by a generalised Pareto distribution.

        Fitted to the class's two moments, that is uniform for a bounded class and heavy for a long tail.
        """
        binner = self._binner
        centres = binner.class_midpoints() if binner.bin_means is None else binner.bin_means
        mean = abs(centres[end].item() - extents[0, end].item())
        std = 0.0 if binner.bin_stds is None else binner.bin_stds[end].item()
        shape = ((1 - (mean / std) ** 2) / 2 or 1e-6) if std else -1.0
        return mean * (1 - shape) / shape * (-shape * log_share.clamp(max=0)).expm1()
