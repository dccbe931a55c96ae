"""Seeing the calls that a module makes of its ordinal loss, through a forward hook. Nothing here waits for a device."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lightning_coral.callbacks.sampling import EXACT_PER_EPOCH, draw, take
from lightning_coral.ordinal import OrdinalLoss

_EXACT_PER_CALL, _EXACT_LOGITS_PER_CALL = 1 << 17, 1 << 23
_SAMPLE_PER_CALL, _LATE_SAMPLE_PER_CALL = 1 << 13, 1 << 11


class Sets(NamedTuple):
    """Targets as `[sets, candidates]`, with the logits' axis after that. A plain target is a set of one.

    In a sample, `counts` says how many sets each stands for, and `positions` where it was drawn.
    """

    logits: Tensor
    target: Tensor
    valid: Tensor
    weight: Tensor | None
    counts: Tensor | None = None
    positions: Tensor | None = None


class LossCall(NamedTuple):
    """A call's sets or a sample of them, the shape of its target, and the exact total of its loss and its weights."""

    sets: Sets
    shape: tuple[int, ...]
    loss: Tensor
    weight: Tensor


class RecordingHook:
    """Between `start` and `stop` it copies each call, or a sample of a large one. `torch.compile` can trace it."""

    def __init__(self, candidates: bool = False) -> None:
        self.candidates, self.on = candidates, False
        self.calls: list[LossCall] = []
        with torch.inference_mode(False):  # or training could not change it
            self._seed = torch.zeros((), dtype=torch.int64, device="cpu")  # a new int would be compiled anew

    def __call__(self, loss: OrdinalLoss, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        if self.on:
            given = loss_arguments(args, kwargs)
            if "logits" not in given or "target" not in given:
                raise TypeError(
                    f"The callbacks cannot tell the logits and the target among the arguments of {type(loss).__name__}"
                    ". Pass them first and by position, or name them `logits` and `target`."
                )
            self.calls.append(self._record(loss, tree_leaves(output)[0].detach(), **given))  # it may return more

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RecordingHook, ()  # nobody empties the hook in a copy of the module, so that one stays off

    def start(self, batch_idx: int) -> None:
        """Record the calls that follow. Every epoch samples a batch alike, so that chance does not pick the best."""
        self.on = True
        self._seed.fill_(batch_idx)

    def stop(self) -> list[LossCall]:
        """Stop recording, and hand over the calls."""
        calls, self.calls, self.on = self.calls, [], False
        return calls

    def _record(
        self,
        loss: OrdinalLoss,
        output: Tensor,
        logits: Tensor,
        target: Tensor,
        mask: Tensor | None = None,
        weight: Tensor | None = None,
    ) -> LossCall:
        if self.candidates and target.ndim == 0:
            raise ValueError("OrdinalMonitor(candidates=True) needs targets of shape [..., candidates], got a scalar.")
        target, n_logits = as_float(target), logits.shape[-1]
        valid = valid_targets(target, mask)
        weight = None if weight is None else weight.expand(target.shape)
        if target.numel() > min(_EXACT_PER_CALL, max(_EXACT_LOGITS_PER_CALL // n_logits, _SAMPLE_PER_CALL)):
            shape = (1, *target.shape) if self.candidates else (*target.shape, 1)
            sets = _sample(_reshape(Sets(logits, target, valid, weight), shape), _SAMPLE_PER_CALL, self._seed)
        else:  # the step may change its tensors later
            sets = Sets(logits.clone(), target.clone(), valid, None if weight is None else weight.clone())
            sets = _reshape(sets, (-1, max(target.shape[-1], 1) if self.candidates else 1))
        return LossCall(sets, tuple(target.shape), *_totals(loss, output, target, valid, weight))


class EpochBudget:
    """Cuts calls down to a small sample once an epoch has had many targets, so that its time stays in bounds too."""

    def __init__(self) -> None:
        self._n_targets = self._n_calls = 0

    def limit(self, call: LossCall) -> Sets:
        """Count a call, and return the sets that are worth judging."""
        is_late = self._n_targets >= EXACT_PER_EPOCH
        self._n_targets, self._n_calls = self._n_targets + math.prod(call.shape), self._n_calls + 1
        if is_late and call.sets.target.numel() > _LATE_SAMPLE_PER_CALL:
            return _sample(call.sets, _LATE_SAMPLE_PER_CALL, seed=-self._n_calls)  # the hook's seeds are not negative
        return call.sets


def _sample(sets: Sets, n_targets: int, seed: Tensor | int) -> Sets:
    """Copy whole sets with about `n_targets` targets in all. The sets may lie along any number of leading axes."""
    n_axes, width = sets.target.ndim - 1, sets.target.shape[-1]
    has_valid = sets.valid.squeeze(-1) if width == 1 else sets.valid.any(-1)
    positions, counts = draw(has_valid, max(n_targets // width, 1), seed)
    return Sets(
        take(sets.logits, positions, n_axes),
        take(sets.target, positions, n_axes),
        take(sets.valid, positions, n_axes) & (counts > 0).unsqueeze(-1),
        None if sets.weight is None else take(sets.weight, positions, n_axes),
        counts if sets.counts is None else counts * sets.counts[positions],
        positions,
    )


def loss_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Tensor]:
    """The tensors that a loss was called with, detached, by the names in `OrdinalLoss.forward`."""
    names = ("logits", "target", "mask", "weight")  # a subclass may take all four by position
    given = dict(zip(names, args, strict=False), **kwargs)
    return {name: given[name].detach() for name in names if isinstance(given.get(name), Tensor)}


def as_float(target: Tensor) -> Tensor:
    """Round integers as the loss does. Torch has few operations for the unsigned ones that depth images come in."""
    return target if target.is_floating_point() else target.float()


def valid_targets(target: Tensor, mask: Tensor | None) -> Tensor:
    """Where a call's targets count."""
    finite = target.abs() < torch.inf  # half the work of `isfinite`
    return finite if mask is None else finite & mask.bool()


def _reshape(sets: Sets, shape: tuple[int, ...]) -> Sets:
    target, weight = sets.target.reshape(shape), None if sets.weight is None else sets.weight.reshape(shape)
    return Sets(sets.logits.reshape(*target.shape, sets.logits.shape[-1]), target, sets.valid.reshape(shape), weight)


def _totals(
    loss: OrdinalLoss, output: Tensor, target: Tensor, valid: Tensor, weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """What the loss returned as a sum, whatever its reduction, and the weight of all valid targets."""
    if loss.class_weights is not None:
        labels = torch.bucketize(target.float().contiguous(), loss._on(target.device, "edges", loss.binner.edges))
        by_class = loss._on(target.device, "class_weights", loss.class_weights).float().take(labels)
        weight = by_class if weight is None else by_class * weight
    total_weight = (valid if weight is None else torch.where(valid, weight, 0)).sum(dtype=torch.float32)
    if loss.reduction == "sum":
        return output.sum(dtype=torch.float32), total_weight
    if loss.reduction == "none" and output.shape == target.shape:
        return torch.where(valid, output, 0).sum(dtype=torch.float32), total_weight
    return (output.mean() if output.ndim else output).float() * total_weight, total_weight
