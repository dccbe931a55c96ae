"""Exact quantiles and class statistics without sorting everything.

The upper 16 bits of a float32 name a cell of 65,536 evenly spaced numbers, and the lower 16 a place in it. Only the
cells that hold a wanted rank are sorted. Each of the others lies within one class, so its moments are all that is
needed, and those are sums of integers: the result does not depend on the order of the samples.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

_BLOCK = 1 << 15  # temporaries of this size stay in the cache
_N_CELLS = 1 << 16
_ASCENDING = np.r_[_N_CELLS - 1 : _N_CELLS // 2 - 1 : -1, : _N_CELLS // 2]  # the sign is the highest bit
_ZEROS = [0, _N_CELLS // 2]


class Digest:
    """Float32 `samples`, kept in order around `ranks` and summed up elsewhere. It may reorder `samples`."""

    def __init__(self, samples: np.ndarray, ranks: np.ndarray | None = None) -> None:
        self.sorted, self._ranks, self._summed = samples, ranks, np.empty((3, 0))
        if ranks is not None:
            self._keep_around(ranks)
        self.sorted.sort()

    def at_ranks(self) -> np.ndarray:
        """The samples that a full sort would have put at `ranks`."""
        return self.sorted[self._ranks]

    def class_statistics(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Mean, population standard deviation and count per class. An empty class has its lower edge as its mean.

        Each edge must lie between two neighbouring `ranks`, if those were given.
        """
        bounds = [0, *self.sorted.searchsorted(edges, side="right"), len(self.sorted)]
        parts = [_moments(block) for start, stop in pairwise(bounds) for block in _blocks(self.sorted[start:stop])]
        sizes, centres, squares = np.concatenate([np.transpose(parts), self._summed], axis=1)
        labels, n_classes = edges.searchsorted(centres), len(edges) + 1
        counts = np.bincount(labels, sizes, n_classes)
        means = np.concatenate([edges[:1], edges], dtype=np.float64)
        np.divide(np.bincount(labels, sizes * centres, n_classes), counts, out=means, where=counts > 0)
        squares = np.bincount(labels, squares + sizes * (centres - means[labels]) ** 2, n_classes)
        return means, np.sqrt(squares / counts.clip(min=1)), counts

    def _keep_around(self, ranks: np.ndarray) -> None:
        samples = self.sorted
        counts, sums, squares = np.zeros((3, _N_CELLS), dtype=np.int64)
        for block in _blocks(samples):
            np.add.at(counts, _bits(block) >> 16, 1)
        cells_of_ranks = counts[_ASCENDING].cumsum().searchsorted(ranks, side="right")
        is_kept = np.zeros(_N_CELLS, dtype=bool)
        is_kept[_ASCENDING[cells_of_ranks]] = is_kept[_ZEROS] = True  # -0 and +0 are equal, but in two cells
        if counts[is_kept].sum() > len(samples) // 5:
            return  # heavy ties, a narrow range or many classes: one sort is cheaper

        kept = []
        for block in _blocks(samples):
            cells, places = (bits := _bits(block)) >> 16, bits & 0xFFFF
            kept.append(block.compress(is_kept.take(cells)))
            np.add.at(sums, cells, places)
            np.add.at(squares, cells, places * places)
        counts[is_kept] = 0
        self.sorted = np.concatenate(kept)
        self._ranks = ranks - counts[_ASCENDING].cumsum()[cells_of_ranks]
        self._summed = _cell_moments(counts, sums, squares)


def _blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    return (values[at : at + _BLOCK] for at in range(0, len(values), _BLOCK))


def _bits(values: np.ndarray) -> np.ndarray:
    return values.view(np.uint32).astype(np.int64)


def _moments(block: np.ndarray) -> tuple[int, float, float]:
    """Size, mean and the sum of squared deviations."""
    deviations = block.astype(np.float64)
    mean = np.einsum("i->", deviations) / len(block)
    deviations -= mean
    return len(block), mean, np.einsum("i,i->", deviations, deviations)


def _cell_moments(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """`_moments` of each cell that has a count, `[3, cells]`, from the sums of its places and of their squares."""
    [cells] = counts.nonzero()
    first, second = (((cells << 16) + place).astype(np.uint32).view(np.float32).astype(np.float64) for place in (0, 1))
    step, mean_place = second - first, sums[cells] / counts[cells]
    deviations = (squares[cells] - sums[cells] * mean_place).clip(min=0)
    return np.stack([counts[cells], first + step * mean_place, step**2 * deviations])
