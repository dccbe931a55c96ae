"""`coral-train`: train and test the view scorer, or any module and datamodule that the config names."""

import sys
from typing import Any

import torch.distributed
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from hydra.utils import get_original_cwd
from lightning.pytorch import seed_everything
from omegaconf import DictConfig

from lightning_coral import CoralLoss, CornLoss
from lightning_coral.cli.building import build, build_trainer, target_of
from lightning_coral.cli.command import command
from lightning_coral.cli.runs import report, run_folder, save_config
from lightning_coral.nbv.checkpoints import existing_checkpoint

_OUR_GROUPS = {"model": ("view_scorer", "ViewScorer"), "data": ("scenes", "SceneData")}


@command("train")
def main(config: DictConfig) -> None:
    sys.path.append(get_original_cwd())  # so that `_target_` finds the user's modules
    _check_classes(config)
    if config.ckpt_path is not None:
        config.ckpt_path = str(existing_checkpoint(str(config.ckpt_path)))
    seed_everything(config.seed, workers=True, verbose=False)
    model, data, trainer = build(config, "model"), build(config, "data"), build_trainer(config)
    _check_launcher(trainer)
    if trainer.is_global_zero:
        save_config(config)
    trainer.fit(model, datamodule=data, ckpt_path=config.ckpt_path, weights_only=True)
    metrics = dict(trainer.callback_metrics)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if not trainer.is_global_zero:
        return

    checkpoint = getattr(trainer.checkpoint_callback, "best_model_path", None) or None
    if _overrides(model, "test_step") and (_overrides(data, "test_dataloader") or _overrides(model, "test_dataloader")):
        if trainer.strategy.launcher is not None:  # several devices would pad the test set with repeats
            trainer = build_trainer(config, devices=1, num_nodes=1, strategy="auto")
        trainer.test(model, datamodule=data, ckpt_path=checkpoint, verbose=False, weights_only=True)
        metrics |= trainer.callback_metrics
    _save_binners(model)
    report(metrics)
    if checkpoint:
        print(f"Checkpoint:   {checkpoint}")


def _check_classes(config: DictConfig) -> None:
    for group, (option, name) in _OUR_GROUPS.items():
        bases = {f"{base.__module__}.{base.__name__}" for base in getattr(target_of(config, group), "__mro__", ())}
        is_ours = any(base.startswith("lightning_coral.") and base.endswith(name) for base in bases)
        if HydraConfig.get().runtime.choices.get(group) == option and not is_ours:
            raise ValueError(
                f"{group}._target_={config[group]._target_} would get {name}'s settings. Add experiment=custom."
            )
        if any(base.startswith("pytorch_lightning.") for base in bases) and config.lightning != "pytorch_lightning":
            raise ValueError(f"{config[group]._target_} imports pytorch_lightning. Add lightning=pytorch_lightning.")


def _check_launcher(trainer: Any) -> None:
    reruns_command = type(trainer.strategy.launcher).__name__ == "_SubprocessScriptLauncher"
    if HydraConfig.get().mode == RunMode.MULTIRUN and reruns_command:
        raise ValueError("With this strategy every rank would run the whole sweep. Add trainer.strategy=ddp_spawn.")


def _overrides(instance: object, hook: str) -> bool:
    return getattr(instance, hook).__module__.partition(".")[0] not in ("lightning", "pytorch_lightning")


def _save_binners(model: torch.nn.Module) -> None:
    losses = {name: loss for name, loss in model.named_modules() if isinstance(loss, CoralLoss | CornLoss)}
    for name, loss in losses.items():
        if loss.binner.is_fitted:
            file = "binner.json" if len(losses) == 1 else f"binner-{name}.json"
            loss.binner.save(run_folder() / file, overwrite=True)


if __name__ == "__main__":
    main()
