"""Opening what 326ba75 pickled: `save_hyperparameters` puts a binner, a loss or a head into a checkpoint as it is."""

import sys

from lightning_coral.ordinal.bins import binner
from lightning_coral.ordinal.heads import base, coral, mixture

_MOVED = {"binner": binner, "head_base": base, "coral_head": coral, "mixture_head": mixture}


def register_old_modules() -> None:
    """Let pickle find each class where it used to be. The losses are still in `ordinal.losses`."""
    sys.modules.update({f"lightning_coral.ordinal.{name}": module for name, module in _MOVED.items()})
