"""How far apart the classes lie, with the extremes reined in.

Weights and thresholds that followed the target's own scale without limit would be ruled by one wild outlier, or by the
far end of a tail that spans many orders of magnitude, and the bulk of the samples would hardly be trained.
"""

import torch
from torch import Tensor

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner, class_centres
from lightning_coral.ordinal.bins.edges import SPARE_STEP

_MAX_STRETCH = 10.0


def class_distances(binner: RriOrdinalBinner) -> Tensor:
    """The K-1 distances between neighbouring classes' means, in float64. Those to spare classes are 0.

    Each is compared with the distance that the classes' shares would give under a logistic distribution, and kept
    within a factor of `_MAX_STRETCH` of the median such ratio. Ordinary targets stay within that.
    """
    n_used = binner.num_classes - _count_spare(binner)
    distances = torch.zeros(binner.num_classes - 1, dtype=torch.float64, device="cpu")
    if n_used <= 2:
        distances[: n_used - 1] = 1
        return distances
    counts = binner.class_priors() if binner.bin_counts is None else binner.bin_counts
    counts = counts[:n_used].double() + 0.5  # an empty class has a place too
    logistic = ((counts.cumsum(0) - counts / 2) / counts.sum()).logit().diff()
    stretch = class_centres(binner)[:n_used].double().diff() / logistic
    typical = stretch[stretch > 0].median().nan_to_num(1)
    distances[: n_used - 1] = logistic * stretch.clamp(typical / _MAX_STRETCH, typical * _MAX_STRETCH)
    return distances


def standardised_edges(binner: RriOrdinalBinner) -> Tensor:
    """The edges on the scale of `class_distances`, in standard deviations from the mean. Spare ones are infinite."""
    places = _standardised_places(binner)
    gaps = places.diff()
    fractions = gaps.new_tensor(0.5)
    if binner.num_classes > 2:
        centres = class_centres(binner).double()
        fractions = ((binner.edges - centres[:-1]) / centres.diff()).nan_to_num(0.5).clamp(0, 1)
    return torch.where(gaps > 0, places[:-1] + fractions * gaps, torch.inf)


def standardised_centres(binner: RriOrdinalBinner) -> tuple[Tensor, Tensor]:
    """The centres of the classes that are not spare, and their places on the scale of `standardised_edges`."""
    n_used = binner.num_classes - _count_spare(binner)
    return class_centres(binner)[:n_used].double(), _standardised_places(binner)[:n_used]


def _standardised_places(binner: RriOrdinalBinner) -> Tensor:
    distances = class_distances(binner)
    shares = binner.class_priors().double()
    places = torch.cat([distances.new_zeros(1), distances.cumsum(0)])
    mean = shares @ places
    std = (shares @ (places - mean) ** 2).sqrt()
    return (places - mean) / (std or distances.max() or 1)


def _count_spare(binner: RriOrdinalBinner) -> int:
    """The classes that a target with few distinct values leaves over: empty, and huddled above the largest value."""
    if binner.bin_counts is None or binner.bin_means is None or binner.classes is not None:
        return 0
    largest = binner.bin_means[binner.bin_counts > 0].abs().max() if binner.bin_counts.any() else 0
    is_huddled = binner.edges - binner.bin_means[:-1] <= 2 * SPARE_STEP * (largest or 1)
    return int(((binner.threshold_priors() == 0) & is_huddled).flip(0).cumprod(0).sum())
