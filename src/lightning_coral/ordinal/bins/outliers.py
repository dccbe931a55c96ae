"""Keeping a few wild targets, such as placeholders, from ruling the mean of an end class."""

import warnings

import numpy as np

from lightning_coral.ordinal.bins.schemes import Bins

_MIN_SAMPLES = 30
_FEW, _FEW_GAP = 0.001, 10  # that share of the samples is wild if it lies so many times as far out as all others
_REPEATED, _REPEATED_GAP = 0.01, 100  # the same for one repeated value


def clip_outliers(values: np.ndarray, bins: Bins) -> None:
    """Move the wild ones of sorted samples onto the nearest ordinary one, in place, and warn of them.

    A prediction gives every class some probability, and even 1e-6 of a class whose mean is 1e9 spoils every mean.
    """
    if len(values) < _MIN_SAMPLES:
        return
    low, high = values[_count_wild(values)], values[-1 - _count_wild(values[::-1])]
    if not isinstance(bins, str):  # a sample stays in the class that the user's own edges give it
        low, high = min(low, np.float32(bins[0])), max(high, np.nextafter(np.float32(bins[-1]), np.float32(np.inf)))
    if len(wild := np.concatenate([values[: values.searchsorted(low)], values[values.searchsorted(high, "right") :]])):
        warnings.warn(
            f"{len(wild):,} of {len(values):,} targets, such as {wild[np.abs(wild).argmax()]:g}, lie far beyond the "
            f"others, which run from {low:g} to {high:g}. They count as the nearest of those, so that they cannot "
            "spoil the predicted means. Mask them if they are placeholders. If they are real, give the loss "
            "`binner=RriOrdinalBinner.fit_from_iterable(...)`, which takes every target as it is.",
            stacklevel=4,
        )
        values.clip(low, high, out=values)


def _count_wild(outermost_first: np.ndarray) -> int:
    n = len(outermost_first)
    distances = np.abs(outermost_first[: int(_REPEATED * n) + 2].astype(np.float64) - outermost_first[n // 2])
    counts, outer, inner = np.arange(1, len(distances)), distances[:-1], distances[1:]
    are_few = (counts <= max(_FEW * n, 1)) & (outer > _FEW_GAP * inner)
    are_one_value = (outer == outer[0]) & (outer > _REPEATED_GAP * inner)
    # Where all others equal the median, the rare values are all that there is to predict.
    return int(counts[(are_few | are_one_value) & (inner > 0)].max(initial=0))
