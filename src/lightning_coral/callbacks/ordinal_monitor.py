"""The callback that logs how well an ordinal model does, by watching the calls of its loss."""

import time
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_coral.callbacks.discovery import find_losses
from lightning_coral.callbacks.figures import calibration_curve, confusion_matrix
from lightning_coral.callbacks.ordinal_statistics import LossCall, OrdinalStatistics
from lightning_coral.callbacks.ranks import gather
from lightning_coral.callbacks.reporting import count_loaders, loader_suffix, log_picture, log_scalars
from lightning_coral.callbacks.selectors import Selector
from lightning_coral.ordinal.losses import OrdinalLoss

_TRAIN_SPEARMAN_ROWS = 1 << 16
_BACKLOG_CALLS, _BACKLOG_ROWS = 32, 1 << 15
_SECONDS_BETWEEN_PICTURES = 60


class OrdinalMonitor(Callback):
    """Log `{train,val,test}/ordinal_loss`, `/skill`, `/label_mae`, `/value_mae`, `/spearman` and `/kappa` each epoch.

    Pictures of the confusion matrix and of calibration follow the first and the last epoch, and others at most once
    a minute. Where it watches several losses, the names are `{stage}/{loss}/...`.

    Args:
        candidates: The target's last axis is a set of candidates. Adds `/selected`, `/regret` and `/top3_hit`.
        loss: Selects the loss in the module; by default all are watched.
    """

    def __init__(self, candidates: bool = False, *, loss: Selector | None = None) -> None:
        self.candidates, self.loss = candidates, loss
        self._watchers: dict[str, _Watcher] = {}
        self._undrawn: dict[tuple[str, str], OrdinalStatistics] = {}
        self._drawn_at: dict[tuple[str, str], float] = {}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._watch(pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._watch(pl_module)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._watch(pl_module)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._record(True)

    def on_validation_batch_start(self, *args: Any, **kwargs: Any) -> None:
        self._record(True)

    on_test_batch_start = on_validation_batch_start

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._file("train", 0)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._file("test" if trainer.testing else "val", dataloader_idx)

    on_test_batch_end = on_validation_batch_end

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, pl_module, "train")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, pl_module, "test")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._draw(trainer, pause=0)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for watcher in self._watchers.values():
            watcher.handle.remove()
        self._watchers, self._undrawn, self._drawn_at = {}, {}, {}

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")

    def _watch(self, module: LightningModule) -> None:
        if not self._watchers:
            losses = find_losses(module, self.loss, "OrdinalMonitor")
            self._watchers = {name: _Watcher(loss, self.candidates) for name, loss in losses.items()}

    def _record(self, on: bool) -> None:
        for watcher in self._watchers.values():
            watcher.recorder.on = on

    def _file(self, stage: str, loader: int) -> None:
        self._record(False)
        for watcher in self._watchers.values():
            watcher.file(stage, loader)

    def _log(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        n_loaders = count_loaders(trainer, stage)
        siblings = sum(isinstance(callback, OrdinalMonitor) for callback in trainer.callbacks)  # type: ignore[attr-defined]
        for name, watcher in self._watchers.items():
            is_one_of_several = len(self._watchers) > 1 or (siblings > 1 and self.loss is not None)
            prefix = f"{stage}/{name}/" if is_one_of_several else f"{stage}/"
            for loader in range(n_loaders):
                first, *others = gather(trainer, watcher.take(stage, loader))
                statistics, suffix = first.merge(others), loader_suffix(loader, n_loaders)
                if statistics.sums["rows"]:
                    # Lightning discards what the sanity check logs, but JediMonitor checks its names against it.
                    log_scalars(module, {prefix + key + suffix: value for key, value in statistics.scalars().items()})
                    if not trainer.sanity_checking:
                        self._undrawn[prefix, suffix] = statistics
        self._draw(trainer, pause=_SECONDS_BETWEEN_PICTURES)

    def _draw(self, trainer: Trainer, pause: float) -> None:
        """Drawing takes longer than a small model's epoch."""
        for prefix, suffix in list(self._undrawn):
            if time.monotonic() - self._drawn_at.get((prefix, suffix), -torch.inf) >= pause:
                statistics = self._undrawn.pop((prefix, suffix))
                log_picture(trainer, f"{prefix}confusion{suffix}", partial(confusion_matrix, statistics.confusion))
                log_picture(
                    trainer, f"{prefix}calibration{suffix}", partial(calibration_curve, *statistics.calibration)
                )
                self._drawn_at[prefix, suffix] = time.monotonic()


class _Recorder:
    """A forward hook, plain enough for `torch.compile` to trace and for a copy of the module to carry."""

    def __init__(self) -> None:
        self.on = False
        self.calls: list[dict[str, Tensor]] = []

    def __call__(self, loss: OrdinalLoss, args: tuple[Any, ...], kwargs: dict[str, Any], output: Tensor) -> None:
        if self.on:
            given = dict(zip(("logits", "target"), args, strict=False), **kwargs)
            self.calls.append({name: value.detach().clone() for name, value in given.items() if value is not None})


class _Watcher:
    """One loss's calls. They are added up many at a time, which is cheaper and rarely waits for the device."""

    def __init__(self, loss: OrdinalLoss, candidates: bool) -> None:
        self.loss, self.candidates, self.recorder = loss, candidates, _Recorder()
        self.handle = loss.register_forward_hook(self.recorder, with_kwargs=True)
        self._backlogs: dict[tuple[str, int], list[LossCall]] = {}
        self._statistics: dict[tuple[str, int], OrdinalStatistics] = {}

    def file(self, stage: str, loader: int) -> None:
        backlog = self._backlogs.setdefault((stage, loader), [])
        while self.recorder.calls:
            call = self._as_sets(**self.recorder.calls.pop(0))
            if backlog and backlog[0].target.shape[1] != call.target.shape[1]:
                self._add_backlog(stage, loader)
            backlog.append(call)
            if len(backlog) >= _BACKLOG_CALLS or len(backlog) * call.target.numel() >= _BACKLOG_ROWS:
                self._add_backlog(stage, loader)

    def take(self, stage: str, loader: int) -> OrdinalStatistics:
        """The statistics since they were last taken."""
        self._add_backlog(stage, loader)
        return self._statistics.pop((stage, loader))

    def _add_backlog(self, stage: str, loader: int) -> None:
        if (stage, loader) not in self._statistics:
            window = _TRAIN_SPEARMAN_ROWS if stage == "train" else None
            fresh = OrdinalStatistics(self.loss.num_classes, candidates=self.candidates, window=window)
            self._statistics[stage, loader] = fresh
        if backlog := self._backlogs.get((stage, loader)):
            self._statistics[stage, loader].add(self.loss, LossCall(*map(torch.cat, zip(*backlog, strict=True))))
            backlog.clear()

    def _as_sets(
        self, logits: Tensor, target: Tensor, mask: Tensor | None = None, weight: Tensor | None = None
    ) -> LossCall:
        if self.candidates and target.ndim == 0:
            raise ValueError("OrdinalMonitor(candidates=True) needs targets of shape [..., candidates], got a scalar.")
        shape = (-1, max(target.shape[-1], 1) if self.candidates else 1)
        valid = target.isfinite() if mask is None else target.isfinite() & mask.bool()
        weight = torch.ones_like(valid) if weight is None else weight
        target = target.reshape(shape)
        logits = logits.reshape(*target.shape, logits.shape[-1])
        return LossCall(logits, target, valid.reshape(shape), weight.reshape(shape))
