"""How good is the candidate that a scorer picks? Tied scores count by their expectation under a random tie-break."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_coral.arrays import to_float64, to_numpy
from lightning_coral.metrics.accumulator import SumAccumulator, ratio


def to_host(values: Any, masked_as: float = np.nan) -> Tensor:
    """The values as the float64 CPU tensor that the metrics compute with."""
    return torch.from_numpy(to_float64(values, masked_as))


def valid_candidates(target: Tensor, mask: Tensor | None, scores: Tensor | None) -> Tensor:
    """The candidates that have a finite target, and are masked out neither by `mask` nor by a masked array."""
    for name, tensor in (("mask", mask), ("scores", scores)):
        if tensor is not None and np.shape(tensor) != target.shape:
            raise ValueError(
                f"`{name}` has shape {list(np.shape(tensor))}, but the candidates have shape {list(target.shape)}. "
                "Give one entry per candidate."
            )
    valid = target.isfinite()
    if mask is not None:
        valid &= to_host(mask, masked_as=0).bool()
    if scores is None or isinstance(scores, Tensor):
        return valid
    is_hidden = np.ma.getmaskarray(to_numpy(scores))
    return valid & ~torch.from_numpy(is_hidden.copy())


def pick_probabilities(scores: Tensor, valid: Tensor) -> Tensor:
    """Each candidate's chance of being picked, `[..., C]`: 0 in a set with nothing valid, NaN in one scored NaN."""
    best = scores.masked_fill(~valid, -torch.inf).amax(-1, keepdim=True)
    tied = (valid & (scores == best)).to(scores.dtype)
    chances = tied / tied.sum(-1, keepdim=True).clamp(min=1)
    return chances.masked_fill(best.isnan(), torch.nan)


def picked_target(scores: Tensor, target: Tensor, valid: Tensor) -> Tensor:
    """The target of each set's top-scored valid candidate, `[...]`."""
    return (pick_probabilities(scores, valid) * target.masked_fill(~valid, 0)).sum(-1)


def selection_regret(scores: Tensor, target: Tensor, valid: Tensor) -> Tensor:
    """Each set's best target minus its picked one, `[...]`."""
    best = target.masked_fill(~valid, -torch.inf).amax(-1, keepdim=True)
    return picked_target(scores, best - target, valid)


def top_k_hit(scores: Tensor, target: Tensor, valid: Tensor, k: int) -> Tensor:
    """The chance that a best candidate is among each set's `k` top-scored, `[...]`."""
    best = target.masked_fill(~valid, -torch.inf).amax(-1, keepdim=True)
    is_best = valid & (target == best)
    cutoff = scores.masked_fill(~is_best, -torch.inf).amax(-1, keepdim=True)
    places = k - (valid & (scores > cutoff)).sum(-1)
    tied = valid & (scores == cutoff)
    n_tied = tied.sum(-1)
    n_others = (tied & ~is_best).sum(-1)

    # A miss hands every place that is left to one of the other candidates tied at the cutoff.
    miss = torch.ones_like(places, dtype=scores.dtype)
    for drawn in range(min(k, scores.shape[-1])):
        chance = (n_others - drawn).clamp(min=0).to(scores.dtype) / (n_tied - drawn).clamp(min=1)
        miss = torch.where(drawn < places, miss * chance, miss)
    has_nan = (valid & scores.isnan()).any(-1)
    return (1 - miss).masked_fill(has_nan, torch.nan)


class _MeanOverSets(SumAccumulator):
    """A metric that averages one value per set of candidates, which subclasses give in `_per_set`."""

    def __init__(self, settings: Sequence[float], **kwargs: Any) -> None:
        super().__init__(2, settings, **kwargs)

    def _per_set(self, scores: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        raise NotImplementedError

    def update(self, scores: Tensor, target: Tensor, mask: Tensor | None = None) -> None:
        """Add sets of C candidates. Sets with no valid candidate are left out.

        Args:
            scores: The predicted scores, of shape `[..., C]`; the highest is picked first. A NaN score of a valid
                candidate makes the metric NaN.
            target: The true values, of shape `[..., C]`; the highest is best. A candidate whose target is not finite
                counts as masked.
            mask: Booleans of shape `[..., C]`, false for the candidates to leave out.
        """
        target = to_host(target)
        valid = valid_candidates(target, mask, scores)
        if valid.any():
            values = self._per_set(to_host(scores), target, valid)[valid.any(-1)]
            self._add(np.array([values.sum().item(), values.numel()]))

    def _value(self, state: np.ndarray) -> float:
        return ratio(*state.view(np.float64))


class SelectionRegret(_MeanOverSets):
    """How much is lost by picking the top-scored candidate of a set instead of the best. Lower is better.

        regret = mean over sets of (max(target) - target[argmax(scores)])

    The regret is in the target's units. `update(scores, target, mask=None)` takes tensors of shape `[..., C]`, with the
    C candidates of a set on the last axis. Tied scores count by their expectation under a random tie-break.

    Args:
        **kwargs: Options for `torchmetrics.Metric`, such as `sync_on_compute` or `process_group`.

    Example:
        >>> SelectionRegret()(scores=torch.tensor([0.9, 0.1, 0.5]), target=torch.tensor([2.0, 5.0, 1.0])).item()
        3.0
    """

    higher_is_better = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__([], **kwargs)

    def _per_set(self, scores: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        return selection_regret(scores, target, valid)


class TopKHit(_MeanOverSets):
    """The share of sets in which a best candidate is among the `k` top-scored. Higher is better.

    `update(scores, target, mask=None)` takes tensors of shape `[..., C]`, with the C candidates of a set on the last
    axis. Tied scores count by their expectation under a random tie-break, so a constant scorer gets no more than
    chance.

    Args:
        k: How many of the top-scored candidates count, at least 1.
        **kwargs: Options for `torchmetrics.Metric`, such as `sync_on_compute` or `process_group`.

    Example:
        >>> round(TopKHit(3)(scores=torch.zeros(10), target=torch.arange(10.0)).item(), 6)
        0.3
    """

    higher_is_better = True

    def __init__(self, k: int, **kwargs: Any) -> None:
        if not isinstance(k, int) or k < 1:
            raise ValueError(f"`k` must be an integer of at least 1, got {k!r}.")
        super().__init__([k], **kwargs)
        self.k = k

    def _per_set(self, scores: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        return top_k_hit(scores, target, valid, self.k)
