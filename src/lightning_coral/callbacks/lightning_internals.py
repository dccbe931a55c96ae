"""Every private name of Lightning's that this library uses. Each function has a test that fails if it changes.

Classes are recognised by name, because `lightning.pytorch` and `pytorch_lightning` each have their own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch.utils._pytree import tree_unflatten

_TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


def is_a(instance: object, class_name: str) -> bool:
    """Whether `instance` is of the class with that name, which needs no import and suits both packages."""
    return any(base.__name__ == class_name for base in type(instance).__mro__)


def overrides(instance: object, hook: str) -> bool:
    """Whether the hook is the user's own, and not Lightning's."""
    package = getattr(instance, hook).__module__.partition(".")[0]
    return package not in ("lightning", "pytorch_lightning")


def attached_trainer(module: Any) -> Trainer | None:
    """The Trainer that last ran the module, if any."""
    return module._trainer


def attach_datamodule(trainer: Trainer, datamodule: Any) -> None:
    """Let a Trainer that does not run use the transfer hooks of its module, or of this datamodule."""
    trainer._data_connector.attach_datamodule(trainer.lightning_module, datamodule)


def logged_names(trainer: Trainer) -> set[str]:
    """The names that have been logged in the running stage."""
    return {result.meta.name for result in (trainer._results or {}).values()}


def state_key(callback: Callback, **identity: Any) -> str:
    """The callback's name in checkpoints and profiles, in the form that Lightning's own have."""
    return callback._generate_state_key(**identity)


def training_source(trainer: Trainer) -> Any:
    """What `fit` takes its training data from: the loaders that it was given, the datamodule or the module."""
    return trainer.fit_loop._data_source.instance


def training_loaders(trainer: Trainer) -> Any:
    """The training loaders. `train_dataloader()` may split at random, so if Lightning has called it, that counts."""
    loop = trainer.fit_loop
    return loop._data_source.dataloader() if loop._combined_loader is None else loop._combined_loader


def has_trained(trainer: Trainer) -> bool:
    """Whether this rank has had a training batch."""
    return trainer.fit_loop.total_batch_idx >= 0


def restart_loaders(trainer: Trainer) -> None:
    """Let a resumed run's first epoch start its loaders anew, as every later epoch does."""
    trainer.fit_loop.on_iteration_done()


def unpack_combined_loader(loader: Any) -> tuple[Callable[[list[Any]], Any], str]:
    """A function that nests one batch of each flattened loader as a `CombinedLoader` does, and that loader's mode."""
    return partial(tree_unflatten, treespec=loader._spec), loader._mode


def injects_distributed_sampler(trainer: Trainer) -> bool:
    """The Trainer's `use_distributed_sampler` argument."""
    return trainer._accelerator_connector.use_distributed_sampler


def wrapped_sampler(sampler: Any) -> Any:
    """The user's sampler inside Lightning's distributed wrapper, or None if `sampler` is not that wrapper."""
    return sampler.dataset._sampler if type(sampler).__name__ == "DistributedSamplerWrapper" else None


def has_transfer_hooks(trainer: Trainer) -> bool:
    """Whether the module or the datamodule changes batches on their way to the device."""
    return changes_batches(trainer.lightning_module) or changes_batches(trainer.datamodule)  # type: ignore[attr-defined]


def changes_batches(owner: Any) -> bool:
    """Whether a module or a datamodule, which may be None, has transfer hooks of its own."""
    hooks = [] if owner is None else [getattr(owner, name) for name in _TRANSFER_HOOKS]
    return not all(getattr(hook, "__qualname__", "").startswith("DataHooks.") for hook in hooks)


def transfer_batch(trainer: Trainer, batch: Any) -> Any:
    """Take `batch` the way that it would go to `training_step`."""
    batch = trainer.precision_plugin.convert_input(batch)
    batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=0)
    return trainer.strategy.batch_to_device(batch, dataloader_idx=0)


def count_loaders(trainer: Trainer, stage: str) -> int:
    """How many loaders the running stage goes through in turn. Those that it reads side by side count as one."""
    if stage == "train" or not trainer._evaluation_loop._is_sequential:
        return 1
    return trainer._evaluation_loop.num_dataloaders


def averaged_copies(trainer: Trainer) -> list[torch.nn.Module]:
    """The copies of the module that weight-averaging callbacks make in `setup`, and write to checkpoints."""
    copies = _average_models(trainer)
    averaged = torch.optim.swa_utils.AveragedModel
    return [copy.module if isinstance(copy, averaged) else copy for copy in copies]


def saved_average(trainer: Trainer) -> torch.nn.Module | None:
    """The copy whose weights `WeightAveraging` writes to checkpoints in place of the module's own."""
    copies = _average_models(trainer)
    return next((copy.module for copy in copies if isinstance(copy, torch.optim.swa_utils.AveragedModel)), None)


def _average_models(trainer: Trainer) -> list[torch.nn.Module]:
    copies = [getattr(callback, "_average_model", None) for callback in trainer.callbacks]  # type: ignore[attr-defined]
    return [copy for copy in copies if copy is not None]


def finish_average(trainer: Trainer) -> None:
    """Before an epoch's last validation, let `WeightAveraging` make the update that it would make just after.

    Otherwise it would save weights that were never validated. It makes each epoch's update only once.
    """
    if trainer.state.fn != "fit" or trainer.sanity_checking or not _is_epoch_over(trainer):
        return
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if hasattr(callback, "_latest_update_epoch") and hasattr(callback, "should_update"):
            callback.on_train_epoch_end(trainer, trainer.lightning_module)


def _is_epoch_over(trainer: Trainer) -> bool:
    return trainer.is_last_batch or trainer.global_step == trainer.max_steps


def reruns_script(trainer: Trainer) -> bool:
    """Whether the strategy starts its other ranks by running the whole command again. Under SLURM it starts none."""
    strategy: Any = trainer.strategy
    is_script_launcher = type(strategy.launcher).__name__ == "_SubprocessScriptLauncher"
    return is_script_launcher and not strategy.cluster_environment.creates_processes_externally
