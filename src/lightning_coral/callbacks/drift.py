"""Telling when the targets no longer suit the bins, as after fine-tuning on another target or a shift over time."""

import math
import warnings
from typing import Any
from weakref import WeakKeyDictionary

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_coral.callbacks.loss_calls import loss_arguments
from lightning_coral.callbacks.ranks import gather
from lightning_coral.ordinal import OrdinalLoss, RriOrdinalBinner

_MAX_OUT_OF_RANGE, _MAX_SHIFT = 0.05, 0.25  # shares of the targets, before allowing for chance
_SHARES_ABOVE = (1, 0.75, 0.5, 0.25, 0)  # the edges nearest to these are watched
_STAGES = {"train": "training", "val": "validation", "test": "test"}
_warned: WeakKeyDictionary[Trainer, set[str]] = WeakKeyDictionary()


class Drift:
    """Counts the targets, those out of range, and those above each of a few edges. Counting waits for no device."""

    def __init__(self, binner: RriOrdinalBinner, device: torch.device | str = "cpu") -> None:
        binner = binner if binner.is_fitted else RriOrdinalBinner(2, torch.zeros(1))  # of a loss that is never called
        self._span, priors = _fitted_span(binner), binner.threshold_priors()
        watched = (priors - priors.new_tensor(_SHARES_ABOVE).unsqueeze(1)).abs().argmin(1)
        self._edges, self._priors = binner.edges[watched].tolist(), priors[watched].tolist()
        self._n_fitted = 0 if binner.bin_counts is None else binner.bin_counts.sum().item()
        self._is_rating = binner.classes is not None
        self.counts = torch.zeros(2 + len(watched), dtype=torch.float32, device=device)

    @property
    def out_of_range(self) -> float:
        """The share of the targets beyond those that the bins were fitted on."""
        return (self.counts[1] / self.counts[0]).item()

    def add(self, values: Tensor, counts: Tensor) -> None:
        """Count standardised targets that each stand for `counts`."""
        values, (low, high) = values.float(), self._span
        kinds = [values.abs() < math.inf, (values < low) | (values > high), *(values > edge for edge in self._edges)]
        self.counts += torch.stack([(kind * counts).sum() for kind in kinds]).to(self.counts)

    def warn(self, trainer: Trainer, loss_name: str, stage: str, *, may_be_resampled: bool) -> None:
        """Warn if the targets do not suit the bins, once for each Trainer and loss. A rating's classes stay right."""
        n_targets, _, *above = self.counts.tolist()
        if not n_targets or self._is_rating or loss_name in _warned.setdefault(trainer, set()):
            return
        chance, shares = 1 / n_targets + 1 / (self._n_fitted or math.inf), [count / n_targets for count in above]
        edge, prior, share = max(zip(self._edges, self._priors, shares, strict=True), key=lambda x: abs(x[1] - x[2]))
        if self.out_of_range > _MAX_OUT_OF_RANGE + 6 * chance:
            finding = f"{self.out_of_range:.0%} lie outside their range of {self._span[0]:.4g} to {self._span[1]:.4g}"
        elif abs(share - prior) > _MAX_SHIFT + chance**0.5 and self._n_fitted and not may_be_resampled:
            finding = f"{share:.0%} lie above {edge:.4g}, where {prior:.0%} did"
        else:
            return
        _warned[trainer].add(loss_name)
        warnings.warn(
            f"The {_STAGES[stage]} targets of {loss_name!r} have drifted from those that its bins were fitted on: "
            f"{finding}. To train on a new target, use BinnerWarmup(refit=True). If targets grow over time or differ "
            "by series, give `offset=` and `scale=`.",
            stacklevel=2,
        )


class DriftCheck:
    """Watches one epoch of training on bins that were fitted earlier. It does not break a compiled graph."""

    def __init__(self, name: str, loss: OrdinalLoss, device: torch.device) -> None:
        self._name, self._hook = name, _CountingHook(Drift(loss.binner, device))
        self._handle = loss.register_forward_hook(self._hook, with_kwargs=True)

    def finish(self, trainer: Trainer) -> None:
        """Judge what all ranks have seen, once. A resumed run is likely to have the same data, however it samples."""
        if self._hook.on:
            self._hook.on, drift = False, self._hook.drift
            drift.counts = torch.stack(gather(trainer, drift.counts.cpu())).sum(0)
            drift.warn(trainer, self._name, "train", may_be_resampled=trainer.ckpt_path is not None)

    def close(self) -> None:
        """Take the hook off the loss."""
        self._handle.remove()


class _CountingHook:
    def __init__(self, drift: Drift) -> None:
        self.on, self.drift = True, drift

    def __call__(self, loss: OrdinalLoss, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        if self.on and loss.training and torch.is_grad_enabled():
            _, target, rows = loss_arguments(args, kwargs)
            if target is not None:  # or it is a subclass with arguments of its own
                values = rows.standardise(target)
                self.drift.add(values, rows.valid(values))


def _fitted_span(binner: RriOrdinalBinner) -> tuple[float, float]:
    """The range of the fitted targets. Bins from older releases tell it only roughly."""
    if binner.span is not None or binner.bin_means is None or binner.bin_stds is None:
        return binner.span or (-math.inf, math.inf)
    return (binner.bin_means - 4 * binner.bin_stds)[0].item(), (binner.bin_means + 4 * binner.bin_stds)[-1].item()
