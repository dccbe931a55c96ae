"""What `OrdinalMonitor` adds up over an epoch."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lightning_coral.callbacks.sampling import Reservoir
from lightning_coral.metrics.accumulator import ratio
from lightning_coral.metrics.selection import picked_target, selection_regret, top_k_hit
from lightning_coral.ordinal import OrdinalLoss, OrdinalPrediction, RriOrdinalBinner

_CALIBRATION_BINS = 10
_TRAIN_SPEARMAN_ROWS = 1 << 16
_LEVELS = torch.arange(1, 20, dtype=torch.float64) / 20  # of the quantiles whose pinball losses make the CRPS
_CONFIDENCES = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1]  # of the intervals between those, from the outside in


class Block(NamedTuple):
    """Some targets as `[sets, candidates]`, with how many each stands for and the sum of its threshold losses."""

    prediction: OrdinalPrediction
    target: Tensor
    valid: Tensor
    weight: Tensor
    counts: Tensor
    threshold_losses: Tensor


class OrdinalStatistics:
    """Sums that give the same metrics for any batch size and any number of ranks.

    A sampled target counts as often as the targets that it stands for. Spearman's correlation alone needs the rows
    themselves, of which training keeps only the latest.
    """

    def __init__(self, num_classes: int, candidates: bool, stage: str) -> None:
        self.candidates, self.stage = candidates, stage
        self.sums: Counter[str] = Counter()
        self.confusion = np.zeros((num_classes, num_classes))
        self.calibration = np.zeros((3, _CALIBRATION_BINS))  # count, predicted and observed P(y > k)
        self._covered = np.zeros(len(_CONFIDENCES))
        self._class_weights = np.zeros(num_classes)  # the sum of the samples' own weights in each class
        self._pairs = Reservoir(2)

    @property
    def coverage(self) -> np.ndarray:
        """Some confidences, and the share of the targets that their intervals held, `[2, intervals]`."""
        return np.stack([_CONFIDENCES, self._covered / self.sums["rows"]])

    def add_totals(self, losses: Tensor, weights: Tensor) -> None:
        """Add the total loss and the total weight of each of some calls."""
        counted = weights != 0  # a subclass may return NaN for a call without valid targets
        self.sums.update({"loss": losses[counted].double().sum().item(), "weight": weights.double().sum().item()})

    def add(self, binner: RriOrdinalBinner, block: Block) -> None:
        """Add the valid rows of a block that lies on the CPU."""
        rows = block.valid.flatten().nonzero().squeeze(1)
        if not len(rows):
            return
        prediction = replace(block.prediction, _logits=block.prediction._logits.flatten(0, 1).index_select(0, rows))
        target, weight, counts, losses = (
            column.take(rows).double() for column in (block.target, block.weight, block.counts, block.threshold_losses)
        )
        probs, truth = prediction.probs, binner.transform(target)
        value = binner.expected_from_probs(probs).double()

        np.add.at(self.confusion, (truth.numpy(), prediction.label.numpy()), counts.numpy())
        self._class_weights += torch.bincount(truth, weight * counts, binner.num_classes).numpy()
        self._add_calibration(probs.numpy(), truth.numpy(), counts.numpy())
        self._add_quantiles(prediction, target.float(), counts)
        self._pairs.add(value.numpy(), target.numpy(), counts=counts.numpy())
        if self.stage == "train":
            self._pairs.keep_latest(_TRAIN_SPEARMAN_ROWS)
        errors = value - target
        self._add_sums(counts, rows=1, threshold_losses=losses, absolute_error=errors.abs(), squared_error=errors**2)
        if self.candidates:
            self._add_selections(value, target, block.valid, block.counts[:, 0].double())

    def merge(self, others: list[Self]) -> Self:
        """Take in the other ranks' statistics."""
        for other in others:
            self.sums.update(other.sums)
            self.confusion += other.confusion
            self.calibration += other.calibration
            self._covered += other._covered
            self._class_weights += other._class_weights
        self._pairs.merge([other._pairs for other in others])
        return self

    def scalars(self, loss: OrdinalLoss, device: torch.device) -> dict[str, float]:
        """The metrics by their logged names, without the stage."""
        sums, rows, sizes = self.sums, self.sums["rows"], self.confusion.sum(1)
        classes = np.arange(len(self.confusion))
        distance = np.abs(classes[:, None] - classes)
        by_chance = np.outer(sizes, self.confusion.sum(0)) / rows
        disagreement, expected = ((counts * distance**2).sum() for counts in (self.confusion, by_chance))
        label_errors = (self.confusion * distance).sum(1)
        of_labels = {
            "label_mae": label_errors.sum() / rows,
            "macro_mae": (label_errors[sizes > 0] / sizes[sizes > 0]).mean(),
            "accuracy": self.confusion.trace() / rows,
            "kappa": 1 - ratio(disagreement, expected) if expected else 0.0,
            "coverage_80": self._covered[_CONFIDENCES.index(0.8)] / rows,
        }
        if np.isnan(sums["absolute_error"]):  # NaN logits decode to class 0, which would pass for a prediction
            of_labels = dict.fromkeys(of_labels, np.nan)
        scalars = of_labels | {
            "ordinal_loss": ratio(sums["loss"], sums["weight"]),
            "skill": 1 - ratio(sums["threshold_losses"], self._prior_loss(loss, device)),
            "value_mae": sums["absolute_error"] / rows,
            "value_rmse": (sums["squared_error"] / rows) ** 0.5,
            "crps": sums["crps"] / rows,
            "spearman": _spearman(*self._pairs.columns()),
        }
        if self.candidates:
            scalars |= {name: ratio(sums[name], sums["sets"]) for name in ("selected", "regret", "top3_hit")}
        return {name: float(value) for name, value in scalars.items()}

    @torch.no_grad()
    def _prior_loss(self, loss: OrdinalLoss, device: torch.device) -> float:
        """The total loss of predicting the binner's priors or, if it has no counts, this epoch's class shares."""
        binner = loss.binner
        if binner.bin_counts is None:
            binner = replace(binner, bin_counts=torch.from_numpy(self.confusion.sum(1)))
        edges = binner.edges
        members = torch.cat([edges, edges[-1:].nextafter(edges.new_tensor(torch.inf))])  # an edge is in the class below
        logits = loss.prior_logits(binner.threshold_priors().to(device)).expand(loss.num_classes, -1)
        return loss._weighted_terms(logits, members.to(device), None, None)[0].sum(-1).tolist() @ self._class_weights

    def _add_sums(self, counts: Tensor, **terms: Tensor | int) -> None:
        self.sums.update({name: (counts * term).sum().item() for name, term in terms.items()})

    def _add_quantiles(self, prediction: OrdinalPrediction, target: Tensor, counts: Tensor) -> None:
        quantiles = prediction.quantile(_LEVELS)
        errors = target - quantiles
        pinball = errors * _LEVELS.to(errors)[:, None] - errors.clamp(max=0)
        self._add_sums(counts, crps=2 * pinball.mean(0))
        lower, upper = quantiles[: len(_CONFIDENCES)], quantiles.flip(0)[: len(_CONFIDENCES)]
        if self.stage == "test":  # validation is what calibrates, so only a test can judge calibrated intervals
            lower, upper = map(torch.stack, zip(*map(prediction.interval, _CONFIDENCES), strict=True))
        self._covered += (((lower <= target) & (target <= upper)).double() @ counts).numpy()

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
        counts, valid = counts[valid.any(-1)], valid[valid.any(-1)]
        value, target = (column.new_zeros(valid.shape).masked_scatter_(valid, column) for column in (value, target))
        self._add_sums(
            counts,
            sets=1,
            selected=picked_target(value, target, valid),
            regret=selection_regret(value, target, valid),
            top3_hit=top_k_hit(value, target, valid, k=3),
        )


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
