"""Split conformal prediction on the predicted distribution (after Chernozhukov, Wuthrich and Zhu).

A held-out target's score is the level at which its own predicted distribution reaches it. A `Calibration` is a table of
the scores' weighted quantiles.
"""

import warnings

import numpy as np
import torch

from lightning_coral.ordinal.bins.outliers import ordinary_range
from lightning_coral.ordinal.distribution.calibration import CONFIDENCES, LEVELS, MARGIN, PROBABILITIES, Calibration
from lightning_coral.ordinal.distribution.scores import Scores

_MIN_GROUP_SIZE = 20
_MAX_UNSEEN_SHARE = 0.01  # of the real targets that censoring may hide beyond all observed ones
_LEAST_AT_RISK, _LEAST_SHARE_AT_RISK = 3, 0.001  # fewer rows than that, at the far end, show nothing
_TURNBULL_ROUNDS = 30
_WILD_LEVEL = 20


def fit_calibration(scores: Scores, num_groups: int | None) -> Calibration:
    """The calibration of all targets and of each group. What a group has too few targets for, it takes from all."""
    if not len(scores.weight):
        raise ValueError("There is no valid target to calibrate on. Check the targets, their mask and their weights.")
    scores = _set_wild_apart(Scores(*(column.astype(np.float64) for column in scores)))
    scores = scores.select(np.lexsort([scores.at, scores.below, scores.group]))  # the same from any batches and ranks
    radii, reached = _quantiles(scores)
    tables = [(radii, _extrapolate(reached), _horizons(scores))]
    starts = scores.group.searchsorted(np.arange(1 + (num_groups or 0) * (scores.group[-1] >= 0)))
    for group in map(scores.select, map(np.arange, starts[:-1], starts[1:])):
        is_enough = len(group.weight) >= _MIN_GROUP_SIZE
        tables.append((*_complete(*_quantiles(group), *tables[0][:2]), _horizons(group)) if is_enough else tables[0])
    all_radii, levels, horizons = (torch.from_numpy(np.array(table, np.float32)) for table in zip(*tables, strict=True))
    if horizons.isfinite().any():
        warnings.warn(
            "Censoring hides how far some of the calibration targets go, as a cap or the end of a study does. A "
            "calibrated interval or bound that reaches past the observed targets has no end on that side. If you know "
            "a limit, give the loss `bounds=`.",
            stacklevel=2,
        )
    vouched = np.array(PROBABILITIES, np.float32)[np.isfinite(reached)].tolist() or [1.0, 0.0]
    return Calibration(all_radii, levels, (vouched[0], vouched[-1]), horizons, bool(scores.inexact.any()))


def _set_wild_apart(scores: Scores) -> Scores:
    """Count wild targets as missed at every level. Stretching the tail to reach them would spoil the mean."""
    low, high = ordinary_range(np.sort(scores.standardised))
    # One that the model foresaw is no outlier.
    side = np.select(
        [
            (scores.standardised > high) & (scores.below > _WILD_LEVEL),
            (scores.standardised < low) & (scores.at < -_WILD_LEVEL),
        ],
        [1, -1],
    )
    if side.any():
        wild = scores.target[side != 0]
        warnings.warn(
            f"Some calibration targets, such as {wild[np.abs(wild).argmax()]:g}, lie far beyond all others and beyond "
            "their predictions. They count as missed by every interval. Mask them if they are placeholders.",
            stacklevel=2,
        )
    below, at = (np.where(side, np.copysign(np.inf, side), levels) for levels in (scores.below, scores.at))
    return scores._replace(below=below, at=at)


