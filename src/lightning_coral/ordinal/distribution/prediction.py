"""From ordinal logits back to the target's units."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import pad

from lightning_coral.arrays import to_tensor
from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.distribution.calibration import Calibrated, Calibration
from lightning_coral.ordinal.distribution.conformal import fit_calibration
from lightning_coral.ordinal.distribution.curves import Curve, Extended, Mixture, like, quadrature
from lightning_coral.ordinal.distribution.interpolation import Binned, class_spacing
from lightning_coral.ordinal.distribution.scores import Scores, score
from lightning_coral.ordinal.distribution.torch_distribution import MIN_PROBABILITY, PredictedDistribution
from lightning_coral.ordinal.distribution.units import Units
from lightning_coral.ordinal.notices import warn
from lightning_coral.ordinal.rows import UNBOUNDED, Bounds, Rows, broadcast_rows


@dataclass(eq=False, repr=False)
class OrdinalPrediction:
    """A predicted distribution over the target, for each sample of a batch of shape `[...]`.

    Get one from `loss.decode(logits)` instead of building it yourself. Index it as a tensor of shape `[...]`.
    NaN logits give NaN in everything but `label`, which is an integer.

    Args:
        _logits: The log-odds of y > k, of shape `[..., K-1]`, which never increase with k.
        _binner: The fitted binner that maps the classes back to the target's units.
        _calibration: The loss's calibration, if it has one.
        _rows: The rows' offsets, scales and groups.
        _bounds: The loss's bounds.
        _members: The predictions that this one is the average of. It has the first one's classes.
        _is_calibrated: Whether this came from `calibrated`.

    Example:
        >>> from lightning_coral import CoralLoss
        >>> loss = CoralLoss(4, binner=RriOrdinalBinner(4, edges=torch.tensor([1.0, 2.0, 3.0])))
        >>> prediction = loss.decode(torch.tensor([0.9, 0.5, 0.1]).logit())
        >>> prediction.probs, prediction.value, prediction.quantile(0.5)
        (tensor([0.1000, 0.4000, 0.4000, 0.1000]), tensor(2.), tensor(2.))
    """

    _logits: Tensor
    _binner: RriOrdinalBinner
    _calibration: Calibration | None = None
    _rows: Rows = Rows()  # noqa: RUF009
    _bounds: Bounds = UNBOUNDED
    _members: tuple["OrdinalPrediction", ...] = ()
    _is_calibrated: bool = False

    @property
    def probs(self) -> Tensor:
        """The probability of each class, of shape `[..., K]`."""
        above = self._class_logits().sigmoid()
        return (pad(above, (1, 0), value=1) - pad(above, (0, 1))).clamp(min=0)

    @property
    def label(self) -> Tensor:
        """The median class, of shape `[...]`: the number of thresholds k with P(y > k) > 0.5."""
        return (self._class_logits() > 0).sum(-1)

    @property
    def value(self) -> Tensor:
        """The expected target, of shape `[...]`. Use it to rank, or for the least squared error."""
        if self._is_calibrated:
            values, shares = quadrature(self._curve())
            median = values[..., len(shares) // 2]  # summing round it keeps the digits of a large offset
            return self._units().clamp(median + ((values - median.unsqueeze(-1)) * shares).sum(-1))
        if self._members:
            return self._units().clamp(torch.stack([member.value for member in self._members]).mean(0))
        return self._units().mean(self.probs)

    def quantile(self, q: float | Sequence[float] | Tensor) -> Tensor:
        """Compute quantiles of the target. The median, `quantile(0.5)`, has the least absolute error.

        Between edges the logits are interpolated. A class that holds one repeated value gives exactly that value, and a
        wide gap beside it stays empty. The two open-ended classes get tails that are estimated from their mean and
        spread, within the loss's `bounds`. If all training targets were whole numbers, so are the quantiles.

        Args:
            q: One level between 0 and 1, or a list or tensor of Q levels.

        Returns:
            Values in the target's units, of shape `[...]` for one level and `[Q, ...]` for several. They never decrease
            as the level grows.

        Raises:
            ValueError: If a level lies outside [0, 1].
        """
        probabilities = _as_float64(q)
        given = q if isinstance(q, (list, tuple)) else [q]
        # Under `torch.export`, only plain numbers can be looked at.
        plain = (
            [x for x in given if isinstance(x, (int, float))]
            if torch.compiler.is_compiling()
            else probabilities.flatten().tolist()
        )
        if not all(0 <= probability <= 1 for probability in plain):
            raise ValueError(f"`q` must lie between 0 and 1, got {plain}.")
        levels = probabilities.flatten().logit(eps=MIN_PROBABILITY)
        values = self._curve().quantile(levels)
        for calibration, units in self._calibrations_in_use():
            calibration.check_reach(plain)
            values = self._units().clamp(units.widen(values, levels, calibration))
        return self._levels_first(values, probabilities.shape)

    def cdf(self, t: float | Sequence[float] | Tensor) -> Tensor:
        """Compute P(y <= t), the inverse of `quantile`. The chance of exceeding t is `1 - cdf(t)`.

        Args:
            t: One value in the target's units, or a list or tensor of T values. It need not be an edge. For a value of
                each row's own, use `distribution().cdf`.

        Returns:
            Probabilities of shape `[...]` for one value and `[T, ...]` for several.
        """
        values = like(t if isinstance(t, Tensor) else _as_float64(t), self._units().offset)
        return self._levels_first(self._curve().level(values.flatten()).sigmoid(), values.shape)

    def interval(self, confidence: float) -> tuple[Tensor, Tensor]:
        """Compute the central interval that should hold the target, its ends included.

        It is calibrated if the loss has been. Otherwise, and after `calibrated`, it lies between the quantiles at
        `(1 - confidence) / 2` and `(1 + confidence) / 2`. A warning says if the calibration had too few targets.

        Args:
            confidence: The share of the targets that the intervals should hold, such as 0.8.

        Returns:
            The lower and the upper end, each of shape `[...]`.
        """
        if not 0 < confidence < 1:
            raise ValueError(f"`confidence` must lie between 0 and 1, such as 0.8; got {confidence!r}.")
        confidence, calibration = float(confidence), self._calibration
        if calibration is None or self._is_calibrated:
            source = self.calibrated() if self._can_be_calibrated() else self
            lower, upper = source.quantile([(1 - confidence) / 2, (1 + confidence) / 2]).unbind()
            return lower, upper
        sides, units = like(torch.tensor([-1, 1], device="cpu"), self._logits), self._units()
        levels = sides * calibration.radius(confidence, self._rows.group, self._logits)
        ends = self._curve(extended=calibration.levels is not None).quantile(levels)
        lower, upper = units.clamp(units.widen(ends, sides, calibration)).unbind(-1)
        return lower, upper

    def calibrated(self, held_out: Self | None = None, target: Tensor | None = None, **row: Tensor | None) -> Self:
        """Return a prediction whose quantiles and CDF are calibrated at every level.

        Its `quantile(0.95)` is then a bound that 95% of the targets stay below. Unlike `interval`, this also corrects a
        model that errs to one side. Its other members all describe the corrected distribution.

        Args:
            held_out: By default the loss's calibration is used. To calibrate anew, as an `average` needs, give the
                same model's prediction for rows that it was not trained on.
            target: The true values of those rows.
            **row: Their `mask`, `weight` or `censored`.

        Raises:
            RuntimeError: If the loss has no calibration, and none is made here.
        """
        if held_out is None and target is None and not row:
            if not self._can_be_calibrated():
                raise RuntimeError(
                    "This prediction has no calibration of its quantiles. Validate with IntervalCalibration, or call "
                    "`loss.calibrate(logits, y)`, and decode again. Older checkpoints calibrate `interval` alone."
                )
            if self._calibration is None:
                return replace(self, _members=tuple(member.calibrated() for member in self._members))
            return replace(self, _is_calibrated=True)
        shape = None if target is None else to_tensor(target).shape
        if not isinstance(held_out, OrdinalPrediction) or shape != held_out._logits.shape[:-1]:
            raise ValueError("`calibrated` takes a prediction for held-out rows and their targets, in the same shape.")
        if set(row) - {"mask", "weight", "censored"}:
            raise TypeError(f"`calibrated` takes mask, weight and censored, got {list(row)}. Give others to `decode`.")
        rows = broadcast_rows(held_out._logits.shape[:-1], held_out._logits.device, **row)
        scores = score_targets(held_out, to_tensor(target).to(held_out._logits.device), rows)
        calibration = fit_calibration(scores, int(scores.group.max(initial=-1)) + 1)
        return replace(self, _calibration=calibration, _is_calibrated=True)

    def distribution(self) -> Distribution:
        """Return the prediction as a torch distribution with the batch's shape.

        It has `mean`, `variance` and `sample`, and its `cdf`, `icdf` and `log_prob` take a value for each row. It is
        calibrated only after `calibrated`.
        """
        return PredictedDistribution(self._curve(), self.value)

    def to(self, device: torch.device | str, *, non_blocking: bool = False) -> Self:
        """Return the prediction on another device.

        Args:
            device: Where its results should be computed.
            non_blocking: Whether to copy without waiting, as in `Tensor.to`.
        """
        return self._map(lambda tensor, _: tensor.to(device, non_blocking=non_blocking))

    @classmethod
    def cat(cls, predictions: Iterable[Self]) -> Self:
        """Join predictions along their first axis, such as the batches that `trainer.predict` returns.

        Args:
            predictions: At least one prediction. All must come from the same bins and calibration.
        """
        if not (parts := list(predictions)) or not all(isinstance(part, cls) for part in parts):
            raise ValueError("These are no predictions to join. Return `loss.decode(logits)` from `predict_step`.")
        if not all(map(parts[0]._decodes_like, parts)):
            raise ValueError(
                "These predictions have different bins or calibrations, or only some have an offset, a scale or a "
                "group. Join those of one loss only, decoded alike."
            )
        parts = [part if part._logits.ndim > 1 else part[None] for part in parts]
        rows = {name: torch.cat([getattr(part._rows, name) for part in parts]) for name in parts[0]._rows.keywords()}
        members = tuple(map(OrdinalPrediction.cat, zip(*(part._members for part in parts), strict=True)))
        return replace(
            parts[0], _logits=torch.cat([part._logits for part in parts]), _rows=Rows(**rows), _members=members
        )

    @classmethod
    def average(cls, predictions: Iterable[Self]) -> Self:
        """Return the even mixture of several models' predictions for the same rows. Their bins may differ.

        `probs` and `label` are for the first model's classes. If all are calibrated, `interval` and `calibrated` mix
        their calibrated distributions, which errs on the wide side. `calibrated(held_out, target)` is exact.

        Args:
            predictions: At least one prediction, all of the same shape.
        """
        parts = list(predictions)
        if not parts or not all(isinstance(part, OrdinalPrediction) for part in parts):
            raise ValueError(
                "These are no predictions to average. Give a list with each model's `loss.decode(logits)`."
            )
        if any(part._logits.shape[:-1] != parts[0]._logits.shape[:-1] for part in parts):
            raise ValueError(
                f"Only predictions for the same rows can be averaged, got {parts}. To join rows, use `cat`."
            )
        bounds = min(part._bounds[0] for part in parts), max(part._bounds[1] for part in parts)
        average = replace(parts[0], _calibration=None, _bounds=bounds, _members=tuple(parts), _is_calibrated=False)
        if any(part._calibration is not None for part in parts) and not average._can_be_calibrated():
            warn(
                "Not all of these predictions have calibrated quantiles, so their average's intervals are not "
                "calibrated. Calibrate each model, or call the average's `calibrated(held_out, target)`."
            )
        return average

    def __getitem__(self, index: Any) -> Self:
        """The predictions for some of the samples, indexed as a tensor of shape `[...]` would be."""
        index = index if isinstance(index, tuple) else (index,)
        return self._map(lambda tensor, class_axis: tensor[index + class_axis])

    def __len__(self) -> int:
        return len(self._logits[..., 0])

    def __repr__(self) -> str:
        return f"OrdinalPrediction(shape={list(self._logits.shape[:-1])}, num_classes={self._binner.num_classes})"

    def _curve(self, extended: bool = False) -> Curve:
        """The rows' distributions. Calibration works on `extended` ones, which reach any target."""
        if self._is_calibrated and self._calibration is not None and self._calibration.levels is not None:
            row, inner = self._calibration.row(self._rows.group, self._logits), replace(self, _is_calibrated=False)
            return Calibrated(inner._curve(extended=True), like(self._calibration.levels, self._logits), row)
        if self._members:
            stacks = [member[None] for member in self._members]
            if all(member._binner is self._binner and member._decodes_like(stacks[0]) for member in stacks):
                stacks = [OrdinalPrediction.cat(stacks)]  # the members of one loss are faster to evaluate together
            return Mixture([stack._curve(extended) for stack in stacks])
        curve: Curve = Binned(self._logits, self._binner)
        if extended and self._binner.classes is None:
            curve = Extended(curve, class_spacing(self._binner))
        return self._units().restore(curve)

    def _class_logits(self) -> Tensor:
        if not (self._members or self._is_calibrated):
            return self._logits
        units = self._units()
        return -self._curve().level(units.offset + units.scale * like(self._binner.edges, units.scale))

    def _units(self) -> Units:
        return Units(self._rows, self._binner, self._bounds, self._logits)

    def _can_be_calibrated(self) -> bool:
        if self._calibration is not None:
            return self._calibration.levels is not None
        return len(self._members) > 0 and all(member._can_be_calibrated() for member in self._members)

    def _calibrations_in_use(self) -> list[tuple[Calibration, Units]]:
        if self._is_calibrated and self._calibration is not None:
            return [(self._calibration, self._units())]
        return [used for member in self._members for used in member._calibrations_in_use()]

    def _levels_first(self, values: Tensor, shape: torch.Size) -> Tensor:
        return values.movedim(-1, 0).reshape(shape + self._logits.shape[:-1])

    def _map(self, function: Callable[[Tensor, tuple[slice, ...]], Tensor]) -> Self:
        """Apply `function` to each tensor of the rows, with the index that keeps its axis of classes if it has one."""
        rows, members = self._rows.map(lambda x: function(x, ())), tuple(x._map(function) for x in self._members)
        return replace(self, _logits=function(self._logits, (slice(None),)), _rows=rows, _members=members)

    def _decodes_like(self, other: "OrdinalPrediction") -> bool:
        ours, theirs = (
            (x._rows.keywords().keys(), x._bounds, x._is_calibrated, len(x._members)) for x in (self, other)
        )
        mine, yours = self._calibration, other._calibration
        return (
            ours == theirs
            and (mine is yours if mine is None or yours is None else mine.equals(yours))
            and (self._binner is other._binner or self._binner.to_dict() == other._binner.to_dict())
            and all(map(OrdinalPrediction._decodes_like, self._members, other._members))
        )


def score_targets(prediction: OrdinalPrediction, target: Tensor, rows: Rows) -> Scores:
    """Where the valid targets lie in the model's own distributions, which is what calibration is fitted on."""
    return score(replace(prediction, _is_calibrated=False)._curve(extended=True), prediction._units(), target, rows)


def _as_float64(numbers: Any) -> Tensor:
    """On the CPU. What a NumPy mask hides becomes NaN."""
    if isinstance(numbers, Tensor) or not torch.compiler.is_compiling():
        return to_tensor(numbers).cpu().double()
    return torch.as_tensor(numbers, dtype=torch.float64, device="cpu")
