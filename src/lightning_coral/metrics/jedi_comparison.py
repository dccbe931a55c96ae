"""Ranking models by JEDI, with intervals that tell a real lead from luck."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lightning_coral.metrics.bootstrap import scene_errors, seed_errors
from lightning_coral.metrics.jedi import encode_labels
from lightning_coral.metrics.jedi_cells import JEDICells
from lightning_coral.metrics.specs import MetricError


class Lead(NamedTuple):
    """One model's JEDI minus another's, with its interval. The lead is real if `lower` is above 0."""

    difference: float
    lower: float
    upper: float


@dataclass
class JEDIStanding:
    """One model's place in a comparison, as `compare_jedi` returns it.

    Args:
        name: The name that the model was given.
        jedi: The mean score over its cells and seeds.
        lower: The lower end of the interval of `jedi`. It is NaN with only one scene and one seed.
        upper: The upper end of that interval.
        per_phase: The mean score of each phase, from the worst phase to the best.
        desirabilities: Each metric's mean desirability, by name.
        bottleneck: The metric that holds the model back most: `jedi` would gain most if that one were at its best.
        leads: For each other model's name, the named tuple `(difference, lower, upper)`: this model's JEDI minus the
            other's, with its interval. If `lower` is above 0, the lead is real.
    """

    name: str
    jedi: float
    lower: float
    upper: float
    per_phase: dict[Any, float]
    desirabilities: dict[str, float]
    bottleneck: str
    leads: dict[str, Lead]

    @property
    def worst_phase(self) -> float:
        """The lowest of the phases' mean scores. That phase is the first key of `per_phase`."""
        return min(self.per_phase.values())


def compare_jedi(
    models: Mapping[str, JEDICells | Sequence[JEDICells]],
    *,
    confidence: float = 0.95,
    resamples: int = 4000,
    seed: int = 0,
) -> list[JEDIStanding]:
    """Rank models by JEDI, with a bootstrap interval for each score and for each difference.

    Whole scenes are resampled, since the phases of a scene are not independent. All models get the same resamples, so
    a difference can be certain although the two models' own intervals overlap. Cells without scenes are resampled one
    by one, and are paired by their order.

    Args:
        models: Each model's `JEDI.cells()`, by name. Give a list for a model that was trained with several seeds: they
            are averaged, and their spread widens its intervals.
        confidence: The probability with which each interval should hold the true value, between 0 and 1.
        resamples: The number of bootstrap resamples, at least 100.
        seed: The seed of the resampling.

    Returns:
        The models' standings, the best first.

    Raises:
        MetricError: If the models were scored on different cells, or with different specs, epsilons or weights.

    Example:
        >>> from lightning_coral import JEDI
        >>> old, new = JEDI(), JEDI()
        >>> old.update({"accuracy": [0.30, 0.50, 0.70, 0.90]}, scene=["a", "b", "c", "d"])
        >>> new.update({"accuracy": [0.34, 0.56, 0.75, 0.95]}, scene=["a", "b", "c", "d"])
        >>> first, second = compare_jedi({"old": old.cells(), "new": new.cells()})
        >>> first.name, first.lower < second.upper, first.leads["old"].lower > 0
        ('new', True, True)
    """
    if not 0 < confidence < 1 or resamples < 100:
        hint = "Give a confidence between 0 and 1, and at least 100 resamples."
        raise MetricError(f"Cannot compare with confidence={confidence} and resamples={resamples}.", hint=hint)
    runs = {name: _as_seeds(cells) for name, cells in models.items()}
    if not runs or not all(runs.values()):
        raise MetricError("There are no cells to compare.", hint="Give each model's name and its `JEDI.cells()`.")
    names = list(runs)
    reference = runs[names[0]][0]
    scores = _aligned_scores(runs, reference)
    cell_means = np.stack([seeds.mean(0) for seeds in scores])
    jedi = cell_means.mean(1)

    draws = jedi[:, None] + _draw_errors(scores, reference, resamples, np.random.default_rng(seed))
    tails = [(1 - confidence) / 2, (1 + confidence) / 2]
    order = np.argsort(-jedi, kind="stable")

    standings = []
    for index in order:
        lower, upper = np.quantile(draws[index], tails).clip(0, 1).tolist()
        lead_bounds = np.quantile(draws[index] - draws, tails, axis=1).clip(-1, 1)
        leads = np.vstack([jedi[index] - jedi, lead_bounds]).T
        desirabilities, bottleneck = _diagnose(runs[names[index]])
        standings.append(
            JEDIStanding(
                name=names[index],
                jedi=jedi[index].item(),
                lower=lower,
                upper=upper,
                per_phase=_phase_means(cell_means[index], reference.phase),
                desirabilities=desirabilities,
                bottleneck=bottleneck,
                leads={names[other]: Lead(*leads[other].tolist()) for other in order if other != index},
            )
        )
    return standings


