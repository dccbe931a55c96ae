"""Fitting a probe on arrays, in plain torch."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_coral.arrays import to_tensor
from lightning_coral.ordinal.losses.base import OrdinalLoss
from lightning_coral.ordinal.probe.layout import Layout, Sample, find_layout
from lightning_coral.ordinal.probe.samples import EvenSample, most_rows
from lightning_coral.ordinal.probe.training import fit_new_probe, own_randomness


def fit_probe(
    features: Tensor,
    y: Tensor,
    *,
    held_out: Tensor,
    point: Tensor | None = None,
    loss: OrdinalLoss | None = None,
    **row: Any,
) -> nn.Module:
    """Learn calibrated distributions from the features of any model, as `DistributionProbe` does in a Trainer.

    It trains on the CPU, on a sample of at most 32,768 rows of each kind, and leaves the global random numbers alone.

    Args:
        features: The model's features, or anything else that is known about each row, of shape `[..., D]`.
        y: The targets, of shape `[...]`, or `[..., T]` for several in each row. NaN stands for a missing one.
        held_out: A boolean mask of the rows that the model was not trained on. They stop the probe's training and
            calibrate it, and the other rows train it. It may cover only the leading axes of the rows.
        point: The model's own predictions, in any units, of the same shape as `y`.
        loss: Any ordinal loss, such as `CrpsLoss(bounds=(0, None))`. It is copied. The default is `CrpsLoss()`.
        **row: `mask`, `weight`, `offset`, `scale`, `censored` or `group`, as the loss takes them.

    Returns:
        A module on the device of `features`. Calling `probe(features, point=, offset=, scale=, group=)`, with those
        keywords that it was fitted with, gives an `OrdinalPrediction`.

    Raises:
        ValueError: If the shapes cannot be paired, or either kind of row has no valid target.

    Example:
        >>> x = torch.randn(400, 3)
        >>> y = x[:, 0] + torch.randn(400) * x[:, 1].exp()
        >>> probe = fit_probe(x, y, held_out=torch.arange(400) >= 300, point=x[:, 0])
        >>> lower, upper = probe(x, point=x[:, 0]).interval(0.9)
    """
    features = to_tensor(features)
    y = to_tensor(y).to(features.device)
    point = None if point is None else to_tensor(point).to(features.device)
    layout = find_layout(features.shape, None if point is None else point.shape, y.shape)
    if layout is None:
        raise ValueError(
            f"Features of shape {list(features.shape)} cannot be paired with targets of shape {list(y.shape)}"
            f"{'' if point is None else f' and predictions of shape {list(point.shape)}'}. Features `[..., D]` go with "
            "targets `[...]` or `[..., T]`, and `point` has the targets' shape."
        )

    everything = layout.sample(features, point, y, row)
    is_held_out = _as_row_mask(held_out, everything.target)
    with own_randomness():
        train = _some_rows(layout, everything, ~is_held_out, "training rows, where `held_out` is false,")
        held = _some_rows(layout, everything, is_held_out, "rows that are `held_out`")
        probe = fit_new_probe(layout, loss, train, held)
    return probe.requires_grad_(False).to(features.device)


def _as_row_mask(held_out: Any, target: Tensor) -> Tensor:
    """The mask in the shape of targets `[..., T]`."""
    mask = to_tensor(held_out).to(target.device)
    rows = target.shape[:-1]
    if mask.dtype != torch.bool or mask.ndim == 0 or mask.shape != rows[: mask.ndim]:
        raise ValueError(
            f"`held_out` must be a boolean mask of the rows, whose shape is {list(rows)}; got {mask.dtype} of shape "
            f"{list(mask.shape)}. For the last fifth, give `torch.arange(len(y)) >= 0.8 * len(y)`."
        )
    return mask.view(*mask.shape, *[1] * (target.ndim - mask.ndim)).expand_as(target)


def _some_rows(layout: Layout, everything: Sample, is_wanted: Tensor, description: str) -> Sample:
    mask = is_wanted if everything.rows.mask is None else is_wanted & everything.rows.mask
    sample = EvenSample(most_rows(layout))
    sample.add(everything._replace(rows=everything.rows._replace(mask=mask)))
    rows = sample.rows()
    if rows is None:
        raise ValueError(
            f"The {description} have no valid target with finite features. The probe needs both kinds of row. "
            "Check `held_out` and the mask, and fill in missing features."
        )
    return rows
