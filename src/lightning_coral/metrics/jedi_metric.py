"""JEDI as a torchmetrics metric over (scene, phase) cells."""

import operator
from collections.abc import Mapping
from itertools import accumulate, chain
from typing import Any

import numpy as np

from lightning_coral.metrics.accumulator import RecordAccumulator
from lightning_coral.metrics.jedi import (
    Desirability,
    JEDIModelResult,
    as_column,
    count_outside,
    encode_labels,
    summarise_cells,
)
from lightning_coral.metrics.jedi_cells import JEDICells, score_cells
from lightning_coral.metrics.jedi_rows import Labels, Layout, Rows, first_layout, pack_rows, unpack_rows
from lightning_coral.metrics.specs import MetricError, Specs, find_spec


class JEDI(RecordAccumulator):
    """The Joint Empirical Desirability Index, averaged over cells, as a torchmetrics metric. Higher is better.

        d_k = clip((x_k - worst_k) / (best_k - worst_k), epsilon, 1)
        J = exp(sum(w_k * log(d_k)) / sum(w_k))

    A cell is one scene in one phase or, without scenes, one row. `compute` returns the mean of J over the cells,
    `summary` adds the means by phase, and `cells` gives every cell. The metric keeps all its rows until `reset`.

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
        super().__init__(**kwargs)
        self._formula = Desirability(specs, epsilon, weights)

    def update(self, values: Mapping[str, Any], scene: Any = None, phase: Any = None) -> None:
        """Add N rows of metric values. A row is left out if a NumPy masked array masks one of its values or labels.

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
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            raise MetricError(f"The metrics have different lengths: {lengths}.", hint="Give one value per row.")
        n_rows = max(lengths.values(), default=0)
        if not n_rows:
            self._formula.check(columns)  # a missing metric matters more than the labels that then fit no row
        scenes = None if scene is None else _row_labels("scene", scene, n_rows)
        phases = _row_labels("phase", "all" if phase is None else phase, n_rows)
        rows = Rows(columns, scenes, phases)
        if masked := [part for part in (*columns.values(), scene, phase) if isinstance(part, np.ma.MaskedArray)]:
            is_hidden = np.zeros(n_rows, bool)
            for part in masked:
                is_hidden |= np.ma.getmaskarray(part)
            rows = _unmasked(rows, ~is_hidden)
        self._formula.check(rows.columns)
        if len(rows.phases.codes):
            if first := first_layout(self._local_state()):
                _check_consistent(first, rows.layout())
            self._add(pack_rows(rows))

    def summary(self) -> JEDIModelResult:
        """Return the mean score with its means by phase and its counts. Under DDP, every rank must make the call.

        Raises:
            MetricError: If no row has been added.
        """
        return self._summarise(self._gathered_state())

    def cells(self) -> JEDICells:
        """Return each cell's values, desirabilities and score. Under DDP, every rank must make the call.

        Raises:
            MetricError: If no row has been added.
        """
        cells, rescaled = self._average_cells(self._gathered_state())
        return score_cells(self._formula, cells, rescaled)

    def _value(self, state: np.ndarray) -> float:
        return self._summarise(state).jedi

    def _summarise(self, state: np.ndarray) -> JEDIModelResult:
        cells, rescaled = self._average_cells(state)
        n_outside = sum(map(count_outside, rescaled.values()))
        return summarise_cells(self._formula.score(rescaled), *cells.phases, n_outside)

    def _average_cells(self, state: np.ndarray) -> tuple[Rows, dict[str, np.ndarray]]:
        """One row for each cell, and its rescaled values."""
        batches = list(unpack_rows(state))
        if not batches:
            raise MetricError("JEDI has no cells.", hint="Call `update` with at least one row first.")
        # Rows from other ranks, a checkpoint or a compute group have not been through this metric's `update`.
        layout = batches[0].layout()
        for rows in batches:
            _check_consistent(layout, rows.layout())
        columns = {name: np.concatenate([rows.columns[name] for rows in batches]) for name in layout.metrics}
        self._formula.check(columns)
        formula = self._formula
        rescaled = {name: formula.rescale(name, column) for name, column in columns.items()}
        phases = _concatenate_labels([rows.phases for rows in batches])
        if not layout.has_scenes:
            return Rows(columns, None, phases), rescaled
        scenes = _concatenate_labels([rows.scenes for rows in batches if rows.scenes is not None])
        keys = scenes.codes * len(phases.names) + phases.codes
        cells, cell_of_row, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        means = {name: np.bincount(cell_of_row, column) / sizes for name, column in columns.items()}
        for name, column in rescaled.items():
            if find_spec(name, formula.specs).direction == "target":  # rows on either side of the target cancel
                rescaled[name] = formula.rescale(name, means[name])
            else:  # averaging after rescaling keeps a cell whose rows all lie on a bound exactly on it
                rescaled[name] = np.bincount(cell_of_row, column) / sizes
        scene_codes, phase_codes = np.divmod(cells, len(phases.names))
        return Rows(means, Labels(scenes.names, scene_codes), Labels(phases.names, phase_codes)), rescaled


def _check_consistent(first: Layout, later: Layout) -> None:
    """Raise unless both have the same metrics, and either both or neither have scenes."""
    if set(first.metrics) != set(later.metrics):
        raise MetricError(
            f"JEDI got the metrics {first.metrics} and then {later.metrics}.",
            hint="Give the same names in every update.",
        )
    if first.has_scenes != later.has_scenes:
        raise MetricError("Only some rows have a scene.", hint="Give `scene` in every update or in none.")


def _unmasked(rows: Rows, keep: np.ndarray) -> Rows:
    """The rows where `keep` is true, without the labels that only the others have."""

    def kept(labels: Labels) -> Labels:
        used, codes = encode_labels(labels.codes[keep].tolist())
        return Labels([labels.names[code] for code in used], codes)

    columns = {name: np.ma.getdata(column)[keep] for name, column in rows.columns.items()}
    scenes = None if rows.scenes is None else kept(rows.scenes)
    return Rows(columns, scenes, kept(rows.phases))


def _row_labels(role: str, labels: Any, n_rows: int) -> Labels:
    if isinstance(labels, np.ma.MaskedArray):
        labels = labels.filled(0)  # any label will do, since these rows are left out
    if hasattr(labels, "tolist"):
        labels = labels.tolist()
    try:
        if isinstance(labels, str | int):
            names = [labels]
            codes = np.zeros(n_rows, np.int64)
        else:
            names, codes = encode_labels(labels)
        if not set(map(type, names)) <= {str, int}:  # tensors hash by identity, which would split their cell
            names = [str(name) if isinstance(name, str) else operator.index(name) for name in names]
    except TypeError as error:
        raise MetricError(f"Cannot read `{role}`: {error}.", hint="Labels must be strings or integers.") from error
    if len(codes) != n_rows:
        raise MetricError(f"`{role}` has {len(codes)} labels for {n_rows} rows.", hint="Give one, or one per row.")
    return Labels(names, codes)


def _concatenate_labels(parts: list[Labels]) -> Labels:
    """The labels of all rows, under distinct names."""
    names, merged = encode_labels(chain.from_iterable(part.names for part in parts))
    starts = accumulate((len(part.names) for part in parts), initial=0)
    codes = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=False)])
    return Labels(names, merged[codes])
