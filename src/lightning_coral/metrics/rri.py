"""Relative reconstruction improvement: the share of the reconstruction error that one more view removes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_coral.metrics.accumulator import SumAccumulator, ratio
from lightning_coral.metrics.selection import pick_probabilities, to_host, valid_candidates

DEFAULT_RRI_EPSILON = 1e-12


@dataclass(frozen=True)
class RriConfig:
    """The settings of the RRI formula.

    Args:
        epsilon: A finite, positive number that is added to the error before the view, so that a perfect reconstruction
            does not divide by zero. It is in squared units of length; lower it if your errors come near it.
    """

    epsilon: float = DEFAULT_RRI_EPSILON

    def __post_init__(self) -> None:
        if not 0 < self.epsilon < math.inf:
            raise ValueError(f"RRI's epsilon must be finite and positive, got {self.epsilon!r}.")


@dataclass(init=False, eq=False)
class DistanceBreakdown:
    """The reconstruction error of a cloud against a mesh, split by direction.

    The three tensors share one shape: they are scalars for one cloud, and `[..., C]` for C candidates.

    Args:
        accuracy: The mean squared distance from the points to the mesh.
        completeness: The mean squared distance from the mesh to the points.
        bidirectional: The total error. It defaults to `accuracy + completeness`.

    Example:
        >>> DistanceBreakdown(torch.tensor(1.0), torch.tensor(3.0)).bidirectional
        tensor(4.)
    """

    accuracy: Tensor
    completeness: Tensor
    bidirectional: Tensor

    def __init__(self, accuracy: Tensor, completeness: Tensor, bidirectional: Tensor | None = None) -> None:
        self.accuracy = accuracy
        self.completeness = completeness
        self.bidirectional = accuracy + completeness if bidirectional is None else bidirectional


@dataclass(eq=False)
class RriResult:
    """The RRI of each candidate view, and the point-mesh distances behind it.

    `compute_rri` and `RriOracle.score` return it. Every field but `fscore_tau` has the shape `[..., C]` of the
    candidates; the errors before the view are repeated to fill it.

    Args:
        rri: The share of the error that the candidate removes. It is negative if the candidate adds error.
        pm_dist_before: The total error, accuracy plus completeness, without the candidate.
        pm_dist_after: The total error with the candidate.
        pm_acc_before: The mean squared distance from the points to the mesh, without the candidate.
        pm_comp_before: The mean squared distance from the mesh to the points, without the candidate.
        pm_acc_after: The mean squared distance from the points to the mesh, with the candidate.
        pm_comp_after: The mean squared distance from the mesh to the points, with the candidate.
        fscore_tau: The F-score with the candidate at each of the oracle's T `fscore_thresholds`, of shape `[C, T]`. It
            is None without thresholds.
    """

    rri: Tensor
    pm_dist_before: Tensor
    pm_dist_after: Tensor
    pm_acc_before: Tensor
    pm_comp_before: Tensor
    pm_acc_after: Tensor
    pm_comp_after: Tensor
    fscore_tau: Tensor | None = None

    def to(self, device: torch.device | str) -> Self:
        """Return a copy of the result on another device.

        Args:
            device: The device of the copy. The tensors are copied even if they are already there.
        """
        return type(self)(**self._map(lambda tensor: tensor.to(device, copy=True)))

    def to_serializable(self) -> dict[str, Tensor | None]:
        """Return the fields as a dict of detached CPU tensors, which `torch.load(weights_only=True)` can read."""
        return self._map(lambda tensor: tensor.detach().to("cpu", copy=True))

    @classmethod
    def from_serializable(cls, payload: Mapping[str, Any], *, device: torch.device | str) -> Self:
        """Rebuild a result from the dict that `to_serializable` returned.

        Args:
            payload: The tensors by field name. `fscore_tau` may be absent, and unknown keys are ignored.
            device: The device to copy the tensors to.

        Returns:
            A result that shares no memory with `payload`.

        Raises:
            ValueError: If a required field is missing.
        """
        names = [field.name for field in fields(cls)]
        if missing := [name for name in names if name != "fscore_tau" and payload.get(name) is None]:
            raise ValueError(f"The payload lacks {missing}; it has {list(payload)}. Make it with `to_serializable()`.")
        return cls(**{name: payload[name] for name in names if name in payload}).to(device)

    def _map(self, convert: Callable[[Tensor], Tensor]) -> dict[str, Any]:
        return {name: None if value is None else convert(value) for name, value in vars(self).items()}


def compute_rri(before: DistanceBreakdown, after: DistanceBreakdown, *, config: RriConfig = RriConfig()) -> RriResult:
    """Compute the relative reconstruction improvement of candidate views.

        rri = (D_before - D_after) / (D_before + epsilon)

    D is the bidirectional error. The result is differentiable and never clipped: it approaches 1 for a view that
    removes all the error, and is negative for one that adds error.

    Args:
        before: The error without the candidates. It has the shape of `after`, or lacks the last axis.
        after: The error with each of C candidates added, of shape `[..., C]`.
        config: The settings that give epsilon.

    Returns:
        The RRI and the errors behind it, each of shape `[..., C]`.

    Raises:
        ValueError: If the shapes of `before` and `after` do not match.

    Example:
        >>> before = DistanceBreakdown(torch.tensor(1.0), torch.tensor(3.0))
        >>> after = DistanceBreakdown(torch.tensor([1.0, 2.0]), torch.tensor([1.0, 3.0]))
        >>> compute_rri(before, after).rri
        tensor([ 0.5000, -0.2500])
    """
    total = _expand_to_candidates(before.bidirectional, after.bidirectional)
    wide = total.to(torch.promote_types(total.dtype, torch.float32))  # epsilon underflows in half precision
    return RriResult(
        rri=(wide - after.bidirectional) / (wide + config.epsilon),
        pm_dist_before=total,
        pm_dist_after=after.bidirectional,
        pm_acc_before=_expand_to_candidates(before.accuracy, after.accuracy),
        pm_comp_before=_expand_to_candidates(before.completeness, after.completeness),
        pm_acc_after=after.accuracy,
        pm_comp_after=after.completeness,
    )


def _expand_to_candidates(before: Tensor, after: Tensor) -> Tensor:
    if before.shape == after.shape[:-1]:
        before = before.unsqueeze(-1)
    elif before.shape not in (after.shape, (*after.shape[:-1], 1)):
        raise ValueError(
            f"`before` has shape {list(before.shape)} and `after` {list(after.shape)}. "
            "`after` is [..., C] over candidates; `before` must have that shape or lack the last axis."
        )
    if after.ndim == 0:
        return before.reshape(())
    return before.expand_as(after).clone()


class RRI(SumAccumulator):
    """The mean relative reconstruction improvement, as a torchmetrics metric. Higher is better.

        rri = (D_before - D_after) / (D_before + epsilon)

    Without scores, the mean is over all valid candidates. With scores it is over each set's top-scored valid candidate,
    and so measures the views that a scorer would choose. Tied scores count by their expectation under a random
    tie-break.

    Args:
        epsilon: A finite, positive number that is added to `D_before`, so that an error of 0 does not divide by zero.
        **kwargs: Options for `torchmetrics.Metric`, such as `sync_on_compute` or `process_group`.

    Example:
        >>> errors = {"before": torch.tensor(4.0), "after": torch.tensor([3.0, 1.0])}
        >>> round(RRI()(**errors).item(), 6), round(RRI()(**errors, scores=torch.tensor([0.2, 0.7])).item(), 6)
        (0.5, 0.75)
    """

    higher_is_better = True

    def __init__(self, epsilon: float = DEFAULT_RRI_EPSILON, **kwargs: Any) -> None:
        config = RriConfig(epsilon)
        super().__init__(6, [float(epsilon)], **kwargs)
        self.config = config

    def update(
        self,
        before: DistanceBreakdown | Tensor,
        after: DistanceBreakdown | Tensor,
        mask: Tensor | None = None,
        scores: Tensor | None = None,
    ) -> None:
        """Add sets of C candidates. A candidate whose RRI is not finite counts as masked.

        Args:
            before: The error without the candidates, as a breakdown or a tensor of total errors. It has the shape of
                `after`, or lacks the last axis.
            after: The error with each candidate added, in either form, of shape `[..., C]`.
            mask: Booleans of shape `[..., C]`, false for the candidates to leave out.
            scores: The predicted scores, of shape `[..., C]`. If they are given, only each set's top-scored valid
                candidate counts, and a NaN score of a valid candidate makes the metric NaN.
        """
        result = compute_rri(_as_host_breakdown(before), _as_host_breakdown(after), config=self.config)
        valid = valid_candidates(result.rri, mask, scores)
        if not valid.any():
            return
        rri = result.rri[valid]
        weight = torch.ones_like(rri)
        if scores is not None:
            weight = pick_probabilities(to_host(scores), valid)[valid]

        scale = result.pm_dist_before[valid] + self.config.epsilon
        accuracy = (result.pm_acc_before - result.pm_acc_after)[valid] / scale
        completeness = (result.pm_comp_before - result.pm_comp_after)[valid] / scale
        has_parts = accuracy.isfinite()
        columns = (torch.ones_like(rri), rri, rri < 0, has_parts, accuracy.nan_to_num(), completeness.nan_to_num())
        self._add(np.array([(weight * column).sum().item() for column in columns]))

    def summary(self) -> dict[str, float]:
        """Return the mean RRI with its diagnostics. Under DDP, every rank must make the call.

        Returns:
            A dict with the mean under `rri`, and under `negative_share` the share of the counted candidates that add
            error. If `update` was given breakdowns, `accuracy` and `completeness` hold the parts of the mean that are
            due to each.
        """
        count, total, negative, with_parts, accuracy, completeness = self._gathered_state().view(np.float64)
        summary = {"rri": ratio(total, count), "negative_share": ratio(negative, count)}
        if with_parts:
            summary |= {"accuracy": ratio(accuracy, with_parts), "completeness": ratio(completeness, with_parts)}
        return summary

    def _value(self, state: np.ndarray) -> float:
        count, total, *_ = state.view(np.float64)
        return ratio(total, count)


def _as_host_breakdown(error: DistanceBreakdown | Tensor) -> DistanceBreakdown:
    if isinstance(error, DistanceBreakdown):
        return DistanceBreakdown(to_host(error.accuracy), to_host(error.completeness), to_host(error.bidirectional))
    total = to_host(error)
    unknown = torch.full_like(total, torch.nan)
    return DistanceBreakdown(unknown, unknown, total)
