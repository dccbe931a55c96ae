"""Split conformal prediction on the predicted distribution (after Chernozhukov, Wuthrich and Zhu).

A central interval runs between the quantiles whose log-odds are +r and -r, and r is its radius. A held-out target's
score is the radius that reaches it. A calibration is a table of the scores' quantiles: for each confidence, the radius
that has really covered that share of the targets.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from lightning_coral.ordinal.binner import RriOrdinalBinner
from lightning_coral.ordinal.interpolation import MAX_LOGIT, exceedance

_STEPS = 1000  # a table has the confidences 0.001 to 0.999
CALIBRATION_SIZE = _STEPS - 1


def conformal_scores(logits: Tensor, binner: RriOrdinalBinner, target: Tensor) -> Tensor:
    """Each target's score. A repeated value is scored at the middle of its share, which errs towards covering it."""
    target = target.float()
    sides = exceedance(logits, binner, torch.stack([target.nextafter(target.new_tensor(-math.inf)), target], dim=-1))
    return (logsigmoid(sides).logsumexp(-1) - logsigmoid(-sides).logsumexp(-1)).abs().nan_to_num(MAX_LOGIT, MAX_LOGIT)


def calibrate(scores: Tensor) -> Tensor:
    """For each confidence c, the ceil((n + 1) c)-th least of n scores, or the widest radius if there are too few."""
    ranks = -(-(len(scores) + 1) * torch.arange(1, _STEPS) // _STEPS)
    return pad(scores.double().sort().values, (0, 1), value=MAX_LOGIT)[ranks - 1]


def radius(confidence: float, calibration: Tensor | None) -> Tensor:
    """The radius of an interval. Without a calibration, the prediction is taken at its word."""
    if calibration is None:
        return torch.tensor(math.log((1 + confidence) / (1 - confidence)), dtype=torch.float64)
    step = max(math.ceil(confidence * _STEPS - 1e-4), 1)  # 0.8 in float32 is a little more than 0.8
    return pad(calibration, (0, 1), value=MAX_LOGIT)[step - 1] * 1.00001  # to cover the target that set it
