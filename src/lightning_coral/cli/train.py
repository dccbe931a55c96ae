"""`coral-train`: train and test the module and the datamodule that the config names."""

from typing import Any

import torch.distributed
from omegaconf import DictConfig

from lightning_coral.archives import check_archive
from lightning_coral.callbacks.discovery import ordinal_losses
from lightning_coral.callbacks.lightning_internals import overrides
from lightning_coral.checkpoints import existing_checkpoint
from lightning_coral.cli.checks import (
    check_hyperparameters,
    check_launcher,
    check_num_classes,
    check_ordinal,
)
from lightning_coral.cli.command import command
from lightning_coral.cli.defaults import keep_best_epoch, leave_stored_folder, pass_head_and_loss, pass_target
from lightning_coral.cli.extension import Extension
from lightning_coral.cli.hparams import log_hparams
from lightning_coral.cli.instantiate import build_each, build_trainer
from lightning_coral.cli.modules import build_model_and_data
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
from lightning_coral.cli.resuming.stored_settings import adopt_stored_settings
from lightning_coral.cli.scores import chosen_checkpoint, is_monitored
from lightning_coral.cli.settings import as_literal
from lightning_coral.cli.shared_checkpoints import keep_shared_checkpoint, number_shared_checkpoints
from lightning_coral.cli.sweeps import check_objective, objective_value
from lightning_coral.migrations.run_configs import upgrade_config


@command("train")
def main(config: DictConfig) -> float | None:
    extensions = _prepare(config)
    model, data = build_model_and_data(config)
    check_ordinal(config, model)
    if data is None and not overrides(model, "train_dataloader"):
        raise ValueError(f"Give a value for data._target_: {type(model).__name__} has no train_dataloader of its own.")
    if _can_run(model, data, "validation_step", "val_dataloader"):
        keep_best_epoch(config)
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
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    if not trainer.is_global_zero:
        return None

    _save_binners(model)
    _test_and_report(config, extensions, trainer, model, data)
    if config.objective is None:
        return None
    return objective_value(config.objective, final_values(run_folder()))


def _prepare(config: DictConfig) -> list[Extension]:
    """Check and complete the settings, and return the extensions that have had their say in them."""
    upgrade_config(config)
    leave_stored_folder(config)
    check_objective(config.objective)
    check_num_classes(config, "ordinal.num_classes")
    if config.ckpt_path is not None:
        checkpoint = existing_checkpoint(str(config.ckpt_path)).absolute()
        check_archive(checkpoint)
        config.ckpt_path = as_literal(str(checkpoint))

    pass_target(config)
    extensions = build_each(config, "extensions")
    for extension in extensions:
        extension.prepare(config)
    pass_head_and_loss(config)
    if config.ckpt_path is not None:
        adopt_stored_settings(config)
    return extensions


def _test_and_report(config: DictConfig, extensions: list[Extension], trainer: Any, model: Any, data: Any) -> None:
    """Test the checkpoint that the fit has chosen, and write the run's results."""
    metrics = dict(trainer.callback_metrics)
    checkpoint = chosen_checkpoint(trainer)

    # A resumed run may have trained no epoch, or none that is better than one whose scores it does not have.
    lacks_best_scores = is_monitored(trainer.checkpoint_callback) and not (run_folder() / BEST_VALUES).exists()
    lacks_scores = config.ckpt_path is not None and (lacks_best_scores or not metrics)
    should_validate = lacks_scores and _can_run(model, data, "validation_step", "val_dataloader")
    should_test = _can_run(model, data, "test_step", "test_dataloader")
    if (should_validate or should_test) and trainer.strategy.launcher is not None:
        # Several devices would pad the data with repeats.
        trainer = build_trainer(config, extensions, devices=1, num_nodes=1, strategy="auto")

    if should_validate:
        trainer.validate(model, datamodule=data, ckpt_path=checkpoint, verbose=False, weights_only=True)
        write_json(run_folder() / BEST_VALUES, finite_numbers(trainer.callback_metrics))
        metrics = trainer.callback_metrics | metrics
    if should_test:
        trainer.test(model, datamodule=data, ckpt_path=checkpoint, verbose=False, weights_only=True)
        metrics |= trainer.callback_metrics

    if checkpoint:
        record_checkpoint(checkpoint)
    report(metrics, *extensions)
    if checkpoint:
        print(f"Checkpoint:   {checkpoint}")
    log_hparams(trainer, config, final_values(run_folder()))


def _can_run(model: object, data: object | None, step: str, loader: str) -> bool:
    has_loader = overrides(model, loader) or (data is not None and overrides(data, loader))
    return has_loader and overrides(model, step)


def _save_binners(model: torch.nn.Module) -> None:
    losses = ordinal_losses(model)
    for name, loss in losses.items():
        if loss.binner.is_fitted:
            file = "binner.json" if len(losses) == 1 else f"binner-{name}.json"
            loss.binner.save(run_folder() / file, overwrite=True)


if __name__ == "__main__":
    main()
