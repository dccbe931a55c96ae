"""A model's JEDI cell by cell, and its file."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lightning_coral.files import StrPath, atomic_write, parse_path
from lightning_coral.metrics.jedi import Desirability
from lightning_coral.metrics.jedi_rows import Rows
from lightning_coral.metrics.specs import MetricError, MetricSpec, find_spec, parse_specs

FORMAT_VERSION = 1


@dataclass(eq=False, repr=False)
class JEDICells:
    """A model's N cells as columns, as `JEDI.cells` returns them and `compare_jedi` takes them.

    Args:
        scene: Each cell's scene, or None if the rows had no scenes and so each is a cell.
        phase: Each cell's phase.
        values: The `[N]` means of each metric over the cells' rows, by name.
        desirabilities: The `[N]` desirabilities of each metric after clipping, by name.
        score: The `[N]` JEDI scores. Their mean is the model's JEDI.
        specs: The scale of each metric, by name.
        epsilon: The floor of the desirabilities.
        weights: The weight of each metric, by name.
    """

    scene: list[Any] | None
    phase: list[Any]
    values: dict[str, np.ndarray]
    desirabilities: dict[str, np.ndarray]
    score: np.ndarray
    specs: dict[str, MetricSpec]
    epsilon: float
    weights: dict[str, float]

    def __len__(self) -> int:
        return len(self.score)

    def __repr__(self) -> str:
        return f"JEDICells({len(self)} cells of {list(self.values)}, jedi={self.score.mean():.4g})"

    def save(self, path: StrPath) -> None:
        """Write the fields as one JSON object, in a file that appears whole or not at all.

        Args:
            path: A local path or an fsspec URL. A file that is there already is replaced.
        """
        specs = {name: asdict(spec) for name, spec in self.specs.items()}
        fields = {"format_version": FORMAT_VERSION} | vars(self) | {"specs": specs}
        with atomic_write(parse_path(path)) as file:
            file.write(json.dumps(fields, default=lambda array: array.tolist()).encode())

    @classmethod
    def load(cls, path: StrPath) -> "JEDICells":
        """Read cells that `save` wrote, such as those in a run folder's `jedi_cells/`.

        Args:
            path: A local path or an fsspec URL.

        Raises:
            MetricError: If the file is damaged, holds something else, or is from a newer release.
        """
        try:
            fields = json.loads(parse_path(path).read_bytes())
            version = fields.pop("format_version")
            if version != FORMAT_VERSION:
                raise ValueError(f"its format is {version}")
            for key in ("values", "desirabilities"):
                fields[key] = {name: np.array(column, np.float64) for name, column in fields[key].items()}
            fields["score"] = np.array(fields["score"], np.float64)
            fields["specs"] = parse_specs(fields["specs"])
            return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            hint = "Give a whole file from `JEDICells.save`, or upgrade lightning-coral if a newer release wrote it."
            raise MetricError(f"Cannot read JEDI cells from {path}: {error}.", hint=hint) from error


def score_cells(formula: Desirability, cells: Rows, rescaled: Mapping[str, np.ndarray]) -> JEDICells:
    """Score cells, given as one row each, from their rescaled values."""
    return JEDICells(
        scene=None if cells.scenes is None else cells.scenes.tolist(),
        phase=cells.phases.tolist(),
        values=cells.columns,
        desirabilities={name: abs(formula.clip(column)) for name, column in rescaled.items()},  # never -0.0
        score=formula.score(rescaled),
        specs={name: find_spec(name, formula.specs) for name in rescaled},
        epsilon=formula.epsilon,
        weights={name: float(formula.weights.get(name, 1)) for name in rescaled},
    )
