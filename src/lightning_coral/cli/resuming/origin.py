"""Telling whether a run continues the one that wrote its checkpoint, or only starts from there."""

import json
import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import DictConfig

from lightning_coral.cli.settings import has_effect, is_scale, leaves, without_unused_ordinal
from lightning_coral.migrations.run_records import settings_beside

ORIGIN_KEY = "coral_train_origin"  # in a checkpoint
OPTIMIZER_KEY = re.compile(r"model\.(lr|learning_rate|weight_decay)")


class Origin(NamedTuple):
    """A run's settings, and the folder from which their paths start."""

    settings: dict[str, Any]
    cwd: str


def origin_of(config: DictConfig) -> Origin:
    """This job's. Interpolations stay as they are written, so no secret gets from the environment into checkpoints."""
    settings = {key: value for key, value in leaves(config) if has_effect(key)}
    plain_settings = json.loads(json.dumps(settings, default=str))
    return Origin(plain_settings, str(Path.cwd()))


def stored_origin(checkpoint: dict[str, Any], path: str) -> Origin | None:
    """That of the run that wrote the checkpoint at `path`, or None if nothing tells."""
    if ORIGIN_KEY in checkpoint:
        return Origin(**checkpoint[ORIGIN_KEY])
    if settings := settings_beside(Path(path)):
        return Origin(settings, str(Path.cwd()))
    return None


def unbroken_settings(first: Origin, now: Origin, typed_keys: set[str]) -> dict[str, Any] | None:
    """The first values of the settings that differ only because the run was resumed. None if it is a new run."""
    differing = _differing_keys(first, now, typed_keys)
    kept = {key for key in first.settings if key == "ckpt_path" or OPTIMIZER_KEY.fullmatch(key)}
    kept |= {key for key in differing if _resolved_path(first, key) == _resolved_path(now, key)}

    if decisive := [key for key in sorted(differing - kept) if _makes_a_new_run(key, first)]:
        overrides = " ".join(f"{key}={json.dumps(first.settings.get(key))}" for key in decisive)
        advice = "This is a new run, whose best epoch is sought afresh. To continue the old one, set that."
        warnings.warn(f"ckpt_path was trained with {overrides}. {advice}", stacklevel=1)
        return None
    return {key: first.settings.get(key) for key in sorted(kept)}


def _differing_keys(first: Origin, now: Origin, typed_keys: set[str]) -> set[str]:
    differing = set()
    for key, value in without_unused_ordinal(now.settings).items():
        first_value = first.settings.get(key)
        # Unless it was typed, a new key may be a later release's, and an interpolation may merely have been resolved.
        is_comparable = key in first.settings and "${" not in f"{first_value} {value}"
        is_typed = key in typed_keys and "${oc.env:" not in str(value)
        if value != first_value and (is_comparable or is_typed):
            differing.add(key)
    return differing


def _makes_a_new_run(key: str, first: Origin) -> bool:
    """Whether scores from before and after a change of this setting belong to different runs."""
    group = key.partition(".")[0]
    if group in ("model", "ordinal"):
        return key in first.settings
    if group == "callbacks":
        return is_scale(key) or key == "callbacks.warmup.target"
    return group in ("seed", "data") and key != "data.batch_size"


def _resolved_path(origin: Origin, key: str) -> str:
    # Unlike `Path`'s methods, these functions take any text.
    path = os.path.expanduser(str(origin.settings.get(key)))  # noqa: PTH111
    return os.path.realpath(Path(origin.cwd, path))
