"""What the commands refuse before they start their work."""

import io
import pickle
import re
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from lightning_coral.callbacks.discovery import ordinal_losses
from lightning_coral.callbacks.lightning_internals import reruns_script
from lightning_coral.cli.errors import MISSING_HEADER
from lightning_coral.cli.instantiate import target_of
from lightning_coral.cli.settings import changed_keys, experiment_file, leaves, ordinal_references, overridden_keys
from lightning_coral.cli.sweeps import is_sweep, sweep_direction

_MAX_CLASSES = 10_000  # the confusion matrix alone then takes 0.8 GB
_PACKAGE_HEADER = re.compile(r"(\s*#\s*@.*\n)*\s*#\s*@package ")  # Hydra reads no further than any other line


def check_package(config: DictConfig, group: str) -> None:
    """Refuse a "model" or "data" class that would get the other Lightning's Trainer."""
    bases = getattr(target_of(config, group), "__mro__", ())
    packages = {base.__module__.partition(".")[0] for base in bases}
    for package in ("lightning.pytorch", "pytorch_lightning"):
        if package.partition(".")[0] in packages and config.lightning_package != package:
            raise ValueError(f"{config[group]._target_} is written with {package}. Set lightning_package={package}.")


def check_experiment(config: DictConfig) -> None:
    """Refuse an experiment file whose settings have all landed under the key `experiment`, where nothing reads them."""
    if "experiment" not in config:
        return
    path = experiment_file()
    if path and not _PACKAGE_HEADER.match(path.read_text("utf-8-sig")):
        raise ValueError(f"The settings in {path} would be ignored. {MISSING_HEADER}")


def check_num_classes(config: DictConfig, key: str) -> None:
    """Refuse too many classes."""
    value = OmegaConf.select(config, key)
    if isinstance(value, int) and value > _MAX_CLASSES:
        raise ValueError(f"{key}={value} is above the limit of {_MAX_CLASSES:,}. Between 10 and 100 is usual.")


def check_ordinal(config: DictConfig, model: torch.nn.Module) -> None:
    """Refuse `ordinal` settings that have no effect, since the run would be named and ranked by them."""
    unused = unused_ordinal_keys(config)
    if unused == ["ordinal"] and _has_chosen_loss(config, model):
        return
    if unused:
        raise ValueError(
            f"Setting {unused} has no effect, because {type(model).__name__} takes nothing from it. Leave it out, give "
            "the module the arguments `head` and `loss`, or write `+model.NAME=${ordinal.loss}`."
        )


def _has_chosen_loss(config: DictConfig, model: torch.nn.Module) -> bool:
    """Whether the module has built for itself the kind of loss that the command names."""
    kinds = {type(loss) for loss in ordinal_losses(model).values()}
    return kinds == {target_of(config, "ordinal.loss")}


def unused_ordinal_keys(config: DictConfig) -> list[str]:
    """The `ordinal` settings that the user gave, and to which nothing else in the config refers."""
    used = ordinal_references(dict(leaves(config)))
    if any(key.startswith(("ordinal.loss", "ordinal.head")) for key in used):
        used.add("ordinal.num_classes")
    given = changed_keys(config, "ordinal") | (overridden_keys() & {"ordinal"})
    return sorted(key for key in given if not any(_overlap(key, other) for other in used))


def _overlap(key: str, other: str) -> bool:
    """Whether the dotted keys are the same, or one lies below the other."""
    return f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.")


def check_hyperparameters(owner: Any) -> None:
    """Refuse hyperparameters that would keep the test from loading the checkpoint."""
    for name, value in getattr(owner, "hparams", {}).items():
        buffer = io.BytesIO()
        try:
            torch.save(value, buffer)
            torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
        except pickle.UnpicklingError:
            raise ValueError(
                f"{type(owner).__name__} saves the hyperparameter {name!r}, a {type(value).__name__}, so its "
                f"checkpoints would not load with weights_only=True. Write save_hyperparameters(ignore=[{name!r}])."
            ) from None


def check_launcher(trainer: Any) -> None:
    """Refuse a sweep whose ranks would each start it again, or each choose other settings."""
    if is_sweep() and reruns_script(trainer):
        raise ValueError("With this strategy every rank would run the whole sweep. Add trainer.strategy=ddp_spawn.")
    is_started_outside = trainer.world_size > 1 and trainer.strategy.cluster_environment.creates_processes_externally
    if sweep_direction() and is_started_outside:
        raise ValueError("Each rank would search by itself. Start one process, with trainer.strategy=ddp_spawn.")
