"""An output layer whose predicted distribution changes its centre, spread and shape with the input."""

import torch
from torch import Tensor, nn

from lightning_coral.ordinal.binner import RriOrdinalBinner, check_num_classes
from lightning_coral.ordinal.widths import standardised_edges

_LOGISTIC_STD = 1.8
_MAX_LOG_SHARPNESS = 8.0
_MIN_PROBABILITY = 1e-6
_OUT_OF_REACH = 1e3  # standard deviations, at which spare classes get no probability


class MixtureHead(nn.Module):
    """A mixture of CORAL heads, which maps features `[..., D]` to ordered logits `[..., K-1]`.

        P(y > k) = sum over m of weight_m * sigmoid(sharpness_m * (location_m - threshold_k))

    One linear layer gives each component's weight, location and sharpness. So every sample gets a distribution of its
    own, which may be narrow, skewed or have several peaks. The thresholds start at the standardised edges of the bins,
    and the gaps between them are learned. Train it with `CrpsLoss`, or with any loss on the log-odds of y > k.

    Args:
        in_features: The number of input features D.
        num_classes: The number of classes K, at least 2. The loss must have the same number.
        components: The number of components in the mixture.

    Example:
        >>> logits = MixtureHead(8, num_classes=5)(torch.randn(3, 8))
        >>> logits.shape, bool((logits.diff() <= 0).all())
        (torch.Size([3, 4]), True)
    """

    start_thresholds: Tensor

    def __init__(self, in_features: int, num_classes: int = 64, *, components: int = 5) -> None:
        super().__init__()
        check_num_classes(num_classes)
        if not isinstance(components, int) or components < 1:
            raise ValueError(f"`components` must be an integer of at least 1, got {components!r}.")
        self.in_features, self.num_classes, self.components = in_features, num_classes, components
        self.linear = nn.Linear(in_features, 3 * components)
        nn.init.zeros_(self.linear.bias)
        self.log_gaps = nn.Parameter(torch.zeros(num_classes - 1))
        self.register_buffer("start_thresholds", (torch.arange(1, num_classes) / num_classes).logit() / _LOGISTIC_STD)

    @property
    def is_trained(self) -> bool:
        """Whether an optimizer step or a checkpoint has touched the head. `BinnerWarmup` then leaves it alone."""
        return bool(self.log_gaps.any())

    @torch.no_grad()
    def init_from_binner(self, binner: RriOrdinalBinner) -> None:
        """Reset the head, with thresholds at the standardised edges. `BinnerWarmup` does so for an untrained head.

        Args:
            binner: The fitted binner of the head's loss.
        """
        if binner.num_classes != self.num_classes:
            raise ValueError(
                f"The binner has {binner.num_classes} classes and the head {self.num_classes}. "
                "Give the head and the loss the same num_classes."
            )
        self.start_thresholds.copy_(standardised_edges(binner).clamp(max=_OUT_OF_REACH))
        self.log_gaps.zero_()
        self.linear.bias.zero_()
        seeded = torch.Generator().manual_seed(0)  # every rank of a distributed run must start alike
        weight = torch.empty(self.linear.weight.shape, device="cpu").uniform_(-1, 1, generator=seeded)
        self.linear.weight.copy_(weight / self.in_features**0.5)

    def forward(self, features: Tensor) -> Tensor:
        """Compute the logits of the K-1 thresholds.

        Args:
            features: The input, of shape `[..., D]`.

        Returns:
            The log-odds of y > k, of shape `[..., K-1]`, which never increase with k. They are in float32 or wider.
        """
        outputs = self.linear(features).unsqueeze(-1)
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))  # half precision would blur the bins
        weight, location, log_sharpness = outputs.chunk(3, dim=-2)
        # Components that began in the same place would learn the same.
        location = location + torch.linspace(-0.5, 0.5, self.components, device=outputs.device).unsqueeze(-1)
        sharpness = _LOGISTIC_STD * log_sharpness.clamp(max=_MAX_LOG_SHARPNESS).exp()
        components = torch.addcmul(sharpness * location, sharpness, -self._thresholds(outputs.dtype)).sigmoid()
        above = (weight.softmax(-2) * components).sum(-2)
        logits = (above * (1 - 2 * _MIN_PROBABILITY) + _MIN_PROBABILITY).logit()
        return logits.cummin(-1).values  # rounding could swap two that are all but equal

    def extra_repr(self) -> str:
        """Return the sizes that `print(head)` shows."""
        return f"in_features={self.in_features}, num_classes={self.num_classes}, components={self.components}"

    def _thresholds(self, dtype: torch.dtype) -> Tensor:
        """Each threshold's gap is to its neighbour on the side of 0, so a tail can stretch without moving the bulk."""
        start, stretch = self.start_thresholds.to(dtype), self.log_gaps.to(dtype).asinh().exp()  # exp could overflow
        upwards = start.clamp(min=0).diff(prepend=start.new_zeros(1)) * stretch
        downwards = start.clamp(max=0).diff(append=start.new_zeros(1)) * stretch
        return upwards.cumsum(0) - downwards.flip(0).cumsum(0).flip(0)
