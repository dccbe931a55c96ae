"""Objects from the config, with messages that list what there is to choose from."""

import inspect
import sys
from collections.abc import Iterable
from typing import Any

from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf

from lightning_coral.cli.extension import Extension
from lightning_coral.cli.results import run_folder
from lightning_coral.cli.resuming.callback import Resume
from lightning_coral.cli.run_callbacks import FailOnDivergence, FailOnSigterm
from lightning_coral.cli.scores import BestEpochScore, ScoreWriter, is_monitored


def build_trainer(config: DictConfig, extensions: Iterable[Extension] = (), **overrides: Any) -> Any:
    """The Trainer, with the callbacks under `callbacks`, the extensions' and the commands' own."""
    callbacks = build_each(config, "callbacks")
    callbacks += instantiate(config.trainer.get("callbacks") or [], _convert_="all")
    callbacks += [callback for extension in extensions for callback in extension.callbacks()]
    if config.callbacks.get("best_epoch"):
        callbacks.append(BestEpochScore())
    # The first `ModelCheckpoint` gives the run its checkpoint, and those after it store what it has just chosen.
    callbacks.sort(key=lambda callback: hasattr(callback, "best_model_path") and not is_monitored(callback))
    callbacks += [FailOnDivergence(), Resume(run_folder(), config), ScoreWriter(run_folder()), FailOnSigterm()]
    return build(config, "trainer", callbacks=callbacks, **overrides)


def build_each(config: DictConfig, group: str) -> list[Any]:
    """The objects under `config.<group>`. One that is null is left out."""
    nodes = config.get(group) or {}
    return [build(config, f"{group}.{name}") for name, node in nodes.items() if node is not None]


def build(config: DictConfig, key: str, **overrides: Any) -> Any:
    """Instantiate `config.<key>` with plain lists and dicts, which `weights_only=True` can load from a checkpoint."""
    node = OmegaConf.select(config, key)
    if missing := sorted(OmegaConf.missing_keys(node)):
        raise ValueError(f"Give a value for {', '.join(missing)}.")
    _check_arguments(config, key)
    return instantiate(node, _convert_="all", **overrides)


def _check_arguments(config: DictConfig, key: str) -> None:
    """Refuse an argument that `config.<key>`, or an object among its arguments, does not take."""
    node = OmegaConf.select(config, key)
    parameters = inspect.signature(target_of(config, key)).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name, value in node.items():
        if name not in parameters and not name.startswith("_") and not takes_any:
            raise ValueError(f"{key}: {node._target_} has no argument {name!r}. It takes {list(parameters)}.")
        if isinstance(value, DictConfig) and str(value.get("_target_")).startswith("lightning_coral."):
            _check_arguments(config, f"{key}.{name}")


def target_of(config: DictConfig, key: str) -> Any:
    """The class or function that `config.<key>._target_` names."""
    path = OmegaConf.select(config, f"{key}._target_")
    if path is None:
        raise ValueError(f"Give a value for {key}._target_: the import path of a class, such as my_package.MyClass.")
    try:
        return get_object(path)
    except (ImportError, ValueError) as error:
        module, _, name = path.rpartition(".")
        if module in sys.modules:
            found = [name for name, value in vars(sys.modules[module]).items() if inspect.isclass(value)]
            raise ValueError(f"{key}._target_: {module} has no {name!r}. Its classes are {found}.") from None
        raise ValueError(
            f"{key}._target_={path} cannot be imported: {error.__cause__ or error}. Run the command from the folder "
            "that holds the module, or add that folder to PYTHONPATH."
        ) from None
