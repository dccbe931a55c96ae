"""Ranking pools of runs, in as many tables as it takes to keep apart those that cannot be compared."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np

from lightning_coral.cli.leaderboard.names import varying_keys, with_folder
from lightning_coral.cli.leaderboard.runs import Run
from lightning_coral.metrics import JEDICells, JEDIStanding, compare_jedi
from lightning_coral.metrics.jedi_comparison import cell_mismatch, scale_mismatch
from lightning_coral.metrics.specs import bare_name

_DEPEND_ON_CLASSES = {"ordinal_loss", "loss", "skill", "label_mae", "macro_mae", "accuracy", "kappa"}
_SETS_CLASSES = re.compile(r"ordinal|ordinal\.loss\..*|.*num_classes")


@dataclass
class Table:
    """Models that can be ranked together: their standings, their runs by name, and what a reader should know."""

    standings: list[JEDIStanding]
    pools: dict[str, list[Run]]
    cells: JEDICells
    notes: list[str]

    @property
    def varying_keys(self) -> list[str]:
        """The settings that differ among the table's runs."""
        return varying_keys([run for runs in self.pools.values() for run in runs])

    @property
    def incomparable_values(self) -> list[str]:
        """The values in the score that mean something else in each run, because the loss or the classes differ."""
        if not any(_SETS_CLASSES.fullmatch(key) for key in self.varying_keys):
            return []
        return [name for name in self.cells.values if bare_name(name) in _DEPEND_ON_CLASSES]

    def best_run(self, name: str) -> Run:
        """The model's seed with the highest score."""
        return max(self.pools[name], key=lambda run: run.score)


class _Model(NamedTuple):
    """A row of a table: its runs, and the cells of each."""

    name: str
    runs: list[Run]
    seeds: list[JEDICells]


def rank_pools(pools: dict[str, list[Run]], confidence: float, root: Path) -> list[Table]:
    """One table for each set of pools with the same cells and the same JEDI, the largest first."""
    groups: list[list[_Model]] = []
    for model in _models(pools, root):
        for group in groups:
            if not _mismatch(model.seeds[0], group[0].seeds[0]):
                group.append(model)
                break
        else:
            groups.append([model])

    tables: list[Table] = []
    for group in sorted(groups, key=len, reverse=True):
        cells = group[0].seeds[0]
        standings = compare_jedi({model.name: model.seeds for model in group}, confidence=confidence)
        table = Table(standings, {model.name: model.runs for model in group}, cells, notes=[])
        if tables:
            table.notes.append(f"Not comparable with table 1: scored with {_mismatch(cells, tables[0].cells)}.")
        table.notes += _caveats(table)
        tables.append(table)
    return tables


def _models(pools: dict[str, list[Run]], root: Path) -> Iterator[_Model]:
    """Each pool that was scored."""
    for name, runs in pools.items():
        seeds = [run.cells for run in runs if run.cells is not None]
        if not seeds:
            continue
        if any(scale_mismatch(cells, seeds[0]) for cells in seeds):  # the code has changed in between
            for run, cells in zip(runs, seeds, strict=True):
                yield _Model(with_folder(name, run, root), [run], [cells])
        elif any(cell_mismatch(cells, seeds[0]) for cells in seeds):  # the seed also splits the data
            yield _Model(name, runs, _as_single_cells(seeds))
        else:
            yield _Model(name, runs, seeds)


def _as_single_cells(seeds: list[JEDICells]) -> list[JEDICells]:
    """Each seed's means, under a label that only a pool which was scored on the same scenes will share."""
    scenes = sorted({str(scene) for cells in seeds for scene in cells.scene or range(len(cells))})
    label = f"{len(scenes)} scenes that vary with the seed, checksum {crc32(ascii(scenes).encode()):08x}"

    def means(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: column.mean(keepdims=True) for name, column in columns.items()}

    return [
        replace(
            cells,
            scene=[label],
            phase=["all"],
            values=means(cells.values),
            desirabilities=means(cells.desirabilities),
            score=cells.score.mean(keepdims=True),
        )
        for cells in seeds
    ]


def _mismatch(cells: JEDICells, reference: JEDICells) -> str | None:
    return scale_mismatch(cells, reference) or cell_mismatch(cells, reference)


def _caveats(table: Table) -> Iterator[str]:
    if len(set(table.cells.scene or range(len(table.cells)))) == 1:
        yield "There are no scenes to resample, so the intervals come from the seeds alone."
    if any(len(runs) == 1 for runs in table.pools.values()):
        yield "With one seed, the luck of training is not measured. Add seed=0,1,2 to the sweep."
    if data := [key for key in table.varying_keys if key.partition(".")[0] == "data" and key != "data.batch_size"]:
        yield f"The runs differ in {', '.join(data)}. The ranking holds only if that leaves the scored data the same."
    if unfair := table.incomparable_values:
        yield f"The loss or the classes differ, so {', '.join(unfair)} cannot be compared. Take that out of the specs."
