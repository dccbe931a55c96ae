"""What held-out targets have shown about a model's distributions, and how predictions use it.

A central interval runs between the quantiles at the levels -r and +r, and r is its *radius*. For each confidence, a
calibration has the radius that held that share of the targets. For each probability, it has the model's level below
which that share of the targets lay. `conformal.py` finds both.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_coral.ordinal.distribution.curves import Curve, like
from lightning_coral.ordinal.distribution.interpolation import MAX_LOGIT
from lightning_coral.ordinal.notices import warn
from lightning_coral.ordinal.rows import UNBOUNDED, Bounds

# Checkpoints hold a number for each of these, so they must not change.
_BULK = [step / 400 for step in range(1, 400)]
_TAIL = [digit * 10.0**power for power in (-6, -5, -4) for digit in (1, 2, 3, 5, 7)] + [0.001, 0.002]
CONFIDENCES = _BULK + [1 - share for share in reversed(_TAIL)]
PROBABILITIES = _TAIL + CONFIDENCES
LEVELS = [math.log(probability / (1 - probability)) for probability in PROBABILITIES]
OLD_CONFIDENCES = [step / 1000 for step in range(1, 1000)]  # of format 2

MARGIN = 1e-5  # by which a level is moved outwards, lest rounding lose the target that set it
_ROUNDING = 1e-7  # 0.8 in float32 is a little more than 0.8


@dataclass(eq=False)
class Calibration:
    """Tables on the CPU, with a first row for all targets and then one for each group.

    Args:
        radii: The radius for each of `CONFIDENCES`, which is infinite where the targets were too few.
        levels: The model's level for each of `LEVELS`. Format 2 has none, and its radii are for `OLD_CONFIDENCES`.
        reach: The least and the largest probability that the targets vouch for. Beyond, `levels` are extrapolated.
        horizon: The values beyond which all targets were censored, so that nothing is known of the distribution.
        inexact: Whether the targets had more digits than the predictions, whose ends are then rounded outwards.
    """

    radii: Tensor
    levels: Tensor | None = None
    reach: tuple[float, float] = (0, 1)
    horizon: Bounds = UNBOUNDED
    inexact: bool = False
    max_confidence: float = field(init=False)

    def __post_init__(self) -> None:
        confidences, widest = (OLD_CONFIDENCES, MAX_LOGIT) if self.levels is None else (CONFIDENCES, math.inf)
        self.max_confidence = [0, *confidences][int((self.radii[0] < widest).sum())]

    def radius(self, confidence: float, group: Tensor | None, logits: Tensor) -> Tensor:
        """The radius for each row of `logits`, as `[..., 1]`, or `[1]` for all."""
        step = _find_confidence(confidence, self.levels is None, self.max_confidence)
        return like(pad(self.radii, (0, 1), value=math.inf)[:, step], logits)[self.row(group, logits)] * (1 + MARGIN)

    def row(self, group: Tensor | None, logits: Tensor) -> Tensor:
        """Where in the tables each row of `logits` is found, as `[..., 1]`, or `[1]` for all."""
        if group is None:
            return torch.zeros(1, dtype=torch.int64, device=logits.device)
        return torch.where((group >= 0) & (group < len(self.radii) - 1), group + 1, 0).unsqueeze(-1)

    def check_reach(self, probabilities: Sequence[float]) -> None:
        """Warn of quantiles that the targets cannot vouch for."""
        if any(
            not self.reach[0] - _ROUNDING <= probability <= self.reach[1] + _ROUNDING for probability in probabilities
        ):
            _warn_of_reach(self.reach[0], self.reach[1])

    def equals(self, other: "Calibration") -> bool:
        """Whether both calibrate alike."""
        return self is other or self._as_lists() == other._as_lists()

    def _as_lists(self) -> list[object]:
        return [value.tolist() if isinstance(value, Tensor) else value for value in vars(self).values()]


def mean_calibration(parts: list[Calibration]) -> Calibration | None:
    """The calibration that an average of models takes over from them, if theirs are of one kind."""
    levels = [part.levels for part in parts if part.levels is not None]
    if any(part.radii.shape != parts[0].radii.shape for part in parts):
        return None
    return Calibration(
        torch.stack([part.radii for part in parts]).mean(0),
        torch.stack(levels).mean(0) if levels else None,
        (max(part.reach[0] for part in parts), min(part.reach[1] for part in parts)),
        (max(part.horizon[0] for part in parts), min(part.horizon[1] for part in parts)),
        any(part.inexact for part in parts),
    )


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


@torch.compiler.assume_constant_result
def _find_confidence(confidence: float, is_old: bool, max_confidence: float) -> int:
    """The column of the least tabulated confidence that is enough."""
    if confidence > max_confidence + _ROUNDING:
        warn(
            f"The calibration reaches a confidence of {max_confidence:g} at most, so interval({confidence:g}) is the "
            f"widest there is, and may be infinite. It needs at least {confidence / (1 - confidence):,.0f} targets, "
            "and more if they are weighted or censored. Calibrate on more, or ask for less."
        )
    return bisect_left(OLD_CONFIDENCES if is_old else CONFIDENCES, confidence - _ROUNDING)


@torch.compiler.assume_constant_result
def _warn_of_reach(least: float, most: float) -> None:
    warn(
        f"The calibration reaches the quantiles from {least:g} to {most:g} only. Those beyond are extrapolated, and "
        "may not hold. Calibrate on more targets, or ask for less."
    )
