"""The callback that fits the bins before training."""

from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from lightning_coral.callbacks.discovery import find_heads, find_losses
from lightning_coral.callbacks.epoch import WarmupEpoch, has_transfer_hooks, transfer
from lightning_coral.callbacks.figures import target_histogram
from lightning_coral.callbacks.ranks import together
from lightning_coral.callbacks.reporting import log_picture, warn_of_half_precision
from lightning_coral.callbacks.selectors import Selector, select
from lightning_coral.callbacks.targets import TargetCollector
from lightning_coral.files import StrPath
from lightning_coral.ordinal import RriOrdinalBinner
from lightning_coral.ordinal.fit_data import finite_chunk
from lightning_coral.ordinal.head import is_untrained


class BinnerWarmup(Callback):
    """Fit the binner of the module's ordinal loss in one pass over the training targets, before the sanity check.

    An untrained `CoralHead` then starts from the class priors. The pass takes no optimizer step, counts as no epoch
    and leaves the order of the training batches alone. If the binner is already fitted, nothing happens.

    Args:
        target: Selects the raw targets in a batch: a key, an index, a dotted path or a callable.
        mask: Selects a mask of the targets' shape, false where a target is invalid.
        loss: Selects the loss in the module, where it has several.
        head: Selects the loss's head, where several losses have the same number of classes.
        dataloader: Read this instead of the training data: a tensor of targets, an iterable of such tensors or of
            batches, a function that returns one, or a path from the Trainer to one ("datamodule.train_targets").
        max_batches: Read at most this many batches.
        fit_data_path: Keep the targets in this file, so that an interrupted warm-up resumes.
        save_path: Also write the fitted binner to this JSON file. An existing file is not replaced.
    """

    def __init__(
        self,
        target: Selector = 1,
        mask: Selector | None = None,
        *,
        loss: Selector | None = None,
        head: Selector | None = None,
        dataloader: Any = None,
        max_batches: int | None = None,
        fit_data_path: StrPath | None = None,
        save_path: StrPath | None = None,
    ) -> None:
        if max_batches is not None and (not isinstance(max_batches, int) or max_batches < 1):
            raise ValueError(f"`max_batches` must be an integer of at least 1, or None for all, got {max_batches!r}.")
        self.target, self.mask, self.loss, self.head = target, mask, loss, head
        self.dataloader, self.max_batches = dataloader, max_batches
        self.fit_data_path, self.save_path = fit_data_path, save_path

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # The Tuner puts its callbacks first, and they train in their `on_fit_start`.
        trainer.callbacks = sorted(trainer.callbacks, key=lambda callback: not isinstance(callback, BinnerWarmup))  # type: ignore[attr-defined]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        losses = find_losses(pl_module, self.loss, "BinnerWarmup")
        warn_of_half_precision(trainer)
        if all(loss.binner.is_fitted for loss in losses.values()):
            return
        if len(losses) > 1:
            raise ValueError(
                f"The module has several ordinal losses: {list(losses)}. "
                f"Give each its own BinnerWarmup(target=..., loss={next(iter(losses))!r})."
            )
        [(name, loss)] = losses.items()
        heads = find_heads(pl_module, loss, self.head, "BinnerWarmup")
        with isolate_rng():
            chunks = self._collect(trainer, pl_module)
            if not any(map(len, chunks)):
                raise ValueError(
                    f"BinnerWarmup found no valid, finite target in {len(chunks)} batches with target={self.target!r} "
                    f"and mask={self.mask!r}. The mask must be true where a target is valid."
                )
            binner = RriOrdinalBinner.fit_from_iterable(chunks, num_classes=loss.num_classes)
            for module in (pl_module, *_averaged_copies(trainer)):
                _install(module, binner, name, heads)
            together(trainer, partial(self._report, trainer, binner, chunks, name))

    def _collect(self, trainer: Trainer, module: LightningModule) -> list[Tensor]:
        collectors: list[TargetCollector] = []

        def prepare() -> None:
            epoch = WarmupEpoch(trainer, self._given_data(trainer), self.max_batches)
            collectors.append(TargetCollector(trainer, epoch, partial(self._targets, trainer, epoch.is_training_data)))

        # A transfer hook may run part of the model, and its batch norms must not count the warm-up.
        buffers = [(buffer, buffer.clone()) for buffer in module.buffers()] if has_transfer_hooks(trainer) else []
        with torch.no_grad():
            together(trainer, prepare)
            chunks = collectors[0].collect(None if trainer.fast_dev_run else self.fit_data_path)  # type: ignore[attr-defined]
            for buffer, saved in buffers:
                buffer.copy_(saved)
        return chunks

    def _given_data(self, trainer: Trainer) -> Any:
        given = self.dataloader
        if isinstance(given, str):
            given = select(trainer, given, "BinnerWarmup's dataloader")
        if callable(given) and not hasattr(given, "__iter__"):
            given = given()
        return [given] if isinstance(given, Tensor | np.ndarray) else given

    def _targets(self, trainer: Trainer, is_training_data: bool, batch: Any) -> Tensor:
        if not is_training_data and isinstance(batch, Tensor | np.ndarray | np.number | int | float):
            return finite_chunk(torch.as_tensor(batch))
        if has_transfer_hooks(trainer):
            batch = transfer(trainer, batch)
        target = _select_tensor(batch, self.target, "target")
        if self.mask is None:
            return finite_chunk(target)
        mask = _select_tensor(batch, self.mask, "mask")
        if mask.shape != target.shape:
            raise ValueError(
                f"BinnerWarmup's mask={self.mask!r} has shape {list(mask.shape)}, but target={self.target!r} has "
                f"{list(target.shape)}. Select one mask entry per target."
            )
        return finite_chunk(target[mask.bool()])

    def _report(self, trainer: Trainer, binner: RriOrdinalBinner, chunks: list[Tensor], loss_name: str) -> None:
        if not trainer.is_global_zero or trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        if self.save_path is not None:
            binner.save(self.save_path)
        prefix = "warmup" if self.loss is None else f"warmup/{loss_name}"
        counts = {f"{prefix}/class_count_{k:02d}": n for k, n in enumerate(binner.to_dict()["bin_counts"])}
        for logger in trainer.loggers:
            logger.log_metrics(counts, step=trainer.global_step)
        log_picture(trainer, f"{prefix}/targets", lambda: target_histogram(torch.cat(chunks).numpy(), binner))


def _select_tensor(batch: Any, selector: Selector, role: str) -> Tensor:
    found = select(batch, selector, f"BinnerWarmup's {role}")
    try:
        return torch.as_tensor(found).cpu()
    except (TypeError, ValueError, RuntimeError):
        inside = f" with the keys {list(found.keys())}" if hasattr(found, "keys") else ""
        raise ValueError(
            f"BinnerWarmup's {role}={selector!r} selects a {type(found).__name__}{inside}. Select a tensor."
        ) from None


def _averaged_copies(trainer: Trainer) -> list[nn.Module]:
    """Weight-averaging callbacks copy the module in `setup`, before the fit, and write the copy to checkpoints."""
    copies = [getattr(callback, "_average_model", None) for callback in trainer.callbacks]  # type: ignore[attr-defined]
    averaged = torch.optim.swa_utils.AveragedModel
    return [copy.module if isinstance(copy, averaged) else copy for copy in copies if copy is not None]


def _install(module: Any, binner: RriOrdinalBinner, loss_name: str, head_names: list[str]) -> None:
    module.get_submodule(loss_name).binner = binner
    for head in map(module.get_submodule, head_names):
        if is_untrained(head):
            head.init_from_priors(binner.class_priors())
