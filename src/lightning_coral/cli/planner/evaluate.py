"""`coral-eval`: run planners against each other and, given a checkpoint, test its scorer too."""

import inspect
import warnings

from omegaconf import DictConfig

from lightning_coral.checkpoints import existing_checkpoint
from lightning_coral.cli.command import command
from lightning_coral.cli.instantiate import build, build_trainer, target_of
from lightning_coral.cli.paths import anchor_paths
from lightning_coral.cli.planner.extensions import SCENE_PATHS, Scenes
from lightning_coral.cli.planner.rollout_files import write_rollouts
from lightning_coral.cli.planner.skipped import SKIPPED, record_skipped
from lightning_coral.cli.planner.stored_settings import adopt_data_settings
from lightning_coral.cli.results import report, run_folder, save_config
from lightning_coral.nbv import SceneData, ViewNetwork, ViewPlanner, roll_out
from lightning_coral.nbv.data.loaders import stage_states
from lightning_coral.nbv.planning.picks import NoScorer, pick_monitor
from lightning_coral.nbv.planning.planners import Planner
from lightning_coral.nbv.planning.plots import plot_scene
from lightning_coral.nbv.planning.rollout import check_names, check_settings
from lightning_coral.nbv.scorer.checkpoints import read_checkpoint, restore_scorer, trained_layout


@command("eval")
def main(config: DictConfig) -> None:
    anchor_paths(config, *SCENE_PATHS)
    check_settings(**config.rollout)
    if (run_folder() / "checkpoints").exists():
        raise ValueError(f"{run_folder()} holds a training run's results. Give hydra.run.dir={run_folder() / 'eval'}.")
    planners = {str(name): _build_planner(config, name) for name, node in config.planners.items() if node is not None}
    check_names(planners, config.rollout.clearance)
    if config.ckpt_path is None:
        scorer = None
        data = build(config, "data")
    else:
        scorer, data = _restore(config)
    if scorer and "scorer" in planners:
        raise ValueError("The name 'scorer' belongs to the network in ckpt_path. Give your planner another.")
    save_config(config, Scenes())

    if scorer is None:
        config.callbacks = {**config.callbacks, "monitor": None, "rri": None, "jedi": None}
    trainer = build_trainer(config, devices=1, num_nodes=1, strategy="auto", enable_checkpointing=False)
    data.prepare_test_data()
    record_skipped(run_folder() / SKIPPED, data.skipped)
    scenes = data.unseen_scenes
    rig = data.cache.rig
    states = stage_states("test", scenes, data.settings)
    trainer.callbacks += [pick_monitor(name, planner, states) for name, planner in planners.items()]
    trainer.test(scorer.scorer if scorer else NoScorer(), datamodule=data, verbose=False)

    if scorer:
        scorer.scorer.float().cpu().eval()
        planners = {"scorer": scorer, **planners}
    rollouts = roll_out(planners, data, scenes=scenes, **config.rollout)

    write_rollouts(rollouts, run_folder())
    if scorer:
        plot_scene(scorer, scenes[0], rig, data.settings.weighting).savefig(run_folder() / "scene.png", dpi=130)
    metrics = rollouts.metrics()
    for logger in trainer.loggers:
        logger.log_metrics(metrics, step=0)
        logger.finalize("success")
    print(f"\nScenes tested: {len(scenes)}, with data.rig.layout={rig.layout} and data.rig.up={rig.up}")
    report(metrics | trainer.callback_metrics, Scenes())


def _build_planner(config: DictConfig, name: object) -> Planner:
    """A class or a factory is called to make the planner. A function that still lacks an argument is the planner."""
    key = f"planners.{name}"
    node = config.planners[name]
    if not isinstance(node, DictConfig):
        raise ValueError(f"Write +{key}._target_={node}, with the import path of your planner.")
    target = target_of(config, key)
    if inspect.isfunction(target):
        first = next(iter(inspect.signature(target).parameters.values()), None)
        if first and first.default is first.empty and first.name not in node:
            return build(config, key, _partial_=True)
    return build(config, key)


def _restore(config: DictConfig) -> tuple[ViewPlanner, SceneData]:
    """The checkpoint's scorer, and its data with the scenes that it has seen."""
    checkpoint = read_checkpoint(existing_checkpoint(str(config.ckpt_path)))
    network = None if config.model._target_ is None else target_of(config, "model")
    if network and not (isinstance(network, type) and issubclass(network, ViewNetwork)):
        raise ValueError(f"{config.model._target_} is no ViewNetwork. Evaluate it as a planner, with +planners.")
    if ignored := [f"model.{key}" for key in config.model if key != "_target_"]:
        raise ValueError(f"The network's settings come from the checkpoint. Leave out {ignored}.")
    adopt_data_settings(config, checkpoint)

    scorer = ViewPlanner(restore_scorer(checkpoint, network), trained_layout(checkpoint))
    data = build(config, "data")
    if provenance := checkpoint.get(type(data).__qualname__):
        data.load_state_dict(provenance)
    layout = data.cache.rig.layout
    if layout != scorer.layout:
        warnings.warn(f"The scorer was trained on the {scorer.layout} layout, not on {layout}.", stacklevel=1)
    if scorer.scorer.loss is None:
        config.callbacks.monitor = None
    return scorer, data


if __name__ == "__main__":
    main()
