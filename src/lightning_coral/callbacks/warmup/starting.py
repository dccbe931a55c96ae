"""Giving the fitted bins to the loss, and starting its heads from them, in the module and in its copies."""

import inspect
from typing import Any

from lightning.pytorch import Trainer
from torch import nn

from lightning_coral.callbacks.discovery import ordinal_losses
from lightning_coral.callbacks.lightning_internals import averaged_copies
from lightning_coral.callbacks.warmup.sharding import whole_parameters
from lightning_coral.ordinal import RriOrdinalBinner


def start_module(trainer: Trainer, binner: RriOrdinalBinner, loss_name: str, head_names: list[str]) -> None:
    """Start the Trainer's module, and the copies that will follow its weights."""
    trained = trainer.lightning_module
    modules: list[Any] = [trained, *averaged_copies(trainer), *_unfitted_copies(trainer, loss_name)]
    for module in dict.fromkeys(modules):
        module.get_submodule(loss_name).binner = binner
        for name in head_names:
            head = module.get_submodule(name)
            options = {}
            if "learning_rate" in inspect.signature(head.init_from_binner).parameters:
                options["learning_rate"] = _highest_rate(trainer, trained.get_submodule(name))
            with whole_parameters(trainer, head):
                head.init_from_binner(binner, **options)


def _unfitted_copies(trainer: Trainer, loss_name: str) -> list[nn.Module]:
    """The copies of the module that callbacks hold, such as a user's own moving average, but no trained teacher."""
    held = [value for callback in trainer.callbacks for value in vars(callback).values()]  # type: ignore[attr-defined]
    modules = [part for value in held if isinstance(value, nn.Module) for part in (value, *value.children())]
    copies = [module for module in modules if type(module) is type(trainer.lightning_module)]
    return [copy for copy in copies if (loss := ordinal_losses(copy).get(loss_name)) and not loss.binner.is_fitted]


def _highest_rate(trainer: Trainer, head: nn.Module) -> float | None:
    """The head's learning rate at its peak, which a scheduler that warms up keeps under another name."""
    own = set(head.parameters())
    groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
    groups = [group for group in groups if own.intersection(group["params"])]
    rates = [float(group.get(name) or 0) for group in groups for name in ("lr", "initial_lr", "max_lr")]
    return max(rates, default=0) or None
