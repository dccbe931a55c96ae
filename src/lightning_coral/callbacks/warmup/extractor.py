"""From a batch of the warm-up epoch to its valid targets."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lightning_coral.arrays import to_tensor
from lightning_coral.callbacks.lightning_internals import has_transfer_hooks, transfer_batch
from lightning_coral.callbacks.selectors import Selector, describe_contents, format_selector, is_constant, select_tensor
from lightning_coral.ordinal.bins.columns import ColumnSample
from lightning_coral.ordinal.bins.fit_data import finite_chunk
from lightning_coral.ordinal.losses.fitting import standardise
from lightning_coral.ordinal.rows import Bounds

_NUMBER = np.number | int | float


class TargetExtractor:
    """Selects a batch's targets as `training_step` would get them, and returns the valid ones as a flat chunk."""

    def __init__(
        self,
        trainer: Trainer,
        target: Selector,
        mask: Selector | None,
        units: dict[str, Any],
        bounds: Bounds,
        *,
        is_training_data: bool,
    ) -> None:
        self.trainer = trainer
        self.target = target
        self.mask = mask
        self.is_training_data = is_training_data
        self.units = units  # the given ones of offset and scale, by name
        self.bounds = bounds
        self.has_hooks = has_transfer_hooks(trainer)
        self.columns = ColumnSample()
        # What standardised chunks no longer tell.
        self.is_whole = True
        self.n_unusable = 0

    def __str__(self) -> str:
        selectors = {"target": self.target, "mask": self.mask, **self.units}
        return ", ".join(f"{name}={format_selector(selector)}" for name, selector in selectors.items())

    def __call__(self, batch: Any) -> Tensor:
        # Targets that come without their inputs are of no use to the transfer hooks.
        if self.is_training_data or (targets := self._targets_alone(batch)) is None:
            batch = transfer_batch(self.trainer, batch) if self.has_hooks else batch
            targets = self._valid_targets(batch)
        if self.units:
            row = {name: x if is_constant(x) else _select_tensor(batch, x, name) for name, x in self.units.items()}
            [targets], _, is_whole, n_unusable = standardise(targets, self.bounds, **row)
            self.is_whole = self.is_whole and is_whole
            self.n_unusable = self.n_unusable + n_unusable
        self.columns.add(targets)
        return finite_chunk(targets)

    def _targets_alone(self, batch: Any) -> Tensor | None:
        """The valid targets, if the batch holds nothing else."""
        if (bare := _as_plain_targets(batch)) is not None:
            if bare.dtype == torch.bool:
                raise ValueError(
                    "BinnerWarmup's `dataloader` yields a mask where targets should be. Give it the valid targets "
                    "alone, `y[mask]`, or a list of batches, `[(y, mask)]` with target=0 and mask=1."
                )
            if not callable(self.target):
                return bare
            if (targets := _select_tensor(batch, self.target, "target")).ndim or bare.numel() == 1:
                return targets
            raise ValueError(
                f"BinnerWarmup's `dataloader` yields {describe_contents(bare)}, of which the `target` function picks "
                "one number. If the dataloader yields the targets alone, leave `target` out."
            )
        n_members = len(tree_leaves(batch)) if isinstance(batch, Mapping | list | tuple) else None
        with suppress(ValueError, LookupError):  # a transfer hook may yet make what the selectors name
            if n_members == 1:
                return _select_tensor(batch, self.target, "target")
            if n_members == 2 and self.mask is not None and not callable(self.mask):
                return self._valid_targets(batch)
        return None

    def _valid_targets(self, batch: Any) -> Tensor:
        target = _select_tensor(batch, self.target, "target")
        if self.mask is None:
            return target
        mask = _select_tensor(batch, self.mask, "mask")
        is_leading = all(own in (1, length) for own, length in zip(mask.shape, target.shape, strict=False))
        try:
            valid = mask.reshape(mask.shape + (1,) * (target.ndim - mask.ndim) * is_leading).expand_as(target)
        except RuntimeError:
            raise ValueError(
                f"BinnerWarmup's mask has shape {list(mask.shape)} and its target {list(target.shape)} ({self}). "
                "Select one mask entry per target, or per row of targets."
            ) from None
        # Unlike an index, this keeps the columns. Floats keep their dtype, to be standardised as the loss will do it.
        return torch.where(valid.bool(), target if target.is_floating_point() else target.double(), torch.nan)


def _as_plain_targets(batch: Any) -> Tensor | None:
    """`batch` as a tensor, if it is an array or numbers, perhaps in the 1-tuple of a `TensorDataset`."""
    if isinstance(batch, list | tuple) and len(batch) == 1:
        batch = batch[0]
    is_list = isinstance(batch, list) and all(isinstance(member, _NUMBER) or member is np.ma.masked for member in batch)
    return to_tensor(batch).cpu() if is_list or isinstance(batch, Tensor | np.ndarray | _NUMBER) else None


def _select_tensor(batch: Any, selector: Selector, role: str) -> Tensor:
    return select_tensor(batch, selector, "BinnerWarmup", role).cpu()
