"""The settings and the checkpoint of a run that `coral-train` has finished."""

from pathlib import Path
from typing import cast

from omegaconf import DictConfig, OmegaConf

from lightning_coral.archives import check_archive
from lightning_coral.checkpoints import existing_checkpoint
from lightning_coral.cli.results import read_json, sha256
from lightning_coral.cli.settings import as_literal
from lightning_coral.migrations.run_configs import upgrade_config


def open_run(command: DictConfig) -> DictConfig:
    """The run's config with the command's changes, and with the checkpoint to predict from as `ckpt_path`."""
    if command.run is None:
        raise ValueError("Give the folder that coral-train wrote: run=outputs/<date>/<time>.")
    folder = Path(str(command.run)).expanduser()
    if not (folder / "config.yaml").is_file():
        found = sorted(str(file.parent) for file in folder.glob("**/run.json"))
        raise FileNotFoundError(f"{folder} is no run's folder: it has no config.yaml. Runs below it: {found[-10:]}.")

    stored = cast(DictConfig, OmegaConf.load(folder / "config.yaml"))
    upgrade_config(stored)
    stored.merge_with(OmegaConf.masked_copy(command, ["data", "model", "callbacks"]))

    checkpoint = existing_checkpoint(
        _tested_checkpoint(folder) if command.ckpt_path is None else str(command.ckpt_path)
    )
    check_archive(checkpoint)
    stored.ckpt_path = as_literal(str(checkpoint))
    return stored


def _tested_checkpoint(folder: Path) -> Path:
    record = read_json(folder / "run.json")
    if not record.get("checkpoint"):
        found = sorted(map(str, folder.glob("checkpoints/*.ckpt")))
        raise ValueError(f"The run in {folder} did not finish with a checkpoint. Name one with ckpt_path=: {found}.")
    path = existing_checkpoint(folder / record["checkpoint"])
    if record.get("checkpoint_sha256") not in (None, sha256(path)):
        raise ValueError(f"{path} has been replaced since the run ended. To use it even so, name it with ckpt_path=.")
    return path
