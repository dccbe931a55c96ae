"""Fitting a loss's bins on its training targets."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_coral.arrays import to_tensor
from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.bins.collect import collect, sorted_samples
from lightning_coral.ordinal.bins.fit_data import FitData
from lightning_coral.ordinal.bins.outliers import check_far_clusters, clip_strays
from lightning_coral.ordinal.bins.precision import is_blurred_by
from lightning_coral.ordinal.bins.schemes import Bins, describe_classes
from lightning_coral.ordinal.rows import Bounds, broadcast_rows, check_within


class Standardised(NamedTuple):
    """Chunks of `(y - offset) / scale`, with what can no longer be told from them."""

    chunks: list[Tensor]
    relative_to: tuple[str, ...]
    whole: bool
    n_unusable: int  # valid targets whose offset or scale makes no sense


def standardise(target: Any, bounds: Bounds, **row: Any) -> Standardised:
    """One chunk in the shape of `target`, with NaN in the rows that cannot be binned."""
    target = to_tensor(target).detach().cpu()
    if target.ndim == 2:
        target = target.squeeze(1)  # so that [B, 1] goes with [B]
    rows = broadcast_rows(target.shape, target.device, **row).map(Tensor.detach)
    valid = rows.valid(target if target.is_floating_point() else target.float())
    check_within(bounds, target, valid)
    whole = not (target.is_floating_point() and target[valid].frac().any())
    chunk = torch.where(valid, rows.standardise(target), torch.nan)
    return Standardised([chunk], rows.relative_to, whole, int((valid & ~rows.predictable(valid)).sum()))


def fit_bins(
    targets: Iterable[Any] | Standardised, num_classes: int, bins: Bins, classes: list[float] | None, bounds: Bounds
) -> RriOrdinalBinner:
    """The binner that a loss's arguments ask for."""
    data = FitData(None)
    items = targets.chunks if isinstance(targets, Standardised) else targets
    collect(items, data, target_items=None, max_skips=0, save_every=0, on_progress=None)
    samples = sorted_samples(data.chunks)
    facts: dict[str, Any] = {}
    if isinstance(targets, Standardised):
        facts |= {"relative_to": targets.relative_to, "whole": targets.whole}
    else:
        ends = torch.from_numpy(samples[[0, -1]])
        check_within(bounds, ends, ends.isfinite())
    if classes is None:
        kind = "standardised targets" if facts else "targets"
        clip_strays(samples, bins, kind)
        check_far_clusters(samples, kind)
    else:
        _check_ratings(samples, classes)
        facts |= {"bin_means": classes, "classes": classes, "span": (classes[0], classes[-1]), "whole": False}
    binner = RriOrdinalBinner(num_classes, **describe_classes(samples, num_classes, bins) | facts)
    if is_blurred_by(binner, torch.float32):
        raise ValueError(
            f"The targets vary so little around {samples[0]:.6g} that float32, in which the bins are kept, rounds the "
            "differences away. Give a value near them as `offset=` to BinnerWarmup, the loss and `decode`, and keep "
            "the targets in float64 or int64."
        )
    return binner


def _check_ratings(samples: np.ndarray, classes: list[float]) -> None:
    if len(others := samples[~np.isin(samples, np.array(classes, np.float32))]):
        raise ValueError(
            f"The targets hold {np.unique(others)[:5].tolist()}, which are not among classes={classes}. Add them to "
            "`classes`, mask them if they are placeholders, or use bins='tails' for a continuous target."
        )
