"""Split conformal prediction on the predicted distribution (after Chernozhukov, Wuthrich and Zhu).

A held-out target's score is the level at which its own predicted distribution reaches it. A `Calibration` is a table of
the scores' weighted quantiles.
"""

import warnings
from typing import NamedTuple

import numpy as np
import torch

from lightning_coral.ordinal.distribution.calibration import CONFIDENCES, LEVELS, MARGIN, PROBABILITIES, Calibration
from lightning_coral.ordinal.rows import Bounds

_MIN_GROUP_SIZE = 20
_MAX_UNSEEN_SHARE = 0.01  # of targets that are censored beyond every exact one
_TURNBULL_ROUNDS = 30


class Scores(NamedTuple):
    """A column for each fact about the held-out targets."""

    below: np.ndarray  # the level just below the target, which is less than the next only for a value that repeats
    at: np.ndarray
    target: np.ndarray
    censored: np.ndarray
    group: np.ndarray  # -1 for none
    inexact: np.ndarray
    weight: np.ndarray

    def select(self, index: np.ndarray) -> "Scores":
        """Some of the targets."""
        return Scores(*(column[index] for column in self))


def fit_calibration(scores: Scores, num_groups: int | None) -> Calibration:
    """The calibration of all targets and of each group. What a group has too few targets for, it takes from all."""
    if not len(scores.weight):
        raise ValueError("There is no valid target to calibrate on. Check the targets, their mask and their weights.")
    scores = Scores(*(column.astype(np.float64) for column in scores))
    scores = scores.select(np.lexsort([scores.at, scores.below, scores.group]))  # the same from any batches and ranks
    radii, reached = _quantiles(scores)
    levels = _extrapolate(reached)
    tables = [(radii, levels)]
    starts = scores.group.searchsorted(np.arange((num_groups or 0) + 1))
    for members in map(np.arange, starts[:-1], starts[1:]):
        is_enough = len(members) >= _MIN_GROUP_SIZE
        tables.append(_complete(*_quantiles(scores.select(members)), radii, levels) if is_enough else tables[0])
    all_radii, all_levels = (torch.from_numpy(np.array(table, np.float32)) for table in zip(*tables, strict=True))
    vouched = np.array(PROBABILITIES)[np.isfinite(reached)].tolist() or [1, 0]
    least, most = np.array([vouched[0], vouched[-1]], np.float32).tolist()  # as a checkpoint will have them
    return Calibration(all_radii, all_levels, (least, most), _horizon(scores), bool(scores.inexact.any()))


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


def _horizon(scores: Scores) -> Bounds:
    """On each side, the value from which many targets are censored and none is exact, as at a cap."""
    horizon = []
    for side in (-1, 1):
        outwards = side * scores.target
        unseen = (scores.censored == side) & (outwards >= outwards[scores.censored == 0].max(initial=-np.inf))
        is_capped = scores.weight[unseen].sum() > _MAX_UNSEEN_SHARE * scores.weight.sum()
        horizon.append(side * (float(np.float32(outwards[unseen].min())) if is_capped else np.inf))
        if is_capped:
            warnings.warn(
                f"Every calibration target {'above' if side > 0 else 'below'} {horizon[-1]:g} is censored, so nothing "
                "tells how far they go. A calibrated interval or bound that reaches that value has no end on that "
                "side. If you know a limit, give the loss `bounds=`.",
                stacklevel=2,
            )
    return horizon[0], horizon[1]
