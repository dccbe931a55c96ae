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
    columns: dict[str, np.ndarray]
    scenes: _Labels | None
    phases: _Labels


class JEDI(Accumulator):
    """The mean JEDI score over cells.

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
        """Add rows: `[N]` values by metric name, with one string or integer label per row or per call.

        With `scene`, the rows of one (scene, phase) cell are averaged, across batches and ranks, before the cell is
        scored. Without it each row is a cell. Rows without a phase have the phase "all".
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
            _check_alike([*self.tally[:1], rows])
            self._add([rows])

    def summary(self) -> JEDIModelResult:
        """The score with its per-phase means and counts."""
        return self._summarise(self._gathered_tally())

    def _value(self, tally: list[_Rows]) -> float:
        return self._summarise(tally).jedi

    def _summarise(self, batches: list[_Rows]) -> JEDIModelResult:
        if not batches:
            raise MetricError("JEDI has no cells.", hint="Call `update` with at least one row first.")
        _check_alike(batches)
        # Averaging after rescaling keeps a cell whose rows all lie on a bound exactly on it.
        rescaled = {
            name: self._formula.rescale(name, np.concatenate([rows.columns[name] for rows in batches]))
            for name in batches[0].columns
        }
        phases, phase_codes = _joined([rows.phases for rows in batches])
        if scenes := [rows.scenes for rows in batches if rows.scenes is not None]:
            keys = _joined(scenes).codes * len(phases) + phase_codes
            cells, cell_of_row, sizes = np.unique(keys, return_inverse=True, return_counts=True)
            rescaled = {name: np.bincount(cell_of_row, column) / sizes for name, column in rescaled.items()}
            phase_codes = cells % len(phases)
        n_outside = sum(map(count_outside, rescaled.values()))
        return summarise_cells(self._formula.score(rescaled), phases, phase_codes, n_outside)


def _check_alike(batches: list[_Rows]) -> None:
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


def _joined(parts: list[_Labels]) -> _Labels:
    """The labels of all rows, under distinct names."""
    names, merged = encode_labels(chain.from_iterable(part.names for part in parts))
    starts = accumulate((len(part.names) for part in parts), initial=0)
    return _Labels(names, merged[np.concatenate([part.codes + at for part, at in zip(parts, starts, strict=False)])])
