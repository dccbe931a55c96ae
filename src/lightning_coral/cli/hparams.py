"""A run's row in TensorBoard's HParams tab."""

from collections.abc import Mapping
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard import SummaryWriter

from lightning_coral.callbacks.lightning_internals import is_a
from lightning_coral.cli.settings import run_settings


def log_hparams(trainer: Any, config: DictConfig, values: Mapping[str, float]) -> None:
    """Write the settings to each TensorBoard log, and the objective, if `values` has it, as the scalar "objective".

    Lightning's `log_hyperparams` would also fix the tab's columns to those of one run, and hide the settings that only
    other runs have. Without that, TensorBoard shows every setting, and the last value of every scalar.
    """
    row = _row(run_settings(config, HydraConfig.get().runtime.choices))
    for logger in trainer.loggers:
        if not is_a(logger, "TensorBoardLogger"):
            continue
        with SummaryWriter(logger.log_dir) as writer:  # the logger has closed its own
            writer.file_writer.add_summary(hparams_pb(row, trial_id=""))  # the tab then shows the folder
            if config.objective in values:
                writer.add_scalar("objective", values[config.objective], trainer.global_step)


def _row(settings: Mapping[str, Any]) -> dict[str, float | str]:
    """The settings as numbers and texts, without those that follow from others."""
    row: dict[str, float | str] = {}
    for key, value in settings.items():
        text = str(value)
        if isinstance(value, int | float):
            row[key] = value
        elif "${" not in text and not text.startswith("lightning_coral."):
            row[key] = text
    return row
