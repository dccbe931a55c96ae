"""The batches of the warm-up epoch: which loaders are read, how far, and how their batches are combined."""

import hashlib
import random
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from operator import itemgetter, length_hint
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import CombinedLoader
from lightning_utilities.core.apply_func import apply_to_collection
from torch.utils.data import DataLoader

from lightning_coral.callbacks.lightning_internals import (
    injects_distributed_sampler,
    training_loaders,
    training_source,
    unpack_combined_loader,
)
from lightning_coral.callbacks.selectors import select
from lightning_coral.callbacks.warmup.readers import (
    IndexedReader,
    StreamReader,
    is_indexed,
    length,
    without_distributed_sampler,
)

_END = object()


class WarmupEpoch:
    """One pass over `loaders`, in the batches that a single process would see.

    It draws on the global random numbers and reseeds them, so use it inside `isolate_rng()`.
    """

    def __init__(self, trainer: Trainer, loaders: Any, max_batches: int | None, *, is_training_data: bool) -> None:
        self.is_training_data = is_training_data
        given, self._nest, self._mode = _flatten(loaders, is_training_data)
        leaves = [without_distributed_sampler(leaf) for leaf in given]
        limit = self._limit(trainer, [length(leaf) for leaf in leaves], max_batches)
        overfit = is_training_data and trainer.overfit_batches > 0  # type: ignore[attr-defined]
        _seed(0)
        self._readers = [
            IndexedReader(leaf, limit, overfit=overfit)
            if is_indexed(leaf)
            else StreamReader(leaf, limit, protect=is_training_data)
            for leaf in leaves
        ]
        plans = [reader.batches for reader in self._readers if isinstance(reader, IndexedReader)]
        self.is_stream = len(plans) < len(leaves)
        self.n_batches = limit if self.is_stream else max(map(len, plans))
        # For the progress bar alone: a stream's length may be wrong.
        hint = max(length(leaf, length_hint) or 0 for leaf in leaves) if self.is_stream else None
        self.expected_batches = min(filter(None, (hint, self.n_batches)), default=None)
        self.may_be_endless = self.n_batches is None and any(length(leaf) is None for leaf in leaves)
        self.fingerprint = hashlib.sha256(repr((plans, self.n_batches)).encode()).hexdigest()
        # A distributed sampler, Lightning's or the user's, presumes that every rank holds the whole dataset.
        self.is_replicated = not self.is_stream and (
            injects_distributed_sampler(trainer)
            or all(leaf is not original for leaf, original in zip(leaves, given, strict=True))
        )

    def batches(self, start: int = 0, stride: int = 1) -> Iterator[Any]:
        """Batch `start`, `start + stride`, ... A loader that has run out gives empty tensors instead of cycling."""
        _seed(start)
        iterators = [reader.read(start, stride) for reader in self._readers]
        empty_batches: dict[int, Any] = {}
        for step in count(start, stride):
            _seed(step)  # random targets then do not depend on where a pass resumes, or on the number of ranks
            parts = [next(iterator, _END) for iterator in iterators]
            ended = [i for i, part in enumerate(parts) if part is _END]
            if len(ended) == len(parts) or (ended and self._mode == "min_size" and self.is_stream):  # it may be endless
                return
            for i in ended:
                if i not in empty_batches:
                    first = next(self._readers[i].read(0, 1), None)
                    empty_batches[i] = apply_to_collection(
                        first, (torch.Tensor, np.ndarray), _empty_like, allow_frozen=True
                    )
                parts[i] = empty_batches[i]
            yield self._nest(parts)

    def _limit(self, trainer: Trainer, lengths: list[int | None], max_batches: int | None) -> int | None:
        limits = [max_batches]
        share = trainer.limit_train_batches if self.is_training_data or trainer.fast_dev_run else 1.0  # type: ignore[attr-defined]
        known = [n for n in lengths if n is not None]
        if isinstance(share, int):
            limits.append(share)
        elif share < 1 and len(known) == len(lengths):
            limits.append(int(share * (min(known) if self._mode == "min_size" else max(known))))
        if self.is_training_data and len(known) < len(lengths) and trainer.max_steps > 0:  # it may be endless
            limits.append(trainer.max_steps * trainer.accumulate_grad_batches)
        return min((limit for limit in limits if limit is not None), default=None)


def choose_loaders(trainer: Trainer, dataloader: Any) -> tuple[Any, bool]:
    """What `BinnerWarmup(dataloader=)` asks to read, and whether training reads it too."""
    given = dataloader
    if isinstance(given, str):
        given = select(trainer, given, "BinnerWarmup's dataloader")
    if callable(given) and not hasattr(given, "__iter__"):
        given = given()
    if dataloader is None or given is training_source(trainer):
        return training_loaders(trainer), True
    if isinstance(given, torch.Tensor):
        return [given], False
    if hasattr(given, "__array__") or (isinstance(given, list) and all(map(np.isscalar, given))):
        return [np.asanyarray(given)], False
    if isinstance(given, str | bytes) or not (hasattr(given, "__iter__") or hasattr(given, "__getitem__")):
        raise ValueError(f"BinnerWarmup's dataloader gave {given!r}. It needs a loader or a tensor of targets.")
    return given, False


def _flatten(loaders: Any, is_training_data: bool) -> tuple[list[Any], Callable[[list[Any]], Any], str]:
    """The single loaders, the function that nests their batches, and the `CombinedLoader` mode that ends an epoch."""
    if loaders is None:
        raise ValueError("BinnerWarmup found no training data: `train_dataloader()` returned None. Return a loader.")
    if not hasattr(loaders, "flattened"):  # a `CombinedLoader`, under either of Lightning's import names
        members = list(loaders.values()) if isinstance(loaders, Mapping) else loaders
        are_several = isinstance(members, list | tuple) and any(isinstance(member, DataLoader) for member in members)
        if not (is_training_data or are_several):
            return [loaders], itemgetter(0), "max_size_cycle"
        loaders = CombinedLoader(loaders, "max_size_cycle")
    return loaders.flattened, *unpack_combined_loader(loaders)


def _empty_like(values: Any) -> Any:
    return (values if values.ndim else values[None])[:0]


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
