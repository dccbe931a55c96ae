"""CORAL's output layer."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_coral.arrays import to_tensor
from lightning_coral.migrations.heads import add_record_of_start
from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.heads.base import HeadBase

_PARTS = 64


class CoralHead(HeadBase):
    """The output layer for `CoralLoss`, which maps features `[..., D]` to ordered logits `[..., K-1]`.

        logit_k = scale * (score - threshold_k)

    Logit k is the log-odds of y > k, and the score is linear in the features. The scale and the gaps between thresholds
    are positive by construction, so the logits are always in order. Both are learned on a log-like scale, relative to
    the priors, so weight decay pulls the prediction towards the priors.

    A sharp prediction needs logits tens of units apart, and Adam moves a parameter by about one learning rate a step.
    So each learned number is stored as 64 parameters, which are summed and divided by 8. Adam moves that sum 8 times as
    fast, while SGD and gradient clipping, which a plain multiplier would throw off, see one ordinary parameter.

    Args:
        in_features: The number of input features D.
        num_classes: The number of classes K, at least 2. The loss must have the same number.

    Example:
        >>> head = CoralHead(8, num_classes=3)
        >>> head.init_from_priors(torch.tensor([0.5, 0.3, 0.2]))
        >>> head(torch.randn(8)).sigmoid().detach()
        tensor([0.5000, 0.2000])
    """

    _START = "prior_logits"
    prior_logits: Tensor

    def __init__(self, in_features: int, num_classes: int = 15) -> None:
        super().__init__(in_features, num_classes)
        # All flat, because optimizers such as Muon take a matrix for a hidden layer's weights.
        self.score_weight = nn.Parameter(torch.empty(_PARTS * in_features))
        self.score_bias = nn.Parameter(torch.empty(_PARTS))
        self.log_scale = nn.Parameter(torch.empty(_PARTS))
        self.log_gaps = nn.Parameter(torch.empty(_PARTS * max(num_classes - 2, 1)))  # not every wrapper takes size 0
        self.register_buffer("prior_logits", torch.empty(num_classes - 1))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Make the head as new: with random weights and equal priors, and not started."""
        self.score_weight.uniform_(-1, 1).div_(self.in_features**0.5)
        for parameter in (self.score_bias, self.log_scale, self.log_gaps):
            parameter.zero_()
        self._set_start(_threshold_logits(torch.ones(self.num_classes, device="cpu")), is_started=False)

    def init_from_binner(self, binner: RriOrdinalBinner) -> None:
        """Reset the head to predict the binner's class priors. `BinnerWarmup` makes this call if it is not started.

        Args:
            binner: The fitted binner of the head's loss.
        """
        self.init_from_priors(binner.class_priors())

    @torch.no_grad()
    def init_from_priors(self, class_priors: Tensor) -> None:
        """Reset the head, so that it predicts the given class distribution for any input.

        Whatever the head has learned is lost.

        Args:
            class_priors: The shares or counts of the classes, of shape `[K]`, such as `binner.class_priors()`.

        Raises:
            ValueError: Unless there are K finite, non-negative values that are not all 0.
        """
        priors = to_tensor(class_priors).cpu()
        if priors.shape != (self.num_classes,) or not (priors.isfinite().all() and priors.min() >= 0 and priors.any()):
            raise ValueError(f"`class_priors` must be {self.num_classes} non-negative shares, got {priors.tolist()}.")
        self._set_start(_threshold_logits(priors), is_started=True)
        for parameter in self.parameters():
            parameter.zero_()

    def forward(self, features: Tensor) -> Tensor:
        """Compute the logits of the K-1 thresholds.

        Args:
            features: The input, of shape `[..., D]`.

        Returns:
            The log-odds of y > k, of shape `[..., K-1]`, which never increase with k.
        """
        score = nn.functional.linear(features, _sum_parts(self.score_weight).unsqueeze(0), _sum_parts(self.score_bias))
        gaps = -self.prior_logits.diff() * _positive(self.log_gaps)
        thresholds = nn.functional.pad(gaps.cumsum(0), (1, 0))
        offsets = self.prior_logits.mean() + thresholds.mean() - thresholds
        logits = _positive(self.log_scale) * (score + offsets)
        if not torch.jit.is_scripting():
            self._note_use(logits)
        return logits

    def extra_repr(self) -> str:
        """Return the sizes that `print(head)` shows."""
        return f"in_features={self.in_features}, num_classes={self.num_classes}"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        add_record_of_start(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _sum_parts(parts: Tensor, count: int = _PARTS) -> Tensor:  # TorchScript reads no globals, but it does defaults
    """Sum the parts of each learned number, scaled so that SGD sees one ordinary parameter."""
    return parts.view(count, -1).sum(0) * count**-0.5


def _positive(parts: Tensor) -> Tensor:
    """Like exp near 0, but growing only linearly, so that no step can overflow it."""
    return _sum_parts(parts).asinh().exp()


def _threshold_logits(class_shares: Tensor) -> Tensor:
    """Turn K class shares into the K-1 log-odds of y > k."""
    shares = class_shares.cpu().double()
    shares = (shares / shares.sum()).clamp(min=1e-7)  # an empty class keeps a finite gap
    return shares.flip(0).cumsum(0).flip(0)[1:].log() - shares.cumsum(0)[:-1].log()
