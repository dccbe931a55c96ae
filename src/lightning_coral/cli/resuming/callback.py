"""The callback that stores a run's further state in its checkpoints, and restores it."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from omegaconf import DictConfig

from lightning_coral.callbacks.lightning_internals import restart_loaders
from lightning_coral.callbacks.ranks import fail_on_all_ranks, gather
from lightning_coral.cli.results import update_record
from lightning_coral.cli.resuming.best_epoch import carry_over
from lightning_coral.cli.resuming.origin import ORIGIN_KEY, Origin, origin_of, stored_origin, unbroken_settings
from lightning_coral.cli.resuming.random_state import random_state, set_random_state
from lightning_coral.cli.scores import SCORES_KEY
from lightning_coral.cli.settings import overridden_keys

_KEY = "coral_train_state"


class Resume(Callback):
    """Go on with the best epoch, the logged values and the random numbers. It must come before `ScoreWriter`."""

    def __init__(self, folder: Path, config: DictConfig) -> None:
        self._folder = folder
        self._origin = origin_of(config)
        self._typed_keys = overridden_keys()
        self._other_ranks: list[dict[str, Any]] = []  # their random states
        self._stored: dict[str, Any] = {}
        self._stored_loop: dict[str, Any] | None = None  # until the first new epoch

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Not when saving: after an error or a signal, the other ranks may not answer.
        self._other_ranks = gather(trainer, random_state(trainer))[1:]

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit":
            self.on_train_epoch_end(trainer, pl_module)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[ORIGIN_KEY] = self._origin._asdict()
        checkpoint[_KEY] = {
            "values": {name: torch.as_tensor(value).cpu() for name, value in trainer.callback_metrics.items()},
            "random": [random_state(trainer), *self._other_ranks],
        }

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            for callback in trainer.checkpoint_callbacks:  # they would warn that the file is from another folder
                checkpoint["callbacks"].pop(callback.state_key, None)
            return
        decision = None
        with fail_on_all_ranks(trainer):
            if trainer.is_global_zero:
                continues = self._adopt_origin(stored_origin(checkpoint, str(trainer.ckpt_path)))
                decision = continues, carry_over(trainer, checkpoint, keep_best=continues)
        continues, states = gather(trainer, decision)[0]  # type: ignore[misc]
        checkpoint["callbacks"] |= states
        if continues:
            self._stored = checkpoint.get(_KEY, {})
            self._stored_loop = checkpoint.get("loops", {}).get("fit_loop")
        else:
            checkpoint.pop(SCORES_KEY, None)
        _restore_early_stopping(trainer, checkpoint["callbacks"], continues)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.callback_metrics.update(self._stored.get("values", {}))
        states = self._stored.get("random", [])
        if len(states) == trainer.world_size:
            set_random_state(trainer, states[trainer.global_rank])

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loop = self._stored_loop
        if loop is None:
            return
        self._stored_loop = None
        epochs = loop["epoch_progress"]["total"]
        if epochs["started"] > epochs["completed"]:
            _step_plateau_schedulers(trainer, pl_module)
        # Lightning has started the loaders before it set their epoch. Unless they have a state, let it start them anew.
        if "combined_loader" not in loop["state_dict"]:
            restart_loaders(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for name, value in self._stored.get("values", {}).items():  # there may have been no epoch left to train
            trainer.callback_metrics.setdefault(name, value)

    def _adopt_origin(self, first: Origin | None) -> bool:
        """Whether this is the checkpoint's run. If so, `run.json` gets the settings that it would have had unbroken."""
        if first is None:
            return True
        unbroken = unbroken_settings(first, self._origin, self._typed_keys)
        update_record(self._folder, unbroken_settings=unbroken)
        if unbroken is not None:
            self._origin = Origin(self._origin.settings | unbroken, first.cwd)
        return unbroken is not None


def _restore_early_stopping(trainer: Trainer, states: dict[str, Any], continues: bool) -> None:
    """`EarlyStopping` restores its patience over a new one, and forgets that it has stopped the run."""
    callback: Any
    for callback in trainer.early_stopping_callbacks:
        if not continues:
            states.pop(callback.state_key, None)
        elif state := states.get(callback.state_key):
            if callback.patience > state["patience"]:
                state |= {"stopped_epoch": 0, "stopping_reason": 0}
            state["patience"] = callback.patience
            trainer.should_stop |= bool(state["stopped_epoch"] or state.get("stopping_reason"))


def _step_plateau_schedulers(trainer: Trainer, pl_module: LightningModule) -> None:
    """Lightning steps these just after it saves an epoch's checkpoint, and not again when it resumes from there."""
    if not pl_module.automatic_optimization:
        return
    for config in trainer.lr_scheduler_configs:
        is_due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
        if config.reduce_on_plateau and is_due and config.monitor in trainer.callback_metrics:
            pl_module.lr_scheduler_step(config.scheduler, trainer.callback_metrics[config.monitor])
