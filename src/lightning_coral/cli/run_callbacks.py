"""The callbacks that the commands add to every Trainer. They work inside the ranks, which may be spawned processes."""

import os
import re
import signal
import sys
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_coral.callbacks import JediMonitor, MetricMonitor
from lightning_coral.callbacks.ranks import fail_on_all_ranks
from lightning_coral.cli.results import finite_numbers, write_json
from lightning_coral.metrics import JEDICells

_TERMINATED = 128 + signal.SIGTERM  # as a shell reports it


def cells_path(folder: Path, logged_name: str) -> Path:
    """The file of a JEDI score's cells in a run folder."""
    return folder / "jedi_cells" / (re.sub(r"[^\w.-]", "_", logged_name) + ".json")


class ScoreWriter(Callback):
    """Write JEDI's cells to the run folder. If `ModelCheckpoint` chooses an epoch, write its cells and its values."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._best: tuple[Any, ...] | None = None
        self._chosen: tuple[dict[str, float], dict[str, JEDICells]] | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._best = _best_checkpoint(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if (best := _best_checkpoint(trainer)) != self._best:
            self._best, self._chosen = best, (finite_numbers(trainer.callback_metrics), _latest_cells(trainer))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        (values, cells), self._chosen = self._chosen or ({}, _latest_cells(trainer)), None
        if trainer.is_global_zero:
            if values:
                write_json(self._folder / "checkpoint_metrics.json", values)
            for name, table in cells.items():
                table.save(cells_path(self._folder, name))


class FailOnSigterm(Callback):
    """Give a terminated run an exit status that says so. Lightning's is 0, and in the last batch it carries on."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A spawned rank gets no `on_exception`. If it exited with 0, its parent would wait for its results for ever.
        if os.getpid() != self._pid:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    on_sanity_check_start = on_train_start

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, SystemExit) and type(exception).__name__ == "SIGTERMException":  # of either package
            exception.code = _TERMINATED

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.received_sigterm:
            sys.exit(_TERMINATED)


class FailOnDivergence(Callback):
    """End a run whose weights have become NaN, before a metric trips over them or they replace a checkpoint."""

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _best_checkpoint(trainer):  # a good epoch is safe, and the run can still end with it
            return
        with fail_on_all_ranks(trainer):
            if name := next((name for name, weight in pl_module.named_parameters() if _has_nan(weight)), None):
                raise RuntimeError(
                    f"Training diverged in epoch {trainer.current_epoch}: {name} is NaN. Lower the learning rate "
                    "(model.lr), add +trainer.gradient_clip_val=1, or look for values in the data that are not finite."
                )


def _has_nan(weight: torch.Tensor) -> bool:
    shard = weight.to_local() if hasattr(weight, "to_local") else weight
    return weight.requires_grad and not torch.nn.parameter.is_lazy(weight) and bool(shard.isnan().any())


def _best_checkpoint(trainer: Trainer) -> tuple[str, float] | None:
    """The path and the score of the best checkpoint so far, if `ModelCheckpoint` monitors a value."""
    callback: Any = trainer.checkpoint_callback
    score = getattr(callback, "best_model_score", None)
    return None if score is None or not score.isfinite() else (callback.best_model_path, float(score))


def _latest_cells(trainer: Trainer) -> dict[str, JEDICells]:
    monitors = [other for other in trainer.callbacks if isinstance(other, JediMonitor | MetricMonitor)]  # type: ignore[attr-defined]
    return {name: cells for monitor in monitors for name, cells in monitor.cells.items()}
