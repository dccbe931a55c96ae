"""From ordinal logits back to the target's units."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from lightning_coral.arrays import to_tensor
from lightning_coral.ordinal.distribution.conformal import fit_calibration
from lightning_coral.ordinal.distribution.curves import like
from lightning_coral.ordinal.distribution.decoded import Decoded, concatenate
from lightning_coral.ordinal.distribution.scores import Scores
from lightning_coral.ordinal.distribution.torch_distribution import MIN_PROBABILITY, PredictedDistribution
from lightning_coral.ordinal.rows import Rows, broadcast_rows, match_target

_NOT_CALIBRATED = (
    "This prediction has no calibration, so its intervals may hold far fewer targets than they state. A calibration "
    "is dropped when the model trains on, and when weights are averaged. Validate with IntervalCalibration among the "
    "callbacks, or call `loss.calibrate(logits, y)` on held-out rows, and decode again. For the model's own "
    "distribution, use `prediction.uncalibrated()`."
)


@dataclass(eq=False, repr=False)
class OrdinalPrediction:
    """A predicted distribution over the target, for each row of a batch of shape `[...]`.

    Get one from `loss.decode(logits)` instead of building it yourself. Index it as a tensor of shape `[...]`.

    `quantile`, `cdf`, `interval` and `distribution` use the loss's calibration if it has one, and agree with each
    other. `value`, `probs` and `label` are always the model's own. NaN logits give NaN in everything but `label`.

    Args:
        _decoded: The logits, and all else that the distributions are made of.
        _is_knowingly_uncalibrated: Whether this came from `uncalibrated`.

    Example:
        >>> from lightning_coral import CoralLoss, RriOrdinalBinner
        >>> loss = CoralLoss(4, binner=RriOrdinalBinner(4, edges=torch.tensor([1.0, 2.0, 3.0])))
        >>> prediction = loss.decode(torch.tensor([0.9, 0.5, 0.1]).logit())
        >>> prediction.probs, prediction.value, prediction.quantile(0.5)
        (tensor([0.1000, 0.4000, 0.4000, 0.1000]), tensor(2.), tensor(2.))
    """

    _decoded: Decoded
    _is_knowingly_uncalibrated: bool = False

    @property
    def probs(self) -> Tensor:
        """The probability of each class, of shape `[..., K]`."""
        return self._decoded.evaluate(Decoded.probs, width=self._class_width())

    @property
    def label(self) -> Tensor:
        """The median class, of shape `[...]`: the number of thresholds k with P(y > k) > 0.5."""
        return self._decoded.evaluate(lambda rows: (rows.class_logits() > 0).sum(-1), width=self._class_width())

    @property
    def value(self) -> Tensor:
        """The expected target, of shape `[...]`. Use it to rank, or for the least squared error."""
        return self._decoded.evaluate(Decoded.mean)

    def quantile(self, q: float | Sequence[float] | Tensor) -> Tensor:
        """Compute quantiles of the target. The median, `quantile(0.5)`, has the least absolute error.

        A value that often repeats comes back exactly. If all training targets were whole numbers, so are the quantiles.

        Args:
            q: One probability, or a list or tensor of Q of them for all rows. For one of each row's own, use
                `distribution().icdf`.

        Returns:
            Values in the target's units, of shape `[...]` for one probability and `[Q, ...]` for several. They never
            decrease as the probability grows.

        Raises:
            ValueError: If a probability lies outside [0, 1], or a tensor has a shape that could be the rows'.
        """
        self._refuse_one_for_each_row("q", q, "icdf")
        probabilities = _as_float64(q)
        _check_probabilities(q, probabilities)
        levels = probabilities.flatten().logit(eps=MIN_PROBABILITY)
        values = self._decoded.evaluate(lambda rows: rows.quantile(levels), width=levels.shape[0])
        return self._rows_last(values, probabilities.shape)

    def cdf(self, t: float | Sequence[float] | Tensor) -> Tensor:
        """Compute P(y <= t), the inverse of `quantile`. The chance of exceeding t is `1 - cdf(t)`.

        Args:
            t: One value in the target's units, or a list or tensor of T of them for all rows. For one of each row's
                own, use `distribution().cdf`.

        Returns:
            Probabilities of shape `[...]` for one value and `[T, ...]` for several.

        Raises:
            ValueError: If a tensor has a shape that could be the rows'.
        """
        self._refuse_one_for_each_row("t", t, "cdf")
        given = t if isinstance(t, Tensor) else _as_float64(t)
        values = like(given.flatten(), self._decoded.logits.new_empty(0, dtype=self._decoded.rows.dtype))
        shares = self._decoded.evaluate(lambda rows: rows.curve().level(values).sigmoid(), width=values.shape[0])
        return self._rows_last(shares, given.shape)

    def interval(self, confidence: float) -> tuple[Tensor, Tensor]:
        """Compute the central interval that holds the target, its ends included.

        It lies between the quantiles at `(1 - confidence) / 2` and `(1 + confidence) / 2`.

        Args:
            confidence: The share of the targets that the intervals should hold, such as 0.8.

        Returns:
            The lower and the upper end, each of shape `[...]`.

        Raises:
            RuntimeError: If there is no calibration, unless this prediction came from `uncalibrated`.
        """
        if not 0 < confidence < 1:
            raise ValueError(f"`confidence` must lie between 0 and 1, such as 0.8; got {confidence!r}.")
        if not (self._decoded.calibrations or self._is_knowingly_uncalibrated):
            raise RuntimeError(_NOT_CALIBRATED)
        confidence = float(confidence)
        lower, upper = self.quantile([(1 - confidence) / 2, (1 + confidence) / 2]).unbind()
        return lower, upper

    def distribution(self) -> Distribution:
        """Return the prediction as a torch distribution with the batch's shape.

        It has `mean`, `variance`, `sample` and `expand`. Its `cdf`, `icdf` and `log_prob` take a value for each row.
        """
        return PredictedDistribution(self._decoded)

    def uncalibrated(self) -> Self:
        """Return the model's own distribution, whose intervals are too narrow if the model has overfitted."""
        return type(self)(self._decoded.uncalibrated(), _is_knowingly_uncalibrated=True)

    def calibrated(self, held_out: Self | None = None, target: Tensor | None = None, **row: Tensor | None) -> Self:
        """Return a prediction that is sure to be calibrated: this one, or one that is calibrated on the given rows.

        Args:
            held_out: By default the loss's calibration is used. To calibrate anew, as suits an `average`, give the
                same model's prediction for rows that it was not trained on.
            target: The true values of those rows.
            **row: Their `mask`, `weight` or `censored`.

        Raises:
            RuntimeError: If there is no calibration, and none is made here.
        """
        if held_out is None and target is None and not row:
            if not self._decoded.calibrations:
                raise RuntimeError(_NOT_CALIBRATED)
            return self

        if not isinstance(held_out, OrdinalPrediction) or target is None:
            raise ValueError("`calibrated` takes a prediction for held-out rows and their targets, in the same shape.")
        if set(row) - {"mask", "weight", "censored"}:
            raise TypeError(f"`calibrated` takes mask, weight and censored, got {list(row)}. Give others to `decode`.")
        logits = held_out._decoded.logits
        target = match_target(logits.shape[:-1], to_tensor(target).to(logits.device))
        scores = score_targets(held_out, target, broadcast_rows(target.shape, logits.device, **row))
        calibration = fit_calibration(scores, int(scores.group.max(initial=-1)) + 1)
        return type(self)(replace(self._decoded, calibration=calibration))

    def to(self, device: torch.device | str, *, non_blocking: bool = False) -> Self:
        """Return the prediction on another device.

        Args:
            device: Where its results should be computed.
            non_blocking: Whether to copy without waiting, as in `Tensor.to`.
        """
        return replace(self, _decoded=self._decoded.map(lambda tensor: tensor.to(device, non_blocking=non_blocking)))

    @classmethod
    def cat(cls, predictions: Iterable[Self]) -> Self:
        """Join predictions along their first axis, such as the batches that `trainer.predict` returns.

        Args:
            predictions: At least one prediction. All must come from the same bins and calibration.
        """
        given = list(predictions)
        if not given or not all(isinstance(prediction, cls) for prediction in given):
            raise ValueError("These are no predictions to join. Return `loss.decode(logits)` from `predict_step`.")
        parts = [prediction._decoded for prediction in given]
        if not all(map(parts[0].decodes_like, parts)):
            raise ValueError(
                "These predictions have different bins or calibrations, or only some have an offset, a scale or a "
                "group. Join those of one loss only, decoded alike."
            )
        parts = [part if part.shape else part.select((None,)) for part in parts]
        return replace(given[0], _decoded=concatenate(parts))

    @classmethod
    def average(cls, predictions: Iterable[Self]) -> Self:
        """Return the even mixture of several models' predictions for the same rows. Their bins may differ.

        `probs` and `label` are for the first model's classes. If all are calibrated, their calibrated distributions
        are mixed, which errs on the wide side. Otherwise the average has no calibration. In both cases,
        `calibrated(held_out, target)` gives it one of its own.

        Args:
            predictions: At least one prediction, all of the same shape.
        """
        given = list(predictions)
        if not given or not all(isinstance(prediction, OrdinalPrediction) for prediction in given):
            raise ValueError(
                "These are no predictions to average. Give a list with each model's `loss.decode(logits)`."
            )
        members = [prediction._decoded for prediction in given]
        if any(member.shape != members[0].shape for member in members):
            raise ValueError(
                f"Only predictions for the same rows can be averaged, got {given}. To join rows, use `cat`."
            )
        if not all(member.calibrations for member in members):
            members = [member.uncalibrated() for member in members]
        bounds = min(member.bounds[0] for member in members), max(member.bounds[1] for member in members)
        average = replace(members[0], calibration=None, bounds=bounds, members=tuple(members))
        return cls(average, all(prediction._is_knowingly_uncalibrated for prediction in given))

    def __getitem__(self, index: Any) -> Self:
        """The predictions for some of the rows, indexed as a tensor of shape `[...]` would be."""
        return replace(self, _decoded=self._decoded.select(index if isinstance(index, tuple) else (index,)))

    def __len__(self) -> int:
        return len(self._decoded.logits[..., 0])

    def __repr__(self) -> str:
        return f"OrdinalPrediction(shape={list(self._decoded.shape)}, num_classes={self._decoded.binner.num_classes})"

    def _class_width(self) -> int:
        """An average reads its members' curves at every edge."""
        return self._decoded.binner.num_classes if self._decoded.members else 1

    def _rows_last(self, values: Tensor, shape: torch.Size) -> Tensor:
        return values.movedim(-1, 0).reshape(shape + self._decoded.shape)

    def _refuse_one_for_each_row(self, name: str, given: Any, method: str) -> None:
        """A tensor is read as several values for all rows. Refuse one whose axes line up with the rows' instead."""
        if not isinstance(given, Tensor | np.ndarray):
            return
        lengths = [length for length in given.shape if length != 1]
        if lengths and all(length in self._decoded.shape for length in lengths):
            raise ValueError(
                f"`{name}` has the shape {list(given.shape)} and the rows {list(self._decoded.shape)}, so it could "
                f"hold one value for each row, or several for all. For the first, use `distribution().{method}({name})`"
                f". For the second, give a list: `{name}.tolist()`."
            )


