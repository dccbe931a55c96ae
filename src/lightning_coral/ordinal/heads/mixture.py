"""An output layer whose predicted distribution changes its centre, spread and shape with the input."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.bins.widths import standardised_edges
from lightning_coral.ordinal.heads.base import HeadBase
from lightning_coral.ordinal.heads.logistics import LOGISTIC_STD, fused_mixture_logits, mixture_logits

_OUT_OF_REACH = 1e3  # standard deviations, at which spare classes get no probability
_ENOUGH_TARGETS = 20_000  # with a quarter as many, the damping is 2
_MAX_DAMPING = 4
_MOST_FUSED = 32  # thresholds for each row; on more, the plain formula is faster
_LEAST_RATE = 2.5e-4  # to which damping may bring the learning rate down


class MixtureHead(HeadBase):
    """A mixture of CORAL heads, which maps features `[..., D]` to ordered logits `[..., K-1]`.

        P(y > k) = sum over m of weight_m * sigmoid(sharpness_m * (location_m - threshold_k))

    One linear layer gives each component's weight, location and sharpness. So every sample gets a distribution of its
    own, which may be narrow, skewed or have several peaks. The thresholds start at the standardised edges of the bins,
    and the gaps between them are learned. Train it with `CrpsLoss`, or with any loss on the log-odds of y > k.

    A few targets would be learned by heart. So the start sets a *damping*, by which the features are divided: 4 at
    about 1,250 targets, and falling to 1 from about 9,000. A damped head begins with the same shape and spread for all
    samples, and learns more slowly how they depend on the input. A low learning rate is slow enough by itself, so the
    head is not damped for fine-tuning.

    Args:
        in_features: The number of input features D.
        num_classes: The number of classes K, at least 2. The loss must have the same number.
        components: The number of components in the mixture.

    Example:
        >>> logits = MixtureHead(8, num_classes=5)(torch.randn(3, 8))
        >>> logits.shape, bool((logits.diff() <= 0).all())
        (torch.Size([3, 4]), True)
    """

    _START = "start_thresholds"
    start_thresholds: Tensor

    def __init__(self, in_features: int, num_classes: int = 64, *, components: int = 5) -> None:
        super().__init__(in_features, num_classes)
        if not isinstance(components, int) or components < 1:
            raise ValueError(f"`components` must be an integer of at least 1, got {components!r}.")
        self.components = components
        self.linear = nn.Linear(in_features, 3 * components)
        self.log_gaps = nn.Parameter(torch.empty(num_classes - 1))
        self.register_buffer("start_thresholds", torch.empty(num_classes - 1))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Make the head as new: with random weights and thresholds that suit equally full classes, and not started."""
        if self.linear.weight.ndim == 2:  # or FSDP has reset it, and flattened it
            self.linear.reset_parameters()
        self.log_gaps.zero_()
        shares = torch.arange(1, self.num_classes, device="cpu") / self.num_classes
        self._set_start(shares.logit() / LOGISTIC_STD, is_started=False)

    @torch.no_grad()
    def init_from_binner(self, binner: RriOrdinalBinner, learning_rate: float | None = None) -> None:
        """Reset the head, with thresholds at the standardised edges. `BinnerWarmup` does so if it is not started.

        Args:
            binner: The fitted binner of the head's loss.
            learning_rate: The highest rate that the head will be trained at, which `BinnerWarmup` reads from the
                optimizer. Without it, the start is one that suits every rate nearly as well.
        """
        if binner.num_classes != self.num_classes:
            raise ValueError(
                f"The binner has {binner.num_classes} classes and the head {self.num_classes}. "
                "Give the head and the loss the same num_classes."
            )
        damping = _choose_damping(binner, learning_rate)
        self._set_start(standardised_edges(binner).clamp(max=_OUT_OF_REACH), is_started=True, damping=damping)
        self.log_gaps.zero_()
        weight, bias = _start_of_linear(self.in_features, self.components, alike=damping > 1)
        if learning_rate is None:  # a low rate would take long to grow weights that the damping makes so small
            weight *= damping
        self.linear.weight.copy_(_sharded_like(self.linear.weight, weight))
        self.linear.bias.copy_(_sharded_like(self.linear.bias, bias))

    def forward(self, features: Tensor, thresholds: Tensor | None = None) -> Tensor:
        """Compute the logits of the K-1 thresholds.

        Args:
            features: The input, of shape `[..., D]`.
            thresholds: Other places than `thresholds()` to read the distributions at, as `[..., S]`.

        Returns:
            The log-odds of y > k, of shape `[..., K-1]`, which never increase with k. They are in float32 or wider.
        """
        damping = 1 + self._extra_state.round().div(2, rounding_mode="floor")
        if thresholds is not None and not torch.jit.is_scripting() and _may_fuse(features, thresholds):
            if not damping.is_cpu or damping != 1:  # dividing copies the features, but looking would wait for a GPU
                features = features / damping.to(features.dtype)
            logits = fused_mixture_logits(self.linear(features), thresholds)
        else:
            outputs = self.linear(features / damping.to(features.dtype))
            logits = mixture_logits(outputs, self.thresholds() if thresholds is None else thresholds)

        if not torch.jit.is_scripting():
            self._note_use(logits)
        return logits

    def extra_repr(self) -> str:
        """Return the sizes that `print(head)` shows."""
        return f"in_features={self.in_features}, num_classes={self.num_classes}, components={self.components}"

    def thresholds(self) -> Tensor:
        """Return the K-1 thresholds as they have been learned, in standard deviations of the target."""
        dtype = torch.promote_types(self.log_gaps.dtype, torch.float32)
        start = self.start_thresholds.to(dtype)
        stretch = self.log_gaps.to(dtype).asinh().exp()  # exp alone could overflow

        # Each gap is to the neighbour on the side of 0, so that a tail can stretch without moving the bulk.
        upwards = start.clamp(min=0).diff(prepend=start.new_zeros(1)) * stretch
        downwards = start.clamp(max=0).diff(append=start.new_zeros(1)) * stretch
        return upwards.cumsum(0) - downwards.flip(0).cumsum(0).flip(0)


