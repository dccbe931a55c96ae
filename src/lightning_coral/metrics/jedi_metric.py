"""JEDI as a torchmetrics metric over (scene, phase) cells."""

import operator
from collections.abc import Mapping
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from lightning_coral.metrics.accumulator import Accumulator
from lightning_coral.metrics.jedi import (
    Desirability,
    JEDIModelResult,
    as_column,
    count_outside,
    encode_labels,
    summarise_cells,
)
from lightning_coral.metrics.specs import MetricError, Specs


class _Labels(NamedTuple):
    """Row i has the label `names[codes[i]]`."""

    names: list[Any]
    codes: np.ndarray


class _Rows(NamedTuple):
    """The rows of one `update` call."""

    columns: dict[str, np.ndarray]
    scenes: _Labels | None
    phases: _Labels


class JEDI(Accumulator):
    """The Joint Empirical Desirability Index, averaged over cells, as a torchmetrics metric. Higher is better.

        d_k = clip((x_k - worst_k) / (best_k - worst_k), epsilon, 1)
        J = exp(sum(w_k * log(d_k)) / sum(w_k))

    A cell is one scene in one phase or, without scenes, one row. `compute` returns the mean of J over the cells, and
    `summary` adds the means by phase. The metric keeps all its rows until `reset`.

    Args:
        specs: Scales by metric name, which take precedence over the registered ones. Each is a `MetricSpec` or a
            mapping with `direction`, `best` and `worst`.
        epsilon: The floor of each desirability, in [0, 1). With 0, one metric at its worst makes the score exactly 0.
        weights: Finite, non-negative weights by metric name. A metric without an entry has weight 1.
        **kwargs: Options for `torchmetrics.Metric`, such as `sync_on_compute` or `process_group`.

    Example:
        >>> jedi = JEDI(specs={"mae": {"direction": "lower", "best": 0, "worst": 4}})
        >>> jedi.update({"mae": [1.0, 3.0, 1.0]}, scene=["a", "a", "b"], phase="early")
        >>> jedi.summary()
        JEDIModelResult(jedi=0.625, per_phase={'early': 0.625}, n_cells=2, n_out_of_bounds=0)
    """

    higher_is_better = True

    def __init__(
        self,
        specs: Specs | None = None,
        epsilon: float = 0.0,
        weights: Mapping[str, float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__([], **kwargs)
        self._formula = Desirability(specs, epsilon, weights)

    def update(self, values: Mapping[str, Any], scene: Any = None, phase: Any = None) -> None:
        """Add N rows of metric values.

        Args:
            values: N finite numbers for each metric, by name, as a tensor, array or list. Every update must have the
                same names.
            scene: One string or integer label for each row, or one for all of them. The rows of a (scene, phase) cell
                are averaged, across batches and ranks, before it is scored. With None, each row is a cell. Give scenes
                in every update or in none.
            phase: One string or integer label for each row, or one for all of them. None stands for `"all"`.

        Raises:
            MetricError: If a name has no spec, a value is not finite, the lengths differ, or the rows do not match
                those of earlier updates.
        """
        columns = {name: as_column(name, column) for name, column in values.items()}
        self._formula.check(columns)
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            raise MetricError(f"The metrics have different lengths: {lengths}.", hint="Give one value per row.")
        n_rows = max(lengths.values())
        scenes = None if scene is None else _row_labels("scene", scene, n_rows)
        rows = _Rows(columns, scenes, _row_labels("phase", "all" if phase is None else phase, n_rows))
        if n_rows:
            _check_consistent([*self.tally[:1], rows])
            self._add([rows])

    def summary(self) -> JEDIModelResult:
        """Return the mean score with its means by phase and its counts. Under DDP, every rank must make the call.

        Raises:
            MetricError: If no row has been added.
        """
        return self._summarise(self._gathered_tally())

    def _value(self, tally: list[_Rows]) -> float:
        return self._summarise(tally).jedi

    def _summarise(self, batches: list[_Rows]) -> JEDIModelResult:
        if not batches:
            raise MetricError("JEDI has no cells.", hint="Call `update` with at least one row first.")
        _check_consistent(batches)
        # Averaging after rescaling keeps a cell whose rows all lie on a bound exactly on it.
        rescaled = {
            name: self._formula.rescale(name, np.concatenate([rows.columns[name] for rows in batches]))
            for name in batches[0].columns
        }
        phases, phase_codes = _concatenate_labels([rows.phases for rows in batches])
        if scenes := [rows.scenes for rows in batches if rows.scenes is not None]:
            keys = _concatenate_labels(scenes).codes * len(phases) + phase_codes
            cells, cell_of_row, sizes = np.unique(keys, return_inverse=True, return_counts=True)
            rescaled = {name: np.bincount(cell_of_row, column) / sizes for name, column in rescaled.items()}
            phase_codes = cells % len(phases)
        n_outside = sum(map(count_outside, rescaled.values()))
        return summarise_cells(self._formula.score(rescaled), phases, phase_codes, n_outside)


def _check_consistent(batches: list[_Rows]) -> None:
    """Raise unless all batches have the same metrics, and either all or none have scenes."""
    first = batches[0]
    for rows in batches:
        if rows.columns.keys() != first.columns.keys():
            raise MetricError(
                f"JEDI got the metrics {list(first.columns)} and then {list(rows.columns)}.",
                hint="Give the same names in every update.",
            )
        if (rows.scenes is None) != (first.scenes is None):
            raise MetricError("Only some rows have a scene.", hint="Give `scene` in every update or in none.")


def _row_labels(role: str, labels: Any, n_rows: int) -> _Labels:
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    try:
        is_one = isinstance(labels, str | int)
        names, codes = ([labels], np.zeros(n_rows, np.int64)) if is_one else encode_labels(labels)
        if not set(map(type, names)) <= {str, int}:  # tensors hash by identity, which would split their cell
            names = [str(name) if isinstance(name, str) else operator.index(name) for name in names]
    except TypeError as error:
        raise MetricError(f"Cannot read `{role}`: {error}.", hint="Labels must be strings or integers.") from error
    if len(codes) != n_rows:
        raise MetricError(f"`{role}` has {len(codes)} labels for {n_rows} rows.", hint="Give one, or one per row.")
    return _Labels(names, codes)


def _concatenate_labels(parts: list[_Labels]) -> _Labels:
    """The labels of all rows, under distinct names."""
    names, merged = encode_labels(chain.from_iterable(part.names for part in parts))
    starts = accumulate((len(part.names) for part in parts), initial=0)
    return _Labels(names, merged[np.concatenate([part.codes + at for part, at in zip(parts, starts, strict=False)])])
