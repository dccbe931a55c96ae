"""The callback that fits the bins before training."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from lightning_coral.callbacks.base import Callback
from lightning_coral.callbacks.discovery import find_heads, find_losses, is_started
from lightning_coral.callbacks.lightning_internals import has_trained, has_transfer_hooks, state_key
from lightning_coral.callbacks.logging import log_figure, log_histogram
from lightning_coral.callbacks.plots import plot_targets
from lightning_coral.callbacks.ranks import fail_on_all_ranks, gather
from lightning_coral.callbacks.selectors import Selector, SelectorOrConstant, format_selector
from lightning_coral.callbacks.warmup.bin_checks import warn_of_coarse_classes
from lightning_coral.callbacks.warmup.collector import TargetCollector
from lightning_coral.callbacks.warmup.epoch import WarmupEpoch, choose_loaders
from lightning_coral.callbacks.warmup.extractor import TargetExtractor
from lightning_coral.callbacks.warmup.isolation import READ_ONCE_ERROR, isolate_buffers, isolate_generators
from lightning_coral.callbacks.warmup.sharding import (
    refuse_deepspeed,
    training_stage,
)
from lightning_coral.callbacks.warmup.starting import start_module
from lightning_coral.callbacks.warmup.target_check import TargetCheck
from lightning_coral.files import StrPath
from lightning_coral.ordinal import OrdinalLoss
from lightning_coral.ordinal.losses.fitting import Standardised

# Set on the binner that a `fast_dev_run` fitted on its one batch: the heads that it started. The next fit redoes both.
_DRY_RUN = "_dry_run_heads"


class BinnerWarmup(Callback):
    """Fit the binner of the module's ordinal loss in one pass over the training targets, before the sanity check.

    The loss's `bins` or `classes` say how the bins are chosen. Its head then starts from them, unless it `is_started`.
    A head is any module with an `init_from_binner(binner)` method. The pass takes no optimizer step, counts as no epoch
    and leaves the order of the training batches alone. A binner that is already fitted stays. In both cases, the
    first epoch ends in an error if the loss was trained on other targets than the bins were fitted on.

    Args:
        target: Selects the raw targets in a batch: a key, an index, a dotted path or a callable.
        mask: Selects a mask, one entry per target or per row of targets, that is false where they are invalid.
        offset: Selects the offsets that the loss is called with. A tensor or a float is the same for every batch.
        scale: Selects the scales in the same way. The bins then cut `(target - offset) / scale`.
        refit: Whether to fit new bins even if the loss has some, and to start its head again, as fine-tuning on another
            target needs. A run that is resumed from its own checkpoint keeps the new bins.
        loss: Selects the loss in the module, where it has several.
        head: Selects the loss's head, where several losses have the same number of classes and names do not tell.
        dataloader: Read this instead of the training data: a tensor of targets, an iterable of such tensors or of
            batches, a function that returns one, or a path from the Trainer to one ("datamodule.train_targets").
        max_batches: Read at most this many batches.
        fit_data_path: Keep the targets in this file, so that an interrupted warm-up resumes.
        save_path: Also write the fitted binner to this JSON file. An existing file is not replaced.

    >>> callbacks = [BinnerWarmup(target="price", mask="is_sold")]  # for batches that are dicts with these keys
    """

    def __init__(
        self,
        target: Selector = 1,
        mask: Selector | None = None,
        *,
        offset: SelectorOrConstant | None = None,
        scale: SelectorOrConstant | None = None,
        refit: bool = False,
        loss: Selector | None = None,
        head: Selector | None = None,
        dataloader: Any = None,
        max_batches: int | None = None,
        fit_data_path: StrPath | None = None,
        save_path: StrPath | None = None,
    ) -> None:
        if max_batches is not None and (not isinstance(max_batches, int) or max_batches < 1):
            raise ValueError(f"`max_batches` must be an integer of at least 1, or None for all, got {max_batches!r}.")
        self.target = target
        self.mask = mask
        self.loss = loss
        self.head = head
        self.dataloader = dataloader
        self.max_batches = max_batches
        self.fit_data_path = fit_data_path
        self.save_path = save_path
        self.offset = offset
        self.scale = scale
        self.refit = refit
        self._checks: list[TargetCheck] = []
        self._has_read_data = False
        self._awaits_checkpoint = False
        self._has_refitted = False

    @property
    def state_key(self) -> str:
        return state_key(self, target=format_selector(self.target), loss=self.loss)

    def state_dict(self) -> dict[str, Any]:
        return {"has_refitted": True} if self._has_refitted else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._has_refitted = state_dict["has_refitted"]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and not trainer.global_step:  # a new run, unless a checkpoint says otherwise
            self._has_refitted = False
        # Strategies that shard restore a checkpoint only after `on_fit_start`, and it may bring the bins.
        self._awaits_checkpoint = trainer.strategy.restore_checkpoint_after_setup
        # The Tuner puts its callbacks first, and they train in their `on_fit_start`.
        trainer.callbacks = sorted(trainer.callbacks, key=lambda callback: not isinstance(callback, BinnerWarmup))  # type: ignore[attr-defined]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._awaits_checkpoint:
            self._warm_up(trainer, pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._awaits_checkpoint:
            return
        self._awaits_checkpoint = False
        if trainer.state.fn == "fit":
            with training_stage(trainer):
                self._warm_up(trainer, pl_module)

    # Whichever comes first, once a checkpoint would have been restored.
    on_sanity_check_start = on_validation_start = on_test_start = on_predict_start = on_train_start

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._has_read_data and not any(gather(trainer, has_trained(trainer))):
            raise ValueError(READ_ONCE_ERROR.format("the first epoch had no batches"))
        for check in self._checks:
            check.finish(trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for check in self._checks:
            check.close()
        self._checks = []
        self._has_read_data = False

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def _warm_up(self, trainer: Trainer, pl_module: LightningModule) -> None:
        name = self._loss_to_fit(trainer, pl_module)
        if name is not None:
            self._fit(trainer, pl_module, name)
            self._has_read_data = True

        has_no_filter = self.mask is None and self.dataloader is None and not callable(self.target)
        has_fitted_all = name is not None and has_no_filter
        for name, loss in find_losses(pl_module, self.loss, "BinnerWarmup").items():
            self._checks.append(TargetCheck(name, loss, trainer.strategy.root_device, has_fitted_all=has_fitted_all))

    def _fit(self, trainer: Trainer, pl_module: LightningModule, name: str) -> None:
        loss: Any = pl_module.get_submodule(name)
        heads = [
            head
            for head, module in find_heads(pl_module, name, self.head).items()
            if self.refit or not is_started(module) or head in getattr(loss.binner, _DRY_RUN, ())
        ]
        refuse_deepspeed(trainer, heads)
        with isolate_rng():
            units = {"offset": self.offset, "scale": self.scale}
            units = {keyword: selector for keyword, selector in units.items() if selector is not None}
            chunks, notes = self._collect(trainer, pl_module, loss, units)
            targets = Standardised(chunks, tuple(units), notes["whole"], notes["n_unusable"]) if units else chunks
            binner = loss.fit_binner(targets)
            self._has_refitted = self.refit
            if trainer.fast_dev_run:  # type: ignore[attr-defined]
                setattr(binner, _DRY_RUN, heads)
            start_module(trainer, binner, name, heads)
            with fail_on_all_ranks(trainer):
                self._report(trainer, loss, chunks, name)

    def _loss_to_fit(self, trainer: Trainer, module: LightningModule) -> str | None:
        with fail_on_all_ranks(trainer):
            losses = find_losses(module, self.loss, "BinnerWarmup")
        binners = [loss.binner for loss in losses.values()]
        must_refit = self.refit and not self._has_refitted
        has_bins = all(binner.is_fitted and not hasattr(binner, _DRY_RUN) for binner in binners)
        fitted = gather(trainer, has_bins and not must_refit)
        if all(fitted):
            return None
        if any(fitted):
            raise ValueError(f"Only some ranks have a fitted binner: {fitted}. Give it to all of them, or to none.")
        name, *others = losses
        if others:
            raise ValueError(
                f"The module has several ordinal losses: {list(losses)}. "
                f"Give each its own BinnerWarmup(target=..., loss={name!r})."
            )
        return name

    def _collect(
        self, trainer: Trainer, module: LightningModule, loss: OrdinalLoss, units: dict[str, Any]
    ) -> tuple[list[Tensor], dict[str, Any]]:
        with torch.no_grad(), ExitStack() as isolation:
            with fail_on_all_ranks(trainer):
                isolation.enter_context(isolate_generators(module, trainer.datamodule))  # type: ignore[attr-defined]
                if has_transfer_hooks(trainer):  # they may run part of the model
                    isolation.enter_context(isolate_buffers(module))
                # Before the epoch reseeds: `train_dataloader()` may split at random, as it will for training.
                loaders, is_training_data = choose_loaders(trainer, self.dataloader)
                isolation.enter_context(isolate_generators(loaders))
                epoch = WarmupEpoch(trainer, loaders, self.max_batches, is_training_data=is_training_data)
            extract = TargetExtractor(
                trainer, self.target, self.mask, units, loss.bounds, is_training_data=is_training_data
            )
            path = None if trainer.fast_dev_run else self.fit_data_path  # type: ignore[attr-defined]
            chunks, notes = TargetCollector(trainer, epoch, extract).collect(path)
            with fail_on_all_ranks(trainer):
                extract.columns.check()
        if not any(map(len, chunks)):
            raise ValueError(
                f"BinnerWarmup found no valid, finite target in {len(chunks)} batches with {extract}. "
                "Check the data, that the mask is true where a target is valid, and that any scale is positive."
            )
        return chunks, notes

    def _report(self, trainer: Trainer, loss: OrdinalLoss, chunks: list[Tensor], loss_name: str) -> None:
        if not trainer.is_global_zero or trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        binner = loss.binner
        warn_of_coarse_classes(binner, loss.bins)
        if self.save_path is not None:
            binner.save(self.save_path)
        prefix = "warmup" if self.loss is None else f"warmup/{loss_name}"
        log_histogram(trainer, f"{prefix}/class_counts", np.array(binner.to_dict()["bin_counts"]))
        log_figure(trainer, f"{prefix}/targets", lambda: plot_targets(torch.cat(chunks).numpy(), binner))
