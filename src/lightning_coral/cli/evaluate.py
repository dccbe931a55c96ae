"""`coral-eval`: test a view scorer's checkpoint, and run it as a planner against its baselines."""

import warnings

from omegaconf import DictConfig

from lightning_coral.cli.building import build, build_trainer
from lightning_coral.cli.command import command
from lightning_coral.cli.runs import report, run_folder, save_config
from lightning_coral.cli.stored_settings import adopt_data_settings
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
    if (run_folder() / "checkpoints").exists():
        raise ValueError(f"{run_folder()} holds a training run's results. Give hydra.run.dir={run_folder() / 'eval'}.")
    adopt_data_settings(config, read_checkpoint(path))
    planner, data = ViewPlanner.load(path), build(config, "data")
    scorer, rig = planner.scorer, data.cache.rig
    if rig.layout != planner.layout:
        warnings.warn(f"The scorer was trained on the {planner.layout} layout, not on {rig.layout}.", stacklevel=1)
    warnings.filterwarnings("ignore", "Be aware that when using `ckpt_path`")  # of the training's callbacks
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
    scene_picture(scorer, scenes[0], rig, weighting).savefig(folder / "scene.png", dpi=130)
    for logger in trainer.loggers:
        logger.log_metrics(rollouts.metrics(), step=0)
        logger.finalize("success")
    print(f"\nScenes tested: {len(scenes)}, with data.rig.layout={rig.layout} and data.rig.up={rig.up}")
    report(trainer.callback_metrics | rollouts.metrics())


if __name__ == "__main__":
    main()
