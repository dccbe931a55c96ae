"""Refusing to train on other targets than those that the bins were fitted on."""

import math

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_coral.callbacks.ranks import gather
from lightning_coral.callbacks.watching import Call, LossWatcher
from lightning_coral.ordinal import OrdinalLoss, RriOrdinalBinner
from lightning_coral.ordinal.bins.binner import class_centres
from lightning_coral.ordinal.losses.target_checks import OTHER_TARGETS_REMEDY, fitted_span

_MARGIN = 0.2  # mean absolute deviations, which noise or rounding may add to the fitted range
_MAX_OUT_OF_RANGE = 0.03
_MIN_TARGETS = 100
_CROWDED = 0.8


class TargetCheck(LossWatcher):
    """Counts the classes of one epoch's training targets, and judges them against the bins.

    Nothing else would tell: a model trains on the edges of the wrong column, or of `y` instead of `y.log()`, only
    badly. A step may still resample its targets, mask some at random, or add noise to them.

    Args:
        name: The loss's name in the module.
        loss: A loss with fitted bins.
        device: Where the loss is called.
        has_fitted_all: Whether the bins count every finite training target, masked or not.
    """

    def __init__(self, name: str, loss: OrdinalLoss, device: torch.device, *, has_fitted_all: bool) -> None:
        super().__init__(loss)
        self.name = name
        self.has_fitted_all = has_fitted_all
        self.is_on = loss.binner.is_fitted and loss.binner.classes is None  # a rating's classes are always right
        self._span = (fitted_span(loss.binner) if self.is_on else None) or (-math.inf, math.inf)
        self._margin = _MARGIN * _mean_absolute_deviation(loss.binner) if self.is_on else 0.0
        self._is_pending = self.is_on
        self._is_compiled = False
        self._edges = loss.binner.edges.to(device)
        # Valid and masked targets by class, and then those out of range.
        self._counts = torch.zeros(2 * loss.num_classes + 1, dtype=torch.int64, device=device)

    def see(self, call: Call) -> None:
        if call.target is None or not (self.loss.training and torch.is_grad_enabled()):
            return
        values = call.rows.standardise(call.target).float()
        is_finite = values.abs() < math.inf
        valid = call.rows.valid(values)
        slots = torch.bucketize(values.contiguous(), self._edges) + self.loss.num_classes * ~valid
        self._counts.scatter_add_(0, slots.flatten(), is_finite.flatten().long())

        low, high = self._span
        self._counts[-1] += (valid & ((values < low - self._margin) | (values > high + self._margin))).sum()
        self._is_compiled = torch.compiler.is_compiling()

    def finish(self, trainer: Trainer) -> None:
        """Judge what all ranks have seen, once."""
        if not self._is_pending:
            return
        self._is_pending = False
        self.is_on = self._is_compiled  # counting on costs less than compiling the steps again
        counts = torch.stack(gather(trainer, self._counts.cpu())).sum(0).double()
        valid, masked = counts[:-1].chunk(2)
        if not valid.sum() or trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        if self.has_fitted_all:
            self._check_mask(valid, masked)
        self._check_range(n_outside=counts[-1].item(), n_targets=valid.sum().item())
        if trainer.ckpt_path is None:  # a resumed run may see only the end of a sorted epoch
            self._check_crowding(valid)

    def _check_mask(self, valid: Tensor, masked: Tensor) -> None:
        """Masking at random leaves the bins right. Padding and placeholders fill classes that are mostly masked."""
        sizes = valid + masked
        elsewhere = (masked.sum() - masked) / (sizes.sum() - sizes).clamp(min=1)
        overall = masked.sum() / sizes.sum()
        chance = (overall * (1 - overall) * (1 / sizes + 1 / (sizes.sum() - sizes))).sqrt()
        if (masked / sizes - elsewhere > (6 * chance).clamp(min=0.1)).any():
            raise ValueError(
                f"The loss {self.name!r} masks {overall:.0%} of its targets, and they are unlike the rest, as padding "
                "is. BinnerWarmup has no `mask=`, so its bins count them. Give it the same mask, and build the model "
                "anew or add `refit=True`."
            )

    def _check_range(self, n_outside: float, n_targets: float) -> None:
        counts = self.loss.binner.bin_counts
        chance = 1 / n_targets + (0 if counts is None else 1 / max(counts.sum().item(), 1))
        if n_outside / n_targets > _MAX_OUT_OF_RANGE + 6 * chance:
            low, high = self._span
            self._refuse(f"{n_outside / n_targets:.0%} lie outside their range of {low:.4g} to {high:.4g}")

    def _check_crowding(self, valid: Tensor) -> None:
        binner = self.loss.binner
        if valid.sum() < _MIN_TARGETS or binner.bin_counts is None or binner.bin_stds is None:
            return
        share, label = (valid / valid.sum()).max(0)
        prior = binner.class_priors()[label]
        if share > _CROWDED and prior < 0.25 and binner.bin_stds[label] > 0:
            self._refuse(f"{share:.0%} lie in one class, which held {prior:.0%}")

    def _refuse(self, finding: str) -> None:
        raise ValueError(
            f"The loss {self.name!r} is trained on other targets than its bins were fitted on: {finding}. "
            f"{OTHER_TARGETS_REMEDY}"
        )


def _mean_absolute_deviation(binner: RriOrdinalBinner) -> float:
    centres = class_centres(binner)
    priors = binner.class_priors()
    return (priors @ (centres - priors @ centres).abs()).item()
