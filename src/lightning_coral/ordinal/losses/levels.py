"""What a loss trains each threshold towards: how far the target lies above it, from 0 to 1."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner, class_centres

_STEP = 1e37  # the slope of a level that jumps


def level_ramps(binner: RriOrdinalBinner) -> Tensor:
    """Where each level starts to rise and how steeply, `[2, K-1]`, to be linear from one class's mean to the next.

    The expected level then tells where in its class a target lies, so a class's width is no floor for the mean's error.
    A level still jumps beside a repeated value, whose probability must stay its own, and beside the open-ended classes.
    """
    means = class_centres(binner)
    has_spread = torch.zeros(binner.num_classes, dtype=torch.bool, device="cpu")
    if binner.bin_stds is not None:
        has_spread[1:-1] = binner.bin_stds[1:-1] > 0
    rises = has_spread[:-1] & has_spread[1:]
    slopes = torch.where(rises, 1 / means.diff(), _STEP).clamp(max=_STEP)
    return torch.stack([torch.where(rises, means[:-1], binner.edges), slopes])


def ramp_levels(values: Tensor, ramps: Tensor | list[Tensor]) -> Tensor:
    """The levels `[..., K-1]` of standardised targets."""
    return (values.unsqueeze(-1) - ramps[0]).mul_(ramps[1]).clamp(0, 1)


def step_levels(labels: Tensor, like: Tensor) -> Tensor:
    """The levels of classes, in the shape and the dtype of the logits `like`."""
    thresholds = torch.arange(like.shape[-1], dtype=like.dtype, device=like.device)
    return (labels.unsqueeze(-1).to(like) - thresholds).clamp(0, 1)


def class_spreads(binner: RriOrdinalBinner) -> Tensor:
    """Each class's centre, and the width that its samples would have if they filled it evenly, `[2, K]`."""
    if binner.bin_means is None or binner.bin_stds is None:  # then every target counts as in the middle
        return torch.tensor([[0], [torch.inf]], dtype=torch.float32, device="cpu").expand(2, binner.num_classes)
    return torch.stack([binner.bin_means, 12**0.5 * binner.bin_stds])


def censored_levels(exceedance: Tensor, values: Tensor, labels: Tensor, censored: Tensor, spreads: Tensor) -> Tensor:
    """The levels that the model's own log-odds of y > k expect, given that y lies beyond `values` on that side.

    Training on them is a step of expectation-maximisation. Leaving the unknown levels out would be biased, because the
    same thresholds still count for the rows whose target came early enough to be seen.
    """
    known = step_levels(labels, exceedance)
    labels = labels.unsqueeze(-1)
    is_above = (censored > 0).unsqueeze(-1)
    side = torch.where(is_above, 1, -1)

    # How much of its own class the cut has passed. A repeated value is itself still possible, on either side.
    centres = spreads[0][labels]
    widths = spreads[1][labels]
    distances = side * (values.unsqueeze(-1) - centres)
    passed = torch.where(widths > 0, 0.5 + distances / widths, (distances > 0).float()).clamp(0, 1)

    # The probability on the censored side of each edge, and of the cut.
    beyond = (side * exceedance).sigmoid()
    upwards = pad(pad(beyond, (1, 0), value=1), (0, 1))
    downwards = pad(pad(beyond, (1, 0)), (0, 1), value=1)
    with_ends = torch.where(is_above, upwards, downwards)
    near_edge = with_ends.gather(-1, labels + ~is_above)
    far_edge = with_ends.gather(-1, labels + is_above)
    beyond_cut = near_edge + (far_edge - near_edge) * passed

    shares = (beyond / beyond_cut.clamp(min=1e-30)).clamp(max=1)
    return torch.where(is_above, shares.maximum(known), (1 - shares).minimum(known))
