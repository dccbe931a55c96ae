"""The ways to choose bins, and the statistics of the classes that they make. All take sorted float32 samples."""

import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor

from lightning_coral.ordinal.bins.edges import count_distinct, even_edges, quantile_edges, split_classes

Numbers = Sequence[float] | Tensor | np.ndarray
Bins = str | Numbers

_TAIL_SHARE = 0.0005
_GRID_POINTS = 4096


def describe_classes(values: np.ndarray, num_classes: int, bins: Bins) -> dict[str, Any]:
    """The fields of the binner for these samples. An empty class's mean is its lower edge."""
    edges = _fit_edges(values, num_classes, bins)
    statistics = map(_statistics, split_classes(values, edges), [edges[0], *edges])
    means, stds, counts = np.array(list(statistics), dtype=np.float64).T
    whole = all((block == block.round()).all() for block in np.array_split(values, 16))  # in blocks, to save memory
    span = values[[0, -1]]
    return {"edges": edges, "bin_means": means, "bin_stds": stds, "bin_counts": counts, "span": span, "whole": whole}


def _fit_edges(values: np.ndarray, num_classes: int, bins: Bins) -> np.ndarray:
    """The K-1 float32 edges that `bins` names or lists."""
    if not isinstance(bins, str):
        return np.asarray(bins, dtype=np.float32)
    if bins == "quantile" and (n_distinct := count_distinct(values, num_classes)) < num_classes:
        warnings.warn(
            f"The targets have only {n_distinct} distinct values for {num_classes} classes. Each gets a class of its "
            f"own, and {num_classes - n_distinct} stay empty. Lower num_classes, or fit on more data.",
            stacklevel=4,
        )
    edges = _SCHEMES[bins](values, num_classes).astype(np.float32)
    return edges if (edges[:-1] < edges[1:]).all() else even_edges(values, num_classes)  # too narrow a range


def check_num_classes(num_classes: int) -> None:
    """Raise unless `num_classes` is an integer of at least 2."""
    if not isinstance(num_classes, int | np.integer) or num_classes < 2:
        raise ValueError(f"`num_classes` must be an integer of at least 2, got {num_classes!r}.")


def choose_bins(num_classes: int | None, bins: Bins, classes: list[float] | None, *, default: int) -> tuple[int, Bins]:
    """The number of classes and the bins that a loss's arguments ask for. A rating has its edges halfway."""
    if classes is not None:
        if not isinstance(bins, str):
            raise ValueError("Give the loss either `classes` or a list of edges as `bins`, not both.")
        check_bins(bins, len(classes))
        if len(classes) < 2 or num_classes not in (None, len(classes)):
            raise ValueError(
                f"`classes` has {len(classes)} values, but num_classes={num_classes}. Give at least two, and leave "
                "`num_classes` out."
            )
        bins = [(lower + upper) / 2 for lower, upper in pairwise(classes)]
    if not isinstance(bins, str):
        default = len(increasing_numbers("bins", bins)) + 1
    if num_classes is None:
        num_classes = default
    check_num_classes(num_classes)
    return num_classes, check_bins(bins, num_classes)


def check_bins(bins: Bins, num_classes: int) -> Bins:
    """`bins` as a known name, or as a list of K-1 increasing edges."""
    if isinstance(bins, str):
        if bins not in _SCHEMES:
            raise ValueError(f"`bins` must be one of {list(_SCHEMES)} or a list of edges, got {bins!r}.")
        return bins
    if len(edges := increasing_numbers("bins", bins)) != num_classes - 1:
        raise ValueError(
            f"`bins` has {len(edges)} edges, which make {len(edges) + 1} classes, but num_classes={num_classes}. "
            f"Give the K-1 inner edges alone, or num_classes={len(edges) + 1} to the loss and the head."
        )
    return edges


def increasing_numbers(name: str, given: Any) -> list[float]:
    """The argument `name` as a list, if its numbers are finite and increase strictly in float32."""
    problem = f"`{name}` must be a list of finite numbers in increasing order, without repeats; got {given!r}."
    try:
        numbers = np.array([float(number) for number in given], dtype=np.float32)
    except (TypeError, ValueError):
        hint = " For a number of bins, give `num_classes`." if isinstance(given, int) else ""
        raise ValueError(problem + hint) from None
    if isinstance(given, str) or not (len(numbers) and np.isfinite(numbers).all() and (np.diff(numbers) > 0).all()):
        raise ValueError(problem)
    return numbers.tolist()


def _tail_edges(values: np.ndarray, num_classes: int) -> np.ndarray:
    """Quantiles of an even blend of the samples and of a uniform grid over their range, far outliers aside.

    So a class holds at most about 2/K of the samples, and spans at most about 2/K of that range. The grid is moved
    onto the samples, so that no class is spent on a gap.
    """
    margin = int(_TAIL_SHARE * len(values))
    n_points = min(len(values), _GRID_POINTS)
    low = float(values[margin])
    high = float(values[-1 - margin])
    grid = values[values.searchsorted(np.linspace(low, high, n_points).astype(np.float32))]
    far_below = values[values < np.float64(2 * low - high)]
    far_above = values[values > np.float64(2 * high - low)]
    outliers = np.concatenate([far_below[-1:], far_above[:1]])  # made heavy, lest they share a class and skew its mean
    blend = np.concatenate([values, grid.repeat(len(values) // n_points), outliers.repeat(len(values) // 16)])
    blend.sort()
    return even_edges(blend, num_classes)


def _uniform_edges(values: np.ndarray, num_classes: int) -> np.ndarray:
    return np.linspace(float(values[0]), float(values[-1]), num_classes + 1)[1:-1]


def _log_edges(values: np.ndarray, num_classes: int) -> np.ndarray:
    """Even steps of the logarithm. Zeros, which counts have, get the first class to themselves."""
    if values[0] < 0 or values[-1] == 0:
        raise ValueError(
            f"bins='log' needs targets that are positive or 0, but they run from {values[0]:g} to {values[-1]:g}. "
            "Use bins='tails', which suits any sign."
        )
    lowest = float(values[values.searchsorted(0, side="right")])
    highest = float(values[-1])
    if values[0] > 0:
        return np.geomspace(lowest, highest, num_classes + 1)[1:-1]
    return np.append(lowest / 2, np.geomspace(lowest, highest, num_classes)[1:-1])


def _statistics(members: np.ndarray, default: float) -> tuple[float, float, int]:
    if not len(members):
        return default, 0, 0
    if members[0] == members[-1]:  # a repeated value must come back exactly
        return members[0], 0, len(members)
    mean = members.mean(dtype=np.float64)
    squares = sum(np.square(block - mean).sum() for block in np.array_split(members, 16))  # `std` would copy them all
    return mean, (squares / len(members)) ** 0.5, len(members)


_SCHEMES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "quantile": quantile_edges,
    "tails": _tail_edges,
    "uniform": _uniform_edges,
    "log": _log_edges,
}
