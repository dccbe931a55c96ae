"""`coral-eval`: test a view scorer's checkpoint, and run it as a planner against its baselines."""

from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from lightning_coral.cli.building import build, build_trainer
from lightning_coral.cli.command import command
from lightning_coral.cli.runs import report, run_folder, save_config
from lightning_coral.nbv import ViewPlanner
from lightning_coral.nbv.checkpoints import existing_checkpoint, read_checkpoint
from lightning_coral.nbv.pictures import error_curves, scene_picture
from lightning_coral.nbv.rollout import roll_out


@command("eval")
def main(config: DictConfig) -> None:
    if config.ckpt_path is None:
        raise ValueError("Give the checkpoint to test: ckpt_path=outputs/.../checkpoints/last.ckpt.")
    if not all(isinstance(n, int) and n >= 1 for n in config.rollout.values()):
        raise ValueError(f"The `rollout` settings must be integers of at least 1, got {config.rollout}.")
    path = existing_checkpoint(str(config.ckpt_path))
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
    rollouts = roll_out(scorer, scenes, **config.rollout, weighting=weighting, seed=config.data.seed)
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
