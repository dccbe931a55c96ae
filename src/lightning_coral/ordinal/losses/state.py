"""All that decoding needs, as one tensor of digits whose shape does not change with fitting.

It starts with the checksums of its three parts. Those are the facts, which are the loss's settings and the binner's
scalars, the binner's vectors, and the calibration. NaN stands for what is absent.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_coral.ordinal.bins.binner import VECTORS, RriOrdinalBinner
from lightning_coral.ordinal.distribution.calibration import LEVELS, NO_HORIZONS, Calibration
from lightning_coral.ordinal.losses.digits import PER_NUMBER, checksum, from_digits, to_digits
from lightning_coral.ordinal.rows import Bounds

KINDS = ("a loss of your own", "a loss with logits of its own", "CoralLoss", "CornLoss", "CrpsLoss")
CHECKSUMS = slice(0, 3 * PER_NUMBER)
CALIBRATION_CHECKSUM = slice(2 * PER_NUMBER, 3 * PER_NUMBER)

_N_FACTS = 10
_ROW = len(LEVELS) + len(NO_HORIZONS)
_EXACTLY = 1e-4  # a moving average that has begun to leave a calibration no longer has it


class Settings(NamedTuple):
    """The arguments of a loss that its logits cannot be decoded without."""

    kind: str
    num_classes: int
    num_groups: int | None
    bounds: Bounds


def encode_state(settings: Settings, binner: RriOrdinalBinner, calibration: Calibration | None) -> Tensor:
    """The state of a loss with these settings, on the CPU."""
    numbers = [_facts(settings, binner), _vectors(settings, binner), _table(settings, calibration)]
    parts = [to_digits(part) for part in numbers]
    digits = np.concatenate([*map(checksum, parts), *parts])
    return torch.from_numpy(np.pad(digits, (0, _size(settings) - len(digits))))


def is_intact(state: np.ndarray) -> bool:
    """Whether `state` has the layout of `encode_state`, and undamaged facts."""
    return _read_part(state, 0, start=0, length=_N_FACTS) is not None


def decode_state(state: np.ndarray, settings: Settings) -> tuple[RriOrdinalBinner | None, Calibration | None]:
    """The binner and the calibration, or None for each that is absent.

    Raises:
        ValueError: If the state is damaged, or is that of a loss with other settings.
    """
    facts = _read_part(state, 0, start=0, length=_N_FACTS)
    if facts is not None:
        check_settings(_decode_settings(facts), settings)
    n_vectors = len(VECTORS) * settings.num_classes
    vectors = _read_part(state, 1, start=_N_FACTS, length=n_vectors)
    if facts is None or vectors is None:
        raise damaged_state_error()

    n_table = 1 + _ROW * (1 + (settings.num_groups or 0))
    table = _read_part(state, 2, start=_N_FACTS + n_vectors, length=n_table, tolerance=_EXACTLY)
    return decode_binner(vectors, facts[5:]), _decode_calibration(table)


def decode_binner(vectors: np.ndarray, scalars: np.ndarray) -> RriOrdinalBinner | None:
    """The binner with these flat vectors, and with the span, `whole` and the two flags of `relative_to`."""
    rows = vectors.reshape(len(VECTORS), -1)
    fields = {name: row[~np.isnan(row)].tolist() or None for name, row in zip(VECTORS, rows, strict=True)}
    if fields["edges"] is None:
        return None
    low, high, whole, has_offset, has_scale = scalars.tolist()
    facts = {
        "num_classes": rows.shape[1],
        "span": None if math.isnan(low) else (low, high),
        "whole": bool(whole),
        "relative_to": ["offset"] * int(has_offset) + ["scale"] * int(has_scale),
    }
    return RriOrdinalBinner.from_dict(fields | facts)


def check_settings(stored: Settings, own: Settings) -> None:
    """Refuse the state of a loss that was built otherwise."""
    remedy = "To start another loss from these weights, load them without the loss's entry, with `strict=False`."
    if stored.kind != own.kind:
        raise ValueError(f"This state is that of {stored.kind}, but is loaded into {own.kind}. Use the same. {remedy}")
    for name in ("num_classes", "num_groups", "bounds"):
        theirs = getattr(stored, name)
        ours = getattr(own, name)
        if not np.array_equal(np.float32(theirs or 0), np.float32(ours or 0)):
            raise ValueError(
                f"This state is that of a loss with {name}={_format(theirs)}, but is loaded into one with "
                f"{name}={_format(ours)}. Build the loss with {name}={_format(theirs)}. {remedy}"
            )


def damaged_state_error() -> ValueError:
    """The error for a state whose bins cannot be read."""
    return ValueError(
        "The loss's state is damaged, or is an average of different bins. Average only models that share one binner, "
        "and begin once it is fitted, or copy the loss's `_extra_state` from one of them."
    )


def _size(settings: Settings) -> int:
    """More than is needed. It is the size of every release, since sharded checkpoints load into no other."""
    for_groups = 0 if settings.num_groups is None else 853 * settings.num_groups + 1
    return PER_NUMBER * (1001 + len(VECTORS) * settings.num_classes + for_groups)


def _read_part(state: np.ndarray, index: int, *, start: int, length: int, tolerance: float = 0.5) -> np.ndarray | None:
    stored_checksum = state[PER_NUMBER * index :][:PER_NUMBER]
    digits = state[CHECKSUMS.stop + PER_NUMBER * start :][: PER_NUMBER * length]
    return from_digits(digits, stored_checksum, tolerance)


def _facts(settings: Settings, binner: RriOrdinalBinner) -> np.ndarray:
    of_loss = [KINDS.index(settings.kind), settings.num_classes, settings.num_groups or 0, *settings.bounds]
    span = binner.span or (math.nan, math.nan)
    return np.array([*of_loss, *span, binner.whole, "offset" in binner.relative_to, "scale" in binner.relative_to])


def _vectors(settings: Settings, binner: RriOrdinalBinner) -> np.ndarray:
    vectors = np.full((len(VECTORS), settings.num_classes), np.nan)
    for row, name in zip(vectors, VECTORS, strict=True):
        values = getattr(binner, name)
        if binner.is_fitted and values is not None:
            row[: len(values)] = values.tolist()
    return vectors.ravel()


def _table(settings: Settings, calibration: Calibration | None) -> np.ndarray:
    table = np.full((1 + (settings.num_groups or 0), _ROW), np.nan)
    if calibration is None:
        return np.append(np.nan, table)
    table[: len(calibration.levels)] = torch.cat([calibration.levels, calibration.horizons], dim=1).numpy()
    return np.append(calibration.inexact, table)


def _decode_settings(facts: np.ndarray) -> Settings:
    kind, num_classes, num_groups, low, high = facts[:5].tolist()
    return Settings(KINDS[int(kind)], int(num_classes), int(num_groups) or None, (low, high))


def _decode_calibration(table: np.ndarray | None) -> Calibration | None:
    """The calibrations of averaged models fail their checksum, and rightly: none fits the averaged weights."""
    if table is None or np.isnan(table[0]):
        return None
    rows = table[1:].reshape(-1, _ROW)
    rows = rows[~np.isnan(rows[:, 0])]
    levels, horizons = torch.from_numpy(rows).split([len(LEVELS), len(NO_HORIZONS)], dim=1)
    return Calibration(levels.clone(), horizons.clone(), inexact=bool(table[0]))


def _format(setting: int | Bounds | None) -> str:
    if not isinstance(setting, tuple):
        return str(setting)
    low, high = (f"{bound:g}" if math.isfinite(bound) else "None" for bound in setting)
    return f"({low}, {high})"
