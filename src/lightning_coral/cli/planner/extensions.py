"""What the planner's options of `model` and `data` add to `coral-train`. `conf/extensions/` names these classes."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from lightning.pytorch import Callback
from omegaconf import DictConfig

from lightning_coral import nbv
from lightning_coral.cli import Extension
from lightning_coral.cli.checks import check_num_classes, unused_ordinal_keys
from lightning_coral.cli.instantiate import target_of
from lightning_coral.cli.paths import anchor_paths
from lightning_coral.cli.planner.picks_table import picks_table
from lightning_coral.cli.planner.skipped import SKIPPED, RecordSkipped
from lightning_coral.cli.planner.stored_settings import adopt_data_settings
from lightning_coral.cli.results import run_folder
from lightning_coral.nbv.scorer.checkpoints import read_checkpoint

SCENE_PATHS = ("data.meshes", "data.test_meshes", "data.cache_dir", "data.rig.poses")
_NETWORKS = {"view_scorer": nbv.ViewScorer, "cell_scorer": nbv.CellScorer}


class Scorer(Extension):
    """Refuses settings that a view network would ignore, and resumes it on the data that it was trained with."""

    def prepare(self, config: DictConfig) -> None:
        choices = HydraConfig.get().runtime.choices
        _check_class(config, "model", _NETWORKS.get(choices.get("model", ""), nbv.ViewNetwork))
        check_num_classes(config, "model.num_classes")
        if keys := [key for key in unused_ordinal_keys(config) if key.startswith(("ordinal.loss.", "ordinal.head."))]:
            raise ValueError(f"The view scorer builds its own head and loss, and would ignore {keys}. Leave that out.")
        if config.ckpt_path is not None and choices.get("data") == "scenes":
            adopt_data_settings(config, read_checkpoint(Path(config.ckpt_path)))


class Scenes(Extension):
    """Finds the scenes' files, and compares the planners at the end."""

    results = ("rollout*.csv", "rollout*.png", "rollout_*.ply", "scene.png", SKIPPED)

    def prepare(self, config: DictConfig) -> None:
        _check_class(config, "data", nbv.SceneData)
        anchor_paths(config, *SCENE_PATHS)

    def callbacks(self) -> list[Callback]:
        return [RecordSkipped(run_folder())]

    def table(self, metrics: dict[str, float]) -> list[str]:
        return picks_table(metrics)


def _check_class(config: DictConfig, group: str, base: type) -> None:
    """Refuse a class that would get the settings of another."""
    bases = getattr(target_of(config, group), "__mro__", ())
    if base not in bases:
        remedy = "model=network" if nbv.ViewNetwork in bases else "experiment=custom"
        raise ValueError(
            f"{group}._target_={config[group]._target_} would get {base.__name__}'s settings. Add {remedy}."
        )