def _quantiles(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """The radius for each confidence, and the level for each probability. Those out of reach are not finite."""
    n = scores.weight.sum() ** 2 / np.square(scores.weight).sum()  # so many equal weights would be worth as much
    levels = np.select([scores.censored > 0, scores.censored < 0], [scores.below, scores.at], _spread_ties(scores))
    radii = np.maximum(scores.below, -scores.at).clip(min=0) + MARGIN
    order = np.lexsort([-scores.censored, levels])
    # Two more targets, at either infinity, take the weight that is censored beyond all exact ones.
    levels = np.pad(levels[order], 1, constant_values=(-np.inf, np.inf))
    radii = np.pad(radii[order], 1, constant_values=np.inf)
    shares = _exact_shares(np.pad(scores.weight[order] / scores.weight.sum(), 1), np.pad(scores.censored[order], 1))
    levels, radii, shares = (column[shares > 1e-12] for column in (levels, radii, shares))

    # A new target ranks anywhere among n + 1, which costs an interval one more target, and sets the i-th at i/(n + 1).
    order = radii.argsort()
    ranks = shares[order].cumsum().searchsorted(np.array(CONFIDENCES) * (n + 1) / n - 1e-9)
    places = (n * (shares.cumsum() - shares / 2) + 0.5) / (n + 1)
    is_inside = (places[0] - 1e-9 <= np.array(PROBABILITIES)) & (places[-1] + 1e-9 >= np.array(PROBABILITIES))
    return np.append(radii[order], np.inf)[ranks], np.where(is_inside, np.interp(PROBABILITIES, places, levels), np.nan)


def _spread_ties(scores: Scores) -> np.ndarray:
    """Levels that share out each repeated value's probability evenly, as the randomised PIT does by chance."""
    fractions = (0.5 + np.arange(len(scores.at)) * (5**0.5 - 1) / 2) % 1
    log_shares, sides = np.log([1 - fractions, fractions]), np.stack([scores.below, scores.at])
    less, more = (np.logaddexp(*(log_shares - np.logaddexp(0, sign * sides))) for sign in (-1, 1))
    return less - more


def _exact_shares(shares: np.ndarray, censored: np.ndarray) -> np.ndarray:
    """Hand each censored target's share on to the exact ones that it could be, in sorted order.

    For one side that is Kaplan and Meier's estimate, and taking turns between the sides converges to Turnbull's.
    """
    exact, upwards, downwards = (shares * (censored == side) for side in (0, 1, -1))
    exact[[0, -1]], from_above = 1e-15, np.zeros_like(shares)
    for _ in range(_TURNBULL_ROUNDS if upwards.any() and downwards.any() else 1):
        from_below = _hand_on(upwards, exact + from_above)
        from_above = _hand_on(downwards[::-1], (exact + from_below)[::-1])[::-1]
    return exact + from_below + from_above


def _hand_on(censored: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """What each exact share gains when each censored one in turn is divided among all later ones."""
    later = (censored + exact)[:0:-1].cumsum()[::-1]
    return exact * (np.append(1, (1 + censored[:-1] / later).cumprod()) - 1)


def _extrapolate(reached: np.ndarray) -> np.ndarray:
    """Beyond the levels that were reached, follow the model's own tails."""
    stated, known = np.array(LEVELS), np.isfinite(reached)
    if not known.any():
        return stated
    return np.maximum.accumulate(stated + np.interp(stated, stated[known], (reached - stated)[known]))


def _complete(radii: np.ndarray, reached: np.ndarray, *pooled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A group's tables, with the wider of its own and the pooled values where it has too few targets."""
    known, own = np.isfinite(reached), _extrapolate(reached)
    wider = np.where(known.cumsum() > 0, np.maximum(own, pooled[1]), np.minimum(own, pooled[1]))
    levels = np.where(known, own, wider) if known.any() else pooled[1]
    return np.maximum.accumulate(np.where(np.isfinite(radii), radii, pooled[0])), levels


def _horizons(scores: Scores) -> list[float]:
    """A cap may be fixed in the target's own units or in the standardised ones, so both are searched."""
    columns = [(side, values) for values in (scores.target, scores.standardised) for side in (-1, 1)]
    return [side * _horizon(side * values, side * scores.censored, scores.weight) for side, values in columns]


def _horizon(values: np.ndarray, censored: np.ndarray, weight: np.ndarray) -> float:
    """Where the observed values give out, if censoring hides a good share of the real ones at or above that."""
    if not (censored > 0).any():
        return np.inf
    order = np.lexsort([censored, values])
    values, censored, shares = values[order], censored[order], weight[order] / weight.sum()
    last = values[-min(max(_LEAST_AT_RISK, int(_LEAST_SHARE_AT_RISK * len(values))), len(values))]
    real = _exact_shares(np.pad(shares, 1), np.pad(censored, 1))[1 + values.searchsorted(last) :].sum()
    return last if real - shares[(values >= last) & (censored == 0)].sum() > _MAX_UNSEEN_SHARE else np.inf
