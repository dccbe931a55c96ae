"""Telling whether a run continues the one that wrote its checkpoint, or only starts from there."""

import json
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import DictConfig

from lightning_coral.cli.results import read_json
from lightning_coral.cli.settings import has_effect, is_scale, leaves

ORIGIN_KEY = "coral_train_origin"  # in a checkpoint
OPTIMIZER_KEY = re.compile(r"model\.(lr|learning_rate|weight_decay)")


class Origin(NamedTuple):
    """A run's settings, and the folder from which their paths start."""

    settings: dict[str, Any]
    cwd: str


def origin_of(config: DictConfig) -> Origin:
    """This job's. Interpolations stay as they are written, so no secret gets from the environment into checkpoints."""
    settings = {key: value for key, value in leaves(config) if has_effect(key)}
    return Origin(json.loads(json.dumps(settings, default=str)), str(Path.cwd()))


def origin_beside(checkpoint: str | None) -> Origin | None:
    """That of the run in whose folder a checkpoint lies. Those of earlier releases do not carry theirs."""
    if checkpoint and Path(checkpoint).parent.name == "checkpoints":
        with suppress(KeyError, ValueError):
            settings = read_json(Path(checkpoint).parents[1] / "run.json")["settings"]
            return Origin(settings | {"ckpt_path": None}, str(Path.cwd()))
    return None


def unbroken_settings(first: Origin, now: Origin, typed: set[str]) -> dict[str, Any] | None:
    """The first values of the settings that differ only because the run was resumed. None if it is a new run.

    A setting that is new since then counts only if it was `typed`, because a later release may have added it.
    """
    kept = {key: value for key, value in first.settings.items() if key == "ckpt_path" or OPTIMIZER_KEY.fullmatch(key)}
    keys = {key for key, value in now.settings.items() if "${oc.env:" not in str(value)} & {*first.settings, *typed}
    differing = {key for key in keys if now.settings[key] != first.settings.get(key)}
    kept |= {key: first.settings.get(key) for key in differing if _is_same_path(key, first, now)}
    changed = sorted(differing - kept.keys())
    if decisive := list(filter(_decides_scores, changed)):
        advice = "This is a new run, whose best epoch is sought afresh. To continue the old one, set that."
        warnings.warn(f"ckpt_path was trained with {_as_overrides(first, decisive)}. {advice}", stacklevel=1)
        return None
    if model := [key for key in changed if key.startswith(("model.", "ordinal.")) and key in first.settings]:
        advice = "It goes on with other values, and will be ranked under those."
        warnings.warn(f"ckpt_path was trained with {_as_overrides(first, model)}. {advice}", stacklevel=1)
    return kept


def _decides_scores(key: str) -> bool:
    """Whether scores from before and after a change of this setting belong to different runs."""
    group = key.partition(".")[0]
    return key == "seed" or (group == "data" and key != "data.batch_size") or (group == "callbacks" and is_scale(key))


def _is_same_path(key: str, *origins: Origin) -> bool:
    paths = (Path(cwd, os.path.expanduser(str(settings.get(key)))) for settings, cwd in origins)  # noqa: PTH111
    return len(set(map(os.path.realpath, paths))) == 1  # unlike `Path`'s methods, these take any text


def _as_overrides(origin: Origin, keys: list[str]) -> str:
    return " ".join(f"{key}={json.dumps(origin.settings.get(key))}" for key in keys)
