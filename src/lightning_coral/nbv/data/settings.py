"""`SceneData`'s settings, checked and as the plain values that a checkpoint can hold."""

import os
from collections.abc import Mapping
from dataclasses import fields
from numbers import Real
from pathlib import Path
from typing import Any

from lightning_coral.arrays import to_float64
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.sources import MAX_GENERATED
from lightning_coral.nbv.scorer.inputs import INPUTS

TRAINING_CAPTURES = (1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 7)
TEST_CAPTURES = (1, 2, 3, 4)
SURFACE_SAMPLES = 10_000
_RANGES = {
    "generated": (2, MAX_GENERATED),
    "surface_samples": (100, 10_000_000),
    "num_workers": (0, 1024),
    **dict.fromkeys(["split", "seed"], (0, 2**63)),
    **dict.fromkeys(["train_candidates", "candidates"], (2, 2**63)),
    **dict.fromkeys(["train_states", "val_states", "test_states", "batch_size"], (1, 100_000)),
}
_OPTIONAL = ("train_states", "surface_samples")


def check_settings(settings: Mapping[str, Any]) -> None:
    """Refuse a setting of the wrong kind or size."""

    def require(name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise ValueError(f"`{name}` must be {expected}, got {settings[name]!r}. Set data.{name}.")

    for name, (least, most) in _RANGES.items():
        if not ((value := settings[name]) is None and name in _OPTIONAL):
            require(name, isinstance(value, int) and value >= least, f"an integer of at least {least}")
            require(name, value <= most, f"at most {most:,}")
    for name in ("train_captures", "captures"):
        counts = [1] if settings[name] is None else settings[name]
        is_valid = isinstance(counts, list) and bool(counts) and all(isinstance(n, int) and n >= 1 for n in counts)
        require(name, is_valid, "a list of numbers of views, such as [1,2,3,4]")
    for name in ("varied", "drop_duplicates"):
        require(name, isinstance(settings[name], bool), "true or false")
    require("weighting", settings["weighting"] in (None, "face", "area"), "'face' or 'area', or null")
    require("inputs", settings["inputs"] in (None, *INPUTS), f"one of {list(INPUTS)}, or null")
    require("memory_gb", isinstance(settings["memory_gb"], Real), "a number of gigabytes")


def plain_rig(rig: Mapping[str, Any] | None) -> dict[str, Any]:
    """The rig's settings with lists for arrays, and with a path to the poses that holds from any working directory."""
    rig = dict(rig or {})
    names = [field.name for field in fields(Rig)]
    if unknown := [name for name in rig if name not in names]:
        raise ValueError(f"The rig has no setting {unknown[0]!r}. It has {names}.")
    for name in ("intrinsics", "poses"):
        if name == "poses" and isinstance(rig.get(name), str | int | os.PathLike):
            rig[name] = absolute(rig[name])
            if not Path(rig[name]).exists():
                raise FileNotFoundError(f"There are no poses at {rig[name]}. Set data.rig.poses to a file or a folder.")
        elif rig.get(name) is not None:
            try:
                rig[name] = to_float64(rig[name]).tolist()
            except (TypeError, ValueError):
                raise ValueError(f"data.rig.{name} must be an array of numbers, got {rig[name]!r}.") from None
    return rig


def absolute(path: object) -> Any:
    """A path as text, which Hydra does not always make of it: the folder `2026` arrives as a number."""
    return None if path is None else str(Path(str(path)).expanduser().absolute())
