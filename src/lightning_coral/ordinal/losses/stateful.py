"""Keeping a loss's bins and calibration in a buffer, so that they go wherever the model's tensors go."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from lightning_coral.migrations.losses import upgrade_loss_state
from lightning_coral.ordinal.bins.binner import RriOrdinalBinner, check_sizes
from lightning_coral.ordinal.distribution.calibration import Calibration
from lightning_coral.ordinal.losses.digits import PER_NUMBER
from lightning_coral.ordinal.losses.state import (
    CALIBRATION_CHECKSUM,
    CHECKSUMS,
    Settings,
    decode_state,
    encode_state,
    is_intact,
)


class StatefulLoss(nn.Module):
    """A module whose `binner` and `calibration` are written to one buffer, and read back whenever that has changed.

    The buffer is called `_extra_state`, because torch and Hugging Face call `set_extra_state` on loading that name.
    """

    __jit_unused_properties__: ClassVar[tuple[str, ...]] = ("binner", "calibration")
    _extra_state: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._binner = RriOrdinalBinner()
        self._calibration: Calibration | None = None
        self._checksums: list[float] | None = None  # as last seen, or None while the buffer holds no values
        self.register_buffer("_extra_state", torch.empty(encode_state(settings, self._binner, None).shape))
        self._write()

    @property
    def binner(self) -> RriOrdinalBinner:
        """The binner that turns targets into classes. `BinnerWarmup` fits it, or you can assign a fitted one."""
        self._refresh()
        return self._binner

    @binner.setter
    def binner(self, binner: RriOrdinalBinner) -> None:
        if not isinstance(binner, RriOrdinalBinner):
            raise TypeError(f"`binner` is a {type(binner).__name__}. Read a file with `RriOrdinalBinner.load(path)`.")
        if len(binner.edges):
            check_sizes(binner)  # or it would pass for unfitted, and a warm-up would replace it
        if binner.is_fitted and binner.num_classes != self._settings.num_classes:
            raise ValueError(
                f"The binner has {binner.num_classes} classes and the loss {self._settings.num_classes}. "
                f"Build the loss and the head with num_classes={binner.num_classes}, or fit a new binner."
            )
        self._use_binner(binner)
        self._calibration = None
        self._write()

    @property
    def calibration(self) -> Calibration | None:
        """The calibration that predictions use, or None. New bins and a training step each drop it."""
        self._refresh()
        return self._calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        self._refresh()
        self._calibration = calibration
        self._write()

    def set_extra_state(self, state: Any) -> None:
        """Restore the bins and the calibration during `load_state_dict`.

        Args:
            state: The buffer as this or an earlier release saved it. If that was before fitting, the binner stays.

        Raises:
            ValueError: If it is that of another kind of loss, or of one with other classes, groups or bounds.
        """
        state = upgrade_loss_state(state, self._settings)
        if self._extra_state.is_meta:
            self._extra_state = state.clone()
        self._read(state)

    def reset_parameters(self) -> None:
        """Fill the buffer of a model that is being materialised. The loss has no parameters, and keeps its bins."""
        self._write()

    def train(self, mode: bool = True) -> Self:
        self._refresh()  # compiled and exported code cannot
        return super().train(mode)

    def _use_binner(self, binner: RriOrdinalBinner) -> None:
        """A subclass also derives its own tables here."""
        self._binner = binner

    def _make_room_for(self, num_groups: int) -> None:
        """For a probe's own copy of a loss, whose groups are known only once it has seen the rows."""
        self._settings = self._settings._replace(num_groups=num_groups)
        self._calibration = None
        self._extra_state = encode_state(self._settings, self._binner, None)
        self._write()

    def _drop_calibration(self) -> None:
        """Spoiling the checksum is enough, and a compiled graph can do that."""
        self._calibration = None
        self._extra_state[CALIBRATION_CHECKSUM] = 0
        if self._checksums is not None:
            self._checksums = self._checksums[: CALIBRATION_CHECKSUM.start] + [0] * PER_NUMBER

    def _refresh(self) -> None:
        """Follow the buffer if it was copied into or averaged. A training step does not wait for its device to see."""
        state = self._extra_state
        if torch.compiler.is_compiling() or state.is_meta:
            return
        if self.training and not state.is_cpu and self._binner.is_fitted and self._checksums is not None:
            return
        if state[CHECKSUMS].tolist() == self._checksums:
            return
        if self._checksums is None and not is_intact(_to_numpy(state)):  # new memory, after the meta device
            self._write()
        else:
            self._read(state)

    @torch.inference_mode(False)  # or training could not use what validation has read
    def _read(self, state: Tensor) -> None:
        binner, self._calibration = decode_state(_to_numpy(state), self._settings)
        if binner is not None and not (self._binner.is_fitted and binner.to_dict() == self._binner.to_dict()):
            self._use_binner(binner)
        self._write()

    def _write(self) -> None:
        state = encode_state(self._settings, self._binner, self._calibration)
        self._extra_state.data.copy_(state)
        self._checksums = None if self._extra_state.is_meta else state[CHECKSUMS].tolist()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The state outlives `to_empty`, because a model is materialised from its settings and not from its bins."""
        self._refresh()
        super()._apply(fn, recurse)
        self._write()
        return self

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._refresh()
        self._write()  # the binner's fields may have been set since
        super()._save_to_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        """Check the state first, since torch would only say that its size is wrong."""
        key = prefix + "_extra_state"
        if key in state_dict:
            state_dict[key] = upgrade_loss_state(state_dict[key], self._settings)
            decode_state(_to_numpy(state_dict[key]), self._settings)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _to_numpy(state: Tensor) -> np.ndarray:
    return state.detach().cpu().float().numpy()
