"""What people compare intervals by: how many targets they hold, how wide they are, and the score that joins both."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lightning_coral.ordinal import OrdinalPrediction

# The middles of 25 equal steps, at which the mean pinball loss is within about 1% of the CRPS.
_CRPS_LEVELS = [percent / 100 for percent in range(2, 100, 4)]
_PLOTTED = [percent / 100 for percent in range(96, 0, -8)]  # the intervals between those, from the outside in


def as_confidences(given: Sequence[float]) -> tuple[float, ...]:
    """A user's `confidences`, checked."""
    confidences = tuple(np.atleast_1d(np.asarray(given, dtype=float)).tolist())
    if not all(0 < confidence < 1 for confidence in confidences):
        raise ValueError(f"`confidences` must lie between 0 and 1, such as [0.8, 0.95]; got {given!r}.")
    return confidences


class IntervalStatistics:
    """Sums over the targets for one kind of distribution: the model's own, or the calibrated one.

    Args:
        confidences: Those of the intervals to judge.
        num_groups: The loss's number of groups, if any.
        with_likelihood: Whether to compute the likelihood, which takes about as long as all the rest.
    """

    def __init__(self, confidences: Sequence[float], num_groups: int | None, *, with_likelihood: bool) -> None:
        self.confidences = confidences
        self.with_likelihood = with_likelihood
        self.n_targets = 0.0
        self._sums = {
            "crps": np.zeros(()),
            "nll": np.zeros(()),
            "plotted": np.zeros(len(_PLOTTED)),
            "coverage": np.zeros(len(confidences)),
            "width": np.zeros(len(confidences)),
            "interval_score": np.zeros(len(confidences)),
            "group_sizes": np.zeros(num_groups or 0),
            "group_coverage": np.zeros((len(confidences), num_groups or 0)),
        }

    @property
    def curve(self) -> np.ndarray:
        """Some confidences, and the share of the targets that their intervals held, `[2, intervals]`."""
        return np.stack([_PLOTTED, self._sums["plotted"] / self.n_targets])

    def add(self, prediction: OrdinalPrediction, target: Tensor, group: Tensor | None, counts: Tensor) -> None:
        """Add rows on the CPU that each stand for `counts` targets."""
        tails = [(1 - confidence) / 2 for confidence in self.confidences]
        quantiles = prediction.quantile([*_CRPS_LEVELS, *tails, *(1 - tail for tail in tails)])
        grid, lower, upper = quantiles.split([len(_CRPS_LEVELS), len(tails), len(tails)])
        target = target.to(quantiles.dtype)
        self.n_targets += counts.sum().item()

        errors = target - grid
        pinball = errors * errors.new_tensor(_CRPS_LEVELS)[:, None] - errors.clamp(max=0)
        self._add("crps", 2 * pinball.mean(0), counts)
        self._add("plotted", ((errors >= 0) & (errors.flip(0) <= 0))[: len(_PLOTTED)], counts)
        if self.with_likelihood:
            self._add("nll", -prediction.distribution().log_prob(target), counts)

        inside = (lower <= target) & (target <= upper)
        miss = (lower - target).clamp(min=0) + (target - upper).clamp(min=0)
        self._add("coverage", inside, counts)
        self._add("width", upper - lower, counts)
        self._add("interval_score", upper - lower + miss / miss.new_tensor(tails)[:, None], counts)
        if group is not None:
            torch.from_numpy(self._sums["group_sizes"]).index_add_(0, group, counts)
            torch.from_numpy(self._sums["group_coverage"]).index_add_(1, group, inside * counts)

    def merge(self, other: Self) -> None:
        """Take in another rank's sums."""
        self.n_targets += other.n_targets
        for name, total in other._sums.items():
            self._sums[name] += total

    def scalars(self) -> dict[str, float]:
        """The means by their logged names. There are none without targets."""
        if not self.n_targets:
            return {}
        means = {name: total / self.n_targets for name, total in self._sums.items()}
        sizes = self._sums["group_sizes"]
        scalars = {"crps": means["crps"]}
        if self.with_likelihood:
            scalars["nll"] = means["nll"]
        for index, confidence in enumerate(self.confidences):
            percent = f"{100 * confidence:g}"
            for name in ("coverage", "width", "interval_score"):
                scalars[f"{name}_{percent}"] = means[name][index]
            if sizes.any():
                shares = self._sums["group_coverage"][index, sizes > 0] / sizes[sizes > 0]
                scalars[f"worst_coverage_{percent}"] = shares.min()
        if np.isnan(means["crps"]):  # an interval of NaN would pass for one that holds nothing
            return dict.fromkeys(scalars, np.nan)
        return {name: float(value) for name, value in scalars.items()}

    def _add(self, name: str, values: Tensor, counts: Tensor) -> None:
        self._sums[name] += (values.double() @ counts).numpy()
