"""From ordinal logits back to the target's units."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.distribution.calibration import radius
from lightning_coral.ordinal.distribution.interpolation import exceedance, quantiles

_MIN_LEVEL = 1e-6


@dataclass(eq=False, repr=False)
class OrdinalPrediction:
    """A predicted distribution over the target, for each sample of a batch of shape `[...]`.

    Get one from `loss.decode(logits)` instead of building it yourself. Index it as a tensor of shape `[...]`.
    NaN logits give NaN in everything but `label`, which is an integer.

    Args:
        _logits: The log-odds of y > k, of shape `[..., K-1]`, which never increase with k.
        _binner: The fitted binner that maps the classes back to the target's units.
        _calibration: The loss's calibration of `interval`, if it has one.

    Example:
        >>> from lightning_coral import CoralLoss
        >>> loss = CoralLoss(4, binner=RriOrdinalBinner(4, edges=torch.tensor([1.0, 2.0, 3.0])))
        >>> prediction = loss.decode(torch.tensor([0.9, 0.5, 0.1]).logit())
        >>> prediction.probs, prediction.value, prediction.quantile(0.5)
        (tensor([0.1000, 0.4000, 0.4000, 0.1000]), tensor(2.), tensor(2.))
    """

    _logits: Tensor  # [..., K-1] log-odds of y > k, never increasing in k
    _binner: RriOrdinalBinner
    _calibration: Tensor | None = None

    @property
    def probs(self) -> Tensor:
        """The probability of each class, of shape `[..., K]`."""
        above = self._logits.sigmoid()
        return (pad(above, (1, 0), value=1) - pad(above, (0, 1))).clamp(min=0)

    @property
    def label(self) -> Tensor:
        """The median class, of shape `[...]`: the number of thresholds k with P(y > k) > 0.5."""
        return (self._logits > 0).sum(-1)

    @property
    def value(self) -> Tensor:
        """The expected target, of shape `[...]`. Use it to rank, or for the least squared error."""
        return self._binner.expected_from_probs(self.probs)

    def quantile(self, q: float | Sequence[float] | Tensor) -> Tensor:
        """Compute quantiles of the target. The median, `quantile(0.5)`, has the least absolute error.

        Between edges the logits are interpolated. A class that holds one repeated value gives exactly that value, and a
        wide gap beside it stays empty. The two open-ended classes get tails that are estimated from their mean and
        spread. These can pass a hard bound such as 0, so clamp the result if your target has one.

        Args:
            q: One level between 0 and 1, or a list or tensor of Q levels.

        Returns:
            Values in the target's units, of shape `[...]` for one level and `[Q, ...]` for several. They never decrease
            as the level grows.

        Raises:
            ValueError: If a level lies outside [0, 1].
        """
        levels = torch.as_tensor(q, dtype=torch.float64, device="cpu")
        given = q if isinstance(q, (list, tuple)) else [q]
        # Under `torch.export`, only plain numbers can be looked at.
        plain = (
            [x for x in given if isinstance(x, (int, float))]
            if torch.compiler.is_compiling()
            else levels.flatten().tolist()
        )
        if not all(0 <= level <= 1 for level in plain):
            raise ValueError(f"`q` must lie between 0 and 1, got {plain}.")
        values = quantiles(self._logits, self._binner, -levels.flatten().logit(eps=_MIN_LEVEL))
        return self._levels_first(values, levels.shape)

    def cdf(self, t: float | Sequence[float] | Tensor) -> Tensor:
        """Compute P(y <= t), the inverse of `quantile`. The chance of exceeding t is `1 - cdf(t)`.

        Args:
            t: One value in the target's units, or a list or tensor of T values. It need not be an edge.

        Returns:
            Probabilities of shape `[...]` for one value and `[T, ...]` for several.
        """
        values = torch.as_tensor(t, dtype=torch.float32)
        return self._levels_first((-exceedance(self._logits, self._binner, values.flatten())).sigmoid(), values.shape)

    def interval(self, confidence: float) -> tuple[Tensor, Tensor]:
        """Compute the central interval that should hold the target, its ends included.

        It is calibrated if `IntervalCalibration` has calibrated the loss. Otherwise it lies between the quantiles at
        `(1 - confidence) / 2` and `(1 + confidence) / 2`.

        Args:
            confidence: The share of the targets that the intervals should hold, such as 0.8.

        Returns:
            The lower and the upper end, each of shape `[...]`.
        """
        if not 0 < confidence < 1:
            raise ValueError(f"`confidence` must lie between 0 and 1, such as 0.8; got {confidence!r}.")
        reach = radius(float(confidence), self._calibration)
        ends = quantiles(self._logits, self._binner, torch.stack([reach, -reach]))
        return ends[..., 0], ends[..., 1]

    def to(self, device: torch.device | str, *, non_blocking: bool = False) -> Self:
        """Return the prediction on another device.

        Args:
            device: Where its results should be computed.
            non_blocking: Whether to copy without waiting, as in `Tensor.to`.
        """
        return replace(self, _logits=self._logits.to(device, non_blocking=non_blocking))

    @classmethod
    def cat(cls, predictions: Iterable[Self]) -> Self:
        """Join predictions along their first axis, such as the batches that `trainer.predict` returns.

        Args:
            predictions: At least one prediction. All must come from the same bins and calibration.
        """
        if not (parts := list(predictions)) or not all(isinstance(part, cls) for part in parts):
            raise ValueError("These are no predictions to join. Return `loss.decode(logits)` from `predict_step`.")
        if not all(map(parts[0]._decodes_like, parts)):
            raise ValueError("These predictions have different bins or calibrations. Join those of one loss only.")
        return replace(parts[0], _logits=torch.cat([torch.atleast_2d(part._logits) for part in parts]))

    def __getitem__(self, index: Any) -> Self:
        """The predictions for some of the samples, indexed as a tensor of shape `[...]` would be."""
        return replace(self, _logits=self._logits[*(index if isinstance(index, tuple) else [index]), :])

    def __len__(self) -> int:
        return len(self._logits[..., 0])

    def __repr__(self) -> str:
        return f"OrdinalPrediction(shape={list(self._logits.shape[:-1])}, num_classes={self._binner.num_classes})"

    def _levels_first(self, values: Tensor, shape: torch.Size) -> Tensor:
        return values.movedim(-1, 0).reshape(shape + self._logits.shape[:-1])

    def _decodes_like(self, other: Self) -> bool:
        ours, theirs = (None if part._calibration is None else part._calibration.tolist() for part in (self, other))
        return ours == theirs and (self._binner is other._binner or self._binner.to_dict() == other._binner.to_dict())
