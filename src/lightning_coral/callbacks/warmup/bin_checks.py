"""Warnings that the fitted bins cannot carry the target. Training would go on, only with a worse result."""

import warnings

import torch
from torch import Tensor

from lightning_coral.ordinal import RriOrdinalBinner
from lightning_coral.ordinal.bins.schemes import Bins

_MIN_TARGETS = 500  # on fewer, finer classes would be nearly empty
_MAX_HIDDEN_VARIANCE = 0.1
_MIN_ROWS, _MAX_SAMPLE_SIZE = 16, 1 << 16
_MAX_SCALE_RATIO = 4  # between one column's lower quartile and another's upper
_MAX_SPAN = 20  # from the lowest quartile of any column to the highest, in interquartile ranges of the narrowest


def warn_of_coarse_classes(binner: RriOrdinalBinner, bins: Bins) -> None:
    """Warn if much of the target's variance lies within the classes, or most of its samples lie in one of them."""
    counts, means, stds = (
        torch.tensor(binner.to_dict()[f"bin_{name}"]).double() for name in ("counts", "means", "stds")
    )
    if counts.sum() < _MIN_TARGETS:
        return
    shares = counts / counts.sum()
    mean = shares @ means
    within, between = shares @ stds.square(), shares @ (means - mean).square()
    crowded, is_finest = (shares * (stds > 0)).max(), bins == "tails" and binner.num_classes >= 64
    remedy = "Give the loss bins='tails', and it and the head 64 or more classes, as CrpsLoss and MixtureHead have."
    if 0 < (within + between).sqrt() < 20 * torch.finfo(torch.float32).eps * mean.abs():
        problem, remedy = f"it varies so little around {mean:.6g} that float32 rounds it", "Subtract that offset first."
    elif within > _MAX_HIDDEN_VARIANCE * (within + between) and not is_finest:
        problem = f"{within / (within + between):.0%} of its variance lies within the classes"
    elif crowded > max(0.5, 2 / binner.num_classes) and bins != "tails":
        problem = f"{crowded:.0%} of its values share one class"
    else:
        return
    if not isinstance(bins, str):
        remedy += " If only your own classes matter, and not the values within them, ignore this."
    warnings.warn(
        f"The {binner.num_classes} classes are too coarse for the target: {problem}, and no prediction can tell two "
        f"values in one class apart. {remedy}",
        stacklevel=2,
    )


class ColumnSample:
    """The first rows of targets that have several columns, all of which share one set of bins."""

    def __init__(self) -> None:
        self._parts: list[Tensor] = []
        self._size = 0

    def add(self, targets: Tensor) -> None:
        """Keep a batch's targets, with NaN for the invalid ones, while there is room and the columns stay the same."""
        is_alike = not self._parts or self._parts[0].shape[1:] == targets.shape[1:]
        if targets.ndim > 1 and targets.numel() and is_alike and self._size < _MAX_SAMPLE_SIZE:
            self._parts.append(targets[: _MAX_SAMPLE_SIZE // targets[0].numel() + 1].double())
            self._size += self._parts[-1].numel()

    def warn_of_unlike_scales(self) -> None:
        """Warn if some column's targets are all but always much larger than another's, or are lost among them."""
        if not self._parts:
            return
        sample = torch.cat(self._parts)
        sample = sample.masked_fill((sample == 0) | sample.isinf(), torch.nan)
        columns = sample.movedim(-1 if sample.ndim == 3 else 1, 0).flatten(1)  # images have their channels first
        [kept] = (columns.isfinite().sum(1) >= _MIN_ROWS).nonzero(as_tuple=True)
        if len(kept) < 2:
            return
        quartiles = sample.new_tensor([0.25, 0.5, 0.75])
        lower, median, upper = columns[kept].abs().nanquantile(quartiles, dim=1)
        large, small = lower.argmax(), upper.argmin()
        if not lower[large] > _MAX_SCALE_RATIO * upper[small]:
            lower, median, upper = columns[kept].nanquantile(quartiles, dim=1)
            small = (upper - lower).masked_fill(upper == lower, torch.inf).argmin()
            large = (upper - median[small]).maximum(median[small] - lower).argmax()
            if not upper.max() - lower.min() > _MAX_SPAN * (upper - lower)[small] > 0:
                return
        warnings.warn(
            f"BinnerWarmup pools the target's columns into one set of bins, but they differ in scale or place: column "
            f"{kept[large]} is about {median[large]:.3g} and column {kept[small]} about {median[small]:.3g}, with "
            f"interquartile ranges of {(upper - lower)[large]:.2g} and {(upper - lower)[small]:.2g}. Give each "
            "column's centre and spread as `offset=` and `scale=` to BinnerWarmup, the loss and `decode`, or give each "
            "column its own head, loss and BinnerWarmup(target=..., loss=...).",
            stacklevel=2,
        )