def scale_mismatch(cells: JEDICells, reference: JEDICells) -> str | None:
    """How the two differ in what a score means, if they do."""

    def scale(of: JEDICells) -> dict[str, Any]:
        total = sum(of.weights.values())
        return {
            "specs": {name: (spec.direction, spec.best, spec.worst) for name, spec in of.specs.items()},
            "epsilon": of.epsilon,
            "weights": {name: round(weight / total, 12) for name, weight in of.weights.items()},
        }

    ours = scale(cells)
    theirs = scale(reference)
    for key in ours:
        if ours[key] != theirs[key]:
            return f"the {key} {ours[key]} instead of {theirs[key]}"
    return None


def cell_mismatch(cells: JEDICells, reference: JEDICells) -> str | None:
    """How the two differ in what was scored, if they do."""
    if cells.scene == reference.scene and cells.phase == reference.phase:
        return None
    if cells.scene is None or reference.scene is None:
        return f"other rows ({len(cells)} against {len(reference)}, which without scenes must match in order)"
    unpaired = _positions(cells).keys() ^ _positions(reference).keys()
    if unpaired:
        return f"other scenes or phases (only one has the cell {min(unpaired, key=str)})"
    return None


def _as_seeds(cells: JEDICells | Sequence[JEDICells]) -> list[JEDICells]:
    """The cells of each of a model's seeds, or none if something else was given."""
    seeds = list(cells) if isinstance(cells, Sequence) else [cells]
    return seeds if all(isinstance(seed, JEDICells) for seed in seeds) else []


def _draw_errors(scores: list[np.ndarray], cells: JEDICells, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """`[models, resamples]` errors of the mean scores, from other scenes and seeds. NaN with only one of each."""
    if cells.scene is None:
        scenes = np.arange(len(cells))
    else:
        _, scenes = encode_labels(cells.scene)
    has_several_scenes = scenes.any()

    errors = np.zeros((len(scores), resamples))
    if has_several_scenes:
        cell_means = np.stack([seeds.mean(0) for seeds in scores])
        errors = scene_errors(cell_means, scenes, resamples, rng)
    for row, seeds in zip(errors, scores, strict=True):
        if len(seeds) > 1:
            row += seed_errors(seeds.mean(1), resamples, rng)
        elif not has_several_scenes:
            row += math.nan
    return errors


def _phase_means(scores: np.ndarray, phase_of_cell: list[Any]) -> dict[Any, float]:
    """Each phase's mean score, from the worst to the best."""
    phases, codes = encode_labels(phase_of_cell)
    means = np.bincount(codes, scores) / np.bincount(codes)
    return {phases[code]: means[code].item() for code in np.argsort(means, kind="stable")}


def _aligned_scores(runs: Mapping[str, list[JEDICells]], reference: JEDICells) -> list[np.ndarray]:
    """Each model's `[seeds, cells]` scores, in the order of the reference's cells."""

    def align(name: str, cells: JEDICells) -> np.ndarray:
        if mismatch := scale_mismatch(cells, reference) or cell_mismatch(cells, reference):
            raise MetricError(
                f"{name!r} cannot be ranked with {next(iter(runs))!r}, because it was scored with {mismatch}.",
                hint="Score all models on the same cells with the same JEDI, or compare them in separate calls.",
            )
        if cells.scene == reference.scene and cells.phase == reference.phase:
            return cells.score
        positions = _positions(cells)
        return cells.score[[positions[cell] for cell in _positions(reference)]]

    return [np.stack([align(name, cells) for cells in seeds]) for name, seeds in runs.items()]


def _positions(cells: JEDICells) -> dict[tuple[Any, Any], int]:
    return {cell: index for index, cell in enumerate(zip(cells.scene or (), cells.phase, strict=True))}


def _diagnose(seeds: list[JEDICells]) -> tuple[dict[str, float], str]:
    """Each metric's mean desirability, and the metric whose best value would raise the score most."""
    weights = seeds[0].weights
    columns = {name: np.concatenate([cells.desirabilities[name] for cells in seeds]) for name in weights}
    means = {name: column.mean().item() for name, column in columns.items()}
    total = sum(weights.values())
    factors = {name: columns[name] ** (weight / total) for name, weight in weights.items() if weight}

    def gain(name: str) -> tuple[float, float]:
        scores_if_best = math.prod(factor for other, factor in factors.items() if other != name)
        # Where two metrics are at 0, neither gains anything by itself, and the lower mean decides.
        return np.mean(scores_if_best).item(), -means[name]

    return means, max(factors, key=gain)
