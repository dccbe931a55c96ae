"""The callback that logs how well an ordinal model does, by watching the calls of its loss."""

import math
import time
import warnings
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_coral.callbacks.discovery import find_losses
from lightning_coral.callbacks.lightning_internals import count_loaders, has_trained, state_key
from lightning_coral.callbacks.logging import loader_suffix, log_figure, log_scalars
from lightning_coral.callbacks.monitors.loss_recorder import LossRecorder
from lightning_coral.callbacks.monitors.ordinal_statistics import OrdinalStatistics
from lightning_coral.callbacks.plots import plot_calibration, plot_confusion, plot_coverage
from lightning_coral.callbacks.ranks import fail_on_all_ranks, gather
from lightning_coral.callbacks.selectors import Selector

_SECONDS_BETWEEN_PICTURES = 60
_PLOTS = {"confusion": plot_confusion, "calibration": plot_calibration, "coverage": plot_coverage}


class OrdinalMonitor(Callback):
    """Log how well an ordinal model does in each epoch of training, validation and testing.

    It sees the calls of the loss, so the module needs no logging code. Under `train/`, `val/` and `test/` it logs
    `ordinal_loss`, `skill`, `crps`, `value_mae`, `value_rmse`, `coverage_80`, `spearman`, `label_mae`, `macro_mae`,
    `accuracy`, `kappa` and `out_of_range`, and warns if the targets have drifted from the bins. With groups it adds
    `worst_coverage_80`. A censored target is replaced by a draw from its prediction beyond it, and `censored` is the
    share of those.

    Pictures of the confusion matrix, of calibration and of interval coverage follow the first and the last epoch, and
    others at most once a minute. Where it watches several losses, the names are `{stage}/{loss}/...`.

    Its memory does not grow with the number of targets. The values are exact for up to 131,072 targets in a call (fewer
    with more than 64 classes) and 1,048,576 in an epoch. Beyond that, as with a target for each pixel, they are
    estimated from a random sample. `ordinal_loss` is always exact.

    Args:
        candidates: Whether the target's last axis is a set of candidates, of which the top-scored is picked. It adds
            `/selected`, `/regret` and `/top3_hit`.
        loss: Selects the loss in the module; by default all are watched.
    """

    def __init__(self, candidates: bool = False, *, loss: Selector | None = None) -> None:
        self.candidates, self.loss = candidates, loss
        self._recorders: dict[str, LossRecorder] = {}
        self._undrawn: dict[tuple[str, str], OrdinalStatistics] = {}
        self._drawn_at: dict[tuple[str, str], float] = {}

    @property
    def state_key(self) -> str:
        return state_key(self, loss=self.loss)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._recorders:
            losses = find_losses(pl_module, self.loss, "OrdinalMonitor")
            self._recorders = {name: LossRecorder(loss, self.candidates) for name, loss in losses.items()}

    on_validation_start = on_test_start = on_fit_start

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        batch_idx = args[3] if len(args) > 3 else kwargs.get("batch_idx", 0)  # this signature is released
        for recorder in self._recorders.values():
            recorder.start_step(batch_idx)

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
        if has_trained(trainer) and not any(recorder.was_called for recorder in self._recorders.values()):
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
        self._draw(trainer, pause=0)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for recorder in self._recorders.values():
            recorder.close()
        self._recorders, self._undrawn, self._drawn_at = {}, {}, {}

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")

    def _end_step(self, stage: str, loader: int) -> None:
        for recorder in self._recorders.values():
            recorder.end_step(stage, loader)

    def _log(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        n_loaders = count_loaders(trainer, stage)
        siblings = sum(isinstance(callback, OrdinalMonitor) for callback in trainer.callbacks)  # type: ignore[attr-defined]
        for name, recorder in self._recorders.items():
            is_one_of_several = len(self._recorders) > 1 or (siblings > 1 and self.loss is not None)
            prefix = f"{stage}/{name}/" if is_one_of_several else f"{stage}/"
            for loader in range(n_loaders):
                with fail_on_all_ranks(trainer):
                    own = recorder.take(stage, loader)
                first, *others = gather(trainer, own)
                statistics, suffix = first.merge(others), loader_suffix(loader, n_loaders)
                if statistics.sums["rows"]:
                    # Lightning discards what the sanity check logs, but JediMonitor checks its names against it.
                    scalars = statistics.scalars(recorder.loss, module.device)
                    log_scalars(module, {prefix + key + suffix: value for key, value in scalars.items()})
                    if not trainer.sanity_checking:
                        self._undrawn[prefix, suffix] = statistics
                        statistics.drift.warn(trainer, name, stage, may_be_resampled=stage == "train")
        self._draw(trainer, pause=_SECONDS_BETWEEN_PICTURES)

    def _draw(self, trainer: Trainer, pause: float) -> None:
        """Drawing takes longer than a small model's epoch."""
        for prefix, suffix in list(self._undrawn):
            if time.monotonic() - self._drawn_at.get((prefix, suffix), -math.inf) >= pause:
                statistics = self._undrawn.pop((prefix, suffix))
                for name, plot in _PLOTS.items():
                    log_figure(trainer, prefix + name + suffix, partial(plot, getattr(statistics, name)))
                self._drawn_at[prefix, suffix] = time.monotonic()
