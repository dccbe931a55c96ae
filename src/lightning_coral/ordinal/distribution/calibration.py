"""Split conformal prediction on the predicted distribution (after Chernozhukov, Wuthrich and Zhu).

A central interval runs between the quantiles whose log-odds are +r and -r, and r is its radius. A held-out target's
score is the radius that reaches it. A calibration is a table of the scores' quantiles: for each confidence, the radius
that has really covered that share of the targets.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.distribution.interpolation import MAX_LOGIT, exceedance

_STEPS = 1000  # a table has the confidences 0.001 to 0.999
CALIBRATION_SIZE = _STEPS - 1


def conformal_scores(logits: Tensor, binner: RriOrdinalBinner, target: Tensor) -> Tensor:
    """For each target, `[..., 2]`, the radius that just reaches it and the one that reaches the middle of its share.

    The two differ only for a value that repeats, and so has a share of the probability to itself.
    """
    target = target.float()
    sides = exceedance(logits, binner, torch.stack([target.nextafter(target.new_tensor(-math.inf)), target], dim=-1))
    nearest = torch.maximum(-sides[..., 0], sides[..., 1]).clamp(min=0)
    middle = (logsigmoid(sides).logsumexp(-1) - logsigmoid(-sides).logsumexp(-1)).abs()
    return torch.stack([nearest, middle], dim=-1).nan_to_num(MAX_LOGIT, MAX_LOGIT)


def calibrate(scores: Tensor) -> Tensor:
    """For each confidence c, the ceil((n + 1) c)-th least of n scores, or the widest radius if there are too few.

    Where targets repeat, any radius between those of the two kinds of score covers enough, and the model's own is kept
    as nearly as can be.
    """
    steps = torch.arange(1, _STEPS, dtype=torch.float64)
    ranks = ((len(scores) + 1) * steps / _STEPS).ceil().long()
    least, most = pad(scores.double().sort(0).values, (0, 0, 0, 1), value=MAX_LOGIT)[ranks - 1].T
    return (2 * (steps / _STEPS).atanh()).minimum(most).maximum(least).float()


def radius(confidence: float, calibration: Tensor | None) -> Tensor:
    """The radius of an interval. Without a calibration, the prediction is taken at its word."""
    if calibration is None:
        return torch.tensor(2 * math.atanh(confidence), dtype=torch.float64)
    step = max(math.ceil(confidence * _STEPS - 1e-4), 1)  # 0.8 in float32 is a little more than 0.8
    return pad(calibration, (0, 1), value=MAX_LOGIT)[step - 1] * 1.00001  # to cover the target that set it
