"""Reading the view scorer's checkpoints."""

import inspect
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from lightning_coral.archives import check_archive
from lightning_coral.migrations.view_scorer import upgrade_checkpoint
from lightning_coral.nbv.scorer.network import FORMAT_VERSION, ViewNetwork, class_name


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The contents of a view scorer's checkpoint, or an error that says why the file is none."""
    try:
        check_archive(path)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, cut off or is no checkpoint. Copy it again, or give a .ckpt file from coral-train."
        ) from error
    version = checkpoint.get("view_scorer_format") if isinstance(checkpoint, dict) else None
    if version is None:
        raise ValueError(f"{path} is not a view scorer's checkpoint. Load other modules with `load_from_checkpoint`.")
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}. Upgrade lightning-coral to read it.")
    return upgrade_checkpoint(checkpoint)


def restore_scorer(checkpoint: dict[str, Any], network: type[ViewNetwork] | None = None) -> ViewNetwork:
    """The network in a checkpoint that has been read already, as the class `network` or else as the one it names."""
    network = network or _stored_class(checkpoint)
    stored = checkpoint.get("hyper_parameters", {})
    parameters = inspect.signature(network).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    scorer = network(**{key: x for key, x in stored.items() if key in parameters or (takes_all and key[0] != "_")})
    try:
        scorer.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        raise ValueError(
            f"The checkpoint's weights do not fit {class_name(network)}. Use the code that trained it, which must call "
            f"`save_hyperparameters()`. {error}"
        ) from None
    return scorer


def trained_layout(checkpoint: dict[str, Any]) -> str:
    """Whether the scorer was trained on the "object" or the "room" layout."""
    return checkpoint.get("datamodule_hyper_parameters", {}).get("rig", {}).get("layout", "object")


def trained_captures(checkpoint: dict[str, Any]) -> int | None:
    """The most captures that a training state held, if that was set."""
    return max(checkpoint.get("datamodule_hyper_parameters", {}).get("train_captures") or [None])


def _stored_class(checkpoint: dict[str, Any]) -> type[ViewNetwork]:
    """It must have been imported, because a file imports nothing."""
    name = checkpoint["view_scorer_class"]
    classes = {class_name(network): network for network in _subclasses(ViewNetwork)}
    if name not in classes:
        raise ValueError(
            f"The checkpoint holds a {name}. Import that class before loading it or, with coral-eval, add "
            f"model._target_={name}."
        )
    return classes[name]


def _subclasses(base: type[ViewNetwork]) -> Iterator[type[ViewNetwork]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
