"""What `OrdinalMonitor` adds up over an epoch."""

from collections import Counter
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lightning_coral.metrics.accumulator import ratio
from lightning_coral.metrics.selection import picked_target, selection_regret, top_k_hit
from lightning_coral.ordinal.losses import OrdinalLoss

_CALIBRATION_BINS = 10


class LossCall(NamedTuple):
    """The arguments of a call of the loss, as `[sets, candidates]` with the logits' axis after that."""

    logits: Tensor
    target: Tensor
    valid: Tensor
    weight: Tensor


class OrdinalStatistics:
    """Sums that give the same metrics for any batch size and any number of ranks.

    Spearman's correlation alone needs the rows themselves. Training gives a `window`: only so many of the latest
    rows are kept.
    """

    def __init__(self, num_classes: int, candidates: bool, window: int | None) -> None:
        self.candidates, self.window = candidates, window
        self.sums: Counter[str] = Counter()
        self.confusion = np.zeros((num_classes, num_classes), dtype=np.int64)
        self.calibration = np.zeros((3, _CALIBRATION_BINS))  # count, predicted and observed P(y > k)
        self._pairs: list[np.ndarray] = []

    def add(self, loss: OrdinalLoss, call: LossCall) -> None:
        """Add the valid rows of a call."""
        rows = call.valid.flatten().nonzero().squeeze(1)
        if not len(rows):
            return
        logits, target, weight = (
            x.flatten(0, 1).index_select(0, rows) for x in (call.logits, call.target, call.weight)
        )
        losses, weights = loss._weighted_losses(logits, target, None, weight)
        prediction = loss.decode(logits)
        probs, label, truth = prediction.probs.cpu(), prediction.label.cpu(), loss.binner.transform(target).cpu()
        value, target = loss.binner.expected_from_probs(probs).double(), target.cpu().double()

        cells = torch.bincount(truth * loss.num_classes + label, minlength=self.confusion.size)
        self.confusion += cells.reshape(self.confusion.shape).numpy()
        self._add_calibration(probs.numpy(), truth.numpy())
        self._pairs.append(torch.stack([value, target], dim=1).float().numpy())
        if self.window is not None:
            self._pairs = [np.concatenate(self._pairs)[-self.window :].copy()]
        terms = {"loss": losses, "weight": weights, "value_error": (value - target).abs()}
        terms["prior_loss"] = _prior_losses(loss, logits.device).take(truth) * weight.cpu()
        if self.candidates:
            terms |= _selection_terms(value, target, call.valid.cpu())
        self.sums.update({name: term.cpu().double().sum().item() for name, term in terms.items()}, rows=len(rows))

    def merge(self, others: list[Self]) -> Self:
        """Take in the other ranks' statistics."""
        for other in others:
            self._pairs += other._pairs
            self.sums.update(other.sums)
            self.confusion += other.confusion
            self.calibration += other.calibration
        return self

    def scalars(self) -> dict[str, float]:
        """The metrics by their logged names, without the stage."""
        sums = self.sums
        classes = np.arange(len(self.confusion))
        distance = np.abs(classes[:, None] - classes)
        by_chance = np.outer(self.confusion.sum(1), self.confusion.sum(0)) / sums["rows"]
        disagreement, expected = ((counts * distance**2).sum() for counts in (self.confusion, by_chance))
        scalars = {
            "ordinal_loss": ratio(sums["loss"], sums["weight"]),
            "skill": 1 - ratio(sums["loss"], sums["prior_loss"]),
            "label_mae": ratio((self.confusion * distance).sum(), sums["rows"]),
            "value_mae": ratio(sums["value_error"], sums["rows"]),
            "spearman": _spearman(np.concatenate(self._pairs)),
            "kappa": 1 - ratio(disagreement, expected) if expected else 0.0,
        }
        if self.candidates:
            scalars |= {name: ratio(sums[name], sums["sets"]) for name in ("selected", "regret", "top3_hit")}
        if np.isnan(sums["value_error"]):  # NaN logits decode to class 0, which would pass for a prediction
            scalars |= {"label_mae": np.nan, "kappa": np.nan}
        return scalars

    def _add_calibration(self, probs: np.ndarray, truth: np.ndarray) -> None:
        predicted = np.nan_to_num(1 - probs.cumsum(1)[:, :-1]).ravel()
        observed = (truth[:, None] > np.arange(probs.shape[1] - 1)).ravel()
        bins = (predicted * _CALIBRATION_BINS).astype(np.int64).clip(0, _CALIBRATION_BINS - 1)
        self.calibration += [np.bincount(bins, sums, _CALIBRATION_BINS) for sums in (None, predicted, observed)]


def _prior_losses(loss: OrdinalLoss, device: torch.device) -> Tensor:
    """For a sample of each class, the loss of predicting the priors."""
    edges = loss.binner.edges
    members = torch.cat([edges, edges[-1:].nextafter(edges.new_tensor(torch.inf))])  # an edge is in the class below
    logits = loss._prior_logits().expand(loss.num_classes, -1)
    return loss._weighted_losses(logits.to(device), members.to(device), None, None)[0].cpu()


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
