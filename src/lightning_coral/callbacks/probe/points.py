"""Choosing what stands for the module's prediction: the layer's output, or what `forward` makes of it.

A step's rows hold both, one after the other. The layer's is the default, because a `forward` may change its units with
the stage. But it is only a part of the prediction if `forward` adds a baseline or another branch to it.
"""

import torch
from torch import Tensor

from lightning_coral.ordinal.probe.layout import Sample

_SAME_ORDER = 0.995  # a rank correlation


def forward_adds_something(*samples: Sample) -> bool:
    """Whether `forward` orders the rows otherwise than the layer does. Given units say that the layer's is meant."""
    return all(not sample.rows.relative_to and _orders_differ(*sample.outputs.chunk(2, dim=-1)) for sample in samples)


def with_point(sample: Sample, uses_forward: bool) -> Sample:
    """The rows with only the chosen outputs."""
    return sample._replace(outputs=sample.outputs.chunk(2, dim=-1)[uses_forward])


def matching_output(returned: object, outputs: Tensor, axis: int) -> Tensor | None:
    """What `forward` has returned, in the shape of the layer's `outputs`, if it has an entry for each of those."""
    if not isinstance(returned, Tensor) or not returned.is_floating_point():
        return None
    if returned.shape == outputs.shape:
        return returned
    return returned.unsqueeze(axis) if returned.shape == outputs.squeeze(axis).shape else None


def _orders_differ(first: Tensor, second: Tensor) -> bool:
    ranks = torch.stack([first, second]).argsort(dim=1, stable=True).argsort(dim=1).double()
    ranks -= ranks.mean(1, keepdim=True)
    return len(first) > 1 and bool((torch.cosine_similarity(ranks[0], ranks[1], dim=0).abs() < _SAME_ORDER).any())
