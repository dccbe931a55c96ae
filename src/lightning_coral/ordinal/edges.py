"""Class edges: the plain quantiles or, where ties spoil them, the most even split that keeps equal values together."""

import warnings
from itertools import pairwise

import numpy as np

Span = tuple[int, int]


def fit_classes(samples: np.ndarray, num_classes: int) -> tuple[np.ndarray, ...]:
    """K-1 strictly increasing edges, and each class's mean, deviation and count. Sorts the float32 `samples`."""
    samples.sort()
    below, remainder = np.divmod(np.arange(1, num_classes) * (len(samples) - 1), num_classes)
    edges = _between(samples[below], samples[np.minimum(below + 1, len(samples) - 1)], remainder / num_classes)
    if not all(map(len, _classes(samples, edges))):
        edges = _edges_with_ties(samples, num_classes)
    lower_edges = [edges[0], *edges]  # an empty class has its lower edge as its mean
    return edges, *np.array(list(map(_statistics, _classes(samples, edges), lower_edges)), dtype=np.float64).T


def _classes(values: np.ndarray, edges: np.ndarray) -> list[np.ndarray]:
    return np.split(values, values.searchsorted(edges, side="right"))


def _statistics(members: np.ndarray, default: float) -> tuple[float, float, int]:
    if not len(members):
        return default, 0, 0
    if members[0] == members[-1]:  # exact, and a heavy value's class needs no float64 copy
        return members[0], 0, len(members)
    return members.mean(dtype=np.float64), members.std(dtype=np.float64), len(members)


def _edges_with_ties(values: np.ndarray, num_classes: int) -> np.ndarray:
    n_classes = _count_distinct(values, (0, len(values)), limit=num_classes)
    cuts = np.array(_split(values, (0, len(values)), n_classes), dtype=np.int64)
    edges = _between(values[cuts - 1], values[cuts], 0.5)
    if n_classes < num_classes:
        warnings.warn(
            f"The targets have only {n_classes} distinct values for {num_classes} classes. Each gets a class of its "
            f"own, and {num_classes - n_classes} stay empty. Lower num_classes, or fit on more data.",
            stacklevel=4,
        )
        # Spare classes huddle above the largest value, where they cannot pull a prediction far away.
        step = max(float(np.abs(values[[0, -1]]).max()) or 1.0, 1e-30) * 2.0**-18
        spare = float(values[-1]) + step * np.arange(1, num_classes - n_classes + 1)
        edges = np.concatenate([edges, spare.astype(np.float32)])
    return edges


def _between(lower: np.ndarray, upper: np.ndarray, fraction: np.ndarray | float) -> np.ndarray:
    """Interpolate to float32, never rounding up onto `upper`, which would move that value a class down."""
    edges = (lower + (upper.astype(np.float64) - lower) * fraction).astype(np.float32)
    return np.minimum(edges, np.nextafter(upper, lower))


def _runs_at(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Start and stop, `[..., 2]`, of the run of equal values at each rank."""
    return np.stack([values.searchsorted(values[ranks], "left"), values.searchsorted(values[ranks], "right")], -1)


def _count_distinct(values: np.ndarray, span: Span, limit: int) -> int:
    (at, stop), count = span, 0
    while at < stop and count < limit:
        at, count = int(values.searchsorted(values[at], side="right")), count + 1
    return count


def _split(values: np.ndarray, span: Span, n_classes: int) -> list[int]:
    """The ranks that cut `span`, which has enough distinct values, into `n_classes` without parting equal values."""
    if n_classes == 1:
        return []
    heavy, light = _isolate_heavy_values(values, span, n_classes)
    if not heavy:
        return _even_cuts(values, span, n_classes)
    sizes = np.array([stop - start for start, stop in light], dtype=np.float64)
    room = np.array([_count_distinct(values, part, limit=n_classes) for part in light])
    shares = np.ones(len(light), dtype=np.int64)
    for _ in range(n_classes - len(heavy) - len(light)):  # each class goes where it lowers the squared sizes most
        shares[np.argmax(np.where(shares < room, sizes**2 / (shares * (shares + 1)), -1))] += 1
    inner = [cut for part, share in zip(light, shares, strict=True) for cut in _split(values, part, int(share))]
    return sorted([start for start, _ in heavy + light] + inner)[1:]


def _isolate_heavy_values(values: np.ndarray, span: Span, n_classes: int) -> tuple[list[Span], list[Span]]:
    """Part `span` into runs that each outweigh a fair share of the rest, and the stretches between them."""
    heavy: list[Span] = []
    light = [span]
    while light:
        share = sum(stop - start for start, stop in light) / (n_classes - len(heavy))
        runs = _runs_at(values, np.concatenate([np.arange(*part, max(int(share), 1)) for part in light]))
        lengths = runs[:, 1] - runs[:, 0]
        for first, last in runs[np.argsort(-lengths, kind="stable")[: (lengths > share).sum()]].tolist():
            pieces = [((start, min(stop, first)), (max(start, last), stop)) for start, stop in light]
            rest = [(start, stop) for pair in pieces for start, stop in pair if start < stop]
            if len(heavy) + 1 + len(rest) <= n_classes:
                heavy, light = [*heavy, (first, last)], rest
                break
        else:
            break
    return heavy, light


def _even_cuts(values: np.ndarray, span: Span, n_classes: int) -> list[int]:
    """Among the ends of the runs near each ideal cut, choose those with the least sum of squared class sizes."""
    start, stop = span
    size = stop - start
    nearby = np.linspace(-1, 1, 33) * size / n_classes
    options = [np.array([start])]
    for k in range(1, n_classes):
        ranks = (start + k * size // n_classes + nearby.round().astype(np.int64)).clip(start, stop - 1)
        options.append(np.unique(_runs_at(values, ranks)))
    options.append(np.array([stop]))

    cost, choices = np.zeros(1), []
    for previous, current in pairwise(options):
        sizes = current[:, None] - previous
        costs = np.where(sizes > 0, cost + (sizes - size / n_classes) ** 2, np.inf)
        cost = costs.min(1)
        choices.append(costs.argmin(1))
    cuts, chosen = [], 0
    for k in range(n_classes - 1, 0, -1):
        chosen = choices[k][chosen]
        cuts.append(int(options[k][chosen]))
    return cuts[::-1]
