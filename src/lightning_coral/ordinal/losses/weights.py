"""Class and threshold weights that follow from the fitted bins."""

from torch import Tensor

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.bins.widths import class_distances


def balanced_class_weights(binner: RriOrdinalBinner) -> Tensor:
    """Weights that give each class the same total, and the samples a mean of 1. An empty class counts as the rarest."""
    if binner.bin_counts is None or not binner.bin_counts.any():
        raise ValueError(
            "class_weights='balanced' needs the classes' counts, and this binner has none. Give the loss its edges as "
            "`bins=[...]`, and BinnerWarmup will count."
        )
    seen = binner.bin_counts[binner.bin_counts > 0]
    return seen.mean() / binner.bin_counts.clamp(min=seen.min())


def width_threshold_weights(binner: RriOrdinalBinner) -> Tensor:
    """The distance between the two classes at each threshold, scaled to a mean of 1."""
    distances = class_distances(binner)
    # A spare class has no width, but a head that is not started from the bins must still learn that it is empty.
    return (distances / distances.mean()).masked_fill(distances == 0, 1).float()
