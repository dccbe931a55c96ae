"""Telling early that the warm-up's targets will not fit in memory."""

import warnings

import numpy as np
from torch import Tensor

from lightning_coral.callbacks.warmup.epoch import WarmupEpoch

_FIRST_CHECK = 4  # batches
# For each target, while the bins are fitted. bins="tails" takes the most.
_LEAST_BYTES = 8
_MOST_BYTES = 20
_ENOUGH_TARGETS = 10_000_000


class MemoryCheck:
    """Extrapolates from the batches so far, whenever their number has doubled."""

    def __init__(self, epoch: WarmupEpoch, chunks_per_batch: int) -> None:
        self._epoch = epoch
        self._chunks_per_batch = chunks_per_batch
        self._next_check: float = _FIRST_CHECK

    def __call__(self, chunks: list[Tensor]) -> None:
        """Raise if the targets cannot fit, and warn once if they may not."""
        if (n_batches := len(chunks) // self._chunks_per_batch) < self._next_check:
            return
        self._next_check = 2 * n_batches
        held = sum(map(len, chunks))
        expected = held * max(self._epoch.expected_batches or self._next_check, n_batches) / n_batches
        if _can_allocate(expected * _MOST_BYTES - 4 * held):
            return
        enough = max(min(_ENOUGH_TARGETS, int(expected) // 10) * n_batches // held, 1)
        message = (
            f"BinnerWarmup expects {expected:,.0f} targets, judging by {n_batches} batches. Fitting on them takes "
            f"{expected * _LEAST_BYTES / 1e9:.1f} to {expected * _MOST_BYTES / 1e9:.1f} GB, which this process {{}} "
            f"get. Give it `max_batches={enough}`: a part of the targets makes nearly the same bins."
        )
        # A stream's length is a guess, which must not end a run.
        if not (self._epoch.is_stream or _can_allocate(expected * _LEAST_BYTES - 4 * held)):
            raise MemoryError(message.format("cannot"))
        warnings.warn(message.format("may not"), stacklevel=2)
        self._next_check = float("inf")


def _can_allocate(n_bytes: float) -> bool:
    """Ask the system itself, which knows its memory and `ulimit`. Pages that are never touched cost nothing."""
    try:
        np.empty(int(n_bytes), dtype=np.uint8)
    except (MemoryError, ValueError):
        return False
    return True
