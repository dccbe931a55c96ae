"""What `OrdinalMonitor` adds up over an epoch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lightning_coral.callbacks.drift import Drift
from lightning_coral.callbacks.monitors.interval_statistics import IntervalStatistics
from lightning_coral.callbacks.sampling import Reservoir
from lightning_coral.metrics.accumulator import ratio
from lightning_coral.metrics.selection import picked_target, selection_regret, top_k_hit
from lightning_coral.ordinal import OrdinalLoss, OrdinalPrediction
from lightning_coral.ordinal.rows import Rows, check_rows

_CALIBRATION_BINS = 10
_TRAIN_SPEARMAN_ROWS = 1 << 16


class Block(NamedTuple):
    """Some targets as `[sets, candidates]`, with how many each stands for, and the model's and the priors' loss."""

    prediction: OrdinalPrediction
    target: Tensor
    rows: Rows  # whose mask is false for every row that does not count
    counts: Tensor
    losses: Tensor
    prior_losses: Tensor | None  # unless the binner has no counts


class OrdinalStatistics:
    """Sums that give the same metrics for any batch size and any number of ranks.

    A sampled target counts as often as the targets that it stands for. Spearman's correlation alone needs the rows
    themselves, of which training keeps only the latest.
    """

    def __init__(self, loss: OrdinalLoss, stage: str, confidences: Sequence[float], candidates: bool = False) -> None:
        num_classes = loss.num_classes
        self.stage = stage
        self.candidates = candidates
        self.sums: Counter[str] = Counter()
        self.confusion = np.zeros((num_classes, num_classes))
        self.calibration = np.zeros((3, _CALIBRATION_BINS))  # count, predicted and observed P(y > k)
        self.drift = Drift(loss.binner)
        self._own = IntervalStatistics(confidences, loss.num_groups, with_likelihood=stage != "train")
        self._calibrated = IntervalStatistics(confidences, loss.num_groups, with_likelihood=True)
        self._class_weights = np.zeros(num_classes)  # the sum of the samples' own weights in each class
        self._pairs = Reservoir(2)

    @property
    def coverage(self) -> np.ndarray:
        """Some confidences, and the share of the targets that their intervals held, `[2, intervals]`."""
        return self._own.curve

    def add_totals(self, losses: Tensor, weights: Tensor) -> None:
        """Add the total loss and the total weight of each of some calls."""
        counted = weights != 0  # a subclass may return NaN for a call without valid targets
        self.sums.update({"loss": losses[counted].double().sum().item(), "weight": weights.double().sum().item()})

    def add(self, loss: OrdinalLoss, block: Block) -> None:
        """Add the valid rows of a block that lies on the CPU."""
        valid = block.rows.valid(block.target)
        check_rows(block.rows, loss.num_groups, valid)
        if not len(index := valid.flatten().nonzero().squeeze(1)):
            return
        prediction = block.prediction[valid]
        rows = block.rows.map(lambda column: column.take(index))
        target = block.target.take(index)
        counts = block.counts.take(index).double()
        self.drift.add(rows.standardise(target), counts)
        if rows.censored is not None:
            self._add_sums(counts, censored=rows.censored != 0)
            target = self._fill_in_censored(prediction.uncalibrated(), target, rows.censored)
        self._add_classes(loss, prediction, rows.standardise(target), rows.weight, counts)
        self._own.add(prediction.uncalibrated(), target, rows.group, counts)
        if self.stage == "test" and loss.calibration is not None:  # validation calibrates, so it cannot judge that
            self._calibrated.add(prediction, target, rows.group, counts)

        value = prediction.value.double()
        target = target.double()
        self._pairs.add(value.numpy(), target.numpy(), counts=counts.numpy())
        if self.stage == "train":
            self._pairs.keep_latest(_TRAIN_SPEARMAN_ROWS)
        errors = value - target
        losses = block.losses.take(index)
        self._add_sums(counts, rows=1, losses=losses, absolute_error=errors.abs(), squared_error=errors**2)
        if block.prior_losses is not None:
            self._add_sums(counts, prior_losses=block.prior_losses.take(index))
        if self.candidates:
            self._add_selections(value, target, valid, block.counts[:, 0].double())

    def merge(self, others: list[Self]) -> Self:
        """Take in the other ranks' statistics."""
        for other in others:
            self.sums.update(other.sums)
            self.confusion += other.confusion
            self.calibration += other.calibration
            self.drift.counts = self.drift.counts + other.drift.counts
            self._own.merge(other._own)
            self._calibrated.merge(other._calibrated)
            self._class_weights += other._class_weights
        self._pairs.merge([other._pairs for other in others])
        return self

    def scalars(self, loss: OrdinalLoss, device: torch.device) -> dict[str, float]:
        """The metrics by their logged names, without the stage."""
        sums = self.sums
        rows = self.sums["rows"]
        of_labels = _label_metrics(self.confusion)
        if np.isnan(sums["absolute_error"]):  # NaN logits decode to class 0, which would pass for a prediction
            of_labels = dict.fromkeys(of_labels, np.nan)
        scalars = of_labels | {
            "ordinal_loss": ratio(sums["loss"], sums["weight"]),
            "skill": 1 - ratio(sums["losses"], self._prior_loss(loss, device)),
            "value_mae": sums["absolute_error"] / rows,
            "value_rmse": (sums["squared_error"] / rows) ** 0.5,
            "spearman": _spearman(*self._pairs.columns()),
            "out_of_range": self.drift.out_of_range,
        }
        scalars |= self._own.scalars()
        scalars |= {f"calibrated_{name}": value for name, value in self._calibrated.scalars().items()}
        if "censored" in sums:
            scalars["censored"] = sums["censored"] / rows
        if self.candidates:
            scalars |= {name: ratio(sums[name], sums["sets"]) for name in ("selected", "regret", "top3_hit")}
        return {name: float(value) for name, value in scalars.items()}

    @torch.no_grad()
    def _prior_loss(self, loss: OrdinalLoss, device: torch.device) -> float:
        """The total loss of predicting the binner's priors or, if it has no counts, this epoch's class shares."""
        if loss.binner.bin_counts is not None:
            return self.sums["prior_losses"]
        binner = replace(loss.binner, bin_counts=torch.from_numpy(self.confusion.sum(1)))
        levels = binner.labels_to_levels(torch.arange(loss.num_classes, device=device))
        terms = loss.threshold_losses(loss.prior_logits(binner.threshold_priors().to(device)).expand_as(levels), levels)
        by_class = (terms if loss.threshold_weights is None else terms * loss.threshold_weights.to(device)).sum(-1)
        by_class = by_class if loss.class_weights is None else by_class * loss.class_weights.to(device)
        return by_class.tolist() @ self._class_weights

    def _add_sums(self, counts: Tensor, **terms: Tensor | int) -> None:
        self.sums.update({name: (counts * term).sum().item() for name, term in terms.items()})

    def _fill_in_censored(self, prediction: OrdinalPrediction, target: Tensor, censored: Tensor) -> Tensor:
        """Replace each censored target by a draw from its prediction beyond it, evenly spread instead of random."""
        distribution = prediction.distribution()
        turn = self.sums["rows"] + torch.arange(len(target)).double()
        cut = distribution.cdf(target)
        share = (0.5 + turn * (5**0.5 - 1) / 2) % 1
        drawn = distribution.icdf(torch.where(censored > 0, cut + (1 - cut) * share, cut * share))
        return torch.where(censored * (drawn - target) > 0, drawn, target)

    def _add_classes(
        self, loss: OrdinalLoss, prediction: OrdinalPrediction, values: Tensor, weight: Tensor | None, counts: Tensor
    ) -> None:
        counts = counts * values.isfinite()  # a row with a scale of 0 has no class
        truth = loss.binner.transform(values.nan_to_num())
        np.add.at(self.confusion, (truth.numpy(), prediction.label.numpy()), counts.numpy())
        weights = counts if weight is None else weight * counts
        self._class_weights += torch.bincount(truth, weights, loss.num_classes).numpy()
        self._add_calibration(prediction.probs.numpy(), truth.numpy(), counts.numpy())

    def _add_calibration(self, probs: np.ndarray, truth: np.ndarray, counts: np.ndarray) -> None:
        predicted = np.fmax(1 - probs.cumsum(1)[:, :-1], 0).ravel()  # NaN counts as 0
        observed = (truth[:, None] > np.arange(probs.shape[1] - 1)).ravel()
        bins = (predicted * _CALIBRATION_BINS).clip(max=_CALIBRATION_BINS - 1).astype(np.int64)
        counts = counts.repeat(probs.shape[1] - 1)
        self.calibration += [
            np.bincount(bins, x, _CALIBRATION_BINS) for x in (counts, counts * predicted, counts * observed)
        ]

    def _add_selections(self, value: Tensor, target: Tensor, valid: Tensor, counts: Tensor) -> None:
        """Add how each set's pick fares, from the predicted values and the targets of the valid candidates."""
        counts = counts[valid.any(-1)]
        valid = valid[valid.any(-1)]
        value, target = (column.new_zeros(valid.shape).masked_scatter_(valid, column) for column in (value, target))
        self._add_sums(
            counts,
            sets=1,
            selected=picked_target(value, target, valid),
            regret=selection_regret(value, target, valid),
            top3_hit=top_k_hit(value, target, valid, k=3),
        )


