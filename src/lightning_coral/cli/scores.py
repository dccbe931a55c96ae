"""The scores by which a run is ranked. They travel in its checkpoints, so that a resumed run keeps them."""

import re
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_coral.callbacks import JediMonitor, MetricMonitor
from lightning_coral.cli.results import BEST_VALUES, finite_numbers, read_json, write_json
from lightning_coral.metrics import JEDICells

SCORES_KEY = "coral_train_scores"
BEST_EPOCH_SCORE = "val/crps"
_ONE_OF_SEVERAL_CRPS = re.compile(r"val/(.+/crps|(.+/)?crps/dataloader_idx_\d+)")


def cells_path(folder: Path, logged_name: str) -> Path:
    """The file of a JEDI score's cells in a run folder."""
    return folder / "jedi_cells" / (re.sub(r"[^\w.-]", "_", logged_name) + ".json")


def is_monitored(callback: Any) -> bool:
    """Whether a `ModelCheckpoint` keeps the best epoch. One that monitors the step or the epoch keeps the latest."""
    return getattr(callback, "monitor", None) not in (None, "step", "epoch")


def best_checkpoint(trainer: Trainer) -> tuple[str, float] | None:
    """The path and the score of the best checkpoint so far, if `ModelCheckpoint` monitors a value."""
    callback: Any = trainer.checkpoint_callback
    score = getattr(callback, "best_model_score", None)
    if score is None or not score.isfinite():
        return None
    return callback.best_model_path, float(score)


def chosen_checkpoint(trainer: Trainer) -> str | None:
    """The path of the checkpoint that stands for the run: the best or, where no epoch was scored, the last."""
    callback: Any
    for callback in trainer.checkpoint_callbacks:
        if path := getattr(callback, "best_model_path", None):
            return path
    return None


class BestEpochScore(Callback):
    """See to it that each validation has a `val/crps`, by which the best epoch is chosen.

    Of several losses or loaders it is the geometric mean, in which no target's units weigh more than another's.
    """

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        logged = trainer.callback_metrics
        if parts := [value for name, value in logged.items() if _ONE_OF_SEVERAL_CRPS.fullmatch(name)]:
            logged[BEST_EPOCH_SCORE] = torch.stack(parts).log().mean().exp()
        if BEST_EPOCH_SCORE not in logged:
            raise ValueError(
                f"The validation logged no {BEST_EPOCH_SCORE}, by which the best epoch is chosen. Call the loss in "
                "`validation_step`, or set keep_best=false to test the last epoch."
            )


class ScoreWriter(Callback):
    """Write the latest JEDI cells to the run folder or, if `ModelCheckpoint` chooses an epoch, its cells and values."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._best: tuple[str, float] | None = None
        self._best_step: int | None = None
        self._written: dict[str, JEDICells] = {}

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if getattr(trainer.checkpoint_callback, "save_weights_only", False):  # such a checkpoint calls no hook
            self._update(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._update(trainer)
        if trainer.is_global_zero:
            checkpoint[SCORES_KEY] = {
                "best_step": self._best_step,
                "values": read_json(self._folder / BEST_VALUES),
                "cells": {path.stem: path.read_text("utf-8") for path in self._folder.glob("jedi_cells/*.json")},
            }

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        callback: Any = trainer.checkpoint_callback
        state = checkpoint["callbacks"].get(getattr(callback, "state_key", None), {})
        if state.get("best_model_score") is not None and state["dirpath"] == callback.dirpath:  # it is restored
            self._best = state["best_model_path"], float(state["best_model_score"])
        scores = checkpoint.get(SCORES_KEY)
        if not scores or not trainer.is_global_zero:
            return
        if scores["values"] and not self._best:  # they are those of an epoch that is lost
            return
        self._best_step = scores["best_step"]
        if scores["values"]:
            write_json(self._folder / BEST_VALUES, scores["values"])
        for name, text in scores["cells"].items():
            path = cells_path(self._folder, name)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, "utf-8")

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self._update(trainer)
        elif trainer.is_global_zero:
            self._write_cells(trainer)

    def _update(self, trainer: Trainer) -> None:
        if not trainer.is_global_zero:
            return
        best = best_checkpoint(trainer)
        if best is None:
            self._write_cells(trainer)
        elif best != self._best:
            self._best = best
            self._best_step = trainer.global_step
            write_json(self._folder / BEST_VALUES, finite_numbers(trainer.callback_metrics))
            self._write_cells(trainer)

    def _write_cells(self, trainer: Trainer) -> None:
        for monitor in trainer.callbacks:  # type: ignore[attr-defined]
            if not isinstance(monitor, JediMonitor | MetricMonitor):
                continue
            for name, cells in monitor.cells.items():
                if cells is not self._written.get(name):
                    cells.save(cells_path(self._folder, name))
                    self._written[name] = cells
