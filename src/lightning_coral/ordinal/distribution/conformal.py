"""Split conformal prediction on the predicted distribution (after Chernozhukov, Wuthrich and Zhu).

A held-out target's score is the level at which its own predicted distribution reaches it. A new target lies below the
i-th of n scores with a probability of i / (n + 1). Taking that for every i would give a ragged density. So the
calibration takes it at a few ranks, the *knots*, and joins those by straight lines in log-odds.
"""

import numpy as np
import torch
from scipy.special import expit, logit

from lightning_coral.ordinal.bins.outliers import ordinary_range
from lightning_coral.ordinal.distribution.calibration import LEVELS, Calibration
from lightning_coral.ordinal.distribution.censoring import exact_shares, upper_horizon
from lightning_coral.ordinal.distribution.scores import Scores

_MIN_GROUP_SIZE = 20
_WILD_LEVEL = 20
_KNOT_SPACING = 4  # in log-odds, over the cube root of n: a histogram's bins shrink at the same rate
_TAIL_INDEX = 4  # of the Pareto tails beyond the outermost scores


def fit_calibration(scores: Scores, num_groups: int | None) -> Calibration:
    """The calibration of all targets and of each group. A group with too few exact targets takes that of all."""
    if not len(scores.weight):
        raise ValueError("There is no valid target to calibrate on. Check the targets, their mask and their weights.")
    if scores.censored.all():
        raise ValueError(
            "Every calibration target is censored, so none shows where the real ones lie. `censored` must be true "
            "only where the target was not observed: for a survival table's events, give `censored=~event`."
        )
    scores = Scores(*(column.astype(np.float64) for column in scores))
    scores = _set_wild_apart(scores)
    scores = scores.select(np.lexsort([scores.at, scores.below, scores.group]))  # the same from any batches and ranks

    levels = [_fit_levels(scores)]
    horizons = [_horizons(scores)]
    for group in _split_groups(scores, num_groups):
        is_enough = len(group.weight) >= _MIN_GROUP_SIZE and not group.censored.all()
        levels.append(_fit_levels(group) if is_enough else levels[0])
        horizons.append(_horizons(group) if is_enough else horizons[0])
    return Calibration(_as_tensor(levels), _as_tensor(horizons), bool(scores.inexact.any()))


def _split_groups(scores: Scores, num_groups: int | None) -> list[Scores]:
    """Each group's scores, from scores that are sorted by group. There are none if the rows came without groups."""
    if num_groups is None or scores.group[-1] < 0:
        return []
    starts = scores.group.searchsorted(np.arange(num_groups + 1))
    return [scores.select(np.arange(starts[group], starts[group + 1])) for group in range(num_groups)]


def _set_wild_apart(scores: Scores) -> Scores:
    """Count stray targets that the model did not foresee as missed. A tail that reached them would spoil the mean."""
    low, high = ordinary_range(np.sort(scores.standardised))
    is_above = (scores.standardised > high) & (scores.below > _WILD_LEVEL)
    is_below = (scores.standardised < low) & (scores.at < -_WILD_LEVEL)
    below = np.select([is_above, is_below], [np.inf, -np.inf], scores.below)
    at = np.select([is_above, is_below], [np.inf, -np.inf], scores.at)
    return scores._replace(below=below, at=at)


def _fit_levels(scores: Scores) -> np.ndarray:
    """The model's level for each of `LEVELS`."""
    n = scores.weight.sum() ** 2 / np.square(scores.weight).sum()  # so many equal weights would be worth as much
    stated, reached = _ranked_scores(scores, n)
    if not len(reached):
        raise ValueError("The predictions for all calibration targets are NaN. Has the training diverged?")

    knots = _knots(stated[0], stated[-1], n)
    reached = np.interp(expit(knots), expit(stated), reached)
    return _join(knots, reached, n)


def _ranked_scores(scores: Scores, n: float) -> tuple[np.ndarray, np.ndarray]:
    """The finite scores in order, and before them the log-odds that a new target lies below each."""
    levels = np.select([scores.censored > 0, scores.censored < 0], [scores.below, scores.at], _spread_ties(scores))
    order = np.lexsort([-scores.censored, levels])
    shares = exact_shares(scores.weight[order] / scores.weight.sum(), scores.censored[order])
    levels = np.pad(levels[order], 1, constant_values=(-np.inf, np.inf))

    ranks = n * (shares.cumsum() - shares / 2) + 0.5
    is_seen = (shares > 1e-12) & np.isfinite(levels)
    return logit(ranks[is_seen] / (n + 1)), levels[is_seen]


def _spread_ties(scores: Scores) -> np.ndarray:
    """Levels that share out each repeated value's probability evenly, as the randomised PIT does by chance."""
    fractions = (0.5 + np.arange(len(scores.at)) * (5**0.5 - 1) / 2) % 1
    log_shares = np.log([1 - fractions, fractions])
    sides = np.stack([scores.below, scores.at])
    log_less = np.logaddexp(*(log_shares - np.logaddexp(0, -sides)))
    log_more = np.logaddexp(*(log_shares - np.logaddexp(0, sides)))
    return log_less - log_more


def _knots(lowest: float, highest: float, n: float) -> np.ndarray:
    """Evenly spaced log-odds between the two outermost scores, no two of which share a rank."""
    spacing = min(_KNOT_SPACING / n ** (1 / 3), 1)
    even = np.linspace(lowest, highest, 1 + int(np.ceil((highest - lowest) / spacing)))
    ranks = np.unique((expit(even[1:-1]) * (n + 1)).round().clip(1, n))
    return np.unique([lowest, *logit(ranks / (n + 1)).clip(lowest, highest), highest])


def _join(knots: np.ndarray, reached: np.ndarray, n: float) -> np.ndarray:
    """Straight lines between the knots, and beyond them tails that err on the wide side: the more, the fewer rows."""
    stated = np.array(LEVELS)
    centre = np.interp(0, knots, reached)
    index = min(_TAIL_INDEX, n / 2)
    levels = np.interp(stated, knots, reached)
    for side, knot, end in ((-1, knots[0], reached[0]), (1, knots[-1], reached[-1])):
        slope = max(abs(end - centre) / max(abs(knot), 1), 1)
        beyond = (side * (stated - knot)).clip(min=0)
        levels += side * slope * index * np.expm1(beyond / index)
    return levels.clip(-1e30, 1e30)


def _horizons(scores: Scores) -> list[float]:
    """A cap may be fixed in the target's own units or in the standardised ones, so both are searched."""
    return [
        side * upper_horizon(side * values, side * scores.censored, scores.weight)
        for values in (scores.target, scores.standardised)
        for side in (-1, 1)
    ]


def _as_tensor(rows: list) -> torch.Tensor:
    return torch.from_numpy(np.array(rows, np.float32))