def shifted(prediction: OrdinalPrediction, shift: Tensor) -> OrdinalPrediction:
    """The prediction with each row's distribution moved by its `shift`, as far as the bounds allow."""
    decoded = prediction._decoded
    offset = shift if decoded.rows.offset is None else decoded.rows.offset + shift
    return replace(prediction, _decoded=replace(decoded, rows=decoded.rows._replace(offset=offset)))


def score_targets(prediction: OrdinalPrediction, target: Tensor, rows: Rows) -> Scores:
    """Where the valid targets lie in the model's own distributions, which is what calibration is fitted on."""
    return prediction._decoded.scores(target, rows)


def _check_probabilities(given: Any, probabilities: Tensor) -> None:
    if torch.compiler.is_compiling():  # there, only plain numbers can be looked at
        listed = given if isinstance(given, (list, tuple)) else [given]
        numbers = [number for number in listed if isinstance(number, (int, float))]
    else:
        numbers = probabilities.flatten().tolist()
    if not all(0 <= number <= 1 for number in numbers):
        raise ValueError(f"`q` must lie between 0 and 1, got {numbers}.")


def _as_float64(numbers: Any) -> Tensor:
    """On the CPU. What a NumPy mask hides becomes NaN."""
    if isinstance(numbers, Tensor) or not torch.compiler.is_compiling():
        return to_tensor(numbers).cpu().double()
    return torch.as_tensor(numbers, dtype=torch.float64, device="cpu")
