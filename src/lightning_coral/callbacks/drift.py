"""Telling when the monitored targets are unlike those that the bins were fitted on, as after a shift over time."""

import math
import warnings
from weakref import WeakKeyDictionary

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_coral.ordinal import RriOrdinalBinner
from lightning_coral.ordinal.losses.target_checks import fitted_span

# Shares of the targets, before allowing for chance.
_MAX_OUT_OF_RANGE = 0.05
_MAX_SHIFT = 0.25
_SHARES_ABOVE = (1, 0.75, 0.5, 0.25, 0)  # the edges nearest to these are watched
_STAGES = {"train": "training", "val": "validation", "test": "test"}
_warned: WeakKeyDictionary[Trainer, set[str]] = WeakKeyDictionary()


class Drift:
    """Counts the targets, those out of range, and those above each of a few edges."""

    def __init__(self, binner: RriOrdinalBinner) -> None:
        if not binner.is_fitted:  # of a loss that is never called
            binner = RriOrdinalBinner(2, torch.zeros(1))
        self._span = fitted_span(binner) or (-math.inf, math.inf)
        priors = binner.threshold_priors()
        watched = (priors - priors.new_tensor(_SHARES_ABOVE).unsqueeze(1)).abs().argmin(1)
        self._edges = binner.edges[watched].tolist()
        self._priors = priors[watched].tolist()
        self._n_fitted = 0 if binner.bin_counts is None else binner.bin_counts.sum().item()
        self._is_rating = binner.classes is not None
        self.counts = torch.zeros(2 + len(watched), dtype=torch.float32, device="cpu")

    @property
    def out_of_range(self) -> float:
        """The share of the targets beyond those that the bins were fitted on."""
        return (self.counts[1] / self.counts[0]).item()

    def add(self, values: Tensor, counts: Tensor) -> None:
        """Count standardised targets that each stand for `counts`."""
        values = values.float()
        low, high = self._span
        is_finite = values.abs() < math.inf
        is_outside = (values < low) | (values > high)
        kinds = [is_finite, is_outside, *(values > edge for edge in self._edges)]
        self.counts += torch.stack([(kind * counts).sum() for kind in kinds]).to(self.counts)

    def warn(self, trainer: Trainer, loss_name: str, stage: str, *, may_be_resampled: bool) -> None:
        """Warn if the targets do not suit the bins, once for each Trainer and loss. A rating's classes stay right."""
        if self._is_rating or loss_name in _warned.setdefault(trainer, set()):
            return
        finding = self._finding(may_be_resampled=may_be_resampled)
        if finding is None:
            return
        _warned[trainer].add(loss_name)
        warnings.warn(
            f"The {_STAGES[stage]} targets of {loss_name!r} have drifted from those that its bins were fitted on: "
            f"{finding}. To train on a new target, use BinnerWarmup(refit=True). If targets grow over time or differ "
            "by series, give `offset=` and `scale=`.",
            stacklevel=2,
        )

    def _finding(self, *, may_be_resampled: bool) -> str | None:
        n_targets, _, *n_above = self.counts.tolist()
        if not n_targets:
            return None
        chance = 1 / n_targets + 1 / (self._n_fitted or math.inf)
        if self.out_of_range > _MAX_OUT_OF_RANGE + 6 * chance:
            low, high = self._span
            return f"{self.out_of_range:.0%} lie outside their range of {low:.4g} to {high:.4g}"
        if may_be_resampled or not self._n_fitted:
            return None

        for edge, prior, count in zip(self._edges, self._priors, n_above, strict=True):
            share = count / n_targets
            if abs(share - prior) > _MAX_SHIFT + chance**0.5:
                return f"{share:.0%} lie above {edge:.4g}, where {prior:.0%} did"
        return None
