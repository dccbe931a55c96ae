"""Recording the calls of an ordinal loss, at little cost to the step."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_coral.callbacks.loss_calls import RecordingHook, valid_targets
from lightning_coral.callbacks.monitors.ordinal_statistics import LossCall, OrdinalStatistics
from lightning_coral.ordinal import OrdinalLoss

_MAX_PENDING_CALLS, _MAX_PENDING_ROWS = 64, 1 << 14


class LossRecorder:
    """One loss's calls. They are added up many at a time, which is cheaper and rarely waits for the device."""

    def __init__(self, loss: OrdinalLoss, candidates: bool) -> None:
        self.loss, self.candidates, self.was_called = loss, candidates, False
        self._hook = RecordingHook()
        self._handle = loss.register_forward_hook(self._hook, with_kwargs=True)
        self._pending: dict[tuple[str, int], list[LossCall]] = defaultdict(list)
        self._statistics: dict[tuple[str, int], OrdinalStatistics] = {}

    def start_step(self) -> None:
        """Record the calls that follow."""
        self._hook.on = True

    def end_step(self, stage: str, loader: int) -> None:
        """Stop recording, and count the step's calls towards that stage and loader."""
        calls = self._hook.stop()
        self.was_called |= bool(calls)
        for call in (self._as_sets(**arguments) for arguments in calls):
            sets, widths = zip(*(other.target.shape for other in (*self._pending[stage, loader], call)), strict=True)
            if len(sets) > _MAX_PENDING_CALLS or sum(sets) * max(widths) > _MAX_PENDING_ROWS:
                self._flush(stage, loader)
            self._pending[stage, loader].append(call)

    def take(self, stage: str, loader: int) -> OrdinalStatistics:
        """The statistics since they were last taken."""
        self._flush(stage, loader)
        return self._statistics.pop((stage, loader))

    def close(self) -> None:
        """Take the hook off the loss."""
        self._handle.remove()

    def _flush(self, stage: str, loader: int) -> None:
        if (stage, loader) not in self._statistics:
            self._statistics[stage, loader] = OrdinalStatistics(self.loss.num_classes, self.candidates, stage)
        if calls := self._pending.pop((stage, loader), None):
            self._statistics[stage, loader].add(self.loss, LossCall(*map(_join, zip(*calls, strict=True))))

    def _as_sets(
        self, logits: Tensor, target: Tensor, output: Tensor, mask: Tensor | None = None, weight: Tensor | None = None
    ) -> LossCall:
        if self.candidates and target.ndim == 0:
            raise ValueError("OrdinalMonitor(candidates=True) needs targets of shape [..., candidates], got a scalar.")
        shape = (-1, max(target.shape[-1], 1) if self.candidates else 1)
        valid, zero = valid_targets(target, mask), output.new_zeros(())
        weight = zero + 1 if weight is None else weight
        if self.loss.reduction == "sum":
            mean, share = zero, output.sum() / valid.sum()
        elif self.loss.reduction == "none" and output.shape == target.shape:
            mean, share = zero, output
        else:
            mean, share = output.mean(), zero
        target, *columns = (x.expand(target.shape).reshape(shape) for x in (target, valid, weight, mean, share))
        return LossCall(logits.reshape(*target.shape, logits.shape[-1]), target, *columns)


def _join(parts: tuple[Tensor, ...]) -> Tensor:
    """Concatenate sets of candidates, filling up the smaller ones with zeros, which makes them invalid."""
    width = max(part.shape[1] for part in parts)
    return torch.cat(
        [p if p.shape[1] == width else pad(p, (0, 0) * (p.ndim - 2) + (0, width - p.shape[1])) for p in parts]
    )
