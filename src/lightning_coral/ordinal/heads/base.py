"""What the built-in heads share: a start that comes from the bins, and the record of whether it has been made."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_coral.migrations.heads import upgrade_pickled_head
from lightning_coral.ordinal.backward import on_backward
from lightning_coral.ordinal.bins.schemes import check_num_classes


class HeadBase(nn.Module):
    """A head whose parameters are relative to one buffer, `_START`, which is set from the bins.

    The buffer `_extra_state` is odd once the head has been started. The parameters cannot tell that, since they may be
    uninitialised memory, or one shard. A damped head adds `2 * (damping - 1)`. The buffer has this name because torch
    then calls `set_extra_state` on loading it.
    """

    __jit_unused_properties__ = ("is_started",)
    _START = ""
    _extra_state: Tensor

    def __init__(self, in_features: int, num_classes: int) -> None:
        super().__init__()
        check_num_classes(num_classes)
        self.in_features = in_features
        self.num_classes = num_classes
        self.register_buffer("_extra_state", torch.zeros(1))
        self._is_initialised = False
        self._is_known_started = False  # saves a step from reading the buffer, and waiting for its device

    @property
    def is_started(self) -> bool:
        """Whether the head has been started, or has had a backward pass. `BinnerWarmup` then leaves it alone."""
        return not self._extra_state.is_meta and bool(self._extra_state.round() % 2 == 1)

    @is_started.setter
    def is_started(self, is_started: bool) -> None:
        state = self._extra_state.detach()
        state.copy_(state - state % 2 + is_started)
        self._is_known_started = is_started

    def set_extra_state(self, state: Tensor) -> None:
        """Note that `load_state_dict` has given the head its values.

        Args:
            state: The stored buffer of that name.
        """
        if self._extra_state.is_meta:
            self._extra_state = state.clone()
        self._extra_state.data.copy_(torch.clone(state))
        self._is_initialised = True
        self._is_known_started = self.is_started

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        upgrade_pickled_head(self)

    def _set_start(self, start: Tensor, *, is_started: bool, damping: int = 1) -> None:
        self.get_buffer(self._START).copy_(start)
        self._extra_state.fill_(2 * (damping - 1) + is_started)
        self._is_initialised = not self._extra_state.is_meta
        self._is_known_started = is_started and self._is_initialised

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """New memory must not pass for the record of a start."""
        was_meta = self._extra_state.is_meta
        super()._apply(fn, recurse)
        if was_meta:
            self._extra_state.zero_()
        return self

    @torch.jit.unused
    def _note_use(self, outputs: Tensor) -> None:
        """Count training without a start as one, lest a warm-up undo it."""
        if self._is_known_started or outputs.is_meta:
            return
        if not torch.compiler.is_compiling():
            self._is_known_started = self.is_started
            if self._is_known_started:
                return
            self._check_without_start(is_training=self.training and outputs.requires_grad)
        if self.training or not torch.compiler.is_compiling():
            on_backward(outputs, self._count_as_started)

    def _count_as_started(self) -> None:
        self.is_started = True

    def _check_without_start(self, *, is_training: bool) -> None:
        name = type(self).__name__
        if not self._is_initialised:
            raise RuntimeError(
                f"This {name} was built on the meta device, and its memory was never initialised. "
                "Let BinnerWarmup fit the bins, or call the head's `init_from_binner(binner)` or `reset_parameters()`."
            )
        logarithms = (value for key, value in self.named_parameters() if key.startswith("log_"))  # they begin at 0
        if not is_training and any(value.any() for value in logarithms):
            raise RuntimeError(
                f"This {name} has the parameters of a trained head, but the buffers of a new one, so it would predict "
                "wrongly. Copy the buffers too, as `load_state_dict` and `AveragedModel` do. If you set the parameters "
                "yourself, set `head.is_started = True`."
            )
