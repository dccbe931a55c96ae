"""Reading a user's loader once more: every sample once, and with no trace left on the loader itself."""

import copy
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils import data

ONE_SHOT = (
    "The training data can be read only once ({}), so a warm-up would use it up. Make it restart whenever it is "
    "iterated, give BinnerWarmup a `dataloader=` of its own, or give the loss a fitted `binner=`."
)


class IndexedReader:
    """Reads a map-style `DataLoader` by a fixed list of index batches, so a pass can be shared out and resumed."""

    def __init__(self, loader: data.DataLoader, limit: int | None, *, overfit: bool, lightning_shards: bool) -> None:
        self.loader = loader
        batcher: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        is_stock = type(batcher) is data.BatchSampler
        sampler = batcher.sampler if is_stock else batcher
        population = range(len(loader.dataset)) if overfit else _population(sampler)  # type: ignore[arg-type]
        # Otherwise each rank may hold other data, or draw other indices.
        self.same_on_all_ranks = population is not None and (
            lightning_shards or isinstance(sampler, data.DistributedSampler)
        )

        size = batcher.batch_size if is_stock else 1
        if population is None:
            drawn = islice(copy.deepcopy(sampler, {id(loader.dataset): loader.dataset}), limit and limit * size)
            keys = _without_repeats(drawn)
        else:
            keys = list(population)
            if limit is not None and limit * size < len(keys) and not overfit and _shuffles(sampler):
                # Training will see all of the data in time, and its first rows may be sorted.
                keys = [keys[i] for i in np.random.default_rng(0).permutation(len(keys))[: limit * size]]
        self.batches = (list(data.BatchSampler(keys, size, drop_last=False)) if is_stock else keys)[:limit]

    def read(self, start: int, stride: int) -> Iterator[Any]:
        order = "sampler" if self.loader.batch_sampler is None else "batch_sampler"
        return iter(_variant(self.loader, **{order: self.batches[start::stride]}))


class StreamReader:
    """Reads an iterable dataset, or any other iterable, from its start."""

    same_on_all_ranks = False

    def __init__(self, loader: Iterable[Any], limit: int | None, *, protect: bool) -> None:
        self.loader, self.limit, self.protect = loader, limit, protect

    def read(self, start: int, stride: int) -> Iterator[Any]:
        own = _private_copy if self.protect else lambda source: source
        if isinstance(self.loader, data.DataLoader):
            loader = _variant(self.loader, dataset=own(self.loader.dataset))
        else:
            loader = own(self.loader)
        return islice(loader, start, self.limit, stride)


def is_indexed(loader: Any) -> bool:
    return isinstance(loader, data.DataLoader) and not isinstance(loader.dataset, data.IterableDataset)


def length(loader: Any) -> int | None:
    """The number of batches, if the loader knows it."""
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return None


def _variant(loader: data.DataLoader, **changes: Any) -> data.DataLoader:
    """A copy with its own workers and random numbers. Unlike a new `DataLoader`, it keeps a subclass's behaviour."""
    clone = copy.copy(loader)
    generator = torch.Generator().manual_seed(0)
    fresh = {"generator": generator, "persistent_workers": False, "_iterator": None, "in_order": True}
    vars(clone).update(fresh, drop_last=False, **changes)
    return clone


def _population(sampler: Any) -> Any:
    """Every index that one of torch's own samplers can draw; None for any other sampler."""
    kind = type(sampler)
    if kind in (data.SequentialSampler, data.RandomSampler):
        return range(len(sampler.data_source))
    if kind is data.DistributedSampler:
        return range(len(sampler.dataset))
    if kind is data.SubsetRandomSampler:
        return sorted({int(index) for index in sampler.indices})
    if kind is data.WeightedRandomSampler:
        return sampler.weights.nonzero().flatten().tolist()
    return None


def _shuffles(sampler: Any) -> bool:
    return getattr(sampler, "shuffle", type(sampler) is not data.SequentialSampler)


def _without_repeats(keys: Iterable[Any]) -> list[Any]:
    """Drop each index that was drawn before, whether it comes alone or in a batch."""
    seen: set[Any] = set()

    def is_new(index: Any) -> bool:
        index = index.item() if isinstance(index, torch.Tensor) else index
        return index not in seen and not seen.add(index)  # type: ignore[func-returns-value]

    kept = []
    for key in keys:
        if isinstance(key, list) or getattr(key, "ndim", 0):
            if batch := [index for index in key if is_new(index)]:
                kept.append(batch)
        elif is_new(key):
            kept.append(key)
    return kept


def _private_copy(source: Any) -> Any:
    """A copy to read instead of `source`, whose epoch counter, random state or position training depends on."""
    parts = list(getattr(source, "__dict__", {}).values())
    bulk = {id(part): part for part in parts if isinstance(part, torch.Tensor | np.ndarray)}
    try:
        return copy.deepcopy(source, bulk)
    except Exception:  # whatever refuses to be copied (a lock, a connection) raises what it likes
        for part in (source, *parts):
            if isinstance(part, Iterator) and not isinstance(part, Sized):
                raise ValueError(ONE_SHOT.format(f"it is or holds a {type(part).__name__}")) from None
        return source
