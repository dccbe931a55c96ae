"""Finding the classes that earlier releases pickled: `save_hyperparameters` puts whole objects into a checkpoint."""

import sys
from importlib import import_module
from typing import Any

from lightning_coral.migrations.heads import Stage

_PACKAGE = "lightning_coral.ordinal"
_MOVED = {
    "binner": "bins.binner",
    "head_base": "heads.base",
    "coral_head": "heads.coral",
    "mixture_head": "heads.mixture",
}


def register_old_names() -> None:
    """Let pickle find each class where it used to be, and stand-ins for two that a392d76's heads held."""
    for old, new in _MOVED.items():
        sys.modules[f"{_PACKAGE}.{old}"] = import_module(f"{_PACKAGE}.{new}")
    vars(import_module(f"{_PACKAGE}.heads.base")).update(Stage=Stage, _Copies=_ignore)


def _ignore(*arguments: Any) -> None:
    return None
