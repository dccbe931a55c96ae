"""The callback that logs how well an ordinal model does, by watching the calls of its loss."""

import warnings
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_coral.callbacks.base import Callback
from lightning_coral.callbacks.discovery import find_losses
from lightning_coral.callbacks.lightning_internals import count_loaders, has_trained, state_key
from lightning_coral.callbacks.logging import loader_suffix, log_scalars
from lightning_coral.callbacks.loss_calls import CallRecorder
from lightning_coral.callbacks.monitors.epochs import Epoch
from lightning_coral.callbacks.monitors.interval_statistics import as_confidences
from lightning_coral.callbacks.monitors.ordinal_statistics import OrdinalStatistics
from lightning_coral.callbacks.monitors.pictures import Pictures
from lightning_coral.callbacks.ranks import fail_on_all_ranks, gather
from lightning_coral.callbacks.selectors import Selector


class OrdinalMonitor(Callback):
    """Log how well an ordinal model does in each epoch of training, validation and testing.

    It sees the calls of the loss, so the module needs no logging code. Under `train/`, `val/` and `test/` it logs the
    loss, the errors of the mean and of the classes, and what distributions are compared by: `crps`, `nll`, and the
    `coverage_80`, `width_80` and `interval_score_80` of the intervals. Those are always the model's own. A test also
    logs them for the calibrated distribution, as `calibrated_crps` and so on. `docs/logged-names.md` lists every name.

    Pictures of the confusion matrix, of calibration and of interval coverage follow the first and the last epoch, and
    others at most once a minute. Where it watches several losses, the names are `{stage}/{loss}/...`.

    Its memory does not grow with the number of targets. The values are exact for up to 131,072 targets in a call (fewer
    with more than 64 classes) and 1,048,576 in an epoch. Beyond that, as with a target for each pixel, they are
    estimated from a random sample. `ordinal_loss` is always what the loss returned.

    Args:
        candidates: Whether the target's last axis is a set of candidates, of which the top-scored is picked. It adds
            `/selected`, `/regret` and `/top3_hit`.
        loss: Selects the loss in the module; by default all are watched.
        confidences: Those of the intervals to judge. 0.95 gives `coverage_95`, `width_95` and `interval_score_95`.
    """

    def __init__(
        self, candidates: bool = False, *, loss: Selector | None = None, confidences: Sequence[float] = (0.8,)
    ) -> None:
        self.candidates = candidates
        self.loss = loss
        self.confidences = as_confidences(confidences)
        self._recorders: dict[str, CallRecorder]
        self._reset()

    @property
    def state_key(self) -> str:
        return state_key(self, loss=self.loss)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._recorders:
            losses = find_losses(pl_module, self.loss, "OrdinalMonitor")
            self._recorders = {name: CallRecorder(loss, self.candidates) for name, loss in losses.items()}

    on_validation_start = on_test_start = on_fit_start

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        for recorder in self._recorders.values():
            recorder.start(batch_idx)

    on_validation_batch_start = on_test_batch_start = on_train_batch_start

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._end_step("train", 0)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._end_step("test" if trainer.testing else "val", dataloader_idx)

    on_test_batch_end = on_validation_batch_end

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, pl_module, "train")
        if has_trained(trainer) and not self._has_seen_a_call:
            warnings.warn(
                f"OrdinalMonitor has nothing to log: no step called {list(self._recorders)}. "
                "Call the loss itself, as `self.loss(logits, target)`, not its `forward` or `coral_loss`.",
                stacklevel=2,
            )

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, pl_module, "test")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._pictures.finish(trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for recorder in self._recorders.values():
            recorder.close()
        self._reset()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")

    def _reset(self) -> None:
        self._recorders = {}
        self._epochs: dict[tuple[str, str, int], Epoch] = {}  # by loss, stage and loader
        self._pictures = Pictures()
        self._has_seen_a_call = False

    def _epoch(self, name: str, stage: str, loader: int) -> Epoch:
        if (name, stage, loader) not in self._epochs:
            loss = self._recorders[name].loss
            statistics = OrdinalStatistics(loss, stage, self.confidences, self.candidates)
            self._epochs[name, stage, loader] = Epoch(loss, statistics)
        return self._epochs[name, stage, loader]

    def _end_step(self, stage: str, loader: int) -> None:
        for name, recorder in self._recorders.items():
            for call in recorder.stop():
                self._has_seen_a_call = True
                self._epoch(name, stage, loader).add(call)

    def _take_statistics(self, trainer: Trainer, name: str, stage: str, loader: int) -> OrdinalStatistics:
        """Those of all ranks, since they were last taken."""
        with fail_on_all_ranks(trainer):
            own = self._epoch(name, stage, loader).finish()
        del self._epochs[name, stage, loader]
        first, *others = gather(trainer, own)
        return first.merge(others)

    def _log(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        n_loaders = count_loaders(trainer, stage)
        siblings = sum(isinstance(callback, OrdinalMonitor) for callback in trainer.callbacks)  # type: ignore[attr-defined]
        is_one_of_several = len(self._recorders) > 1 or (siblings > 1 and self.loss is not None)

        for name, recorder in self._recorders.items():
            prefix = f"{stage}/{name}/" if is_one_of_several else f"{stage}/"
            for loader in range(n_loaders):
                statistics = self._take_statistics(trainer, name, stage, loader)
                if not statistics.sums["rows"]:
                    continue
                suffix = loader_suffix(loader, n_loaders)
                # Lightning discards what the sanity check logs, but JediMonitor checks its names against it.
                scalars = statistics.scalars(recorder.loss, module.device)
                log_scalars(module, {prefix + key + suffix: value for key, value in scalars.items()})
                if not trainer.sanity_checking:
                    statistics.drift.warn(trainer, name, stage, may_be_resampled=stage == "train")
                    self._pictures.offer(trainer, statistics, prefix, suffix)
