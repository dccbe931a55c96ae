"""Bringing a loss's tables to the device of its logits, once."""

from typing import Any

import torch
from torch import Tensor


class DeviceCopies:
    """Copies of tables that are no buffers, because buffers would be cast, averaged, or emptied by `to_empty`."""

    def __init__(self) -> None:
        self._copies: dict[str, tuple[Tensor, Tensor]] = {}  # by name, the table and its copy

    def on(self, device: torch.device, name: str, table: Any) -> Any:
        """`table`, which may be None, on `device`."""
        if table is None or table.device == device:
            return table
        source, copy = self._copies.get(name, (None, table))
        if source is table and copy.device == device:
            return copy
        if torch.compiler.is_compiling():  # there, a copy cannot be kept out of inference mode
            return table.to(device, non_blocking=device.type == "cuda")

        with torch.inference_mode(False):  # or a copy made in validation could not be trained with
            copy = table.to(device, non_blocking=device.type == "cuda")
        self._copies[name] = (table, copy)
        return copy
