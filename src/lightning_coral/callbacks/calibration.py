"""The callback that calibrates prediction intervals on the validation targets."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch.utils._pytree import tree_leaves
from torch.utils.data import DistributedSampler

from lightning_coral.callbacks.base import Callback
from lightning_coral.callbacks.discovery import find_losses
from lightning_coral.callbacks.lightning_internals import averaged_copies, count_loaders, finish_average, state_key
from lightning_coral.callbacks.loss_calls import CallRecorder, EpochBudget, LossCall
from lightning_coral.callbacks.ranks import gather
from lightning_coral.callbacks.sampling import Reservoir
from lightning_coral.callbacks.selectors import Selector
from lightning_coral.ordinal import OrdinalLoss
from lightning_coral.ordinal.distribution.calibration import Calibration
from lightning_coral.ordinal.distribution.conformal import fit_calibration
from lightning_coral.ordinal.distribution.prediction import score_targets
from lightning_coral.ordinal.distribution.scores import Scores
from lightning_coral.ordinal.rows import check_rows


class IntervalCalibration(Callback):
    """Calibrate the predicted distributions on each validation, by split conformal prediction.

    Afterwards the intervals hold the stated share of new targets on average, if those come from the same distribution
    as the validation's. `validation_step` must call the loss, and all the keywords of that call count. The calibration
    is part of the loss's `state_dict`. It is dropped when training goes on, so a checkpoint never holds that of other
    weights.

    Its memory does not grow with the number of targets. Beyond 131,072 targets in a call (fewer with more than 64
    classes) or 1,048,576 in a validation, it calibrates on a random sample of them.

    Args:
        loss: Selects the loss in the module. By default all are calibrated.

    >>> callbacks = [IntervalCalibration()]
    """

    def __init__(self, *, loss: Selector | None = None) -> None:
        self.loss = loss
        self._recorders: dict[str, CallRecorder] = {}
        self._scores: dict[str, _Scores] = {}

    @property
    def state_key(self) -> str:
        return state_key(self, loss=self.loss)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for name, loss in find_losses(pl_module, self.loss, "IntervalCalibration").items():
            if name not in self._recorders:
                self._recorders[name] = CallRecorder(loss)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        for name, recorder in self._recorders.items():
            if recorder.loss.calibration is not None:
                _set_calibration(trainer, name, None)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_fit_start(trainer, pl_module)
        finish_average(trainer)
        self._scores = {name: _Scores(recorder.loss) for name, recorder in self._recorders.items()}

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not trainer.sanity_checking:
            for recorder in self._recorders.values():
                recorder.start(batch_idx)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        size_with_padding = _padded_batch_size(trainer, batch_idx, dataloader_idx)
        for name, recorder in self._recorders.items():
            for call in recorder.stop():
                self._scores[name].add(call, is_padded=call.shape[:1] == (size_with_padding,))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        for name, own in self._scores.items():
            first, *others = gather(trainer, own.reservoir)
            *columns, weight, counts = first.merge(others).columns()
            scores = Scores._make([*columns, weight * counts])  # in a very long epoch, a row stands for several
            is_usable = np.isfinite(scores.at).any() or np.isfinite(scores.below).any()  # or the model has diverged
            _set_calibration(trainer, name, fit_calibration(scores, own.loss.num_groups) if is_usable else None)
            if not len(scores.at):
                warnings.warn(
                    f"IntervalCalibration saw no valid target for {name!r}. Call the loss in `validation_step`.",
                    stacklevel=2,
                )
        self._scores = {}

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if any(hasattr(callback, "transfer_weights") for callback in trainer.callbacks):  # type: ignore[attr-defined]
            for name in self._recorders:  # `StochasticWeightAveraging` now swaps in weights that were never validated
                _set_calibration(trainer, name, None)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for recorder in self._recorders.values():
            recorder.close()
        self._recorders = {}
        self._scores = {}

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")


class _Scores:
    """The conformal scores of one loss in one validation."""

    def __init__(self, loss: OrdinalLoss) -> None:
        self.loss = loss
        self.reservoir = Reservoir(len(Scores._fields))
        self._budget = EpochBudget()

    def add(self, call: LossCall, *, is_padded: bool) -> None:
        """Add the scores of a call's valid targets. If it `is_padded`, those of its last sample are left out."""
        if is_padded:
            valid = call.sets.valid
            drawn = call.sets.positions
            positions = torch.arange(len(valid), device=valid.device) if drawn is None else drawn
            valid &= (positions < (call.shape[0] - 1) * math.prod(call.shape[1:])).unsqueeze(-1)
        logits, target, valid, rows, counts, _ = self._budget.limit(call)
        check_rows(rows.map(torch.Tensor.cpu), self.loss.num_groups, valid.cpu())
        if counts is not None:  # a sampled target weighs as much as those that it stands for
            rows = rows._replace(weight=counts.unsqueeze(-1) * (1 if rows.weight is None else rows.weight))
        rows = rows.map(lambda column: column[valid])
        prediction = self.loss.decode(logits[valid], **rows.keywords("offset", "scale", "group"))
        scores = score_targets(prediction, target[valid], rows)
        self.reservoir.add(*scores, counts=np.ones_like(scores.weight))


def _set_calibration(trainer: Trainer, loss_name: str, calibration: Calibration | None) -> None:
    """Weight averaging validates the averaged weights, and writes its own copy of the module to checkpoints."""
    for module in (trainer.lightning_module, *averaged_copies(trainer)):
        module.get_submodule(loss_name).calibration = calibration  # type: ignore[assignment]


def _padded_batch_size(trainer: Trainer, batch_idx: int, dataloader_idx: int) -> int | None:
    """The size of this batch if its last sample is a repeat, which `DistributedSampler` adds to even out the ranks."""
    loaders = tree_leaves(trainer.val_dataloaders) if trainer.world_size > 1 else []
    if len(loaders) != count_loaders(trainer, "val"):
        return None
    loader = loaders[dataloader_idx]
    sampler: Any = getattr(loader, "sampler", None)
    if not isinstance(sampler, DistributedSampler) or sampler.drop_last or not loader.batch_size:
        return None
    is_padded = sampler.rank + (len(sampler) - 1) * sampler.num_replicas >= len(sampler.dataset)  # type: ignore[arg-type]
    last_batch, position = divmod(len(sampler) - 1, loader.batch_size)
    return position + 1 if is_padded and batch_idx == last_batch else None
