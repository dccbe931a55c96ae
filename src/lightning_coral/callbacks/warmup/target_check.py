"""Checking that the loss is called with the targets that the warm-up has read."""

import warnings
from typing import Any

import torch
from torch import Tensor

from lightning_coral.callbacks.host_queue import HostQueue
from lightning_coral.callbacks.loss_calls import loss_arguments
from lightning_coral.callbacks.sampling import draw, take
from lightning_coral.ordinal import OrdinalLoss

_ENOUGH_TARGETS, _SAMPLE_PER_CALL = 256, 4096
_MAX_KNOWN_TARGETS = 1 << 22  # of more, only the range is kept


class TargetCheck:
    """Watches the first calls of a loss, and warns if its bins were fitted on something else.

    Nothing else would tell: a model trains on the edges of the wrong column, or of `y` instead of `y.log()`, only
    badly. It is no error, because a step may alter or drop targets on purpose.
    """

    def __init__(self, loss: OrdinalLoss, chunks: list[Tensor], *, kept_all_targets: bool) -> None:
        self._binner, self._kept_all_targets = loss.binner, kept_all_targets
        self._is_range = sum(map(len, chunks)) > _MAX_KNOWN_TARGETS
        parts = [torch.stack(chunk.aminmax()) for chunk in chunks if len(chunk)] if self._is_range else chunks
        self._known = torch.cat(parts)  # empty once the check is over
        self._hook = _FirstTargets()
        self._handle = loss.register_forward_hook(self._hook, with_kwargs=True)

    @property
    def has_enough(self) -> bool:
        self._hook.receive(wait=False)
        return not self._hook.on

    def finish(self) -> None:
        """Judge what has been seen, once."""
        self._hook.receive(wait=True)
        self._hook.on = False
        if len(self._known):
            self._warn_of_mismatch()
            self._known = torch.empty(0)

    def close(self) -> None:
        """Not before the fit ends: removing a hook makes `torch.compile` compile the steps again."""
        self._handle.remove()

    def _warn_of_mismatch(self) -> None:
        if self._hook.saw_masked and self._kept_all_targets:
            warnings.warn(
                "The loss masks some targets, but BinnerWarmup has no `mask=`, so its edges count them. "
                "Give it the same mask.",
                stacklevel=2,
            )
        elif self._hook.n_targets and self._differ_from_fitted(targets := torch.cat(self._hook.targets)):
            warnings.warn(
                f"The loss gets targets {_span(targets)}, but BinnerWarmup fitted its edges on others, "
                f"{_span(self._known)}. Its `target=` must give what the loss is called with; "
                "if the step transforms them, pass a function that does the same.",
                stacklevel=2,
            )

    def _differ_from_fitted(self, targets: Tensor) -> bool:
        """Sorted or resampled targets fill the classes unevenly, and noisy ones are new, but neither are both."""
        above = self._binner.rri_to_levels(targets).mean(0)
        gap = (above - self._binner.threshold_priors()).abs().max()
        if gap < 0.1 + 2 / len(targets) ** 0.5:  # Kolmogorov-Smirnov at 0.1%, and some slack
            return False
        # Half precision rounds the targets on their way to the loss.
        known = self._known.to(self._hook.dtype).float()
        is_known = (known.min() <= targets) & (targets <= known.max()) if self._is_range else torch.isin(targets, known)
        return bool(is_known.float().mean() < 0.9)


class _FirstTargets:
    """A forward hook that keeps the valid targets of the first calls, or a sample of those of a large one."""

    def __init__(self) -> None:
        self.on = True
        self.targets: list[Tensor] = []
        self.n_targets, self.saw_masked, self.dtype = 0, False, torch.float32
        self._queue = HostQueue()

    def __call__(self, loss: OrdinalLoss, args: tuple[Any, ...], kwargs: dict[str, Any], output: Tensor) -> None:
        if torch.compiler.is_compiling() or not (self.on and loss.training):
            return
        _, target, rows = loss_arguments(args, kwargs)
        if target is None:  # a subclass with arguments of its own
            return
        target = rows.standardise(target)
        valid = rows.valid(target)
        saw_masked = (valid != target.isfinite()).any()
        if target.numel() > _SAMPLE_PER_CALL:
            positions, counts = draw(valid, _SAMPLE_PER_CALL, seed=len(self.targets))
            target, valid = take(target, positions, target.ndim), counts > 0
        self._queue.put([target.clone(), valid, saw_masked], target.device)

    def receive(self, *, wait: bool) -> None:
        """Take in the calls that have reached the CPU. Once there are enough, nothing is waited for."""
        for target, valid, saw_masked in self._queue.get(wait=wait and self.on):
            if self.on:
                self.targets.append(target[valid].float())
                self.n_targets += len(self.targets[-1])
                self.saw_masked |= bool(saw_masked)
                self.dtype = target.dtype
                self.on = self.n_targets < _ENOUGH_TARGETS


def _span(targets: Tensor) -> str:
    return f"from {targets.min():.4g} to {targets.max():.4g}"
