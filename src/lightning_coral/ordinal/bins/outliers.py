"""Keeping a few wild targets, such as placeholders, from ruling the mean of an end class."""

import warnings

import numpy as np

from lightning_coral.ordinal.bins.schemes import Bins

_MIN_SAMPLES = 30
# Up to each share of the samples, or a single one, is wild if it lies so many times as far out as all others.
_SHARES, _GAPS = np.array([0.001, 0.01, 0.05]), np.array([10, 100, 10_000])


def ordinary_range(values: np.ndarray) -> tuple[float, float]:
    """The least and the largest of sorted samples that are not wild."""
    return values[_count_wild(values)], values[-1 - _count_wild(values[::-1])]


def clip_outliers(values: np.ndarray, bins: Bins, kind: str) -> None:
    """Move the wild ones of sorted samples onto the nearest ordinary one, in place, and warn of them.

    A prediction gives every class some probability, and even 1e-6 of a class whose mean is 1e9 spoils every mean.
    """
    low, high = ordinary_range(values)
    if not isinstance(bins, str):  # a sample stays in the class that the user's own edges give it
        low, high = min(low, float(bins[0])), max(high, float(np.nextafter(np.float32(bins[-1]), np.float32(np.inf))))
    if len(wild := np.concatenate([values[: values.searchsorted(low)], values[values.searchsorted(high, "right") :]])):
        warnings.warn(
            f"{len(wild):,} of {len(values):,} {kind}, such as {wild[np.abs(wild).argmax()]:g}, lie far beyond the "
            f"others, which run from {low:g} to {high:g}. They count as the nearest of those, so that they cannot "
            "spoil the predicted means. Mask them if they are placeholders. If they are real, give the loss "
            "`binner=RriOrdinalBinner.fit_from_iterable(...)`, which takes every target as it is.",
            stacklevel=4,
        )
        values.clip(low, high, out=values)


def _count_wild(outermost_first: np.ndarray) -> int:
    if (n := len(outermost_first)) < _MIN_SAMPLES:
        return 0
    limits = np.maximum(_SHARES * n, 1).astype(np.int64)
    distances = np.abs(outermost_first[: limits[-1] + 1].astype(np.float64) - outermost_first[n // 2])
    counts, outer, inner = np.arange(1, len(distances)), distances[:-1], distances[1:]
    # Where all others equal the median, the rare values are all that there is to predict.
    return int(counts[(outer > _GAPS[limits.searchsorted(counts)] * inner) & (inner > 0)].max(initial=0))
