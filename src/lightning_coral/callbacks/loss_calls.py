"""Copying the calls of an ordinal loss, or samples of large ones. Nothing here waits for a device."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from lightning_coral.callbacks.sampling import EXACT_PER_EPOCH, draw, take
from lightning_coral.callbacks.watching import Call, LossWatcher
from lightning_coral.ordinal import OrdinalLoss
from lightning_coral.ordinal.rows import Rows, widen

_EXACT_PER_CALL = 1 << 17
_EXACT_LOGITS_PER_CALL = 1 << 23
_SAMPLE_PER_CALL = 1 << 13
_LATE_SAMPLE_PER_CALL = 1 << 11


class Sets(NamedTuple):
    """Targets as `[sets, candidates]`, with the logits' axis after that. A plain target is a set of one.

    The mask is part of `valid`, not of `rows`. In a sample, `counts` says how many sets each stands for, and
    `positions` where it was drawn.
    """

    logits: Tensor
    target: Tensor
    valid: Tensor
    rows: Rows
    counts: Tensor | None = None
    positions: Tensor | None = None


class LossCall(NamedTuple):
    """A call's sets or a sample of them, the shape of its target, and the exact total of its loss and its weights."""

    sets: Sets
    shape: tuple[int, ...]
    loss: Tensor
    weight: Tensor


class CallRecorder(LossWatcher):
    """Between `start` and `stop` it copies each call, or a sample of a large one."""

    def __init__(self, loss: OrdinalLoss, candidates: bool = False) -> None:
        super().__init__(loss)
        self.candidates = candidates
        self._calls: list[LossCall] = []
        self._is_compiled = False
        with torch.inference_mode(False):  # or training could not change it
            self._seed = torch.zeros((), dtype=torch.int64, device="cpu")  # a new int would be compiled anew

    def start(self, batch_idx: int) -> None:
        """Record the calls that follow. Every epoch samples a batch alike, so that chance does not pick the best."""
        self.is_on = True
        self._seed.fill_(batch_idx)

    def stop(self) -> list[LossCall]:
        """Stop recording, and hand over the calls."""
        calls = self._calls
        self._calls = []
        self.is_on = False
        # Copies that a graph made are its outputs, which CUDA graphs overwrite in the next step.
        return tree_map_only(Tensor, Tensor.clone, calls) if self._is_compiled else calls

    def see(self, call: Call) -> None:
        inputs, target, rows, head, result = call
        if inputs is None or target is None:
            raise TypeError(
                f"The callbacks cannot tell the logits and the target among the arguments of {type(self.loss).__name__}"
                ". Pass them first and by position, or name them `logits` and `target`."
            )
        if self.candidates and target.ndim == 0:
            raise ValueError("OrdinalMonitor(candidates=True) needs targets of shape [..., candidates], got a scalar.")
        if not target.is_floating_point():  # torch has few operations for the unsigned types that depth images come in
            target = target.float() if rows.offset is None else widen(target)

        valid = rows.counts(target)
        sets = self._copy(Sets(inputs, target, valid, rows._replace(mask=None)), is_fused=head is not None)
        if head is not None:
            with torch.no_grad():
                sets = sets._replace(logits=head(sets.logits))

        weight = self.loss.row_weights(target, **rows.keywords()).sum()
        self._calls.append(LossCall(sets, tuple(target.shape), _total_loss(self.loss, result, valid, weight), weight))
        self._is_compiled = torch.compiler.is_compiling()

    def _copy(self, sets: Sets, *, is_fused: bool) -> Sets:
        """Copy, because the step may change its tensors later."""
        shape = sets.target.shape
        most = min(_EXACT_PER_CALL, _EXACT_LOGITS_PER_CALL // (self.loss.num_classes - 1))
        if is_fused and self.loss.training:  # computing every logit after all would undo what that call saves
            most = _SAMPLE_PER_CALL
        if shape.numel() > max(most, _SAMPLE_PER_CALL):
            sets = _reshape(sets, (1, *shape) if self.candidates else (*shape, 1))
            return _sample(sets, _SAMPLE_PER_CALL, self._seed)
        sets = Sets(sets.logits.clone(), sets.target.clone(), sets.valid, sets.rows.map(torch.clone))
        return _reshape(sets, (-1, max(shape[-1], 1) if self.candidates else 1))


class EpochBudget:
    """Cuts calls down to a small sample once an epoch has had many targets, so that its time stays in bounds too."""

    def __init__(self) -> None:
        self._n_targets = self._n_calls = 0

    def limit(self, call: LossCall) -> Sets:
        """Count a call, and return the sets that are worth judging."""
        is_late = self._n_targets >= EXACT_PER_EPOCH
        self._n_targets = self._n_targets + math.prod(call.shape)
        self._n_calls = self._n_calls + 1
        if is_late and call.sets.target.numel() > _LATE_SAMPLE_PER_CALL:
            return _sample(call.sets, _LATE_SAMPLE_PER_CALL, seed=-self._n_calls)  # the hook's seeds are not negative
        return call.sets


def _sample(sets: Sets, n_targets: int, seed: Tensor | int) -> Sets:
    """Copy whole sets with about `n_targets` targets in all. The sets may lie along any number of leading axes."""
    n_axes = sets.target.ndim - 1
    width = sets.target.shape[-1]
    has_valid = sets.valid.squeeze(-1) if width == 1 else sets.valid.any(-1)
    positions, counts = draw(has_valid, max(n_targets // width, 1), seed)
    return Sets(
        take(sets.logits, positions, n_axes),
        take(sets.target, positions, n_axes),
        take(sets.valid, positions, n_axes) & (counts > 0).unsqueeze(-1),
        sets.rows.map(lambda column: take(column, positions, n_axes)),
        counts if sets.counts is None else counts * sets.counts[positions],
        positions,
    )


def _reshape(sets: Sets, shape: tuple[int, ...]) -> Sets:
    target = sets.target.reshape(shape)
    rows = sets.rows.map(lambda column: column.reshape(shape))
    return Sets(sets.logits.reshape(*target.shape, sets.logits.shape[-1]), target, sets.valid.reshape(shape), rows)


def _total_loss(loss: OrdinalLoss, output: Tensor, valid: Tensor, total_weight: Tensor) -> Tensor:
    """What the loss returned as a sum, whatever its reduction."""
    if loss.reduction == "sum":
        return output.sum(dtype=torch.float32)
    if loss.reduction == "none" and output.numel() == valid.numel():
        return torch.where(valid, output.reshape(valid.shape), 0).sum(dtype=torch.float32)
    return (output.mean() if output.ndim else output).float() * total_weight
