"""Samples of a model's rows, in bounded memory on the CPU. They draw on random numbers of their own."""

from collections import deque
from collections.abc import Iterable

import torch
from torch import Tensor

from lightning_coral.ordinal.probe.layout import Layout, Sample
from lightning_coral.ordinal.rows import Rows

_MAX_ROWS = 1 << 15
_MAX_TARGETS = 1 << 16
_MAX_NUMBERS = 1 << 23
_MIN_BATCHES = 64  # that the latest rows are spread over


def most_rows(layout: Layout) -> int:
    """How many rows a sample may hold: with their features, that is at most 32 MB."""
    by_width = _MAX_NUMBERS // (layout.n_features + layout.n_outputs)
    return max(min(_MAX_ROWS, by_width, _MAX_TARGETS // layout.n_columns), 1)


def join(samples: Iterable[Sample]) -> Sample | None:
    """The rows of flat samples in one, or None if there are none."""
    parts = [sample for sample in samples if len(sample.target)]
    if not parts:
        return None
    *tensors, rows = zip(*parts, strict=True)
    keywords = {name: torch.cat([getattr(part, name) for part in rows]) for name in rows[0].keywords()}
    features, outputs, target = map(torch.cat, tensors)
    return Sample(features, outputs, target, Rows(**keywords))


class EvenSample:
    """Keeps every row that has a valid target with the same chance, which falls whenever there are too many."""

    def __init__(self, capacity: int, seed: int = 0) -> None:
        self._capacity = capacity
        self._random = torch.Generator().manual_seed(seed)
        self._chance = 1.0
        self._parts: list[Sample] = []
        self._keys: list[Tensor] = []  # a row is kept while its key is below the chance
        self._n_rows = 0

    def add(self, batch: Sample) -> None:
        """Offer a batch's rows."""
        keys = _random_keys(batch, self._random)
        if self._n_rows + (keys < self._chance).sum() > self._capacity:
            self._thin(keys)
        is_kept = keys < self._chance
        if is_kept.any():
            self._parts.append(_copy_rows(batch, is_kept))
            self._keys.append(keys[is_kept])
            self._n_rows += len(self._keys[-1])

    def rows(self) -> Sample | None:
        """The rows that were kept, less those that the model gave NaN for."""
        return _finite(join(self._parts))

    def _thin(self, new_keys: Tensor) -> None:
        """Make a quarter of the room free, so that this is seldom needed."""
        keys = torch.cat([*self._keys, new_keys.flatten()])
        self._chance = keys.kthvalue(3 * self._capacity // 4 + 2).values.item()
        held = join(self._parts)
        if held is not None:
            is_kept = keys[: self._n_rows] < self._chance
            self._parts = [held.select(is_kept)]
            self._keys = [keys[: self._n_rows][is_kept]]
            self._n_rows = len(self._keys[0])


class LatestSample:
    """Keeps rows of the latest `n_batches`, whose features are the nearest to those of the model as it is now."""

    def __init__(self, capacity: int, n_batches: float, seed: int = 0) -> None:
        self._capacity = capacity
        self._n_batches = n_batches
        self._per_batch = max(int(capacity // min(n_batches, _MIN_BATCHES)), 1)
        self._random = torch.Generator().manual_seed(seed)
        self._parts: deque[Sample] = deque()
        self._n_rows = 0

    def add(self, batch: Sample) -> None:
        """Take in a batch's rows, or some of a large one's."""
        keys = _random_keys(batch, self._random)
        is_kept = keys < 1
        n_valid = int(is_kept.sum())
        if n_valid > self._per_batch:
            is_kept = keys < self._per_batch / n_valid
        self._parts.append(_copy_rows(batch, is_kept))
        self._n_rows += len(self._parts[-1].target)
        while len(self._parts) > 1 and (self._n_rows > self._capacity or len(self._parts) > self._n_batches):
            self._n_rows -= len(self._parts.popleft().target)

    def rows(self) -> Sample | None:
        """The rows that were kept, less those that the model gave NaN for."""
        return _finite(join(self._parts))


def _random_keys(batch: Sample, random: torch.Generator) -> Tensor:
    """A random number below 1 for each row, or infinity if it has no valid target."""
    has_target = batch.valid().any(-1).cpu()
    keys = torch.rand(has_target.shape, generator=random, dtype=torch.float64, device="cpu")
    return keys.masked_fill(~has_target, torch.inf)


def _copy_rows(batch: Sample, is_kept: Tensor) -> Sample:
    index = is_kept.to(batch.target.device).nonzero(as_tuple=True)
    rows = batch.map(lambda tensor: tensor.detach()[index].cpu())
    return rows._replace(features=rows.features.float(), outputs=rows.outputs.float())


def _finite(sample: Sample | None) -> Sample | None:
    if sample is None:
        return None
    is_finite = (sample.features.sum(-1) + sample.outputs.sum(-1)).isfinite()
    return sample.select(is_finite) if is_finite.any() else None
