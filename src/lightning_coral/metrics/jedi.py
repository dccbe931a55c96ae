"""The Joint Empirical Desirability Index of the RPX benchmark: metrics of any scale folded into one score."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import reduce
from itertools import count
from typing import Any

import numpy as np

from lightning_coral.arrays import to_numpy
from lightning_coral.metrics.specs import MetricError, Specs, find_spec, parse_specs, worst_values


@dataclass
class JEDIResult:
    """The JEDI score of one cell (one scene in one phase), as `compute_jedi` returns it.

    Args:
        score: The weighted geometric mean of the desirabilities, in [0, 1].
        individual: Each metric's desirability after clipping, by name.
        out_of_bounds: The names of the metrics that were better than their best or worse than their worst.
        epsilon: The floor to which the desirabilities were clipped.
    """

    score: float
    individual: dict[str, float]
    out_of_bounds: list[str]
    epsilon: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a plain dict, with `score` under the key `jedi`."""
        fields = asdict(self)
        return {"jedi": fields.pop("score"), **fields}


@dataclass
class JEDIModelResult:
    """A model's JEDI score over many cells, as `aggregate_jedi` and `JEDI.summary` return it.

    Args:
        jedi: The mean score over all cells.
        per_phase: The mean score of each phase's cells, by phase.
        n_cells: The number of cells.
        n_out_of_bounds: The number of metric values, over all cells, that lay outside their bounds.
    """

    jedi: float
    per_phase: dict[Any, float]
    n_cells: int
    n_out_of_bounds: int

    @property
    def worst_phase(self) -> float:
        """The lowest of the phases' mean scores, which RPX calls Jmin."""
        return min(self.per_phase.values())

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a plain dict."""
        return asdict(self)


class Desirability:
    """JEDI's settings, checked once, and its formula over whole columns of cells."""

    def __init__(self, specs: Specs | None, epsilon: float, weights: Mapping[str, float] | None) -> None:
        if not 0 <= epsilon < 1:
            raise MetricError(f"JEDI's epsilon is {epsilon}, outside [0, 1).", hint="Use 0, or a floor such as 0.01.")
        self.specs = parse_specs(specs)
        self.epsilon = float(epsilon)
        self.weights = dict(weights or {})
        if not all(0 <= weight < math.inf for weight in self.weights.values()):
            raise MetricError(f"JEDI's weights are {self.weights}.", hint="Each must be finite and not negative.")

    def check(self, columns: Mapping[str, np.ndarray]) -> None:
        """Raise unless `columns` can be scored."""
        if not columns:
            raise MetricError("JEDI got no metrics.", hint="Give a mapping of at least one name to its value.")
        for name, column in columns.items():
            find_spec(name, self.specs)
            if not np.isfinite(column).all():
                raise MetricError(f"The metric {name!r} has a non-finite or masked value.", hint="Leave such rows out.")
        if unknown := [name for name in self.weights if name not in columns]:
            raise MetricError(f"There are weights for {unknown}.", hint=f"The metrics are {list(columns)}.")
        if not any(self.weights.get(name, 1) for name in columns):
            raise MetricError("All of JEDI's weights are 0.", hint="Give at least one metric a positive weight.")

    def rescale(self, name: str, values: np.ndarray) -> np.ndarray:
        """0 at the metric's worst and 1 at its best, not yet clipped."""
        spec = find_spec(name, self.specs)
        return reduce(np.minimum, [(values - worst) / (spec.best - worst) for worst in worst_values(spec)])

    def clip(self, rescaled: np.ndarray) -> np.ndarray:
        """Clip rescaled values to [epsilon, 1], which makes them desirabilities."""
        return rescaled.clip(self.epsilon, 1)

    def score(self, rescaled: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each cell's weighted geometric mean."""
        weights = {name: self.weights.get(name, 1) for name in rescaled}
        with np.errstate(divide="ignore"):  # log(0) is -inf, which rightly gives a score of 0
            logs = sum(weight * np.log(self.clip(rescaled[name])) for name, weight in weights.items() if weight)
        return np.exp(logs / sum(weights.values()))


def count_outside(rescaled: np.ndarray) -> int:
    """Count the rescaled values that are out of bounds: below 0 or above 1."""
    return int(np.count_nonzero((rescaled < 0) | (rescaled > 1)))


def compute_jedi(
    raw_metrics: Mapping[str, float],
    *,
    epsilon: float = 0.0,
    specs: Specs | None = None,
    weights: Mapping[str, float] | None = None,
) -> JEDIResult:
    """Fold one cell's metrics, of any scales and directions, into the Joint Empirical Desirability Index.

        d_k = clip((x_k - worst_k) / (best_k - worst_k), epsilon, 1)
        J = exp(sum(w_k * log(d_k)) / sum(w_k))

    The score J lies in [0, 1] and is computed in float64. For many cells at once, use the `JEDI` metric.

    Args:
        raw_metrics: One finite number for each metric, by name.
        epsilon: The floor of each desirability, in [0, 1). With 0, one metric at its worst makes the score exactly 0.
        specs: Scales by metric name, which take precedence over the registered ones. Each is a `MetricSpec` or a
            mapping with `direction`, `best` and `worst`.
        weights: Finite, non-negative weights by metric name. A metric without an entry has weight 1.

    Returns:
        The score, each metric's desirability, and the names of the metrics that lay outside their bounds.

    Raises:
        MetricError: If there are no metrics, a name has no spec, a value is not one finite number, or `epsilon`,
            `specs` or `weights` is invalid.

    Example:
        >>> round(compute_jedi({"delta1": 0.9, "absrel": 0.3}).score, 6)
        0.6
    """
    formula = Desirability(specs, epsilon, weights)
    columns = {name: np.ma.filled(as_column(name, value), np.nan) for name, value in raw_metrics.items()}
    formula.check(columns)
    if several := [name for name, column in columns.items() if len(column) != 1]:
        raise MetricError(f"{several} must each be one number.", hint="For many cells, use the `JEDI` metric.")
    rescaled = {name: formula.rescale(name, column) for name, column in columns.items()}
    return JEDIResult(
        score=formula.score(rescaled).item(),
        individual={name: abs(formula.clip(column).item()) for name, column in rescaled.items()},  # never -0.0
        out_of_bounds=[name for name, column in rescaled.items() if count_outside(column)],
        epsilon=formula.epsilon,
    )


def aggregate_jedi(per_cell: Iterable[tuple[Hashable, JEDIResult]]) -> JEDIModelResult:
    """Average the JEDI scores of many cells, overall and by phase.

    Args:
        per_cell: One `(phase, result)` pair for each cell. The phase is any hashable label, and the result comes from
            `compute_jedi`.

    Returns:
        The means and counts. `jedi` is the mean over cells, so a phase with more cells weighs more.

    Raises:
        MetricError: If there are no cells.

    Example:
        >>> cells = [("early", 0.2), ("early", 0.4), ("late", 0.9)]
        >>> result = aggregate_jedi((phase, compute_jedi({"delta1": value})) for phase, value in cells)
        >>> round(result.jedi, 6), round(result.worst_phase, 6)
        (0.5, 0.3)
    """
    cells = list(per_cell)
    phases, codes = encode_labels([phase for phase, _ in cells])
    scores = np.array([result.score for _, result in cells])
    n_outside = sum(len(result.out_of_bounds) for _, result in cells)
    return summarise_cells(scores, phases, codes, n_outside)


def summarise_cells(scores: np.ndarray, phases: list[Any], codes: np.ndarray, n_outside: int) -> JEDIModelResult:
    """Summarise cells whose phases are `phases[codes]`."""
    if not len(scores):
        raise MetricError("JEDI has no cells.", hint="Add at least one row or result first.")
    means = np.bincount(codes, scores) / np.bincount(codes)
    per_phase = dict(zip(phases, means.tolist(), strict=True))
    return JEDIModelResult(float(scores.mean()), per_phase, len(scores), n_outside)


def as_column(name: str, values: Any) -> np.ndarray:
    """A metric's values as a flat float64 array, which is masked if they were."""
    try:
        return to_numpy(values, np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise MetricError(f"The metric {name!r} is not numeric: {error}.", hint="Give numbers or tensors.") from error


def encode_labels(labels: Iterable[Hashable]) -> tuple[list[Any], np.ndarray]:
    """The distinct labels in order of appearance, and each label's index among them."""
    index: dict[Hashable, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(index.__getitem__, labels), np.int64)
    return list(index), codes
