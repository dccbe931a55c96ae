"""Pairing the rows of a layer with the targets of a batch, or refusing to."""

from collections import deque

import torch
from torch import Tensor

from lightning_coral.callbacks.probe.tap import LayerCall, LayerTap
from lightning_coral.ordinal.probe.layout import Layout, Sample, find_layout

_REMEDY = "Where a step cuts, reorders or repeats its rows, collect the features yourself and call `fit_probe`."
_MIN_BATCHES = 30
_MIN_BATCH_SIZE = 8


def pair(tap: LayerTap, target: Tensor) -> tuple[LayerCall, Layout]:
    """The step's call whose rows are the target's."""
    axes = tap.feature_axes(tap.calls[0].name)
    layouts = [find_layout(call.features.shape, call.outputs.shape, target.shape, axes) for call in tap.calls]
    paired = [(call, layout) for call, layout in zip(tap.calls, layouts, strict=True) if layout is not None]
    if not paired:
        raise ValueError(_describe_mismatch(tap, target))
    check_same_rows([call for call, _ in paired])
    return paired[0]


def check_same_rows(calls: list[LayerCall]) -> None:
    """Refuse a layer that ran several times in one step, unless each time on the same rows."""
    first = calls[0].features
    for call in calls[1:]:
        if call.features.shape != first.shape or not torch.allclose(call.features, first, equal_nan=True):
            raise ValueError(
                f"The layer {call.name!r} ran {len(calls)} times in one step, on different inputs, so the probe "
                f"cannot tell which belong to the targets. Name another with `layer=`. {_REMEDY}"
            )


class OrderCheck:
    """Finds a step that puts its rows in another order than the batch has, as sorting sequences by length does.

    If batches are random draws, a model predicts single targets as well as it predicts the batches' mean targets. Rows
    in another order lose the first and keep the second.
    """

    def __init__(self) -> None:
        self._moments: deque[Tensor] = deque(maxlen=256)

    def add(self, sample: Sample) -> None:
        """Note how the first output goes with the first target of each example in a batch."""
        n_examples = len(sample.target)
        if n_examples < _MIN_BATCH_SIZE:
            return
        first = (slice(None),) + (0,) * (sample.target.ndim - 1)
        rows = sample.rows.map(lambda column: column[first])
        pairs = torch.stack([sample.outputs[first].float(), rows.standardise(sample.target[first]).float()])
        covariance = pairs.cov().flatten()
        self._moments.append(torch.cat([pairs.mean(1), covariance / n_examples]))

    def check(self, layer: str | None) -> None:
        """Raise if the batches so far show that."""
        if len(self._moments) < _MIN_BATCHES:
            return
        moments = torch.stack(list(self._moments)).cpu().double()
        moments = moments[moments.isfinite().all(1)]
        if len(moments) < _MIN_BATCHES:
            return
        between = moments[:, :2].T.cov()
        expected = moments[:, 2:].mean(0).view(2, 2)  # of the means, by what is seen within the batches
        look_random = (between.diag() < 2 * expected.diag()).all()
        of_means = _correlation(between).abs()
        is_clear = of_means.atanh() * (len(moments) - 3) ** 0.5 > 5.5
        if look_random and is_clear and _correlation(expected).abs() < of_means / 4:
            raise ValueError(
                f"The outputs of {layer!r} follow each batch's mean target, but not its single targets, so the step "
                f"seems to reorder its rows. Let `target=` give the targets in that order. {_REMEDY}"
            )


def _correlation(covariance: Tensor) -> Tensor:
    return covariance[0, 1] / covariance.diag().prod().sqrt()


def _describe_mismatch(tap: LayerTap, target: Tensor) -> str:
    name, features, outputs = tap.calls[-1]
    fitting = [
        other
        for other, shapes in tap.shapes.items()
        if other in tap.layers and find_layout(*shapes, target.shape, tap.feature_axes(other))
    ]
    others = f"With `layer=`, these would fit: {fitting[-10:]}." if fitting else "No other layer was seen to fit."
    return (
        f"DistributionProbe cannot pair the layer {name!r}, which took {list(features.shape)} and gave "
        f"{list(outputs.shape)}, with a target of shape {list(target.shape)}. Each of the layer's rows must belong to "
        f"one entry of the target, or to one row of entries. {others} A `target=` function may also give the target in "
        f"the layer's shape. {_REMEDY}"
    )
