"""Letting a resumed run count as the run that it continues."""

from dataclasses import replace
from typing import Any

from lightning_coral.cli.leaderboard.runs import Run
from lightning_coral.cli.settings import has_effect

_LENGTH = ("trainer.max_epochs", "trainer.max_steps", "trainer.max_time")


def as_unbroken(runs: list[Run]) -> list[Run]:
    """The runs as if none had been interrupted. The earlier parts of one that has finished are left out."""
    runs = [_as_first_started(run, runs) for run in runs]
    for last in sorted(runs, key=lambda run: run.recency, reverse=True):
        if last.unbroken_settings is not None and last.problem != "unfinished" and last in runs:
            runs = [run for run in runs if run is last or not _is_earlier_part(run, last)]
    return runs


def _as_first_started(run: Run, runs: list[Run]) -> Run:
    """A checkpoint continues one seed. If other seeds start from it too, it is a setting like any other."""
    if run.unbroken_settings is None:
        return run
    start = run.settings["ckpt_path"]
    seed = run.settings.get("seed")
    others = [other for other in runs if other.settings.get("ckpt_path") == start and not other.is_known_to_continue]
    if start is not None and any(other.settings.get("seed") != seed for other in others):
        return replace(run, unbroken_settings=None)
    return replace(run, settings=run.settings | run.unbroken_settings)


def _is_earlier_part(run: Run, last: Run) -> bool:
    if run.problem == "unfinished":
        return _settings(run, *_LENGTH) == _settings(last, *_LENGTH)
    is_scored = run.cells is not None and last.cells is not None
    return is_scored and run.score == last.score and _settings(run) == _settings(last)  # nothing was left to do


def _settings(run: Run, *ignored: str) -> dict[str, Any]:
    return {key: value for key, value in run.settings.items() if has_effect(key) and key not in ignored}
