"""Predicting the rows of `predict_dataloader`, with a run's probe or else with its module's own ordinal loss."""

import warnings
from typing import Any

from hydra.utils import get_class
from omegaconf import DictConfig

from lightning_coral.callbacks import DistributionProbe
from lightning_coral.callbacks.lightning_internals import overrides
from lightning_coral.callbacks.probe.passes import Twin, leaving_no_trace
from lightning_coral.callbacks.probe.trained import as_loaders
from lightning_coral.cli.instantiate import build, target_of
from lightning_coral.cli.modules import build_model_and_data
from lightning_coral.ordinal import OrdinalPrediction

_REMEDY = (
    "Give it a `predict_step` that returns `self.loss.decode(logits)`; that needs no new training. "
    "A module with none of our losses needs a run with experiment=probe."
)


def predict_rows(config: DictConfig, accelerator: str) -> OrdinalPrediction:
    """One prediction for all rows, in their order. One device makes it, because several would repeat rows."""
    model, data = build_model_and_data(config)
    probe = _build_probe(config)
    _restore(config, accelerator, model, data, probe)
    loader = _new_rows(model, data)
    if probe is None:
        return _predict_with_loss(model, loader)
    return probe.predict(model, loader)


def _build_probe(config: DictConfig) -> DistributionProbe | None:
    keys = [f"callbacks.{name}" for name, node in config.callbacks.items() if node is not None]
    keys = [key for key in keys if DistributionProbe in getattr(target_of(config, key), "__mro__", ())]
    if len(keys) > 1:
        raise ValueError(f"The run has the probes {keys}. Drop all but one, as in {keys[-1]}=null.")
    return build(config, keys[0]) if keys else None


def _restore(config: DictConfig, accelerator: str, model: Any, data: Any, probe: DistributionProbe | None) -> None:
    """Let a Trainer that predicts no batch call the hooks that set everything up and load the checkpoint."""
    trainer = get_class(f"{config.lightning_package}.Trainer")(
        accelerator=accelerator,
        devices=1,
        precision=config.trainer.get("precision"),
        callbacks=probe,
        limit_predict_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Be aware that when using `ckpt_path`")  # of the callbacks that trained
        trainer.predict(model, datamodule=data, ckpt_path=config.ckpt_path, weights_only=True)

    # The Trainer has torn down these two.
    model.to(trainer.strategy.root_device)
    if data is not None:
        data.setup("predict")


def _new_rows(model: Any, data: Any) -> Any:
    owners = [owner for owner in (data, model) if owner is not None]
    sources = [owner for owner in owners if overrides(owner, "predict_dataloader")]
    if not sources:
        name = type(owners[0]).__name__
        raise ValueError(f"{name} has no `predict_dataloader`. Give it one that returns a loader of the new rows.")
    loader, *others = as_loaders(sources[0].predict_dataloader())
    if others:
        raise ValueError("`predict_dataloader` returns several loaders, whose rows one file would mix. Return one.")
    return loader


def _predict_with_loss(model: Any, loader: Any) -> OrdinalPrediction:
    name = type(model).__name__
    if not overrides(model, "predict_step") and not overrides(model, "forward"):
        raise ValueError(f"{name} has no `predict_step`. {_REMEDY}")
    twin = Twin(model)
    parts = []
    with leaving_no_trace():
        twin.enter("predict")
        for batch_idx, batch in enumerate(twin.batches(loader)):
            output = twin.step(batch, batch_idx)
            if not isinstance(output, OrdinalPrediction):
                raise ValueError(f"{name} predicts a {type(output).__name__}, not a distribution. {_REMEDY}")
            parts.append(output.to("cpu"))
    if not parts:
        raise ValueError("`predict_dataloader` has no rows to predict.")
    return OrdinalPrediction.cat(parts)
