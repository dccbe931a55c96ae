"""`coral-train`: train and test the module and the datamodule that the config names."""

from pathlib import Path

import torch.distributed
from lightning.pytorch import seed_everything
from omegaconf import DictConfig

from lightning_coral.archives import check_archive
from lightning_coral.callbacks.discovery import ordinal_losses
from lightning_coral.checkpoints import existing_checkpoint
from lightning_coral.cli.checks import (
    check_hyperparameters,
    check_launcher,
    check_num_classes,
    check_ordinal,
    check_package,
    check_resumed_optimizer,
)
from lightning_coral.cli.command import command
from lightning_coral.cli.hparams import log_hparams
from lightning_coral.cli.instantiate import build, build_each, build_trainer
from lightning_coral.cli.results import (
    BEST_VALUES,
    final_values,
    finite_numbers,
    record_checkpoint,
    report,
    run_folder,
    save_config,
    write_json,
)
from lightning_coral.cli.scores import is_monitored
from lightning_coral.cli.settings import as_literal
from lightning_coral.cli.shared_checkpoints import keep_shared_checkpoint, number_shared_checkpoints
from lightning_coral.cli.sweeps import check_objective, objective_value


@command("train")
def main(config: DictConfig) -> float | None:
    check_objective(objective := config.get("objective"))
    check_num_classes(config, "ordinal.num_classes")
    if config.ckpt_path is not None:
        config.ckpt_path = as_literal(str(existing_checkpoint(str(config.ckpt_path)).absolute()))
        check_archive(Path(config.ckpt_path))
    extensions = build_each(config, "extensions")
    for extension in extensions:
        extension.prepare(config)
    has_datamodule = "_target_" in config.data or len(config.data) > 1
    for group in ("model", "data") if has_datamodule else ("model",):
        check_package(config, group)
    check_ordinal(config)
    if config.ckpt_path is not None:
        check_resumed_optimizer(config)
    seed_everything(config.seed, workers=True, verbose=False)
    model = build(config, "model")
    data = build(config, "data") if has_datamodule else None
    if data is None and not _overrides(model, "train_dataloader"):
        raise ValueError(f"Give a value for data._target_: {type(model).__name__} has no train_dataloader of its own.")
    number_shared_checkpoints(config)
    trainer = build_trainer(config, extensions)
    check_launcher(trainer)
    if trainer.checkpoint_callback:
        check_hyperparameters(model)
        check_hyperparameters(data)
    if trainer.is_global_zero:
        save_config(config, *extensions)
        keep_shared_checkpoint(config)
    try:
        trainer.fit(model, datamodule=data, ckpt_path=config.ckpt_path, weights_only=True)
        metrics = dict(trainer.callback_metrics)
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    if not trainer.is_global_zero:
        return None

    _save_binners(model)
    checkpoint = getattr(trainer.checkpoint_callback, "best_model_path", None) or None
    # An earlier release's checkpoint carries no scores, so those of an epoch before the interruption are taken again.
    lacks_scores = not metrics or (
        is_monitored(trainer.checkpoint_callback) and not (run_folder() / BEST_VALUES).exists()
    )
    validate = config.ckpt_path and lacks_scores and _can_run(model, data, "validation_step", "val_dataloader")
    test = _can_run(model, data, "test_step", "test_dataloader")
    if (validate or test) and trainer.strategy.launcher is not None:  # several devices would pad the data with repeats
        trainer = build_trainer(config, extensions, devices=1, num_nodes=1, strategy="auto")
    if validate:
        trainer.validate(model, datamodule=data, ckpt_path=checkpoint, verbose=False, weights_only=True)
        write_json(run_folder() / BEST_VALUES, finite_numbers(trainer.callback_metrics))
        metrics = trainer.callback_metrics | metrics
    if test:
        trainer.test(model, datamodule=data, ckpt_path=checkpoint, verbose=False, weights_only=True)
        metrics |= trainer.callback_metrics
    if checkpoint:
        record_checkpoint(checkpoint)
    report(metrics, *extensions)
    if checkpoint:
        print(f"Checkpoint:   {checkpoint}")
    values = final_values(run_folder())
    log_hparams(trainer, config, values)
    return None if objective is None else objective_value(objective, values)


def _can_run(model: object, data: object | None, step: str, loader: str) -> bool:
    return _overrides(model, step) and any(_overrides(owner, loader) for owner in (data, model) if owner is not None)


def _overrides(instance: object, hook: str) -> bool:
    return getattr(instance, hook).__module__.partition(".")[0] not in ("lightning", "pytorch_lightning")


def _save_binners(model: torch.nn.Module) -> None:
    losses = ordinal_losses(model)
    for name, loss in losses.items():
        if loss.binner.is_fitted:
            file = "binner.json" if len(losses) == 1 else f"binner-{name}.json"
            loss.binner.save(run_folder() / file, overwrite=True)


if __name__ == "__main__":
    main()
