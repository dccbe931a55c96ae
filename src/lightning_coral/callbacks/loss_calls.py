"""Seeing the calls that a module makes of its ordinal loss, through a forward hook."""

from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from lightning_coral.ordinal import OrdinalLoss


class RecordingHook:
    """While it is `on`, it copies each call's tensors and its "output". It is plain enough for `torch.compile`."""

    def __init__(self) -> None:
        self.on = False
        self.calls: list[dict[str, Tensor]] = []

    def __call__(self, loss: OrdinalLoss, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        if self.on:
            tensors = loss_arguments(args, kwargs) | {"output": tree_leaves(output)[0]}  # a subclass may return more
            self.calls.append({name: value.detach().clone() for name, value in tensors.items()})

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RecordingHook, ()  # nobody empties the hook in a copy of the module, so that one stays off

    def stop(self) -> list[dict[str, Tensor]]:
        """Stop recording, and hand over the calls."""
        calls, self.calls, self.on = self.calls, [], False
        return calls


def loss_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Tensor]:
    """The tensors that a loss was called with, by the names in `OrdinalLoss.forward`."""
    names = ("logits", "target", "mask", "weight")  # a subclass may take all four by position
    given = dict(zip(names, args, strict=False), **kwargs)
    return {name: given[name] for name in names if isinstance(given.get(name), Tensor)}


def valid_targets(target: Tensor, mask: Tensor | None) -> Tensor:
    """Where a call's targets count."""
    return target.isfinite() if mask is None else target.isfinite() & mask.bool()
