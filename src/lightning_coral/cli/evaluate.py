"""`coral-eval`: test a view scorer's checkpoint, and run it as a planner against its baselines."""

import warnings

from omegaconf import DictConfig

from lightning_coral.cli.command import command
from lightning_coral.cli.instantiate import build, build_trainer
from lightning_coral.cli.results import report, run_folder, save_config
from lightning_coral.cli.stored_settings import adopt_data_settings
from lightning_coral.nbv.planning.planners import built_in_planners
from lightning_coral.nbv.planning.plots import plot_error_curves, plot_scene
from lightning_coral.nbv.planning.rollout import roll_out
from lightning_coral.nbv.scorer.checkpoints import existing_checkpoint, read_checkpoint, restore_scorer, trained_layout


@command("eval")
def main(config: DictConfig) -> None:
    if config.ckpt_path is None:
        raise ValueError("Give the checkpoint to test: ckpt_path=outputs/.../checkpoints/last.ckpt.")
    if not all(isinstance(n, int) and n >= 1 for n in config.rollout.values()):
        raise ValueError(f"The `rollout` settings must be integers of at least 1, got {config.rollout}.")
    path = existing_checkpoint(str(config.ckpt_path))
    if (run_folder() / "checkpoints").exists():
        raise ValueError(f"{run_folder()} holds a training run's results. Give hydra.run.dir={run_folder() / 'eval'}.")
    checkpoint = read_checkpoint(path)
    adopt_data_settings(config, checkpoint)
    scorer, layout, data = restore_scorer(checkpoint), trained_layout(checkpoint), build(config, "data")
    if provenance := checkpoint.get(type(data).__qualname__):
        data.load_state_dict(provenance)
    if (rig := data.cache.rig).layout != layout:
        warnings.warn(f"The scorer was trained on the {layout} layout, not on {rig.layout}.", stacklevel=1)
    if scorer.loss is None:
        config.callbacks.monitor = None
    save_config(config)
    trainer = build_trainer(config, devices=1, num_nodes=1, strategy="auto", enable_checkpointing=False)
    trainer.test(scorer, datamodule=data, verbose=False)

    scenes, weighting, folder = data.unseen_scenes, config.data.weighting, run_folder()
    scorer = scorer.float().cpu().eval()
    rollouts = roll_out(built_in_planners(scorer), scenes, **config.rollout, weighting=weighting, seed=config.data.seed)
    rollouts.write_csv(folder / "rollout.csv", folder / "rollout_scenes.csv")
    plot_error_curves(rollouts).savefig(folder / "rollout.png", dpi=130)
    plot_scene(scorer, scenes[0], rig, weighting).savefig(folder / "scene.png", dpi=130)
    for logger in trainer.loggers:
        logger.log_metrics(rollouts.metrics(), step=0)
        logger.finalize("success")
    print(f"\nScenes tested: {len(scenes)}, with data.rig.layout={rig.layout} and data.rig.up={rig.up}")
    report(trainer.callback_metrics | rollouts.metrics())


if __name__ == "__main__":
    main()
