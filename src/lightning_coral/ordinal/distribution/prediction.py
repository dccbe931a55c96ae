"""From ordinal logits back to the target's units."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import pad

from lightning_coral.arrays import to_numpy, to_tensor
from lightning_coral.ordinal.bins.binner import RriOrdinalBinner, class_centres
from lightning_coral.ordinal.distribution.calibration import Calibrated, Calibration, mean_calibration
from lightning_coral.ordinal.distribution.conformal import Scores, fit_calibration
from lightning_coral.ordinal.distribution.curves import (
    Clamped,
    Curve,
    Extended,
    Mixture,
    Rounded,
    Scaled,
    like,
    quadrature,
)
from lightning_coral.ordinal.distribution.interpolation import Binned, class_spacing
from lightning_coral.ordinal.distribution.torch_distribution import MIN_PROBABILITY, PredictedDistribution
from lightning_coral.ordinal.notices import warn
from lightning_coral.ordinal.rows import UNBOUNDED, Bounds, Rows, broadcast_rows, check_rows, widen

_EPS = torch.finfo(torch.float32).eps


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
            return self._clamp(median + ((values - median.unsqueeze(-1)) * shares).sum(-1))
        if self._members:
            return self._clamp(torch.stack([member.value for member in self._members]).mean(0))
        if not self._rows.relative_to and self._bounds == UNBOUNDED:
            return self._binner.expected_from_probs(self.probs)
        (offset, scale), (low, high) = self._units(), self._limits()
        steps = (scale * like(class_centres(self._binner), scale)).maximum(low - offset).minimum(high - offset)
        return (offset + (self.probs * steps).sum(-1, keepdim=True)).maximum(low).minimum(high).squeeze(-1)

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
        if self._is_calibrated and self._calibration is not None:
            self._calibration.check_reach(plain)
            values = self._widen(values, levels, self._calibration)
        return self._levels_first(values, probabilities.shape)

    def cdf(self, t: float | Sequence[float] | Tensor) -> Tensor:
        """Compute P(y <= t), the inverse of `quantile`. The chance of exceeding t is `1 - cdf(t)`.

        Args:
            t: One value in the target's units, or a list or tensor of T values. It need not be an edge. For a value of
                each row's own, use `distribution().cdf`.

        Returns:
            Probabilities of shape `[...]` for one value and `[T, ...]` for several.
        """
        values = like(t if isinstance(t, Tensor) else _as_float64(t), self._units()[0])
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
            lower, upper = self.quantile([(1 - confidence) / 2, (1 + confidence) / 2]).unbind()
            return lower, upper
        sides = like(torch.tensor([-1, 1], device="cpu"), self._logits)
        levels = sides * calibration.radius(confidence, self._rows.group, self._logits)
        ends = self._widen(self._curve(extended=calibration.levels is not None).quantile(levels), sides, calibration)
        return ends[..., 0], ends[..., 1]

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
            if self._calibration is None or self._calibration.levels is None:
                raise RuntimeError(
                    "This prediction has no calibration of its quantiles. Validate with IntervalCalibration, or call "
                    "`loss.calibrate(logits, y)`, and decode again. Older checkpoints calibrate `interval` alone."
                )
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

        `probs` and `label` are for the first model's classes. If all are calibrated, the average takes the mean of
        their calibrations, which tends to be a little wide. `calibrated(held_out, target)` calibrates it exactly.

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
        own = [part._calibration for part in parts if part._calibration is not None and not part._is_calibrated]
        calibration = mean_calibration(own) if len(own) == len(parts) else None
        if own and calibration is None:
            warn(
                "These predictions are not all calibrated alike, so their average's intervals are not calibrated. "
                "Call its `calibrated(held_out, target)`."
            )
        bounds = min(part._bounds[0] for part in parts), max(part._bounds[1] for part in parts)
        return replace(parts[0], _calibration=calibration, _bounds=bounds, _members=tuple(parts), _is_calibrated=False)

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
            table, row = (
                like(self._calibration.levels, self._logits),
                self._calibration.row(self._rows.group, self._logits),
            )
            return Calibrated(replace(self, _is_calibrated=False)._curve(extended=True), table, row)
        if self._members:
            return Mixture([member._curve(extended) for member in self._members])
        curve: Curve = Binned(self._logits, self._binner)
        if extended and self._binner.classes is None:
            curve = Extended(curve, class_spacing(self._binner))
        if self._rows.relative_to:
            curve = Scaled(curve, *self._units())
        if self._binner.whole:
            curve = Rounded(curve)
        return curve if self._rows.scale is None and self._bounds == UNBOUNDED else Clamped(curve, *self._limits())

    def _class_logits(self) -> Tensor:
        if not (self._members or self._is_calibrated):
            return self._logits
        offset, scale = self._units()
        return -self._curve().level(offset + scale * like(self._binner.edges, scale))

    def _units(self) -> tuple[Tensor, Tensor]:
        """The offsets and the positive scales, as `[..., 1]` or `[1]`, in float32 or wider."""
        zero, offset, scale = self._logits.new_zeros(1, dtype=torch.float32), self._rows.offset, self._rows.scale
        offset = zero if offset is None else zero + offset.unsqueeze(-1)
        scale = zero + 1 if scale is None else zero + torch.where(scale > 0, scale, 1).unsqueeze(-1)
        dtype = torch.promote_types(offset.dtype, scale.dtype)
        return offset.to(dtype), scale.to(dtype)

    def _limits(self) -> tuple[Tensor, Tensor]:
        """The least and the largest value of each row. With a scale of 0, both are its offset."""
        offset = self._units()[0]
        offset = offset.to(torch.promote_types(offset.dtype, self._logits.dtype))
        low, high = offset.new_full((1,), self._bounds[0]), offset.new_full((1,), self._bounds[1])
        if self._rows.scale is None:
            return low, high
        is_constant, constant = self._rows.scale.unsqueeze(-1) == 0, self._clamp(offset)
        return torch.where(is_constant, constant, low), torch.where(is_constant, constant, high)

    def _clamp(self, values: Tensor) -> Tensor:
        return values if self._bounds == UNBOUNDED else values.clamp(*self._bounds)

    def _widen(self, values: Tensor, levels: Tensor, calibration: Calibration) -> Tensor:
        """Move calibrated ends away from the median, so far that rounding loses no target, or past a horizon."""
        is_upper, slack = like(levels, values) >= 0, _EPS * calibration.inexact * values.abs()
        if self._rows.relative_to and not self._binner.whole:  # the bins know the standardised target in float32
            slack = slack + 4 * _EPS * (values - self._units()[0]).abs()
        values = values + torch.where(is_upper, 1, -1) * slack.detach().nan_to_num(0, 0)
        if calibration.horizon != UNBOUNDED:
            values = values.masked_fill(~is_upper & (values <= calibration.horizon[0]), -math.inf)
            values = values.masked_fill(is_upper & (values >= calibration.horizon[1]), math.inf)
        return self._clamp(values)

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


@torch.no_grad()
def score_targets(prediction: OrdinalPrediction, target: Tensor, rows: Rows) -> Scores:
    """Where the valid targets lie in their predictions. Of `rows`, the mask, the weights and the censoring count."""
    own, dtype, target = prediction._rows, prediction._units()[0].dtype, widen(target)
    valid = own.predictable(rows.valid(target))
    valid = valid if rows.weight is None else valid & (rows.weight > 0) & rows.weight.isfinite()
    if own.scale is not None:
        if (valid & (own.scale == 0) & (target != (0 if own.offset is None else own.offset))).any():
            warnings.warn(
                "Some calibration targets have a scale of 0, and yet differ from their offset. No interval can hold "
                "them, so calibration leaves them out. Give the scale a floor, as in `scale.clamp(min=...)`.",
                stacklevel=2,
            )
        valid = valid & (own.scale > 0)
    check_rows(Rows(censored=rows.censored).map(Tensor.cpu), None, valid.cpu())
    curve = replace(prediction, _is_calibrated=False)[valid]._curve(extended=True)
    target, rows = target[valid], rows._replace(group=own.group).map(lambda column: column[valid])
    values = (target if target.is_floating_point() else target.to(dtype)).unsqueeze(-1)
    # No interval holds the target of a NaN prediction.
    below, at = (
        curve.level(values, strict)[:, 0].nan_to_num(math.inf, math.inf, -math.inf) for strict in (True, False)
    )
    defaults = ((rows.censored, 0), (rows.group, -1), (rows.weight, 1))
    censored, group, weight = (torch.full_like(at, default) if x is None else x for x, default in defaults)
    inexact = target.to(dtype).to(target.dtype) != target
    return Scores(*(to_numpy(x, np.float32) for x in (below, at, target, censored, group, inexact, weight)))


def _as_float64(numbers: Any) -> Tensor:
    """On the CPU. What a NumPy mask hides becomes NaN."""
    if isinstance(numbers, Tensor) or not torch.compiler.is_compiling():
        return to_tensor(numbers).cpu().double()
    return torch.as_tensor(numbers, dtype=torch.float64, device="cpu")
