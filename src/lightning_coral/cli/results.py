"""The run folder's files and the closing table."""

import hashlib
import json
import math
import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from lightning_coral.cli.extension import Extension
from lightning_coral.cli.folders import earlier_folder, exclusive, keep_earlier_results
from lightning_coral.cli.settings import leaves, overridden_keys, run_settings, task_overrides
from lightning_coral.cli.sweeps import is_sweep
from lightning_coral.files import atomic_write

BEST_VALUES = "checkpoint_metrics.json"
held_by_job = ExitStack()  # `command` closes it after each job


def run_folder() -> Path:
    """Where this job writes."""
    return Path(HydraConfig.get().runtime.output_dir)


def has_own_folder() -> bool:
    """Whether the user gave `hydra.run.dir` to a command that has no run folder otherwise."""
    return "hydra.run.dir" in overridden_keys(list(HydraConfig.get().overrides.hydra))


def save_config(config: DictConfig, *extensions: Extension) -> None:
    """Take over the run folder, setting earlier results aside, and write the resolved config and `run.json` to it.

    Call it once the settings have been checked, so that a refused job leaves an earlier run as it was.
    """
    folder = run_folder()
    hydra = HydraConfig.get()
    needed = _needed_paths(config)
    held_by_job.enter_context(exclusive(folder))

    patterns = [pattern for extension in extensions for pattern in extension.results]
    keep_earlier_results(folder, patterns, needed)
    if is_sweep() and hydra.job.num == 0:
        for summary in Path(hydra.runtime.cwd, hydra.sweep.dir).glob("optimization_results.yaml"):
            shutil.move(summary, earlier_folder(summary.parent))

    OmegaConf.save(config, folder / "config.yaml", resolve=True)
    record = {"overrides": task_overrides(), "settings": run_settings(config, hydra.runtime.choices)}
    write_json(folder / "run.json", record)


def _needed_paths(config: DictConfig) -> list[Path]:
    """What the job is going to read, and so must stay where it is."""
    values = [str(value) for _, value in leaves(OmegaConf.to_container(config, resolve=True))]
    files = filter(os.path.isfile, values)  # unlike `Path.is_file`, this takes any text, however long
    paths = [Path(file).resolve() for file in files]
    if any(run_folder().glob("hpc_ckpt_*.ckpt")):  # a requeued job, which Lightning resumes by itself
        paths.append(run_folder().resolve() / "checkpoints")
    return paths


def record_checkpoint(checkpoint: str) -> None:
    """Name the run's checkpoint in `run.json`, by a path that still holds when the folder is moved, and its hash."""
    folder = run_folder().resolve()
    if "://" in checkpoint:
        update_record(folder, checkpoint=checkpoint, checkpoint_sha256=None)
        return
    path = Path(checkpoint).resolve()
    digest = sha256(path) if path.is_file() else None
    if path.is_relative_to(folder):
        path = path.relative_to(folder)
    update_record(folder, checkpoint=str(path), checkpoint_sha256=digest)


def update_record(folder: Path, **entries: Any) -> None:
    """Add to a run's `run.json`."""
    write_json(folder / "run.json", read_json(folder / "run.json") | entries)


def sha256(path: Path) -> str:
    """The hash of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def report(metrics: Mapping[str, Any], *extensions: Extension) -> None:
    """Write `metrics.json`, which marks the run as finished, print the headline figures, and say where the rest is."""
    numbers = finite_numbers(metrics)
    write_json(run_folder() / "metrics.json", numbers)
    lines = [line for extension in extensions for line in extension.table(numbers)]
    print("", *(lines or _plain_table(numbers)), "", sep="\n")
    print(f"Results:      {run_folder()}")
    print(f"TensorBoard:  tensorboard --logdir {shlex.quote(str(run_folder()))}")


def final_values(folder: Path) -> dict[str, float]:
    """A finished run's values. Where its checkpoint is from an earlier epoch than the last, they are that epoch's."""
    return read_json(folder / "metrics.json") | read_json(folder / BEST_VALUES)


def finite_numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The values that JSON can hold, in the order of their names."""
    return {name: float(value) for name, value in sorted(metrics.items()) if math.isfinite(value)}


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file, or an empty one if there is no file."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON file that appears whole or not at all."""
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=2, default=str).encode() + b"\n")


def _plain_table(numbers: dict[str, float]) -> list[str]:
    """The test's values or, failing those, the validation's, or all."""
    for prefix in ("test/", "val/", ""):
        if lines := [f"{name:32}{value:12.4g}" for name, value in numbers.items() if name.startswith(prefix)]:
            return lines
    return []
