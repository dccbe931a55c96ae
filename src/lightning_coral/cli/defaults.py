"""The settings that `coral-train` fills in, so that a command need only name the module, the data and the target."""

import inspect
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict

from lightning_coral.cli.instantiate import target_of
from lightning_coral.cli.scores import BEST_EPOCH_SCORE
from lightning_coral.cli.settings import as_literal, leaves, overridden_keys

_RUN_FOLDER = "${hydra:runtime.output_dir}"


def pass_target(config: DictConfig) -> None:
    """Give `target` to those of our callbacks that take one, unless the command gives them another."""
    if config.target is None:
        return
    typed_keys = overridden_keys()
    for name, node in config.callbacks.items():
        is_ours = node is not None and str(node.get("_target_")).startswith("lightning_coral.")
        if is_ours and "target" in node and f"callbacks.{name}.target" not in typed_keys:
            node.target = as_literal(config.target)


def pass_head_and_loss(config: DictConfig) -> None:
    """Give `ordinal.head` and `ordinal.loss` to a module that needs arguments of those names, and has got none."""
    kinds = _callback_kinds(config)
    if "DistributionProbe" in kinds and "BinnerWarmup" not in kinds:  # the module keeps its own head and loss
        return
    parameters = inspect.signature(target_of(config, "model")).parameters
    for name in ("head", "loss"):
        is_needed = name in parameters and parameters[name].default is inspect.Parameter.empty
        if is_needed and name not in config.model:
            with open_dict(config):
                config.model[name] = f"${{ordinal.{name}}}"


def keep_best_epoch(config: DictConfig) -> None:
    """Save the best epoch for the test and the last for resuming, unless the config says itself what to save."""
    trainer = config.trainer
    if not config.keep_best or trainer.get("enable_checkpointing") is False or trainer.get("limit_val_batches") == 0:
        return
    kinds = _callback_kinds(config)
    if kinds.isdisjoint({"OrdinalMonitor", "DistributionProbe"}) or "Checkpoint" in kinds:
        return
    checkpoint = f"{config.lightning_package}.callbacks.ModelCheckpoint"
    with open_dict(config):
        config.callbacks.best_epoch = {"_target_": checkpoint, "filename": "best", "monitor": BEST_EPOCH_SCORE}
        config.callbacks.last_epoch = {"_target_": checkpoint, "filename": "last", "enable_version_counter": False}


def leave_stored_folder(config: DictConfig) -> None:
    """Let a run that starts from another's `config.yaml` write to its own folder, and not over the other's files."""
    is_stored = HydraConfig.get().job.config_name in ("config", "config.yaml")
    if not is_stored or "trainer.default_root_dir" in overridden_keys():
        return
    stored_folder = str(config.trainer.default_root_dir)
    for group in ("trainer", "callbacks"):
        for key, value in leaves(config[group], group):
            if f"{value}/".startswith(f"{stored_folder}/"):
                OmegaConf.update(config, key, _RUN_FOLDER + as_literal(value.removeprefix(stored_folder)))


def _callback_kinds(config: DictConfig) -> set[str]:
    """The names of the callbacks' classes and their bases. Names, because each Lightning package has its own."""
    keys = [f"callbacks.{name}" for name, node in config.callbacks.items() if node is not None]
    keys += [f"trainer.callbacks.{index}" for index in range(len(config.trainer.get("callbacks") or []))]
    classes: list[Any] = [target_of(config, key) for key in keys]
    return {base.__name__ for kind in classes for base in getattr(kind, "__mro__", ())}
