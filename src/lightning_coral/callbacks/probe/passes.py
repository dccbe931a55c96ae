"""Running a module's own steps over a loader, outside of any Trainer's loop, and without a trace in the module."""

import copy
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import lightning.pytorch
import pytorch_lightning
import torch
from lightning.fabric.utilities.rank_zero import rank_zero_only
from lightning.pytorch.utilities.seed import isolate_rng

from lightning_coral.callbacks.lightning_internals import attach_datamodule, attached_trainer, overrides, transfer_batch
from lightning_coral.callbacks.selectors import describe_contents
from lightning_coral.callbacks.warmup.isolation import copy_module, isolate_generators

_PRECISIONS = {torch.float64: "64-true", torch.bfloat16: "bf16-true", torch.float16: "16-true"}
_STAGES = {"validation": "validating", "test": "testing", "predict": "predicting"}


class Twin:
    """A copy of a module that shares its parameters, so that whatever a step logs, counts or appends stays there.

    Args:
        model: The module.
        datamodule: Its datamodule, whose transfer hooks then run. By default it is that of the module's Trainer.
    """

    def __init__(self, model: Any, datamodule: Any = None) -> None:
        if not isinstance(model, lightning.pytorch.LightningModule | pytorch_lightning.LightningModule):
            raise TypeError(f"{type(model).__name__} is no LightningModule. For a model in plain torch, use fit_probe.")
        self.module = copy_module(model)
        self.module.log = _ignore
        self.module.log_dict = _ignore
        self._trainer = _idle_trainer(self.module)
        self.datamodule = datamodule or getattr(attached_trainer(model), "datamodule", None)
        attach_datamodule(self._trainer, copy.copy(self.datamodule))
        self._stage: str | None = None

    def has_step(self, stage: str) -> bool:
        """Whether the module has a step of its own for "validation", "test" or "predict"."""
        return overrides(type(self.module), f"{stage}_step")

    def batches(self, loader: Any) -> Iterator[Any]:
        """The loader's batches as a step gets them."""
        for batch in loader:
            yield transfer_batch(self._trainer, batch)

    def enter(self, stage: str) -> None:
        """Do what a Trainer does before that stage. The hooks at its end may write files, and never run."""
        if stage == self._stage:
            return
        self._stage = stage
        setattr(self._trainer, _STAGES[stage], True)
        for hook in ("model_eval", "start", "epoch_start"):
            getattr(self.module, f"on_{stage}_{hook}")()

    def step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        """Run the step of the stage that was entered, and return its result."""
        if not self.has_step(str(self._stage)):
            return self._forward(batch)
        step = getattr(self.module, f"{self._stage}_step")
        return step(*(batch, batch_idx, dataloader_idx)[: _count_arguments(step)])

    def _forward(self, batch: Any) -> Any:
        """Pass the batch's members on as far as `forward` takes them. Lightning would pass the whole batch."""
        try:
            if isinstance(batch, list | tuple):
                return self.module(*batch[: _count_arguments(self.module.forward)])
            if isinstance(batch, Mapping) and _wants_members(self.module.forward, batch):
                return self.module(**{name: batch[name] for name in _names(self.module.forward) if name in batch})
            return self.module(batch)
        except (TypeError, AttributeError, NotImplementedError) as error:
            raise ValueError(
                f"{type(self.module).__name__} has no `predict_step`, and its `forward` fails on "
                f"{describe_contents(batch)}: {error}. Give it a `predict_step` that predicts for a batch "
                "without a target, or let the loader give what `forward` takes."
            ) from error


@contextmanager
def leaving_no_trace(*owners: Any) -> Iterator[None]:
    """No gradients, no compiled graphs, which would skip new hooks, and all random numbers as before."""
    with torch.no_grad(), isolate_rng(), isolate_generators(*owners), torch.compiler.set_stance("force_eager"):
        yield


def _idle_trainer(module: Any) -> Any:
    """A Trainer that never runs, for steps that look at `self.trainer`."""
    package = lightning.pytorch if isinstance(module, lightning.pytorch.LightningModule) else pytorch_lightning
    tensor = next(module.parameters())
    with ExitStack() as undo:
        undo.callback(setattr, rank_zero_only, "rank", getattr(rank_zero_only, "rank", 0))  # a new Trainer resets it
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.INFO)
        trainer = package.Trainer(
            accelerator=tensor.device.type,
            devices=1,
            strategy=package.strategies.SingleDeviceStrategy(tensor.device),
            precision=_PRECISIONS.get(tensor.dtype, "32-true"),
            barebones=True,
        )
    trainer.strategy.connect(module)
    module.trainer = trainer
    return trainer


def _names(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def _wants_members(forward: Callable[..., Any], batch: Mapping[str, Any]) -> bool:
    """Whether `forward`'s first argument is named after one of the batch's entries."""
    return any(name in batch for name in _names(forward)[:1])


def _count_arguments(step: Callable[..., Any]) -> int:
    parameters = inspect.signature(step).parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return 2
    return sum(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters)


def _ignore(*args: Any, **kwargs: Any) -> None:
    return None
