"""Reading a user's loader once more: every sample once, and with no trace left on the loader itself."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils import data

from lightning_coral.callbacks.lightning_internals import wrapped_sampler
from lightning_coral.callbacks.warmup.isolation import isolated_copy

# Drawing with replacement 20 times a dataset's length misses two samples in a billion.
_ENDLESS_SAMPLER_EPOCHS = 20


class IndexedReader:
    """Reads a map-style `DataLoader` by a fixed list of index batches, so a pass can be shared out and resumed."""

    def __init__(self, loader: Any, limit: int | None, *, overfit: bool) -> None:
        self.loader = loader
        batcher = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        is_stock = type(batcher) is data.BatchSampler
        sampler, size = (batcher.sampler, batcher.batch_size) if is_stock else (batcher, 1)
        if overfit and not isinstance(loader.sampler, data.SequentialSampler):
            sampler = data.SequentialSampler(loader.dataset)  # as Lightning will
        n_wanted = None if limit is None else limit * size

        if (population := _drawable_indices(sampler)) is None:
            keys = _without_repeats(islice(_one_epoch(sampler, loader.dataset), n_wanted))
        else:
            keys = list(population)
            if n_wanted is not None and n_wanted < len(keys) and type(sampler) is not data.SequentialSampler:
                # Training will see all of the data in time, and its first rows may be sorted.
                keys = [keys[i] for i in np.random.default_rng(0).permutation(len(keys))[:n_wanted]]
        self.batches = (list(data.BatchSampler(keys, size, drop_last=False)) if is_stock else keys)[:limit]

    def read(self, start: int, stride: int) -> Iterator[Any]:
        order = "sampler" if self.loader.batch_sampler is None else "batch_sampler"
        return iter(_copy_loader(self.loader, **{order: self.batches[start::stride]}))


class StreamReader:
    """Reads an iterable dataset, or any other iterable, from its start."""

    def __init__(self, loader: Iterable[Any], limit: int | None, *, protect: bool) -> None:
        self.loader = loader
        self.limit = limit
        self.protect = protect

    def read(self, start: int, stride: int) -> Iterator[Any]:
        loader = self.loader
        if isinstance(loader, data.DataLoader):
            loader = _copy_loader(loader, dataset=isolated_copy(loader.dataset) if self.protect else loader.dataset)
        elif self.protect:
            loader = isolated_copy(loader)
        return islice(loader, start, self.limit, stride)


def is_indexed(loader: Any) -> bool:
    """Whether `loader` is a `DataLoader` over a map-style dataset."""
    return isinstance(loader, data.DataLoader) and not isinstance(loader.dataset, data.IterableDataset)


def length(loader: Any, measure: Callable[[Any], int] = len) -> int | None:
    """The number of batches, if the loader knows it."""
    try:
        return measure(loader)
    except (TypeError, NotImplementedError):
        return None


def without_distributed_sampler(loader: Any) -> Any:
    """The loader of a single process, or `loader` itself if it is one. A `DistributedSampler` pads the data."""
    if not is_indexed(loader):
        return loader
    sampler: Any = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if type(sampler) is data.DistributedSampler:
        dataset: Any = sampler.dataset
        sampler = data.RandomSampler(dataset) if sampler.shuffle else data.SequentialSampler(dataset)
    elif (sampler := wrapped_sampler(sampler)) is None:
        return loader
    batcher = copy.copy(loader.batch_sampler)
    if batcher is not None:
        batcher.sampler = sampler
    return _copy_loader(loader, sampler=sampler, batch_sampler=batcher)


def _copy_loader(loader: data.DataLoader, **changes: Any) -> data.DataLoader:
    """A copy with its own workers and random numbers. Unlike a new `DataLoader`, it keeps a subclass's behaviour."""
    clone = copy.copy(loader)
    generator = torch.Generator().manual_seed(0)
    fresh = {"generator": generator, "persistent_workers": False, "_iterator": None, "in_order": True}
    vars(clone).update(fresh, drop_last=False, **changes)
    return clone


def _drawable_indices(sampler: Any) -> Sequence[int] | None:
    """Every index that one of torch's own samplers can draw; None for any other sampler."""
    kind = type(sampler)
    if kind in (data.SequentialSampler, data.RandomSampler):
        return range(len(sampler.data_source))
    if kind is data.SubsetRandomSampler:
        return sorted({int(index) for index in sampler.indices})
    if kind is data.WeightedRandomSampler:
        return sampler.weights.nonzero().flatten().tolist()
    return None


def _one_epoch(sampler: Any, dataset: Any) -> Iterable[Any]:
    """What a sampler of the user's draws, short last batch included, without advancing it."""
    sampler = isolated_copy(sampler, dataset)
    if getattr(sampler, "__dict__", {}).get("drop_last"):
        sampler = copy.copy(sampler)  # `isolated_copy` gives the original where that cannot be copied
        sampler.drop_last = False
    if length(sampler) is None and (n_samples := length(dataset)):
        return islice(sampler, _ENDLESS_SAMPLER_EPOCHS * n_samples)
    return sampler


def _without_repeats(keys: Iterable[Any]) -> list[Any]:
    """Drop each index that was drawn before, whether it comes alone or in a batch."""
    seen: set[Any] = set()

    def unseen(indices: Iterable[Any]) -> Iterator[Any]:
        for index in indices:
            index = index.item() if isinstance(index, torch.Tensor | np.generic) else index
            if index not in seen:
                seen.add(index)
                yield index

    kept: list[Any] = []
    for key in keys:
        if not isinstance(key, list | range) and getattr(key, "ndim", 0) == 0:
            kept += unseen([key])
        elif batch := list(unseen(key)):
            kept.append(batch)
    return kept
