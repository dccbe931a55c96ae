"""Cutting sorted float32 samples into classes that are as even as they can be without parting equal values."""

from itertools import pairwise

import numpy as np

Span = tuple[int, int]
SPARE_STEP = 2.0**-18  # between the edges of classes that are left over, as a share of the largest value


def quantile_edges(values: np.ndarray, num_classes: int) -> np.ndarray:
    """The k/K quantiles or, where ties would leave a class empty, `even_edges`."""
    below, remainder = np.divmod(np.arange(1, num_classes) * (len(values) - 1), num_classes)
    edges = _between(values[below], values[np.minimum(below + 1, len(values) - 1)], remainder / num_classes)
    return edges if all(map(len, split_classes(values, edges))) else even_edges(values, num_classes)


def even_edges(values: np.ndarray, num_classes: int) -> np.ndarray:
    """K-1 strictly increasing edges, each halfway between two samples. A heavy value gets a class to itself."""
    n_classes = count_distinct(values, limit=num_classes)
    cuts = np.array(_split(values, (0, len(values)), n_classes), dtype=np.int64)
    # Spare classes huddle above the largest value, where they cannot pull a prediction far away.
    step = max(float(np.abs(values[[0, -1]]).max()) or 1.0, 1e-30) * SPARE_STEP
    spare = float(values[-1]) + step * np.arange(1, num_classes - n_classes + 1)
    return np.concatenate([_between(values[cuts - 1], values[cuts], 0.5), spare.astype(np.float32)])


def split_classes(values: np.ndarray, edges: np.ndarray) -> list[np.ndarray]:
    """Each class's samples, as views."""
    return np.split(values, values.searchsorted(edges, side="right"))


def count_distinct(values: np.ndarray, limit: int) -> int:
    """The number of distinct values, counted up to `limit`."""
    at = 0
    count = 0
    while at < len(values) and count < limit:
        at = int(values.searchsorted(values[at], side="right"))
        count += 1
    return count


def _between(lower: np.ndarray, upper: np.ndarray, fraction: np.ndarray | float) -> np.ndarray:
    """Interpolate to float32, never rounding up onto `upper`, which would move that value a class down."""
    edges = (lower + (upper.astype(np.float64) - lower) * fraction).astype(np.float32)
    return np.minimum(edges, np.nextafter(upper, lower))


def _runs_at(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Start and stop, `[..., 2]`, of the run of equal values at each rank."""
    return np.stack([values.searchsorted(values[ranks], "left"), values.searchsorted(values[ranks], "right")], -1)


def _split(values: np.ndarray, span: Span, n_classes: int) -> list[int]:
    """The ranks that cut `span`, which has enough distinct values, into `n_classes` without parting equal values."""
    if n_classes == 1:
        return []
    heavy, light = _isolate_heavy_values(values, span, n_classes)
    if not heavy:
        return _even_cuts(values, span, n_classes)
    sizes = np.array([stop - start for start, stop in light], dtype=np.float64)
    room = np.array([count_distinct(values[start:stop], limit=n_classes) for start, stop in light])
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
                heavy = [*heavy, (first, last)]
                light = rest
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

    cost = np.zeros(1)
    choices = []
    for previous, current in pairwise(options):
        sizes = current[:, None] - previous
        costs = np.where(sizes > 0, cost + (sizes - size / n_classes) ** 2, np.inf)
        cost = costs.min(1)
        choices.append(costs.argmin(1))
    cuts = []
    chosen = 0
    for k in range(n_classes - 1, 0, -1):
        chosen = choices[k][chosen]
        cuts.append(int(options[k][chosen]))
    return cuts[::-1]
