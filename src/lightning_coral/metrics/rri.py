"""Relative reconstruction improvement: the share of the reconstruction error that one more view removes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_coral.metrics.accumulator import Accumulator, ratio, to_host
from lightning_coral.metrics.selection import pick_probabilities, valid_candidates

DEFAULT_RRI_EPSILON = 1e-12


@dataclass(frozen=True)
class RriConfig:
    """`epsilon` is added to the error before the view, so that a perfect reconstruction does not divide by zero."""

    epsilon: float = DEFAULT_RRI_EPSILON

    def __post_init__(self) -> None:
        if not 0 < self.epsilon < math.inf:
            raise ValueError(f"RRI's epsilon must be finite and positive, got {self.epsilon!r}.")


@dataclass(init=False, eq=False)
class DistanceBreakdown:
    """Mean squared distances: points to mesh (`accuracy`), mesh to points (`completeness`), and their sum."""

    accuracy: Tensor
    completeness: Tensor
    bidirectional: Tensor

    def __init__(self, accuracy: Tensor, completeness: Tensor, bidirectional: Tensor | None = None) -> None:
        self.accuracy = accuracy
        self.completeness = completeness
        self.bidirectional = accuracy + completeness if bidirectional is None else bidirectional


@dataclass(eq=False)
class RriResult:
    """RRI and the point-mesh distances behind it. Every field has one row per candidate."""

    rri: Tensor
    pm_dist_before: Tensor
    pm_dist_after: Tensor
    pm_acc_before: Tensor
    pm_comp_before: Tensor
    pm_acc_after: Tensor
    pm_comp_after: Tensor
    fscore_tau: Tensor | None = None

    def to(self, device: torch.device | str) -> Self:
        """A copy on `device`."""
        return type(self)(**self._map(lambda tensor: tensor.to(device, copy=True)))

    def to_serializable(self) -> dict[str, Tensor | None]:
        """Detached CPU tensors by field name, which `torch.load(weights_only=True)` reads back."""
        return self._map(lambda tensor: tensor.detach().to("cpu", copy=True))

    @classmethod
    def from_serializable(cls, payload: Mapping[str, Any], *, device: torch.device | str) -> Self:
        """The reverse of `to_serializable`."""
        names = [field.name for field in fields(cls)]
        if missing := [name for name in names if name != "fscore_tau" and payload.get(name) is None]:
            raise ValueError(f"The payload lacks {missing}; it has {list(payload)}. Make it with `to_serializable()`.")
        return cls(**{name: payload[name] for name in names if name in payload}).to(device)

    def _map(self, convert: Callable[[Tensor], Tensor]) -> dict[str, Any]:
        return {name: None if value is None else convert(value) for name, value in vars(self).items()}


def compute_rri(before: DistanceBreakdown, after: DistanceBreakdown, *, config: RriConfig = RriConfig()) -> RriResult:
    """`(D_before - D_after) / (D_before + epsilon)`, differentiable and never clipped.

    `after` is `[..., C]` over candidates. `before` has that shape or lacks the last axis.

    >>> before = DistanceBreakdown(torch.tensor(1.0), torch.tensor(3.0))
    >>> after = DistanceBreakdown(torch.tensor([1.0, 2.0]), torch.tensor([1.0, 3.0]))
    >>> compute_rri(before, after).rri
    tensor([ 0.5000, -0.2500])
    """
    total = _per_candidate(before.bidirectional, after.bidirectional)
    wide = total.to(torch.promote_types(total.dtype, torch.float32))  # epsilon underflows in half precision
    return RriResult(
        rri=(wide - after.bidirectional) / (wide + config.epsilon),
        pm_dist_before=total,
        pm_dist_after=after.bidirectional,
        pm_acc_before=_per_candidate(before.accuracy, after.accuracy),
        pm_comp_before=_per_candidate(before.completeness, after.completeness),
        pm_acc_after=after.accuracy,
        pm_comp_after=after.completeness,
    )


def _per_candidate(before: Tensor, after: Tensor) -> Tensor:
    if before.shape == after.shape[:-1]:
        before = before.unsqueeze(-1)
    elif before.shape not in (after.shape, (*after.shape[:-1], 1)):
        raise ValueError(
            f"`before` has shape {list(before.shape)} and `after` {list(after.shape)}. "
            "`after` is [..., C] over candidates; `before` must have that shape or lack the last axis."
        )
    return before.expand_as(after).clone() if after.ndim else before.reshape(())


class RRI(Accumulator):
    """The mean RRI of the valid candidates or, given scores, of each set's top-scored valid candidate.

    >>> errors = {"before": torch.tensor(4.0), "after": torch.tensor([3.0, 1.0])}
    >>> round(RRI()(**errors).item(), 6), round(RRI()(**errors, scores=torch.tensor([0.2, 0.7])).item(), 6)
    (0.5, 0.75)
    """

    higher_is_better = True

    def __init__(self, epsilon: float = DEFAULT_RRI_EPSILON, **kwargs: Any) -> None:
        super().__init__(np.zeros(6), **kwargs)
        self.config = RriConfig(epsilon)

    def update(
        self,
        before: DistanceBreakdown | Tensor,
        after: DistanceBreakdown | Tensor,
        mask: Tensor | None = None,
        scores: Tensor | None = None,
    ) -> None:
        """Add candidates, shaped as for `compute_rri`. Those that are masked or have no finite RRI are left out."""
        result = compute_rri(_on_host(before), _on_host(after), config=self.config)
        valid = valid_candidates(result.rri, mask, scores)
        if not valid.any():
            return
        weight = (valid.double() if scores is None else pick_probabilities(to_host(scores), valid))[valid]
        rri, scale = result.rri[valid], result.pm_dist_before[valid] + self.config.epsilon
        accuracy = (result.pm_acc_before - result.pm_acc_after)[valid] / scale
        completeness = (result.pm_comp_before - result.pm_comp_after)[valid] / scale
        has_parts = accuracy.isfinite()
        columns = (torch.ones_like(rri), rri, rri < 0, has_parts, accuracy.nan_to_num(), completeness.nan_to_num())
        self._add(np.array([(weight * column).sum().item() for column in columns]))

    def summary(self) -> dict[str, float]:
        """`rri`, `negative_share` and, if breakdowns were given, the parts due to `accuracy` and `completeness`."""
        count, total, negative, with_parts, accuracy, completeness = self._gathered_tally()
        summary = {"rri": ratio(total, count), "negative_share": ratio(negative, count)}
        if with_parts:
            summary |= {"accuracy": ratio(accuracy, with_parts), "completeness": ratio(completeness, with_parts)}
        return summary

    def _value(self, tally: np.ndarray) -> float:
        count, total, *_ = tally
        return ratio(total, count)


def _on_host(error: DistanceBreakdown | Tensor) -> DistanceBreakdown:
    if isinstance(error, DistanceBreakdown):
        return DistanceBreakdown(to_host(error.accuracy), to_host(error.completeness), to_host(error.bidirectional))
    total = to_host(error)
    unknown = torch.full_like(total, torch.nan)
    return DistanceBreakdown(unknown, unknown, total)
