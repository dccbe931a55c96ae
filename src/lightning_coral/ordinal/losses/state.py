"""A loss's bins and calibration as one tensor, for its `state_dict`.

Tools expect a `state_dict` to hold tensors of fixed shapes, and feel free to cast or average them. So the tensor holds
the hexadecimal digits of the numbers' bytes. Digits are exact even in bfloat16, and averaging equal digits
gives them back after rounding. Each part has a checksum, which shows if different ones were averaged.

The parts are the calibration of all rows, the binner's facts, its vectors and, with `num_groups`, the groups'
calibrations. In format 2, 999 radii took the room of the first two, and the tensor has kept that size.
"""

import warnings
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_coral.ordinal.bins.binner import VECTORS, RriOrdinalBinner
from lightning_coral.ordinal.distribution.calibration import CONFIDENCES, LEVELS, OLD_CONFIDENCES, Calibration

_COLUMNS = [len(CONFIDENCES), len(LEVELS), 4]  # a group's radii, levels and horizons
_ROW = sum(_COLUMNS)
_POOLED = _ROW + 3
_FRONT = len(OLD_CONFIDENCES)
_FACTS = _FRONT - _POOLED - 1


def encode_state(
    num_classes: int, num_groups: int | None, binner: RriOrdinalBinner, calibration: Calibration | None
) -> Tensor:
    """The state, in a shape that depends on the two numbers alone. NaN stands for what is absent."""
    vectors = np.full((len(VECTORS), num_classes), np.nan)
    for row, name in zip(vectors, VECTORS, strict=True):
        if binner.is_fitted and (values := getattr(binner, name)) is not None:
            row[: len(values)] = values.tolist()
    facts = np.full(_FACTS, np.nan)
    facts[:5] = *(binner.span or [np.nan] * 2), binner.whole, *(x in binner.relative_to for x in ("offset", "scale"))
    pooled, groups = np.full(_POOLED, np.nan), np.full((num_groups or 0, _ROW), np.nan)
    front = [pooled, facts]
    if calibration is not None and calibration.levels is None:
        front = [calibration.radii[0].numpy()]
    elif calibration is not None and calibration.levels is not None:
        table = torch.cat([calibration.radii, calibration.levels, calibration.horizons], dim=1).numpy()
        pooled[:] = *table[0], *calibration.reach, calibration.inexact
        groups[:] = table[1:] if len(table) == len(groups) + 1 else np.nan
    parts = [*front, vectors, groups] if num_groups else [*front, vectors]
    return torch.from_numpy(np.concatenate(list(map(_to_digits, parts))))


def decode_state(
    state: Tensor | Mapping[str, Any], num_classes: int, num_groups: int | None
) -> tuple[RriOrdinalBinner | None, Calibration | None]:
    """The binner and the calibration, or None for each that is absent. Format 1 was a dict with the binner."""
    if isinstance(state, Mapping):
        return None if state["binner"] is None else RriOrdinalBinner.from_dict(state["binner"]), None
    # `clone` makes FSDP's lazy tensors load.
    front, rest = _split(torch.clone(state).cpu().double().numpy(), _FRONT)
    pooled, facts = map(_from_digits, _split(front, _POOLED))
    vectors, groups = map(_from_digits, _split(rest, len(VECTORS) * num_classes))
    if vectors is None and (vectors := _from_digits(rest)) is None:  # with other classes, the loss will say so
        raise ValueError(
            "The loss's entry in this state_dict is damaged, has another num_classes, or is an average of different "
            "bins. Average only checkpoints that share one binner, or copy the loss's `_extra_state` from one of them."
        )
    binner = _decode_binner(vectors.reshape(len(VECTORS), -1), facts)
    if (radii := _from_digits(front)) is not None and not np.isnan(radii[0]):
        return binner, Calibration(torch.tensor(radii[None], device="cpu"))
    # The calibrations of averaged checkpoints fail their checksum, and rightly: none fits the averaged weights.
    return binner, None if pooled is None or np.isnan(pooled[0]) else _decode_calibration(pooled, groups, num_groups)


def _decode_binner(vectors: np.ndarray, facts: np.ndarray | None) -> RriOrdinalBinner | None:
    stored: dict[str, Any] = {name: x[~np.isnan(x)].tolist() or None for name, x in zip(VECTORS, vectors, strict=True)}
    if facts is not None:
        stored |= {"span": None if np.isnan(facts[0]) else facts[:2], "whole": bool(facts[2])}
        stored["relative_to"] = ["offset"] * int(facts[3]) + ["scale"] * int(facts[4])
    return RriOrdinalBinner.from_dict(stored | {"num_classes": vectors.shape[1]}) if stored["edges"] else None


def _decode_calibration(pooled: np.ndarray, groups: np.ndarray | None, num_groups: int | None) -> Calibration:
    groups = np.empty((0, _ROW), np.float32) if groups is None or np.isnan(groups[0]) else groups.reshape(-1, _ROW)
    if len(groups) not in (0, num_groups):
        warnings.warn(
            f"The stored calibration is for {len(groups)} groups, but the loss has num_groups={num_groups}, so all "
            "rows share one. Build the loss with the stored number, or calibrate again.",
            stacklevel=2,
        )
        groups = groups[:0]
    table = torch.from_numpy(np.vstack([pooled[:_ROW], groups]))
    (least, most, inexact), (radii, levels, horizons) = (
        pooled[_ROW:].tolist(),
        map(torch.clone, table.split(_COLUMNS, 1)),
    )
    return Calibration(radii, levels, (least, most), horizons, bool(inexact))


def _split(digits: np.ndarray, n_numbers: int) -> list[np.ndarray]:
    """The digits of the first part, which has that many numbers and a checksum, and the rest."""
    return np.split(digits, [8 * (n_numbers + 1)])


def _to_digits(numbers: np.ndarray) -> np.ndarray:
    data = numbers.astype("<f4").tobytes()
    octets = np.frombuffer(data + zlib.crc32(data).to_bytes(4, "little"), np.uint8)
    return np.stack(np.divmod(octets, 16), axis=1).ravel().astype(np.float32)


def _from_digits(digits: np.ndarray) -> np.ndarray | None:
    data = (np.nan_to_num(digits).round().clip(0, 15).reshape(-1, 2) @ [16, 1]).astype(np.uint8).tobytes()
    is_intact = len(data) > 4 and zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:]
    return np.frombuffer(data[:-4], "<f4") if is_intact else None
