"""The callback that fits the bins before training."""

from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from lightning_coral.callbacks.collector import TargetCollector
from lightning_coral.callbacks.discovery import find_heads, find_losses
from lightning_coral.callbacks.epoch import WarmupEpoch, choose_loaders, has_transfer_hooks
from lightning_coral.callbacks.extractor import TargetExtractor
from lightning_coral.callbacks.figures import target_histogram
from lightning_coral.callbacks.hooks import skip_idle_hooks
from lightning_coral.callbacks.ranks import gather, together
from lightning_coral.callbacks.reporting import log_picture, warn_of_half_precision
from lightning_coral.callbacks.selectors import Selector, spelling
from lightning_coral.callbacks.target_check import TargetCheck
from lightning_coral.callbacks.traces import ONE_SHOT, isolate_buffers, isolate_generators
from lightning_coral.files import StrPath
from lightning_coral.ordinal import RriOrdinalBinner
from lightning_coral.ordinal.head import is_untrained

# The binners that a `fast_dev_run` fitted on its one batch, with the heads it started. The next fit redoes both.
_REHEARSALS: WeakKeyDictionary[RriOrdinalBinner, list[str]] = WeakKeyDictionary()


class BinnerWarmup(Callback):
    """Fit the binner of the module's ordinal loss in one pass over the training targets, before the sanity check.

    An untrained `CoralHead` then starts from the class priors. The pass takes no optimizer step, counts as no epoch
    and leaves the order of the training batches alone. If the binner is already fitted, nothing happens.

    Args:
        target: Selects the raw targets in a batch: a key, an index, a dotted path or a callable.
        mask: Selects a mask, one entry per target or per row of targets, that is false where they are invalid.
        loss: Selects the loss in the module, where it has several.
        head: Selects the loss's head, where several losses have the same number of classes and names do not tell.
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
        self._check: TargetCheck | None = None

    @property
    def state_key(self) -> str:
        return self._generate_state_key(target=spelling(self.target), loss=self.loss)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        skip_idle_hooks(trainer, self)
        # The Tuner puts its callbacks first, and they train in their `on_fit_start`.
        trainer.callbacks = sorted(trainer.callbacks, key=lambda callback: not isinstance(callback, BinnerWarmup))  # type: ignore[attr-defined]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        warn_of_half_precision(trainer)
        if (name := self._loss_to_fit(trainer, pl_module)) is None:
            return
        loss: Any = pl_module.get_submodule(name)
        heads = [
            head
            for head, module in find_heads(pl_module, name, self.head).items()
            if is_untrained(module) or head in _REHEARSALS.get(loss.binner, ())
        ]
        with isolate_rng():
            chunks = self._collect(trainer, pl_module)
            binner = RriOrdinalBinner.fit_from_iterable(chunks, num_classes=loss.num_classes)
            for module in (pl_module, *_averaged_copies(trainer)):
                _install(module, binner, name, heads)
            if trainer.fast_dev_run:  # type: ignore[attr-defined]
                _REHEARSALS[binner] = heads
            with together(trainer):
                self._report(trainer, binner, chunks, name)
        kept_all_targets = self.mask is None and self.dataloader is None and not callable(self.target)
        self._check = TargetCheck(loss, chunks, kept_all_targets=kept_all_targets)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if self._check is not None and self._check.has_enough:
            self._check.conclude()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._check is None:
            return
        if all(gather(trainer, trainer.fit_loop.total_batch_idx < 0)):
            raise ValueError(ONE_SHOT.format("the first epoch had no batches"))
        self._check.conclude()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._check is not None:
            self._check.close()
        self._check = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def _loss_to_fit(self, trainer: Trainer, module: LightningModule) -> str | None:
        with together(trainer):
            losses = find_losses(module, self.loss, "BinnerWarmup")
        fitted = gather(trainer, all(x.binner.is_fitted and x.binner not in _REHEARSALS for x in losses.values()))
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

    def _collect(self, trainer: Trainer, module: LightningModule) -> list[Tensor]:
        with torch.no_grad(), ExitStack() as isolation:
            with together(trainer):
                isolation.enter_context(isolate_generators(module, trainer.datamodule))  # type: ignore[attr-defined]
                if has_transfer_hooks(trainer):  # they may run part of the model
                    isolation.enter_context(isolate_buffers(module))
                # Before the epoch reseeds: `train_dataloader()` may split at random, as it will for training.
                loaders, is_training_data = choose_loaders(trainer, self.dataloader)
                isolation.enter_context(isolate_generators(loaders))
                epoch = WarmupEpoch(trainer, loaders, self.max_batches, is_training_data=is_training_data)
            extract = TargetExtractor(trainer, self.target, self.mask, is_training_data=is_training_data)
            path = None if trainer.fast_dev_run else self.fit_data_path  # type: ignore[attr-defined]
            chunks = TargetCollector(trainer, epoch, extract).collect(path)
        if not any(map(len, chunks)):
            raise ValueError(
                f"BinnerWarmup found no valid, finite target in {len(chunks)} batches with {extract}. "
                "Check the data, and that the mask is true where a target is valid."
            )
        return chunks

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


def _averaged_copies(trainer: Trainer) -> list[nn.Module]:
    """Weight-averaging callbacks copy the module in `setup`, before the fit, and write the copy to checkpoints."""
    copies = [getattr(callback, "_average_model", None) for callback in trainer.callbacks]  # type: ignore[attr-defined]
    averaged = torch.optim.swa_utils.AveragedModel
    return [copy.module if isinstance(copy, averaged) else copy for copy in copies if copy is not None]


def _install(module: Any, binner: RriOrdinalBinner, loss_name: str, head_names: list[str]) -> None:
    module.get_submodule(loss_name).binner = binner
    for head in map(module.get_submodule, head_names):
        head.init_from_priors(binner.class_priors())
