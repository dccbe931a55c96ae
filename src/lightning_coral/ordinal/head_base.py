"""What the built-in heads share: the record of whether they have been started."""

from typing import Any, Self
from weakref import WeakSet, ref

import torch
from torch import Tensor, nn
from torch.overrides import is_tensor_like

from lightning_coral.ordinal.binner import check_num_classes


class HeadBase(nn.Module):
    """A head with one buffer, `_START`, that is set from the bins and that its parameters are relative to.

    Whether it has been started is recorded, because values cannot tell: they may be uninitialised memory, or one shard.
    """

    _START = ""

    def __init__(self, in_features: int, num_classes: int) -> None:
        super().__init__()
        check_num_classes(num_classes)
        self.in_features, self.num_classes = in_features, num_classes
        self.is_started = self._has_start = self._is_initialised = False
        self._copies = _Copies(self)

    def get_extra_state(self) -> Tensor:
        """Return this head's entry in the `state_dict`: 1 if it has been started, and else 0."""
        # Training without a start counts only if it has moved something. The logarithms begin at 0.
        logarithms = (value for name, value in self.named_parameters() if name.startswith("log_"))
        is_started = self._has_start or (self.is_started and any(value.any() for value in logarithms))
        return torch.full((1,), is_started, dtype=torch.float32, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Restore `is_started` during `load_state_dict`.

        Args:
            state: The tensor that `get_extra_state` returned.
        """
        if not is_tensor_like(state):  # FSDP passes a lazy tensor, and `torch.distributed` a placeholder for none
            return
        self.is_started = self._has_start = bool(torch.any(state))
        self._is_initialised = True
        if self.is_started:
            self._share_start()

    def _mark_reset(self) -> None:
        self.is_started = self._has_start = False
        self._is_initialised = not self.get_buffer(self._START).is_meta

    def _mark_started(self, start: Tensor) -> None:
        is_real = not self.get_buffer(self._START).copy_(start).is_meta
        self.is_started = self._has_start = self._is_initialised = is_real
        if self.is_started:
            self._share_start()

    def _share_start(self) -> None:
        """A copy from before the start, such as a moving average, may follow the parameters but not the buffers.

        It does not count as started, because it may instead be the head of another target, whose warm-up is to come.
        """
        for copy in self._copies:
            if not copy.is_started:
                copy.get_buffer(self._START).copy_(self.get_buffer(self._START))
                copy._has_start = copy._is_initialised = True
                copy._share_start()

    @torch.jit.unused
    def _note_unstarted_use(self, logits: Tensor) -> None:
        """Refuse uninitialised memory, and count training without a start as one, lest a warm-up undo it."""
        if not (self._is_initialised or logits.is_meta):
            raise RuntimeError(
                f"This {type(self).__name__} was built on the meta device, and its memory was never initialised. "
                "Let BinnerWarmup fit the bins, or call the head's `init_from_binner(binner)` or `reset_parameters()`."
            )
        if logits.requires_grad and torch.compiler.is_dynamo_compiling():  # it cannot trace the hook below
            self.is_started = self.training
        elif logits.requires_grad and not torch.compiler.is_compiling():
            logits.register_hook(lambda gradient: setattr(self, "is_started", True))


class _Copies(WeakSet):
    """The deep copies of a head, which add themselves as they are made. Pickling cuts the links to them."""

    def __init__(self, head: HeadBase | None) -> None:
        super().__init__()
        self._head = ref(self if head is None else head)  # None, if the head of a shallow copy was gone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if (copy := memo.get(id(self._head()))) is None:  # the head is a shallow copy, or its attributes are copied
            return self
        self.add(copy)
        return type(self)(copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (head if isinstance(head := self._head(), HeadBase) else None,)
