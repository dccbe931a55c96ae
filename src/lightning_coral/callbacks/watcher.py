"""Recording the calls of an ordinal loss, at little cost to the step."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_coral.callbacks.ordinal_statistics import LossCall, OrdinalStatistics
from lightning_coral.ordinal.losses import OrdinalLoss

_TRAIN_SPEARMAN_ROWS = 1 << 16
_BACKLOG_CALLS, _BACKLOG_ROWS = 256, 1 << 14


@dataclass
class _Backlog:
    calls: list[dict[str, Tensor]] = field(default_factory=list)
    sets: int = 0
    width: int = 1  # of the largest set, to which the others will be filled up

    def has_room(self, sets: int, width: int) -> bool:
        return len(self.calls) < _BACKLOG_CALLS and (self.sets + sets) * max(self.width, width) <= _BACKLOG_ROWS

    def append(self, call: dict[str, Tensor], sets: int, width: int) -> None:
        self.calls.append(call)
        self.sets, self.width = self.sets + sets, max(self.width, width)


class LossWatcher:
    """One loss's calls. They are added up many at a time, which is cheaper and rarely waits for the device."""

    def __init__(self, loss: OrdinalLoss, candidates: bool) -> None:
        self.loss, self.candidates, self.was_called = loss, candidates, False
        self._recorder = _Recorder()
        self._handle = loss.register_forward_hook(self._recorder, with_kwargs=True)
        self._backlogs: dict[tuple[str, int], _Backlog] = defaultdict(_Backlog)
        self._statistics: dict[tuple[str, int], OrdinalStatistics] = {}

    def start_step(self) -> None:
        self._recorder.on = True

    def end_step(self, stage: str, loader: int) -> None:
        calls, self._recorder.calls, self._recorder.on = self._recorder.calls, [], False
        self.was_called |= bool(calls)
        for call in calls:
            if self.candidates and call["target"].ndim == 0:
                raise ValueError(
                    "OrdinalMonitor(candidates=True) needs targets of shape [..., candidates], got a scalar."
                )
            width = self._width(call["target"])
            sets = call["target"].numel() // width
            if not self._backlogs[stage, loader].has_room(sets, width):
                self._add_backlog(stage, loader)
            self._backlogs[stage, loader].append(call, sets, width)

    def take(self, stage: str, loader: int) -> OrdinalStatistics:
        """The statistics since they were last taken."""
        self._add_backlog(stage, loader)
        return self._statistics.pop((stage, loader))

    def close(self) -> None:
        self._handle.remove()

    def _add_backlog(self, stage: str, loader: int) -> None:
        if (stage, loader) not in self._statistics:
            window = _TRAIN_SPEARMAN_ROWS if stage == "train" else None
            fresh = OrdinalStatistics(self.loss.num_classes, candidates=self.candidates, window=window)
            self._statistics[stage, loader] = fresh
        calls = self._backlogs.pop((stage, loader), _Backlog()).calls
        if parts := [self._as_sets(**_stack(*alike)) for _, alike in groupby(calls, _layout)]:
            self._statistics[stage, loader].add(self.loss, LossCall(*map(_join, zip(*parts, strict=True))))

    def _width(self, target: Tensor) -> int:
        return max(target.shape[-1], 1) if self.candidates else 1

    def _as_sets(
        self, logits: Tensor, target: Tensor, mask: Tensor | None = None, weight: Tensor | None = None
    ) -> LossCall:
        shape = (-1, self._width(target))
        valid = target.isfinite() if mask is None else target.isfinite() & mask.bool()
        weight = torch.ones_like(valid) if weight is None else weight
        target = target.reshape(shape)
        logits = logits.reshape(*target.shape, logits.shape[-1])
        return LossCall(logits, target, valid.reshape(shape), weight.reshape(shape))


def loss_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Tensor]:
    """The tensors that a loss was called with, by the names in `OrdinalLoss.forward`."""
    names = ("logits", "target", "mask", "weight")  # a subclass may take all four by position
    given = dict(zip(names, args, strict=False), **kwargs)
    return {name: given[name] for name in names if isinstance(given.get(name), Tensor)}


class _Recorder:
    """A forward hook, plain enough for `torch.compile` to trace."""

    def __init__(self) -> None:
        self.on = False
        self.calls: list[dict[str, Tensor]] = []

    def __call__(self, loss: OrdinalLoss, args: tuple[Any, ...], kwargs: dict[str, Any], output: Tensor) -> None:
        if self.on:
            self.calls.append({name: value.detach().clone() for name, value in loss_arguments(args, kwargs).items()})

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Recorder, ()  # nobody empties the recorder in a copy of the module, so that one stays off


def _layout(call: dict[str, Tensor]) -> tuple[Any, ...]:
    return call["target"].shape, *call


def _stack(*calls: dict[str, Tensor]) -> dict[str, Tensor]:
    shape = calls[0]["target"].shape  # a subclass of the loss may broadcast its mask and weight
    return {
        name: torch.stack([call[name] if name == "logits" else call[name].expand(shape) for call in calls])
        for name in calls[0]
    }


def _join(parts: tuple[Tensor, ...]) -> Tensor:
    """Concatenate sets of candidates, filling up the smaller ones with zeros, which makes them invalid."""
    width = max(part.shape[1] for part in parts)
    return torch.cat(
        [p if p.shape[1] == width else pad(p, (0, 0) * (p.ndim - 2) + (0, width - p.shape[1])) for p in parts]
    )
