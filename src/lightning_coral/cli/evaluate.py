"""`coral-eval`: test a view scorer's checkpoint, and run it as a planner against its baselines."""

from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from lightning_coral.cli.errors import build, with_short_errors
from lightning_coral.cli.runs import CONFIGS, build_trainer, report, run_folder, save_config
from lightning_coral.nbv import ViewPlanner
from lightning_coral.nbv.checkpoints import read_checkpoint
from lightning_coral.nbv.pictures import error_curves, scene_picture
from lightning_coral.nbv.rollout import roll_out


@hydra.main(CONFIGS, "eval", version_base="1.3")
@with_short_errors
def main(config: DictConfig) -> None:
    if config.ckpt_path is None:
        raise ValueError("Give the checkpoint to test: ckpt_path=outputs/.../checkpoints/last.ckpt.")
    if not all(isinstance(n, int) and n >= 1 for n in config.rollout.values()):
        raise ValueError(f"The `rollout` settings must be integers of at least 1, got {config.rollout}.")
    path = Path(str(config.ckpt_path)).expanduser()
    checkpoint = read_checkpoint(path)
    _adopt_data_settings(config, checkpoint.get("datamodule_hyper_parameters", {}))
    scorer, data = ViewPlanner.load(path).scorer, build(config, "data")
    if scorer.loss is None:
        config.callbacks.monitor = None
    save_config(config)
    trainer = build_trainer(config, devices=1, num_nodes=1, strategy="auto", enable_checkpointing=False)
    trainer.test(scorer, datamodule=data, ckpt_path=path, verbose=False, weights_only=True)

    scenes, weighting, folder = data.unseen_scenes, config.data.weighting, run_folder()
    scorer = scorer.float().cpu().eval()
    options = {"candidates": config.data.candidates, "weighting": weighting, "seed": config.data.seed}
    rollouts = roll_out(scorer, scenes, **config.rollout, **options)
    rollouts.write_csv(folder / "rollout.csv", folder / "rollout_scenes.csv")
    error_curves(rollouts).savefig(folder / "rollout.png", dpi=130)
    scene_picture(scorer, scenes[0], data.cache.rig, weighting).savefig(folder / "scene.png", dpi=130)
    for logger in trainer.loggers:
        logger.log_metrics(rollouts.metrics(), step=0)
        logger.finalize("success")
    report(trainer.callback_metrics | rollouts.metrics())


def _adopt_data_settings(config: DictConfig, trained_with: dict[str, Any]) -> None:
    """Default to the data that the checkpoint was trained with, so that a bare command repeats its test."""
    overrides = OverridesParser.create().parse_overrides(list(HydraConfig.get().overrides.task))
    given = {override.key_or_group for override in overrides}
    if given & {"data.meshes", "data.test_meshes"}:
        given |= {"data.meshes", "data.test_meshes"}
    given |= {"data.cache_dir", "data.num_workers"}  # these belong to the machine
    stored = {f"data.{name}": value for name, value in trained_with.items() if name != "rig" and name in config.data}
    stored |= {f"data.rig.{name}": value for name, value in trained_with.get("rig", {}).items()}
    for key, value in stored.items():
        if not any(key == other or key.startswith(f"{other}.") for other in given):
            OmegaConf.update(config, key, value.replace("${", r"\${") if isinstance(value, str) else value)


if __name__ == "__main__":
    main()
