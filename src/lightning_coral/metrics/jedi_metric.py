"""JEDI as a torchmetrics metric over (scene, phase) cells."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lightning_coral.metrics.accumulator import Accumulator
from lightning_coral.metrics.jedi import Desirability, JEDIModelResult, as_column, encode_labels, summarise_cells
from lightning_coral.metrics.specs import MetricError, Specs


class _Rows(NamedTuple):
    columns: dict[str, np.ndarray]
    scenes: list[str | int] | None
    phases: list[str | int]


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
        names = list(batches[0].columns)
        # Averaging after rescaling keeps a cell whose rows all lie on a bound exactly on it.
        columns = {name: np.concatenate([rows.columns[name] for rows in batches]) for name in names}
        values = np.stack([self._formula.rescale(*item) for item in columns.items()])
        phases, phase_codes = encode_labels(chain.from_iterable(rows.phases for rows in batches))
        if batches[0].scenes is not None:
            _, scene_codes = encode_labels(chain.from_iterable(rows.scenes or () for rows in batches))
            cells, cell_of_row, sizes = np.unique(
                scene_codes * len(phases) + phase_codes, return_inverse=True, return_counts=True
            )
            values = np.stack([np.bincount(cell_of_row, column) for column in values]) / sizes
            phase_codes = cells % len(phases)
        scores, _, outside = self._formula.score(names, values)
        return summarise_cells(scores, phases, phase_codes, int(outside.sum()))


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


def _row_labels(name: str, labels: Any, n_rows: int) -> list[str | int]:
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    labels = [labels] * n_rows if isinstance(labels, str | int | float) else list(labels)
    if not set(map(type, labels)) <= {str, int}:  # tensors hash by identity, which would split their cell
        labels = [label.item() if hasattr(label, "item") else label for label in labels]
        if not all(isinstance(label, str | int) for label in labels):
            raise MetricError(f"`{name}` holds {labels[:3]}.", hint="Labels must be strings or integers.")
    if len(labels) != n_rows:
        raise MetricError(f"`{name}` has {len(labels)} labels for {n_rows} rows.", hint="Give one, or one per row.")
    return labels
