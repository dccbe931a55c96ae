"""A checkpoint with a fixed name outside the run's own `checkpoints/`, which every run would overwrite."""

import shutil
from pathlib import Path

from omegaconf import DictConfig

from lightning_coral.cli.folders import earlier_folder
from lightning_coral.cli.results import run_folder
from lightning_coral.cli.sweeps import is_sweep


def number_shared_checkpoints(config: DictConfig) -> None:
    """In a sweep, let Lightning give each job's checkpoint a version number."""
    if is_sweep() and _shared_checkpoint(config):
        config.callbacks.checkpoint.enable_version_counter = True


def keep_shared_checkpoint(config: DictConfig) -> None:
    """Copy the checkpoint that this run is going to replace."""
    path = _shared_checkpoint(config)
    if path and path.is_file():
        copy = shutil.copy2(path, earlier_folder(path.parent))
        print(f"The earlier {path} is kept as {copy}.")


def _shared_checkpoint(config: DictConfig) -> Path | None:
    callback = config.callbacks.get("checkpoint") or {}
    if callback.get("enable_version_counter", True) or not callback.get("dirpath"):
        return None
    folder = Path(str(callback["dirpath"])).expanduser().resolve()
    if folder == (run_folder() / "checkpoints").resolve():
        return None
    return folder / f"{callback.get('filename')}.ckpt"
