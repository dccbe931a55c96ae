"""What `OrdinalMonitor` adds up over an epoch."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lightning_coral.metrics.accumulator import ratio
from lightning_coral.metrics.selection import picked_target, selection_regret, top_k_hit
from lightning_coral.ordinal import OrdinalLoss, OrdinalPrediction

_CALIBRATION_BINS = 10
_TRAIN_SPEARMAN_ROWS = 1 << 16
_LEVELS = torch.arange(1, 20, dtype=torch.float64) / 20  # of the quantiles whose pinball losses make the CRPS
_CONFIDENCES = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1]  # of the intervals between those, from the outside in


class LossCall(NamedTuple):
    """A call of the loss, as `[sets, candidates]` with the logits' axis after that.

    What the loss returned is either a `mean`, which each row repeats, or a total, of which each row has a `share`.
    """

    logits: Tensor
    target: Tensor
    valid: Tensor
    weight: Tensor
    mean: Tensor
    share: Tensor


class OrdinalStatistics:
    """Sums that give the same metrics for any batch size and any number of ranks.

    Spearman's correlation alone needs the rows themselves, of which training keeps only the latest.
    """

    def __init__(self, num_classes: int, candidates: bool, stage: str) -> None:
        self.candidates, self.stage = candidates, stage
        self.sums: Counter[str] = Counter()
        self.confusion = np.zeros((num_classes, num_classes), dtype=np.int64)
        self.calibration = np.zeros((3, _CALIBRATION_BINS))  # count, predicted and observed P(y > k)
        self._covered = np.zeros(len(_CONFIDENCES))
        self._class_weights = np.zeros(num_classes)  # the sum of the samples' own weights in each class
        self._pairs: list[np.ndarray] = []

    @property
    def coverage(self) -> np.ndarray:
        """Some confidences, and the share of the targets that their intervals held, `[2, intervals]`."""
        return np.stack([_CONFIDENCES, self._covered / self.sums["rows"]])

    @torch.no_grad()
    def add(self, loss: OrdinalLoss, call: LossCall) -> None:
        """Add the valid rows of a call."""
        rows = call.valid.flatten().nonzero().squeeze(1)
        if not len(rows):
            return
        logits, target, _, weight, mean, share = (x.flatten(0, 1).index_select(0, rows) for x in call)
        losses, weights = loss._weighted_terms(logits, target, None, weight)
        prediction, target = loss.decode(logits).to("cpu"), target.cpu()
        probs, truth = prediction.probs, loss.binner.transform(target)
        value = loss.binner.expected_from_probs(probs).double()

        cells = torch.bincount(truth * loss.num_classes + prediction.label, minlength=self.confusion.size)
        self.confusion += cells.reshape(self.confusion.shape).numpy()
        self._class_weights += torch.bincount(truth, weight.cpu().double(), loss.num_classes).numpy()
        self._add_calibration(probs.numpy(), truth.numpy())
        self._add_quantiles(prediction, target.float())
        self._pairs.append(torch.stack([value, target.double()], dim=1).float().numpy())
        if self.stage == "train":
            self._pairs = [np.concatenate(self._pairs)[-_TRAIN_SPEARMAN_ROWS:].copy()]
        terms = {"loss": mean * weights + share, "weight": weights, "threshold_losses": losses.sum(-1)}
        terms |= {"absolute_error": (value - target).abs(), "squared_error": (value - target).square()}
        if self.candidates:
            terms |= _selection_terms(value, target.double(), call.valid.cpu())
        self.sums.update({name: term.cpu().double().sum().item() for name, term in terms.items()}, rows=len(rows))

    def merge(self, others: list[Self]) -> Self:
        """Take in the other ranks' statistics."""
        for other in others:
            self.sums.update(other.sums)
            self.confusion += other.confusion
            self.calibration += other.calibration
            self._covered += other._covered
            self._class_weights += other._class_weights
            self._pairs += other._pairs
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
            "spearman": _spearman(np.concatenate(self._pairs)),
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

    def _add_quantiles(self, prediction: OrdinalPrediction, target: Tensor) -> None:
        quantiles = prediction.quantile(_LEVELS)
        errors = target - quantiles
        pinball = errors * _LEVELS.to(errors)[:, None] - errors.clamp(max=0)
        self.sums.update(crps=2 * pinball.mean(0).double().sum().item())
        lower, upper = quantiles[: len(_CONFIDENCES)], quantiles.flip(0)[: len(_CONFIDENCES)]
        if self.stage == "test":  # validation is what calibrates, so only a test can judge calibrated intervals
            lower, upper = map(torch.stack, zip(*map(prediction.interval, _CONFIDENCES), strict=True))
        self._covered += ((lower <= target) & (target <= upper)).sum(1).numpy()

    def _add_calibration(self, probs: np.ndarray, truth: np.ndarray) -> None:
        predicted = np.nan_to_num(1 - probs.cumsum(1)[:, :-1]).ravel()
        observed = (truth[:, None] > np.arange(probs.shape[1] - 1)).ravel()
        bins = (predicted * _CALIBRATION_BINS).astype(np.int64).clip(0, _CALIBRATION_BINS - 1)
        self.calibration += [np.bincount(bins, sums, _CALIBRATION_BINS) for sums in (None, predicted, observed)]


def _selection_terms(value: Tensor, target: Tensor, valid: Tensor) -> dict[str, Tensor]:
    """How each set's pick fares, from the predicted values and the targets of the valid candidates."""
    valid = valid[valid.any(-1)]
    value, target = (column.new_zeros(valid.shape).masked_scatter_(valid, column) for column in (value, target))
    return {
        "sets": torch.tensor(len(valid)),
        "selected": picked_target(value, target, valid),
        "regret": selection_regret(value, target, valid),
        "top3_hit": top_k_hit(value, target, valid, k=3),
    }


def _spearman(pairs: np.ndarray) -> float:
    """The correlation of mean ranks; 0 if either side is constant."""
    if np.isnan(pairs).any():
        return float("nan")
    ranks = []
    for column in pairs.T:
        _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks.append((counts.cumsum() - counts / 2)[inverse] - len(column) / 2)
    spread = np.sqrt(np.square(ranks).sum(1).prod())
    return float((ranks[0] * ranks[1]).sum() / spread) if spread else 0.0
