"""What the built-in heads share: the record of whether they have been started."""

from enum import Enum, auto
from typing import Any, Self
from weakref import WeakSet, ref

import torch
from torch import Tensor, nn
from torch.overrides import is_tensor_like

from lightning_coral.ordinal.bins.schemes import check_num_classes


class Stage(Enum):
    """How far a head has come. Its values cannot tell: they may be uninitialised memory, or one shard."""

    EMPTY = auto()  # built on the meta device
    NEW = auto()
    FOLLOWING = auto()  # a copy with its original's start, which may be a moving average or serve another target
    TRAINING = auto()  # without a start
    STARTED = auto()


class HeadBase(nn.Module):
    """A head with one buffer, `_START`, that is set from the bins and that its parameters are relative to."""

    __jit_unused_properties__ = ("is_started",)
    _START = ""

    def __init__(self, in_features: int, num_classes: int) -> None:
        super().__init__()
        check_num_classes(num_classes)
        self.in_features, self.num_classes = in_features, num_classes
        self._stage, self._copies = Stage.EMPTY, _Copies(self)

    @property
    def is_started(self) -> bool:
        """Whether the head has been started, or has had a backward pass. `BinnerWarmup` then leaves it alone."""
        return self._stage in (Stage.TRAINING, Stage.STARTED)

    @is_started.setter
    def is_started(self, is_started: bool) -> None:
        self._stage = Stage.STARTED if is_started else Stage.NEW

    def get_extra_state(self) -> Tensor:
        """Return this head's entry in the `state_dict`: 1 if it has been started, and else 0."""
        # Training and following count only if they have moved something. The logarithms begin at 0.
        logarithms = (value for name, value in self.named_parameters() if name.startswith("log_"))
        has_moved = self._stage in (Stage.FOLLOWING, Stage.TRAINING) and any(value.any() for value in logarithms)
        return torch.full((1,), self._stage is Stage.STARTED or has_moved, dtype=torch.float32, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Restore `is_started` during `load_state_dict`.

        Args:
            state: The tensor that `get_extra_state` returned.
        """
        if is_tensor_like(state):  # FSDP passes a lazy tensor, and `torch.distributed` a placeholder for none
            self._enter(Stage.STARTED if torch.any(state) else Stage.NEW)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_stage" not in state:  # pickled by 326ba75
            self.is_started = vars(self).pop("is_started")

    def _set_start(self, start: Tensor, stage: Stage) -> None:
        self._enter(Stage.EMPTY if self.get_buffer(self._START).copy_(start).is_meta else stage)

    def _enter(self, stage: Stage) -> None:
        """Pass a start on to the copies from before it: a moving average follows the parameters, not the buffers."""
        self._stage = stage
        for copy in self._copies if stage in (Stage.FOLLOWING, Stage.STARTED) else ():
            if not copy.is_started:
                copy._follow(self)

    def _follow(self, original: Self) -> None:
        self._set_start(original.get_buffer(self._START), Stage.FOLLOWING)

    @torch.jit.unused
    def _note_use(self, logits: Tensor) -> None:
        """Refuse uninitialised memory, and count training without a start as one, lest a warm-up undo it."""
        if self._stage is Stage.EMPTY and not logits.is_meta:
            raise RuntimeError(
                f"This {type(self).__name__} was built on the meta device, and its memory was never initialised. "
                "Let BinnerWarmup fit the bins, or call the head's `init_from_binner(binner)` or `reset_parameters()`."
            )
        if self._stage not in (Stage.NEW, Stage.FOLLOWING) or not logits.requires_grad:
            return
        if not torch.compiler.is_compiling():
            logits.register_hook(lambda gradient: setattr(self, "_stage", Stage.TRAINING))
        elif self.training and torch.compiler.is_dynamo_compiling():  # it cannot trace that hook
            self._stage = Stage.TRAINING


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
