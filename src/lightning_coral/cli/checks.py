"""What `coral-train` refuses before it trains."""

import io
import pickle
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from lightning_coral.callbacks.lightning_internals import reruns_script
from lightning_coral.cli.instantiate import target_of

_VIEW_SCORER = {"model": ("view_scorer", "ViewScorer"), "data": ("scenes", "SceneData")}


def uses_view_scorer(group: str) -> bool:
    """Whether the config group "model" or "data" holds the view scorer's settings."""
    return HydraConfig.get().runtime.choices.get(group) == _VIEW_SCORER[group][0]


def check_class(config: DictConfig, group: str) -> None:
    """Refuse a "model" or "data" class that would get another class's settings, or the other Lightning's Trainer."""
    bases = {
        (base.__module__.partition(".")[0], base.__name__) for base in getattr(target_of(config, group), "__mro__", ())
    }
    target, our_class, packages = config[group]._target_, _VIEW_SCORER[group][1], {package for package, _ in bases}
    if uses_view_scorer(group) and ("lightning_coral", our_class) not in bases:
        raise ValueError(f"{group}._target_={target} would get {our_class}'s settings. Add experiment=custom.")
    for package in ("lightning.pytorch", "pytorch_lightning"):
        if package.partition(".")[0] in packages and config.lightning_package != package:
            raise ValueError(f"{target} is written with {package}. Set lightning_package={package}.")


def check_hyperparameters(owner: Any) -> None:
    """They go into the checkpoint, which the test must be able to load."""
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
    """Refuse a sweep whose ranks would each start it again."""
    if HydraConfig.get().mode == RunMode.MULTIRUN and reruns_script(trainer):
        raise ValueError("With this strategy every rank would run the whole sweep. Add trainer.strategy=ddp_spawn.")
