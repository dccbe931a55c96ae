"""Targets that lie far beyond all others: a few strays, a placeholder, or a real cluster of their own."""

import warnings

import numpy as np

from lightning_coral.ordinal.bins.schemes import Bins

_MIN_SAMPLES = 30
_MAX_STRAYS = 4  # on each side. From more, a model can learn which rows they belong to.
# Up to each share of the samples, or a single one, is far out if it lies so many times as far out as all others.
_SHARES = np.array([0.001, 0.01, 0.05])
_GAPS = np.array([10, 100, 10_000])
_TAKE_AS_THEY_ARE = "give the loss `binner=RriOrdinalBinner.fit_from_iterable(...)`, which takes every target as it is"


def ordinary_range(values: np.ndarray) -> tuple[float, float]:
    """The least and the largest of sorted samples that are not strays."""
    n_below = _count_far_out(values, _MAX_STRAYS)
    n_above = _count_far_out(values[::-1], _MAX_STRAYS)
    return values[n_below], values[-1 - n_above]


def clip_strays(values: np.ndarray, bins: Bins, kind: str) -> None:
    """Move the strays among sorted samples onto the nearest ordinary one, in place, and say so.

    A prediction gives every class some probability, and even 1e-6 of a class whose mean is 1e9 spoils every mean.
    """
    low, high = ordinary_range(values)
    if not isinstance(bins, str):  # a sample stays in the class that the user's own edges give it
        low = min(low, float(bins[0]))
        high = max(high, float(np.nextafter(np.float32(bins[-1]), np.float32(np.inf))))
    strays = np.concatenate([values[: values.searchsorted(low)], values[values.searchsorted(high, "right") :]])
    if len(strays):
        warnings.warn(
            f"{len(strays):,} of {len(values):,} {kind}, such as {strays[np.abs(strays).argmax()]:g}, lie far beyond "
            f"the others, which run from {low:g} to {high:g}. They are too few to learn from, and count as the nearest "
            f"of those. Mask them if they are placeholders, or else {_TAKE_AS_THEY_ARE}.",
            stacklevel=4,
        )
        values.clip(low, high, out=values)


def check_far_clusters(values: np.ndarray, kind: str) -> None:
    """Refuse one value that repeats absurdly far out among sorted samples, and point out any other far cluster."""
    for outermost_first in (values, values[::-1]):
        count = _count_far_out(outermost_first, len(values))
        if count <= _MAX_STRAYS:
            continue
        outermost, innermost, ordinary = outermost_first[[0, count - 1, count]].astype(np.float64)
        median = values[len(values) // 2]
        finding = f"{count:,} of {len(values):,} {kind}, such as {outermost:g}, lie far beyond the next, {ordinary:g}."
        if outermost == innermost and abs(outermost - median) > _GAPS[-1] * abs(ordinary - median):
            raise ValueError(
                f"{finding} They are all equal, as a placeholder is, and would rule every predicted mean. Mask them "
                f"or make them NaN. If they are real, {_TAKE_AS_THEY_ARE}."
            )
        warnings.warn(f"{finding} They are learned as real. Mask them if they are placeholders.", stacklevel=4)


def _count_far_out(outermost_first: np.ndarray, most: int) -> int:
    """The size of the largest group, of up to `most` samples, that a wide gap parts from the others."""
    n = len(outermost_first)
    if n < _MIN_SAMPLES:
        return 0
    limits = np.maximum(_SHARES * n, 1).astype(np.int64)
    candidates = outermost_first[: min(limits[-1], most) + 1].astype(np.float64)
    distances = np.abs(candidates - outermost_first[n // 2])
    counts = np.arange(1, len(distances))
    outer = distances[:-1]
    inner = distances[1:]
    # Where all others equal the median, the rare values are all that there is to predict.
    is_parted = (outer > _GAPS[limits.searchsorted(counts)] * inner) & (inner > 0)
    return int(counts[is_parted].max(initial=0))
