"""Telling when the targets no longer suit the bins, as after fine-tuning on another target or a shift over time."""

import math
import warnings
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_coral.callbacks.loss_calls import loss_arguments
from lightning_coral.callbacks.ranks import gather
from lightning_coral.ordinal import OrdinalLoss, RriOrdinalBinner

_MAX_OUT_OF_RANGE, _MAX_END_GAIN = 0.05, 0.25  # shares of the targets, before allowing for chance
_STAGES = {"train": "training", "val": "validation", "test": "test"}
_warned: WeakKeyDictionary[Trainer, set[str]] = WeakKeyDictionary()


class DriftCounts(NamedTuple):
    """How many targets there were, and how many of them lay at or beyond the ends of the bins."""

    targets: float
    out_of_range: float
    first_class: float
    last_class: float


def count_drift(binner: RriOrdinalBinner, values: Tensor, counts: Tensor) -> Tensor:
    """The `DriftCounts` of standardised targets that each stand for `counts`."""
    return _count(_landmarks(binner), values, counts)


def warn_of_drift(trainer: Trainer, loss_name: str, binner: RriOrdinalBinner, seen: DriftCounts, stage: str) -> None:
    """Warn if an epoch's targets do not suit the bins, once for each Trainer and loss."""
    if not seen.targets or loss_name in _warned.setdefault(trainer, set()):
        return
    n_fitted = math.inf if binner.bin_counts is None else max(binner.bin_counts.sum().item(), 1)
    chance, (low, high, *_) = 1 / seen.targets + 1 / n_fitted, _landmarks(binner)
    ends = zip(("first", "last"), seen[2:], binner.class_priors()[[0, -1]].tolist(), strict=True)
    findings = [
        f"{count / seen.targets:.0%} fall in the {end} class, which held {prior:.0%}"
        for end, count, prior in ends
        if count / seen.targets > max(prior + _MAX_END_GAIN, 3 * prior) + chance**0.5 and n_fitted < math.inf
    ]
    if seen.out_of_range / seen.targets > _MAX_OUT_OF_RANGE + 6 * chance:
        findings = [f"{seen.out_of_range / seen.targets:.0%} lie outside their range of {low:.4g} to {high:.4g}"]
    if findings and binner.classes is None:  # a rating's classes stay right
        _warned[trainer].add(loss_name)
        warnings.warn(
            f"The {_STAGES[stage]} targets of {loss_name!r} have drifted from those that its bins were fitted on: "
            f"{findings[0]}. The model cannot tell those apart. To train on a new target, use "
            "BinnerWarmup(refit=True). If targets grow over time or differ by series, give `offset=` and `scale=`.",
            stacklevel=2,
        )


class DriftCheck:
    """Watches one epoch of training on bins that were fitted earlier. It neither waits nor breaks a compiled graph."""

    def __init__(self, name: str, loss: OrdinalLoss, device: torch.device) -> None:
        self._name, self._binner, self._hook = name, loss.binner, _CountingHook(_landmarks(loss.binner), device)
        self._handle = loss.register_forward_hook(self._hook, with_kwargs=True)

    def finish(self, trainer: Trainer) -> None:
        """Judge what all ranks have seen, once."""
        if self._hook.on:
            self._hook.on = False
            counts = torch.stack(gather(trainer, self._hook.counts.cpu())).sum(0)
            warn_of_drift(trainer, self._name, self._binner, DriftCounts(*counts.tolist()), "train")

    def close(self) -> None:
        """Take the hook off the loss."""
        self._handle.remove()


class _CountingHook:
    def __init__(self, landmarks: list[float], device: torch.device) -> None:
        self.on, self._landmarks = True, landmarks
        self.counts = torch.zeros(len(DriftCounts._fields), dtype=torch.float32, device=device)

    def __call__(self, loss: OrdinalLoss, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        if self.on and loss.training and torch.is_grad_enabled():
            _, target, rows = loss_arguments(args, kwargs)
            if target is not None:  # or it is a subclass with arguments of its own
                values = rows.standardise(target)
                self.counts += _count(self._landmarks, values, rows.valid(values)).to(self.counts)


def _count(landmarks: list[float], values: Tensor, counts: Tensor) -> Tensor:
    (low, high, first_edge, last_edge), values = landmarks, values.float()
    kinds = values.abs() < math.inf, (values < low) | (values > high), values <= first_edge, values > last_edge
    return torch.stack([(kind * counts).sum() for kind in kinds])


def _landmarks(binner: RriOrdinalBinner) -> list[float]:
    """The range of the fitted targets, and the outermost edges. Older bins tell that range only roughly."""
    span = binner.span or (-math.inf, math.inf)
    if binner.span is None and binner.bin_means is not None and binner.bin_stds is not None:
        span = (
            (binner.bin_means[0] - 4 * binner.bin_stds[0]).item(),
            (binner.bin_means[-1] + 4 * binner.bin_stds[-1]).item(),
        )
    return [*span, *binner.edges[[0, -1]].tolist()]
