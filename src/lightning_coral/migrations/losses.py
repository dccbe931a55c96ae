"""A loss's entry in the checkpoints of earlier releases.

Format 1, of 06335a0, is a dict with the binner. Formats 2 and 3 are digits, in parts that each end in their checksum:

- format 2, of 326ba75: 999 radii, and the binner's vectors;
- format 3, of a392d76: the calibration of all rows, the binner's scalars, its vectors, and the groups' calibrations.

None says which kind of loss it belongs to or what its bounds were, so the loss that loads it is believed.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_coral.ordinal.bins.binner import VECTORS, RriOrdinalBinner
from lightning_coral.ordinal.distribution.calibration import LEVELS, NO_HORIZONS, Calibration
from lightning_coral.ordinal.losses.digits import PER_NUMBER, from_digits
from lightning_coral.ordinal.losses.state import (
    Settings,
    check_settings,
    damaged_state_error,
    decode_binner,
    encode_state,
    is_intact,
)
from lightning_coral.ordinal.rows import UNBOUNDED

_FRONT = 999  # the numbers before the binner's vectors
_RADII = 416  # format 3 had these for intervals, before each calibration's levels and horizons
_ROW = _RADII + len(LEVELS) + len(NO_HORIZONS)
_POOLED = _ROW + 3
_NO_SCALARS = np.array([np.nan, np.nan, 0, 0, 0])


def upgrade_loss_state(state: Any, settings: Settings) -> Tensor:
    """The entry in today's format. One that has it already is returned as it is."""
    if isinstance(state, Mapping):
        binner = None if state["binner"] is None else RriOrdinalBinner.from_dict(state["binner"])
        return _encode(settings, binner, None, num_groups=None)

    state = torch.clone(state)  # which makes FSDP's lazy tensors load
    digits = state.cpu().float().numpy()
    if is_intact(digits):
        return state
    return _upgrade_digits(digits, settings)


def upgrade_pickled_loss(loss: Any) -> None:
    """Move a pickled loss's settings, bins and calibration from attributes into the buffer."""
    if "_extra_state" in loss._buffers:
        return
    old = vars(loss)
    radii = old.pop("_calibration", None)
    calibration = old.pop("calibration", None)
    if calibration is not None:
        radii = calibration.radii[0] if calibration.levels is None else None
    if radii is not None:
        calibration = _calibration_from_radii(radii.numpy())
    elif calibration is not None:
        calibration = Calibration(calibration.levels, calibration.horizons, calibration.inexact)

    loss._settings = loss._describe(old.pop("num_classes"), old.pop("num_groups", None), old.pop("bounds", UNBOUNDED))
    old.pop("_moved")
    loss._use_binner(loss._binner)
    loss._calibration = calibration
    loss.register_buffer("_extra_state", torch.empty_like(encode_state(loss._settings, loss._binner, None)))
    loss._write()


def _calibration_from_radii(radii: np.ndarray) -> Calibration:
    """Format 2's radii r gave the intervals between the levels -r and r, for the confidences 0.001 to 0.999."""
    confidences = np.arange(1, 1 + len(radii)) / 1000
    is_reached = radii < 1e4
    stated = np.append(0, 2 * np.arctanh(confidences[is_reached]))
    reached = np.append(0, radii[is_reached])

    sizes = np.abs(LEVELS)
    slope = max(reached[-1] / max(stated[-1], 1), 1)
    levels = np.sign(LEVELS) * (np.interp(sizes, stated, reached) + slope * (sizes - stated[-1]).clip(min=0))
    return Calibration(torch.from_numpy(levels[None]).float(), torch.tensor([NO_HORIZONS], device="cpu"))


def _upgrade_digits(digits: np.ndarray, settings: Settings) -> Tensor:
    front, rest = _split(digits, _FRONT)
    vectors, groups = map(_read, _split(rest, len(VECTORS) * settings.num_classes))
    if vectors is None:  # perhaps with another number of classes
        vectors = _read(rest)
    if vectors is None:
        raise damaged_state_error()

    pooled, scalars = map(_read, _split(front, _POOLED))
    binner = decode_binner(vectors, _NO_SCALARS if scalars is None else scalars[:5])
    n_group_digits = len(rest) - PER_NUMBER * (len(vectors) + 1)
    num_groups = n_group_digits // (PER_NUMBER * _ROW) or None

    radii = _read(front)
    calibration = None
    if radii is not None and not np.isnan(radii[0]):
        calibration = _calibration_from_radii(radii)
    elif pooled is not None and not np.isnan(pooled[0]):
        calibration = _calibration_from_rows(pooled, groups)
    return _encode(settings, binner, calibration, num_groups)


def _calibration_from_rows(pooled: np.ndarray, groups: np.ndarray | None) -> Calibration:
    rows = pooled[None, :_ROW]
    if groups is not None and not np.isnan(groups[0]):
        rows = np.vstack([rows, groups.reshape(-1, _ROW)])
    _, levels, horizons = torch.from_numpy(rows).split([_RADII, len(LEVELS), len(NO_HORIZONS)], dim=1)
    return Calibration(levels, horizons, inexact=bool(pooled[-1]))


def _encode(
    settings: Settings, binner: RriOrdinalBinner | None, calibration: Calibration | None, num_groups: int | None
) -> Tensor:
    if binner is None:
        return encode_state(settings, RriOrdinalBinner(), None)
    check_settings(settings._replace(num_classes=binner.num_classes, num_groups=num_groups), settings)
    return encode_state(settings, binner, calibration)


def _split(digits: np.ndarray, n_numbers: int) -> list[np.ndarray]:
    """The digits of the first part, which has that many numbers and a checksum, and the rest."""
    return np.split(digits, [PER_NUMBER * (n_numbers + 1)])


def _read(part: np.ndarray) -> np.ndarray | None:
    return from_digits(part[:-PER_NUMBER], part[-PER_NUMBER:])
