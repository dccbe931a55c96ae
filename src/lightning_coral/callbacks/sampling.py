"""Bounded, unbiased samples of the targets. They leave the global random numbers alone, and repeat from run to run."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

EXACT_PER_EPOCH = 1 << 20
_32_BITS = 0xFFFFFFFF


def draw(valid: Tensor, size: int, seed: Tensor | int) -> tuple[Tensor, Tensor]:
    """Draw `size` flat positions at which `valid` is true, with how many each stands for, without a wait.

    One is drawn at random from each of `size` equal stretches, because a fixed stride could hit the same column of an
    image in every row. If there are too few, each is taken once, and the spare positions stand for 0.
    """
    running = valid.flatten().cumsum(0, dtype=torch.int32)
    count = running[-1].long()
    stretch = torch.arange(size, device=valid.device)
    offset = _scramble(stretch + seed * 65537) % count.clamp(min=1)
    ranks = torch.where(count > size, (stretch * count + offset) // size, stretch)
    positions = torch.searchsorted(running, ranks.int(), right=True).clamp(max=len(running) - 1)
    return positions, (stretch < count) * (count.float() / size).clamp(min=1)


def take(values: Tensor, positions: Tensor, n_axes: int) -> Tensor:
    """Index the first `n_axes` axes by flat positions. Flattening would copy all of a permuted or expanded tensor."""
    index: list[Tensor] = []
    for length in reversed(values.shape[:n_axes]):
        index = [positions % length, *index]
        positions = positions // length
    return values[tuple(index)]


class Reservoir:
    """Rows of numbers, each of which stands for some targets. Beyond `EXACT_PER_EPOCH` rows it keeps a random part."""

    def __init__(self, n_columns: int) -> None:
        self._rows = np.empty((0, n_columns + 1), dtype=np.float32)  # the counts are the last column
        self._size = 0
        self._random = np.random.default_rng(0)

    def add(self, *columns: np.ndarray, counts: np.ndarray) -> None:
        """Add rows, given by column, with the number of targets that each stands for."""
        start = self._size
        self._size = self._size + len(counts)
        if self._size > len(self._rows):  # an array for each call would keep the allocator from reusing a step's memory
            self._rows = np.pad(self._rows[:start], ((0, start + len(counts)), (0, 0)))
        self._rows[start : self._size] = np.stack([*columns, counts], axis=1)
        if self._size > EXACT_PER_EPOCH:
            self._thin(self.columns()[-1].sum(dtype=np.float64) / (EXACT_PER_EPOCH / 2))

    def merge(self, others: list[Self]) -> Self:
        """Take in the other ranks' rows."""
        for *columns, counts in (other.columns() for other in others):
            self.add(*columns, counts=counts)
        return self

    def columns(self) -> np.ndarray:
        """Return the columns, followed by the counts."""
        return self._rows[: self._size].T

    def keep_latest(self, size: int) -> None:
        """Drop all but the latest rows."""
        self._set(self.columns().T[-size:].copy())

    def _thin(self, count: float) -> None:
        """A row that stands for fewer than `count` targets survives with that share, and then stands for `count`."""
        rows = self.columns().T
        rows = rows[self._random.random(len(rows)) * count < rows[:, -1]]
        rows[:, -1] = rows[:, -1].clip(min=count)
        self._set(rows)

    def _set(self, rows: np.ndarray) -> None:
        self._rows = rows
        self._size = len(rows)


def _scramble(numbers: Tensor) -> Tensor:
    """Hash integers to 32 random bits. Unlike a `torch.Generator`, this compiles and runs alike on every device."""
    for _ in range(3):
        numbers = numbers & _32_BITS
        numbers = (numbers ^ (numbers >> 16)) * 0x45D9F3B
    return (numbers & _32_BITS) ^ ((numbers & _32_BITS) >> 16)
