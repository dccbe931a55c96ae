"""Where held-out targets lie in their own predicted distributions."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_coral.arrays import to_numpy
from lightning_coral.ordinal.distribution.curves import Curve
from lightning_coral.ordinal.distribution.units import Units
from lightning_coral.ordinal.rows import Rows, check_rows, check_within, widen


class Scores(NamedTuple):
    """A column for each fact about the held-out targets."""

    below: np.ndarray  # the level just below the target, which is less than the next only for a value that repeats
    at: np.ndarray
    target: np.ndarray
    standardised: np.ndarray
    censored: np.ndarray
    group: np.ndarray  # -1 for none
    inexact: np.ndarray
    weight: np.ndarray

    def select(self, index: np.ndarray) -> "Scores":
        """Some of the targets."""
        return Scores(*(column[index] for column in self))


@torch.no_grad()
def score(curve: Curve, units: Units, target: Tensor, rows: Rows) -> Scores:
    """The scores of the valid targets. The offsets, scales and groups are those of `units`."""
    rows = rows._replace(**units.rows.keywords())
    target = widen(target)
    valid = rows.counts(target)
    check_rows(Rows(censored=rows.censored).map(Tensor.cpu), None, valid.cpu())
    check_within(units.bounds, target.cpu(), valid.cpu())
    if rows.weight is not None:
        valid = valid & (rows.weight > 0) & rows.weight.isfinite()
    if rows.scale is not None:
        if (valid & (rows.scale == 0) & (target != units.offset[..., 0])).any():
            raise ValueError(
                "Some calibration targets have a scale of 0, and yet differ from their offset, so no interval could "
                "hold them. Give the scale a floor, as in `scale.clamp(min=...)`, or mask those rows."
            )
        valid = valid & (rows.scale > 0)
    values = (target if target.is_floating_point() else target.to(units.dtype)).unsqueeze(-1)
    # No interval holds the target of a NaN prediction.
    below, at = (curve.level(values, x)[..., 0].nan_to_num(math.inf, math.inf, -math.inf) for x in (True, False))
    defaults = ((rows.censored, 0), (rows.group, -1), (rows.weight, 1))
    censored, group, weight = (torch.full_like(at, default) if x is None else x for x, default in defaults)
    inexact = target.to(units.dtype).to(target.dtype) != target
    columns = below, at, target, rows.standardise(target), censored, group, inexact, weight
    return Scores(*(to_numpy(column[valid], np.float32) for column in columns))
