"""Seeing the calls that a module makes of its ordinal loss, through a forward hook that `torch.compile` can trace."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from lightning_coral.ordinal import OrdinalLoss
from lightning_coral.ordinal.rows import KEYWORDS, Rows, broadcast_rows, match_target

_BY_POSITION = ("logits", "target", "mask", "weight")  # as a subclass may take them


class Call(NamedTuple):
    """The detached arguments and the result of one call. A subclass with arguments of its own may lack the first two.

    With a `head`, the `inputs` are its features, and otherwise they are the logits.
    """

    inputs: Tensor | None
    target: Tensor | None
    rows: Rows
    head: nn.Module | None
    result: Tensor


class LossWatcher:
    """Hands each call of a loss to `see` while it `is_on`."""

    def __init__(self, loss: OrdinalLoss) -> None:
        self.loss = loss
        self.is_on = False
        self._handle = loss.register_forward_hook(_Hook(self), with_kwargs=True)

    def see(self, call: Call) -> None:
        """Take note of a call, without waiting for its device."""
        raise NotImplementedError

    def close(self) -> None:
        """Take the hook off. Before the fit has ended, that would make `torch.compile` compile the steps again."""
        self._handle.remove()


class _Hook:
    def __init__(self, watcher: LossWatcher | None = None) -> None:
        self.watcher = watcher

    def __call__(self, loss: OrdinalLoss, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        if self.watcher is not None and self.watcher.is_on:
            self.watcher.see(_read_call(args, kwargs, output))

    def __reduce__(self) -> tuple[Callable[[], "_Hook"], tuple[()]]:
        return _Hook, ()  # nobody watches a copy of the module


def _read_call(args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Call:
    given = dict(zip(_BY_POSITION, args, strict=False), **kwargs)
    inputs = given.get("logits")
    target = given.get("target")
    result = tree_leaves(output)[0].detach()  # a subclass may return more
    if not (isinstance(inputs, Tensor) and isinstance(target, Tensor)):
        return Call(None, None, Rows(), None, result)

    target = match_target(inputs.shape[:-1], target.detach())
    rows = broadcast_rows(target.shape, target.device, **{name: given.get(name) for name in KEYWORDS})
    return Call(inputs.detach(), target, rows.map(torch.detach), given.get("head"), result)
