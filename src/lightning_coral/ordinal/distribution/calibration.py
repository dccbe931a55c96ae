"""What held-out targets have shown about a model's distributions, and how predictions use it.

A central interval runs between the quantiles at the levels -r and +r, and r is its *radius*. For each confidence, a
calibration has the radius that held that share of the targets. For each probability, it has the model's level below
which that share of the targets lay. `conformal.py` finds both.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_coral.ordinal.distribution.curves import Curve, like
from lightning_coral.ordinal.distribution.interpolation import MAX_LOGIT
from lightning_coral.ordinal.notices import warn

# Checkpoints hold a number for each of these, so they must not change.
_BULK = [step / 400 for step in range(1, 400)]
_TAIL = [digit * 10.0**power for power in (-6, -5, -4) for digit in (1, 2, 3, 5, 7)] + [0.001, 0.002]
CONFIDENCES = _BULK + [1 - share for share in reversed(_TAIL)]
PROBABILITIES = _TAIL + CONFIDENCES
LEVELS = [math.log(probability / (1 - probability)) for probability in PROBABILITIES]
OLD_CONFIDENCES = [step / 1000 for step in range(1, 1000)]  # of format 2

MARGIN = 1e-5  # by which a level is moved outwards, lest rounding lose the target that set it
_ROUNDING = 1e-7  # 0.8 in float32 is a little more than 0.8
_REMEDY = (
    "Leaving out one target in n takes n to calibrate on, and more if they are weighted. Censored or wild targets, "
    "ratings outside `classes` and NaN predictions can put a level out of reach too. Ask for less, or calibrate anew."
)


@dataclass(eq=False)
class Calibration:
    """Tables on the CPU, with a first row for all targets and then one for each group.

    Args:
        radii: The radius for each of `CONFIDENCES`, which is infinite where the targets were too few.
        levels: The model's level for each of `LEVELS`. Format 2 has none, and its radii are for `OLD_CONFIDENCES`.
        reach: The least and the largest probability that the targets vouch for. Beyond, `levels` are extrapolated.
        horizons: The lower and the upper target, and then standardised target, beyond which censoring hides the rest.
        inexact: Whether the targets had more digits than the predictions, whose ends are then rounded outwards.
    """

    radii: Tensor
    levels: Tensor | None = None
    reach: tuple[float, float] = (0, 1)
    horizons: Tensor = field(default_factory=lambda: torch.tensor([[-math.inf, math.inf] * 2], device="cpu"))
    inexact: bool = False

    def __post_init__(self) -> None:
        # All that is decided on is at hand as plain values, because a compiled graph cannot look at tensors.
        self.has_horizons = bool(self.horizons.isfinite().any())
        self._n_reached = int((self.radii[0] < (MAX_LOGIT if self.levels is None else math.inf)).sum())
        most = [0, *self._confidences()][self._n_reached]
        self._interval_notice = (
            f"The calibration reaches a confidence of {most:g} at most, so this interval is the widest there is, and "
            f"may be infinite. {_REMEDY}"
        )
        reach = f"the quantiles from {self.reach[0]:g} to {self.reach[1]:g} only" if self.reach[1] else "no quantile"
        self._quantile_notice = f"The calibration reaches {reach}. Others are extrapolated, and may not hold. {_REMEDY}"

    def radius(self, confidence: float, group: Tensor | None, logits: Tensor) -> Tensor:
        """The radius for each row of `logits`, as `[..., 1]`, or `[1]` for all."""
        step = len([tabulated for tabulated in self._confidences() if tabulated + _ROUNDING < confidence])
        if step >= self._n_reached:
            warn(self._interval_notice)
        return like(pad(self.radii, (0, 1), value=math.inf)[:, step], logits)[self.row(group, logits)] * (1 + MARGIN)

    def row(self, group: Tensor | None, logits: Tensor) -> Tensor:
        """Where in the tables each row of `logits` is found, as `[..., 1]`, or `[1]` for all."""
        if (group is None) == (len(self.radii) > 1):
            warn(
                "Only one of the calibration and `decode` was given `group=`, so this holds over all rows together, "
                "and not in each group. Give the groups to both."
            )
        if group is None:
            return torch.zeros(1, dtype=torch.int64, device=logits.device)
        return torch.where((group >= 0) & (group < len(self.radii) - 1), group + 1, 0).unsqueeze(-1)

    def check_reach(self, probabilities: Sequence[float]) -> None:
        """Warn of quantiles that the targets cannot vouch for."""
        if any(not self.reach[0] - _ROUNDING <= share <= self.reach[1] + _ROUNDING for share in probabilities):
            warn(self._quantile_notice)

    def equals(self, other: "Calibration") -> bool:
        """Whether both calibrate alike."""
        return self is other or self._as_lists() == other._as_lists()

    def _as_lists(self) -> list[object]:
        values = (getattr(self, part.name) for part in fields(self))
        return [value.tolist() if isinstance(value, Tensor) else value for value in values]

    def _confidences(self) -> list[float]:
        return OLD_CONFIDENCES if self.levels is None else CONFIDENCES


class Calibrated:
    """The `Curve` that reads the model's at the levels that the held-out targets reached."""

    def __init__(self, inner: Curve, table: Tensor, row: Tensor) -> None:
        self._inner, self._table, self._row = inner, table, row
        self._stated = like(torch.tensor(LEVELS, dtype=torch.float32, device="cpu"), table).expand_as(table)

    def quantile(self, levels: Tensor) -> Tensor:
        levels = like(levels, self._table)
        reached = self._interpolate(levels, self._stated, self._table, strict=False)
        return self._inner.quantile(reached + torch.where(levels < 0, -MARGIN, MARGIN) * (1 + reached.abs()))

    def level(self, values: Tensor, strict: bool = False) -> Tensor:
        return self._interpolate(self._inner.level(values, strict), self._table, self._stated, strict)

    def _interpolate(self, x: Tensor, xs: Tensor, ys: Tensor, strict: bool) -> Tensor:
        """Between the knots of each row's own group, and with a slope of 1 beyond them."""
        row, index, last = self._row, torch.zeros_like(self._row), xs.shape[1] - 1
        for bit in reversed(range(last.bit_length())):  # `searchsorted` would need a copy of the knots for each row
            trial = (index + 2**bit).clamp(max=last - 1)
            index = torch.where(xs[row, trial] < x if strict else xs[row, trial] <= x, trial, index)
        start, stop = xs[row, index], xs[row, index + 1]
        within = x.maximum(start).minimum(stop)
        fraction = torch.where(stop > start, (within - start) / torch.where(stop > start, stop - start, 1), x >= stop)
        return torch.lerp(ys[row, index], ys[row, index + 1], fraction) + (x - within)
