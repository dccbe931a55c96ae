"""What the run folders and the checkpoints of earlier releases do not record, and how to tell it all the same."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

Settings = dict[str, Any]
_SCALE_KEYS = {"specs", "epsilon", "weights"}


def upgrade_record(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A run's `run.json` with the entries that today's has."""
    settings = {key: value for key, value in record["settings"].items() if key != "ordinal.head.max_damping"}
    upgraded = record | {"settings": settings}

    if "checkpoint" not in record:
        checkpoints = list(folder.glob("checkpoints/*.ckpt"))
        if len(checkpoints) == 1:
            upgraded["checkpoint"] = str(checkpoints[0].relative_to(folder))

    # Up to 326ba75, nothing said whether a run continued its `ckpt_path` or only started from there.
    if settings.get("ckpt_path") and "unbroken_settings" not in record:
        upgraded["unbroken_settings"] = {"ckpt_path": None}
        upgraded["is_assumed_to_continue"] = True
    return upgraded


def has_lost_best_scores(record: dict[str, Any], folder: Path) -> bool:
    """Whether the run was resumed by a release that then forgot the scores of its best epoch."""
    if not record.get("is_assumed_to_continue") or (folder / "checkpoint_metrics.json").exists():
        return False
    settings = record["settings"]
    checkpoint_keys = [key for key, value in settings.items() if str(value).endswith(".ModelCheckpoint")]
    return any(settings.get(key.replace("_target_", "monitor")) for key in checkpoint_keys)


def settings_beside(checkpoint: Path) -> Settings | None:
    """The settings of the run in whose folder a checkpoint lies. Up to 326ba75, checkpoints did not carry theirs."""
    if checkpoint.parent.name != "checkpoints":
        return None
    try:
        record = json.loads((checkpoint.parents[1] / "run.json").read_bytes())
        return record["settings"] | {"ckpt_path": None}
    except (FileNotFoundError, KeyError, ValueError):
        return None


def add_later_options(runs: list[tuple[Settings, set[str]]]) -> None:
    """Give earlier runs the options that our classes have gained since, so that a default does not set runs apart.

    Args:
        runs: Each run's settings, which are changed in place, and the keys among them that the user typed.
    """
    defaults: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for settings, typed_keys in runs:
        for key in settings.keys() - typed_keys:
            owner = _owner(settings, key)
            if owner.startswith("lightning_coral."):
                defaults[key, owner].append(settings[key])

    for (key, owner), values in defaults.items():
        if any(value != values[0] for value in values):
            continue
        for settings, _ in runs:
            if _owner(settings, key) == owner:
                settings.setdefault(key, values[0])


def _owner(settings: Settings, key: str) -> str:
    """The class that takes the setting, or the mapping in which it lies. Entries of JEDI's scale are no options."""
    if _SCALE_KEYS.intersection(key.split(".")):
        return ""
    for depth in (1, 2):
        node = key.rsplit(".", depth)[0]
        if owner := settings.get(f"{node}._target_"):
            return str(owner)
    return ""
