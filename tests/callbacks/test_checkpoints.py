"""The checkpoint is enough."""

import pytest
import torch
from callbacks.harness import Scorer, X, Y, assert_fitted_on, assert_same_weights, fit, loader, trainer
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint
from omegaconf import OmegaConf
from torchmetrics import MeanMetric

from lightning_coral import BinnerWarmup, JediMonitor, MetricMonitor, OrdinalMonitor


def all_callbacks(**settings):
    """With arguments as Hydra gives them."""
    config = OmegaConf.create(
        {"inputs": {"value": "batch.1"}, "specs": {"val/skill": {"direction": "higher", "best": 1, "worst": -1}}}
    )
    monitors = [OrdinalMonitor(), MetricMonitor("mean", MeanMetric(), config.inputs), JediMonitor(config.specs)]
    return [BinnerWarmup(lambda batch: batch[1], **settings), *monitors]


def checkpointed(folder, module=None, extra=(), **settings):
    saver = ModelCheckpoint(folder, **settings)
    module = fit(loader(), *all_callbacks(), *extra, saver, module=module, val=loader(), enable_checkpointing=True)
    return module, saver.best_model_path


@pytest.mark.parametrize("save_weights_only", [False, True])
def test_load_test_and_predict_need_no_callback(save_weights_only, tmp_path):
    module, path = checkpointed(tmp_path, save_weights_only=save_weights_only)
    expected = module.predict_step([X])
    assert "loss._extra_state" in torch.load(path, weights_only=True)["state_dict"]
    assert torch.equal(Scorer.load_from_checkpoint(path, weights_only=True).predict_step([X]), expected)
    [predicted] = trainer().predict(Scorer(), loader(batch_size=100), ckpt_path=path, weights_only=True)
    assert torch.equal(predicted, expected)
    fresh = Scorer()
    trainer().test(fresh, loader(), ckpt_path=path, weights_only=True, verbose=False)
    assert_fitted_on(fresh.loss, Y)


@pytest.mark.parametrize("averages", [False, True])
@pytest.mark.parametrize("with_callbacks", [False, True])
def test_resuming_neither_refits_nor_resets_the_head(with_callbacks, averages, tmp_path):
    def extra():
        return [EMAWeightAveraging(decay=0.5)] if averages else []

    _, path = checkpointed(tmp_path, extra=extra())
    resumed, ours = Scorer(), all_callbacks(dataloader="no.such.data") if with_callbacks else []
    trainer(*ours, *extra(), max_epochs=2).fit(resumed, loader(), loader(), ckpt_path=path, weights_only=True)
    assert len(resumed.seen) == 6
    assert_same_weights(resumed, fit(loader(), BinnerWarmup(), *extra(), max_epochs=2))


def test_fine_tuning_keeps_the_checkpoints_edges(tmp_path):
    _, path = checkpointed(tmp_path)
    assert_fitted_on(fit(loader(X, Y * 2), module=Scorer.load_from_checkpoint(path)).loss, Y)


def test_hyperparameters_that_leave_out_the_loss(tmp_path):
    class Configured(Scorer):
        def __init__(self, settings, loss=None):
            super().__init__(**settings)
            self.save_hyperparameters(ignore="loss")
            self.loss = loss or self.loss

    settings = OmegaConf.to_container(OmegaConf.create({"dropout": 0.1}))
    module, path = checkpointed(tmp_path, Configured(settings, Scorer().loss))
    assert_same_weights(Configured.load_from_checkpoint(path, weights_only=True), module)
