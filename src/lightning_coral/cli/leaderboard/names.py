"""Pooling the runs that differ only in their seed, and naming each pool by the settings that set it apart."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from lightning_coral.cli.leaderboard.runs import Run
from lightning_coral.cli.settings import has_effect

_SEEDS = ("seed", "model.seed")


def pool_runs(runs: list[Run], root: Path) -> dict[str, list[Run]]:
    """The runs by name. A name has several only if they were scored and differ in nothing but their seed."""
    keys = _naming_keys([run for run in runs if run.settings])
    pools: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.recency, reverse=True):
        overrides = [f"{key}={_as_text(run.settings[key])}" for key in keys if key in run.settings]
        name = " ".join(overrides) or "same settings"
        # A seed that was run again is no new evidence, and the code may have changed in between.
        is_repeat = any(_values(run, _SEEDS) == _values(other, _SEEDS) for other in pools[name])
        if not run.settings:
            name = with_folder("unknown settings", run, root)
        elif run.problem or is_repeat:
            name = with_folder(name, run, root)
        pools[name].append(run)
    return {name: pool[::-1] for name, pool in sorted(pools.items()) if pool}


def with_folder(name: str, run: Run, root: Path) -> str:
    """A name that only this run has."""
    return f"{name} ({_as_text(run.folder.relative_to(root).as_posix())})"


def varying_keys(runs: list[Run]) -> list[str]:
    """The settings that differ among the runs, apart from the seed and from those that change no result."""
    keys = sorted(filter(has_effect, {key for run in runs for key in run.settings} - {*_SEEDS}))
    return [key for key in keys if len({_values(run, [key]) for run in runs}) > 1]


def _naming_keys(runs: list[Run]) -> list[str]:
    """The varying settings, less those that merely follow from a choice such as `ordinal=corn` or an experiment."""
    varying = varying_keys(runs)
    typed = {key for run in runs for key in run.typed_keys}

    def follows(key: str, group: str) -> bool:
        pairs = {(_values(run, [group]), _values(run, [key])) for run in runs}
        return key != group and group in varying and len(pairs) == len(dict(pairs))

    def follows_a_choice(key: str) -> bool:
        return follows(key, key.partition(".")[0]) or follows(key, "experiment")

    return [key for key in varying if key in typed or not follows_a_choice(key)]


def _values(run: Run, keys: Iterable[str]) -> tuple[str | None, ...]:
    return tuple(_as_text(run.settings[key]) if key in run.settings else None for key in keys)


def _as_text(value: object) -> str:
    """A value as it is typed, on one line."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e6:
        value = int(value)  # `lr=1` and `lr=1.0` are one setting
    if isinstance(value, str) and value.isprintable():
        return value
    return json.dumps(value, default=str)
