"""What held-out targets have shown about a model's distributions, and the curve that this makes of them.

For each probability, a calibration has the model's own level below which that share of the targets lay. Quantiles,
intervals, probabilities and densities all come from this one table, which `conformal.py` fits.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_coral.ordinal.distribution.curves import Curve, like

# Checkpoints hold a number for each of these, so they must not change.
_BULK = [step / 400 for step in range(1, 400)]
_TAIL = [digit * 10.0**power for power in (-6, -5, -4) for digit in (1, 2, 3, 5, 7)] + [0.001, 0.002]
_PROBABILITIES = _TAIL + _BULK + [1 - share for share in reversed(_TAIL)]
LEVELS = [math.log(probability / (1 - probability)) for probability in _PROBABILITIES]
NO_HORIZONS = [-math.inf, math.inf, -math.inf, math.inf]

_MARGIN = 1e-5  # by which a level is moved outwards, lest rounding lose the target that set it


@dataclass(eq=False)
class Calibration:
    """Tables on the CPU, with a first row for all targets and then, if groups were given, one for each group.

    Args:
        levels: The model's level for each of `LEVELS`.
        horizons: The lower and the upper target, and then standardised target, beyond which censoring hides the rest.
        inexact: Whether the targets had more digits than the predictions, whose quantiles are then rounded outwards.
    """

    levels: Tensor
    horizons: Tensor
    inexact: bool = False

    def __post_init__(self) -> None:
        self.has_horizons = bool(self.horizons.isfinite().any())  # a compiled graph cannot look at tensors

    def row(self, group: Tensor | None, device: torch.device) -> Tensor:
        """Where in the tables each row is found, as `[..., 1]`, or `[1]` for all."""
        num_groups = len(self.levels) - 1
        if group is None and num_groups:
            raise ValueError(
                "The calibration is by group, but `decode` got no `group=`. Give it each row's group, or calibrate "
                "without groups."
            )
        if group is None:
            return torch.zeros(1, dtype=torch.int64, device=device)
        if not num_groups:
            raise ValueError(
                "`decode` got `group=`, but the calibration was made without groups, so it does not hold in each. "
                "Give `group=` to the loss in validation too, or leave it out of `decode`."
            )
        return torch.where((group >= 0) & (group < num_groups), group + 1, 0).unsqueeze(-1)

    def equals(self, other: "Calibration") -> bool:
        """Whether both calibrate alike."""
        return self is other or (
            torch.equal(self.levels, other.levels)
            and torch.equal(self.horizons, other.horizons)
            and self.inexact == other.inexact
        )


class Calibrated:
    """The `Curve` that reads the model's at the levels that the held-out targets reached."""

    def __init__(self, inner: Curve, table: Tensor, row: Tensor) -> None:
        self._inner = inner
        self._table = table
        self._row = row
        self._stated = like(torch.tensor(LEVELS, dtype=torch.float32, device="cpu"), table).expand_as(table)

    def quantile(self, levels: Tensor) -> Tensor:
        levels = like(levels, self._table)
        reached = self._interpolate(levels, self._stated, self._table, strict=False)
        margin = torch.where(levels < 0, -_MARGIN, _MARGIN) * (1 + reached.abs())
        return self._inner.quantile(reached + margin)

    def level(self, values: Tensor, strict: bool = False) -> Tensor:
        return self._interpolate(self._inner.level(values, strict), self._table, self._stated, strict)

    def _interpolate(self, x: Tensor, xs: Tensor, ys: Tensor, strict: bool) -> Tensor:
        """Between the knots of each row's own group, and with a slope of 1 beyond them."""
        row = self._row
        index = self._knot_before(x, xs, strict)
        start = xs[row, index]
        stop = xs[row, index + 1]

        within = x.maximum(start).minimum(stop)
        has_width = stop > start
        fraction = torch.where(has_width, (within - start) / torch.where(has_width, stop - start, 1), x >= stop)
        return torch.lerp(ys[row, index], ys[row, index + 1], fraction) + (x - within)

    def _knot_before(self, x: Tensor, xs: Tensor, strict: bool) -> Tensor:
        """A binary search. It is written out for ONNX, and for groups, whose knots would be copied for each row."""
        last = xs.shape[1] - 1
        if len(xs) == 1 and not torch.compiler.is_compiling():
            return torch.searchsorted(xs[0, 1:last], x.contiguous(), right=not strict)

        index = torch.zeros_like(self._row)
        for bit in reversed(range(last.bit_length())):
            trial = (index + 2**bit).clamp(max=last - 1)
            knot = xs[self._row, trial]
            index = torch.where(knot < x if strict else knot <= x, trial, index)
        return index
