"""`skipped.json`: the meshes and recordings that a run left out, each with the reason."""

from itertools import chain
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_coral.cli.results import read_json, write_json

SKIPPED = "skipped.json"


def record_skipped(path: Path, reasons: dict[str, str]) -> None:
    """Add to the file, which exists only if something was left out."""
    if reasons:
        write_json(path, reasons | read_json(path))


class RecordSkipped(Callback):
    """Record what a `SceneData` leaves out. It does so on rank 0, which may be a spawned process."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / SKIPPED

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.is_global_zero:  # before the split, which may fail for want of scenes
            record_skipped(self._path, trainer.datamodule.skipped)  # type: ignore[attr-defined]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data: Any = trainer.datamodule  # type: ignore[attr-defined]
        if trainer.is_global_zero:
            used = {scene.name for scene in chain(*data.scenes.values())}
            unused = (source.name for source in data.pool + data.test_sources if source.name not in used)
            record_skipped(self._path, dict.fromkeys(unused, "It repeats another scene."))
