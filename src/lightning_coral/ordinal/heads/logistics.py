"""The log-odds of a mixture of logistic distributions: the plain formula, and a faster twin for training.

Both take a head's `outputs` `[..., 3 * M]`, which are the M weights, then the locations, then the log-sharpnesses.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_coral.ordinal.pieces import HELD_IN_TRAINING, rows_per_piece

LOGISTIC_STD = 1.8
_FLOOR = 1e-6  # how far a probability is kept from 0 and from 1
_MAX_LOG_SHARPNESS = 8.0


def mixture_logits(
    outputs: Tensor,
    thresholds: Tensor,
    unit: float = LOGISTIC_STD,  # TorchScript reads no global constants
    floor: float = _FLOOR,
    max_log_sharpness: float = _MAX_LOG_SHARPNESS,
) -> Tensor:
    """The log-odds at `thresholds`, `[S]` or `[..., S]`."""
    outputs = outputs.to(thresholds.dtype)  # half precision would blur the bins
    weight, location, log_sharpness = outputs.unsqueeze(0).transpose(0, -1).contiguous().chunk(3)  # each [M, ..., 1]

    weight = weight.softmax(0)
    # Not `(1 - 2 * floor) * weight`: the ONNX exporter drops a factor so close to 1, and `above` would then pass 1.
    shares = weight.sub(weight, alpha=2 * floor).unbind()
    sharpness = unit * log_sharpness.clamp(max=max_log_sharpness).exp()
    intercepts = (sharpness * _move_apart(location)).unbind()
    slopes = (-sharpness).unbind()

    above = outputs.new_full((), floor)
    for m in range(len(shares)):  # one at a time, so that the intermediate results stay in the cache
        above = torch.addcmul(above, shares[m], torch.addcmul(intercepts[m], slopes[m], thresholds).sigmoid_())
    return above.logit()


@torch.jit.unused
def fused_mixture_logits(outputs: Tensor, thresholds: Tensor) -> Tensor:
    """`mixture_logits` at each row's own `thresholds` `[..., S]`, which stores nothing for each component."""
    outputs = outputs.reshape(-1, outputs.shape[-1]).to(thresholds.dtype)
    thresholds = thresholds.movedim(-1, 0)  # the rows go last, because a CPU is slow on a few adjacent numbers
    logits = _FusedMixture.apply(outputs, thresholds.reshape(len(thresholds), -1).contiguous())
    return logits.view(thresholds.shape).movedim(0, -1)


class _FusedMixture(torch.autograd.Function):
    """From outputs `[N, 3 * M]` and thresholds `[S, N]` to logits `[S, N]`, in pieces that fit the cache."""

    @staticmethod
    def forward(ctx: Any, outputs: Tensor, thresholds: Tensor) -> Tensor:
        above = torch.empty_like(thresholds)
        for rows in _pieces(outputs, thresholds):
            weight, location, log_sharpness = _components(outputs[rows])
            z = (location - thresholds[:, rows]).mul_(_sharpness(log_sharpness))
            torch.sum(z.sigmoid_().mul_(weight), 0, out=above[:, rows])
        above.mul_(1 - 2 * _FLOOR).add_(_FLOOR)

        ctx.save_for_backward(outputs, thresholds, above)
        return above.logit()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_logits: Tensor) -> tuple[Tensor, Tensor]:
        outputs, thresholds, above = ctx.saved_tensors
        d_mixture = (d_logits / (1 - above).mul_(above)).mul_(1 - 2 * _FLOOR)
        d_outputs = outputs.new_empty(outputs.T.shape)
        d_thresholds = torch.empty_like(thresholds)
        d_weight, d_location, d_log_sharpness = d_outputs.chunk(3)

        for rows in _pieces(outputs, thresholds):
            weight, location, log_sharpness = _components(outputs[rows])
            sharpness = _sharpness(log_sharpness)
            z = (location - thresholds[:, rows]).mul_(sharpness)
            sigmoid = z.sigmoid()

            d_log_weight = (sigmoid * weight).mul_(d_mixture[:, rows])
            total = d_log_weight.sum(1)
            torch.addcmul(total, weight.squeeze(1), total.sum(0), value=-1, out=d_weight[:, rows])  # the softmax

            d_z = d_log_weight.addcmul_(d_log_weight, sigmoid, value=-1)
            torch.sum(z.mul_(d_z), 1, out=d_log_sharpness[:, rows])
            d_log_sharpness[:, rows].masked_fill_(log_sharpness.squeeze(1) > _MAX_LOG_SHARPNESS, 0)

            d_distance = d_z.mul_(sharpness)
            torch.sum(d_distance, 1, out=d_location[:, rows])
            torch.sum(d_distance, 0, out=d_thresholds[:, rows])

        return d_outputs.T, d_thresholds.neg_()


def _pieces(outputs: Tensor, thresholds: Tensor) -> Iterator[slice]:
    n_thresholds, n_rows = thresholds.shape
    n_components = outputs.shape[1] // 3
    size = rows_per_piece(HELD_IN_TRAINING * n_components * n_thresholds, outputs)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def _components(outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, the locations and the log-sharpnesses, each `[M, 1, N]`."""
    weight, location, log_sharpness = outputs.T.unsqueeze(1).contiguous().chunk(3)
    return weight.softmax(0), _move_apart(location), log_sharpness


def _sharpness(log_sharpness: Tensor) -> Tensor:
    return log_sharpness.clamp(max=_MAX_LOG_SHARPNESS).exp_().mul_(LOGISTIC_STD)


def _move_apart(location: Tensor) -> Tensor:
    """Components that began in the same place would learn the same."""
    shifts = torch.linspace(-0.5, 0.5, location.size(0), device=location.device)
    return location + shifts.view([-1] + [1] * (location.ndim - 1))