@torch.jit.unused
def _may_fuse(features: Tensor, thresholds: Tensor) -> bool:
    """Whether this is eager training on a few thresholds for each row. A compiler fuses the plain formula itself."""
    is_recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()
    are_few_for_each_row = thresholds.shape[:-1] == features.shape[:-1] and thresholds.shape[-1] <= _MOST_FUSED
    return not is_recorded and torch.is_grad_enabled() and are_few_for_each_row


def _choose_damping(binner: RriOrdinalBinner, learning_rate: float | None) -> int:
    n_targets = _ENOUGH_TARGETS if binner.bin_counts is None else max(float(binner.bin_counts.sum()), 1)
    damping = min((_ENOUGH_TARGETS / n_targets) ** 0.5, _MAX_DAMPING)
    if learning_rate is not None:
        damping = min(damping, learning_rate / _LEAST_RATE)
    return max(round(damping), 1)


def _start_of_linear(in_features: int, components: int, alike: bool) -> tuple[Tensor, Tensor]:
    """Random weights and no bias, or else `alike` components that move together and form one peak with long tails."""
    seeded = torch.Generator().manual_seed(0)  # every rank of a distributed run must start alike
    weight = torch.empty(3, components, in_features, device="cpu").uniform_(-1, 1, generator=seeded) / in_features**0.5
    bias = torch.zeros(3, components, device="cpu")
    if alike:
        weight[0] = 0
        weight[1] = weight[1, 0].clone()
        weight[2] = 0
        bias[1] = torch.linspace(0.3, -0.3, components, device="cpu")  # undoes most of their distance
        bias[2, ::2] = 0.15
        bias[2, 1::2] = 1.5
    return weight.flatten(0, 1), bias.flatten()


def _sharded_like(parameter: Any, whole: Tensor) -> Tensor:
    """`whole`, laid out over the ranks as `parameter` is."""
    if not hasattr(parameter, "device_mesh"):
        return whole
    from torch.distributed.tensor import distribute_tensor  # slow to import

    return distribute_tensor(whole, parameter.device_mesh, parameter.placements)
