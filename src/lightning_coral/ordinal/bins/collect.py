"""Pulling samples from an iterable whose items may be costly, empty or interrupted."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_coral.arrays import to_tensor
from lightning_coral.ordinal.bins.fit_data import FitData, finite_chunk

OnProgress = Callable[[int, int, Tensor | None, Any], None]
_CHUNKS_PER_PACK = 1024
_MAX_PACKED_SIZE = 1 << 25


def collect(
    iterable: Iterable[Any],
    data: FitData,
    *,
    target_items: int | None,
    max_skips: int,
    save_every: int,
    on_progress: OnProgress | None,
) -> None:
    """Add each item's finite values to `data`; see `RriOrdinalBinner.fit_from_iterable`."""
    successes = sum(len(chunk) > 0 for chunk in data.chunks)
    skips = 0
    if target_items is not None and successes >= target_items:
        return
    kept = "" if data.path is None else f" What was collected is in {data.path}; continue with resume=True."
    for item in iterable:
        values, metadata = _unpack(item)
        chunk = finite_chunk(values)
        if len(chunk):
            data.chunks.append(chunk)
            successes += 1
            if data.path is None and successes % _CHUNKS_PER_PACK == 0:  # a file keeps one chunk per item
                _pack(data.chunks)
            if save_every > 0 and successes % save_every == 0:
                data.flush()
        else:
            skips += 1
        if on_progress is not None:
            on_progress(successes, skips, values.detach()[values.isfinite()] if len(chunk) else None, metadata)
        if 0 < max_skips <= skips:
            raise RuntimeError(f"{skips} items had no finite value. Check their source, or raise max_skips.{kept}")
        if successes == target_items:
            return
    if target_items is not None:
        raise RuntimeError(f"The iterable ran out after {successes} of {target_items} target_items.{kept}")


def sorted_samples(chunks: list[Tensor]) -> np.ndarray:
    """Join and sort the chunks, freeing each on the way, so that the samples are never held twice."""
    if not (stop := sum(map(len, chunks))):
        raise RuntimeError("There is no finite value to fit the binner on. Check the targets and their mask.")
    samples = chunks.pop().numpy() if len(chunks) == 1 else np.empty(stop, dtype=np.float32)
    while chunks:
        start = stop - len(chunks[-1])
        samples[start:stop] = chunks.pop().numpy()
        stop = start
    samples.sort()
    return samples


def _pack(chunks: list[Tensor]) -> None:
    """Join the latest chunks if they are small, because the allocator returns only large blocks to the system."""
    if sum(map(len, chunks[-_CHUNKS_PER_PACK:])) < _MAX_PACKED_SIZE:
        chunks[-_CHUNKS_PER_PACK:] = [torch.cat(chunks[-_CHUNKS_PER_PACK:])]


def _unpack(item: Any) -> tuple[Tensor, Any]:
    is_pair = isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], Tensor | np.ndarray)
    values, metadata = item if is_pair else (item, None)
    if isinstance(values, Tensor | np.ndarray | np.number | int | float):
        return to_tensor(values), metadata
    raise TypeError(f"An item must be a tensor or a (tensor, metadata) pair, got {type(item).__name__}.")
