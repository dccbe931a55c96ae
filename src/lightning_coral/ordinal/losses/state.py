"""A loss's bins and calibration as one tensor, for its `state_dict`.

Tools expect a `state_dict` to hold tensors of fixed shapes, and feel free to cast or average them. So the tensor holds
the hexadecimal digits of the numbers' bytes. Digits are exact even in bfloat16, and averaging equal digits
gives them back after rounding. Each of the two parts has a checksum, which shows if different ones were averaged.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_coral.ordinal.bins.binner import VECTORS, RriOrdinalBinner
from lightning_coral.ordinal.distribution.calibration import CALIBRATION_SIZE


def encode_state(num_classes: int, binner: RriOrdinalBinner, calibration: Tensor | None) -> Tensor:
    """The state, in a shape that depends on `num_classes` alone. NaN stands for what is absent."""
    table = np.full((len(VECTORS), num_classes), np.nan)
    for row, name in zip(table, VECTORS, strict=True):
        if binner.is_fitted and (values := getattr(binner, name)) is not None:
            row[: len(values)] = values.tolist()
    radii = np.full(CALIBRATION_SIZE, np.nan) if calibration is None else np.array(calibration.tolist())
    return torch.from_numpy(np.concatenate([_to_digits(radii), _to_digits(table)]))


def decode_state(state: Tensor | Mapping[str, Any]) -> tuple[RriOrdinalBinner | None, Tensor | None]:
    """The binner and the calibration, or None for each that is absent. Format 1 was a dict with the binner."""
    if isinstance(state, Mapping):
        return None if state["binner"] is None else RriOrdinalBinner.from_dict(state["binner"]), None
    # `clone` makes FSDP's lazy tensors load.
    radii, table = map(_from_digits, np.split(torch.clone(state).cpu().double().numpy(), [8 * (CALIBRATION_SIZE + 1)]))
    if table is None:
        raise ValueError(
            "The loss's entry in this state_dict is damaged, or is an average of different bins. Average only "
            "checkpoints that share one binner, or copy the loss's `_extra_state` from one of them."
        )
    rows = table.reshape(len(VECTORS), -1)
    stored = {name: row[~np.isnan(row)].tolist() or None for name, row in zip(VECTORS, rows, strict=True)}
    binner = RriOrdinalBinner.from_dict(stored | {"num_classes": rows.shape[1]}) if stored["edges"] else None
    # The calibrations of averaged checkpoints fail their checksum, and rightly: none fits the averaged weights.
    return binner, None if radii is None or np.isnan(radii[0]) else torch.from_numpy(radii.copy())


def _to_digits(numbers: np.ndarray) -> np.ndarray:
    data = numbers.astype("<f4").tobytes()
    octets = np.frombuffer(data + zlib.crc32(data).to_bytes(4, "little"), np.uint8)
    return np.stack(np.divmod(octets, 16), axis=1).ravel().astype(np.float32)


def _from_digits(digits: np.ndarray) -> np.ndarray | None:
    data = (np.nan_to_num(digits).round().clip(0, 15).reshape(-1, 2) @ [16, 1]).astype(np.uint8).tobytes()
    is_intact = len(data) > 4 and zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:]
    return np.frombuffer(data[:-4], "<f4") if is_intact else None