def _label_metrics(confusion: np.ndarray) -> dict[str, float]:
    rows = confusion.sum()
    sizes = confusion.sum(1)
    classes = np.arange(len(confusion))
    if not rows:
        return dict.fromkeys(("label_mae", "macro_mae", "accuracy", "kappa"), np.nan)
    distance = np.abs(classes[:, None] - classes)
    by_chance = np.outer(sizes, confusion.sum(0)) / rows
    disagreement, expected = ((counts * distance**2).sum() for counts in (confusion, by_chance))
    label_errors = (confusion * distance).sum(1)
    return {
        "label_mae": label_errors.sum() / rows,
        "macro_mae": (label_errors[sizes > 0] / sizes[sizes > 0]).mean(),
        "accuracy": confusion.trace() / rows,
        "kappa": 1 - ratio(disagreement, expected) if expected else 0.0,
    }


def _spearman(value: np.ndarray, target: np.ndarray, counts: np.ndarray) -> float:
    """The correlation of mean ranks, with each pair repeated `counts` times; 0 if either side is constant."""
    if np.isnan(value).any():
        return float("nan")
    first, second = (_centred_ranks(column, counts) for column in (value, target))
    spread = np.sqrt((first**2 * counts).sum() * (second**2 * counts).sum())
    return float((first * second * counts).sum() / spread) if spread else 0.0


def _centred_ranks(column: np.ndarray, counts: np.ndarray) -> np.ndarray:
    _, inverse = np.unique(column, return_inverse=True)
    ties = np.bincount(inverse, counts)
    up_to = ties.cumsum()
    return (up_to - ties / 2 - up_to[-1] / 2)[inverse]
