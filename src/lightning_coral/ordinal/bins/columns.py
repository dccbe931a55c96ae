"""Refusing a target whose columns are too unlike to share one set of bins, as ages and prices are."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_coral.arrays import to_tensor

_MIN_ROWS = 16
_SPARSE_SHARE = 0.1
_MAX_SAMPLE_SIZE = 1 << 16
_MAX_CHANNELS = 32  # a longer axis of a target with three or more is taken for time or space
# Horizons and series grow from column to column, while different quantities jump. These are in interquartile ranges.
_MAX_JUMP_IN_SPREAD = 10
_MAX_JUMP_IN_PLACE = 20
_MAX_RANGE_OF_SPREADS = 1000


def check_columns(items: Any) -> None:
    """Raise if the columns of a list of targets cannot share bins. Looking at an iterator would use it up."""
    sample = ColumnSample()
    for item in items if isinstance(items, list | tuple) else ():
        if isinstance(item, Tensor | np.ndarray):
            sample.add(to_tensor(item))
    sample.check()


class ColumnSample:
    """The first rows of targets that have several columns."""

    def __init__(self) -> None:
        self._parts: list[Tensor] = []
        self._size = 0

    def add(self, targets: Tensor) -> None:
        """Keep a batch's targets, with NaN for the invalid ones, while there is room and the columns stay the same."""
        is_alike = not self._parts or self._parts[0].shape[1:] == targets.shape[1:]
        if targets.ndim > 1 and targets.numel() and is_alike and self._size < _MAX_SAMPLE_SIZE:
            n_rows = _MAX_SAMPLE_SIZE // targets[0].numel() + 1
            self._parts.append(targets[:n_rows].detach().cpu().double())
            self._size += self._parts[-1].numel()

    def check(self) -> None:
        """Raise if some column would be lost among the others."""
        columns = self._columns()
        if columns is None:
            return
        # Padding and counts are full of zeros. They say nothing of a column's place, but do show that it is wide.
        is_sparse = (columns == 0).double().mean(1) > _SPARSE_SHARE
        columns = columns.masked_fill(columns == 0, torch.nan)
        lower, medians, upper = columns.nanquantile(columns.new_tensor([0.25, 0.5, 0.75]), dim=1)
        spreads = (upper - lower).maximum(is_sparse * medians.abs())
        [judged] = ((columns.isfinite().sum(1) >= _MIN_ROWS) & (spreads > 0)).nonzero(as_tuple=True)
        pair = _unlike_pair(medians[judged], spreads[judged]) if len(judged) > 1 else None
        if pair is None:
            return
        one, other = judged[pair].tolist()
        raise ValueError(
            f"The target's columns would share one set of bins, but they differ too much in scale or place: column "
            f"{other} is about {medians[other]:.3g} and column {one} about {medians[one]:.3g}, with interquartile "
            f"ranges of {spreads[other]:.2g} and {spreads[one]:.2g}. Give each column's centre and spread as `offset=` "
            "and `scale=` to BinnerWarmup, the loss and `decode`, or give each column its own head, loss and "
            "BinnerWarmup(target=..., loss=...)."
        )

    def _columns(self) -> Tensor | None:
        """The sample as `[columns, values]`."""
        if not self._parts:
            return None
        sample = torch.cat(self._parts)
        axis = -1 if sample.ndim == 3 else 1  # images have their channels first
        if sample.ndim > 2 and sample.shape[axis] > _MAX_CHANNELS:
            return None
        return sample.masked_fill(sample.isinf(), torch.nan).movedim(axis, 0).flatten(1)


def _unlike_pair(medians: Tensor, spreads: Tensor) -> Tensor | None:
    """The indices of two columns that cannot share bins, the smaller first."""
    by_spread = spreads.argsort()
    jumps = spreads[by_spread[1:]] / spreads[by_spread[:-1]]
    if jumps.max() > _MAX_JUMP_IN_SPREAD:
        return by_spread[jumps.argmax() :][:2]
    if spreads.max() > _MAX_RANGE_OF_SPREADS * spreads.min():
        return by_spread[[0, -1]]

    by_place = medians.argsort()
    jumps = medians[by_place].diff() / spreads[by_place[1:]].minimum(spreads[by_place[:-1]])
    return by_place[jumps.argmax() :][:2] if jumps.max() > _MAX_JUMP_IN_PLACE else None
