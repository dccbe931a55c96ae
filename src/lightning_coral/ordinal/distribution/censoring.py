"""Estimating where censored targets really lie, and how far they can be seen at all."""

import numpy as np

_MAX_UNSEEN_SHARE = 0.01  # of the real targets that censoring may hide beyond all observed ones
_LEAST_AT_RISK = 3  # fewer rows than this, or than the share below, show nothing about the far end
_LEAST_SHARE_AT_RISK = 0.001
_TURNBULL_ROUNDS = 30


def exact_shares(shares: np.ndarray, censored: np.ndarray) -> np.ndarray:
    """Hand each censored target's share on to the exact ones that it could be.

    For one side that is Kaplan and Meier's estimate, and taking turns between the sides converges to Turnbull's.

    Args:
        shares: The weights of N targets in ascending order, which sum to 1.
        censored: 1 for those that are lower limits, -1 for upper limits, and 0 for exact ones.

    Returns:
        N + 2 shares. The first and the last are what is censored beyond all exact targets.
    """
    exact, upwards, downwards = (np.pad(shares * (censored == side), 1) for side in (0, 1, -1))
    exact[[0, -1]] = 1e-15
    from_above = np.zeros_like(exact)
    for _ in range(_TURNBULL_ROUNDS if upwards.any() and downwards.any() else 1):
        from_below = _hand_on(upwards, exact + from_above)
        from_above = _hand_on(downwards[::-1], (exact + from_below)[::-1])[::-1]
    return exact + from_below + from_above


def upper_horizon(values: np.ndarray, censored: np.ndarray, weight: np.ndarray) -> float:
    """Where the observed values give out, if censoring hides a good share of the real ones at or above that."""
    if not (censored > 0).any():
        return np.inf
    order = np.lexsort([censored, values])
    values = values[order]
    censored = censored[order]
    shares = weight[order] / weight.sum()

    n_at_risk = max(_LEAST_AT_RISK, int(_LEAST_SHARE_AT_RISK * len(values)))
    last = values[-min(n_at_risk, len(values))]
    real = exact_shares(shares, censored)[1 + values.searchsorted(last) :].sum()
    observed = shares[(values >= last) & (censored == 0)].sum()
    return last if real - observed > _MAX_UNSEEN_SHARE else np.inf


def _hand_on(censored: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """What each exact share gains when each censored one in turn is divided among all later ones."""
    later = (censored + exact)[:0:-1].cumsum()[::-1]
    return exact * (np.append(1, (1 + censored[:-1] / later).cumprod()) - 1)
