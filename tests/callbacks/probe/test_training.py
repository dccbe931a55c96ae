"""The probe during `fit`: it leaves the training alone, and belongs to the weights that are kept."""

import pickletools
import random
import zipfile
from fractions import Fraction

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from callbacks.harness import QUIET, assert_same_weights, trainer
from callbacks.probe.plain import TEST, TRAIN, VAL, Regressor, assert_holds, batches, held
from lightning.pytorch import callbacks as lightning
from torch.testing import assert_close

from lightning_coral import CornLoss, CrpsLoss, DistributionProbe


def fit(*callbacks, model=None, val=None, ckpt_path=None, **settings):
    model = Regressor() if model is None else model
    run = trainer(*callbacks, **{"max_epochs": 4} | settings)
    run.fit(model, batches(*TRAIN, shuffle=True), val or batches(*VAL, size=350), ckpt_path=ckpt_path)
    return model


def test_intervals_hold_follow_the_noise_and_are_logged():
    model = fit(probe := DistributionProbe(confidences=[0.9]), max_epochs=14)
    prediction, is_noisy = probe.predict(model, batches(*TEST)), TEST[0][:, 1] > 0
    lower, upper = prediction.interval(0.9)
    assert_holds(prediction, TEST[1])
    assert min(held(prediction, TEST[1])[rows].mean() for rows in (is_noisy, ~is_noisy)) > 0.83
    assert (upper - lower)[is_noisy].mean() > 2 * (upper - lower)[~is_noisy].mean()

    assert {"val/crps", "val/nll", "val/width_90", "val/mse"} <= set(model.trainer.callback_metrics)
    [logged] = model.trainer.test(model, batches(*TEST), verbose=False)
    assert logged["test/calibrated_coverage_90"] == pytest.approx(held(prediction, TEST[1]).mean().item(), abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"precision": "bf16-mixed", "accumulate_grad_batches": 2, "val_check_interval": 4, "max_epochs": 2},
        {"max_steps": 20, "num_sanity_val_steps": 0},
        {"precision": "64-true", "max_epochs": 1},
    ],
)
def test_the_training_is_exactly_as_without_it(settings):
    def outcome(*callbacks):
        random.seed(0), np.random.seed(0)
        model = fit(*callbacks, model=Regressor(dropout=0.2), **settings)
        logged = {name: value for name, value in model.trainer.callback_metrics.items() if name.endswith("/mse")}
        return model, (logged, torch.rand(()), np.random.rand(), random.random(), model.trainer.global_step)

    (probed, ours), (plain, theirs) = outcome(probe := DistributionProbe()), outcome()
    assert_same_weights(probed, plain)
    assert ours == theirs and vars(probed).keys() == vars(plain).keys()
    assert not any(part._forward_hooks for part in probed.modules())
    assert_holds(probe.predict(probed, batches(*TEST)), TEST[1])


def test_a_compiled_module_is_compiled_a_fixed_number_of_times():
    class Quiet(Regressor):
        def training_step(self, batch):
            return self.error(batch)

        validation_step = training_step

    graphs, model, probe = [], Quiet(), DistributionProbe()
    compiled = torch.compile(model, fullgraph=True, backend=lambda graph, inputs: graphs.append(graph) or graph)
    fit(probe, model=compiled, max_epochs=2)
    assert len(graphs) <= 3
    assert_same_weights(model, fit(model=Quiet(), max_epochs=2))
    assert_holds(probe.predict(model, batches(*TEST)), TEST[1])
    assert_holds(DistributionProbe().fit(model, batches(*TRAIN), batches(*VAL)).wrap(model)(TEST[0]), TEST[1])


class EachEpoch(lightning.WeightAveraging):
    def should_update(self, step_idx=None, epoch_idx=None):
        return epoch_idx is not None


@pytest.mark.parametrize(
    "other",
    [
        lambda: lightning.EarlyStopping("val/crps", patience=0, min_delta=0.5),
        lambda: lightning.EMAWeightAveraging(decay=0.9),
        EachEpoch,
        lambda: lightning.StochasticWeightAveraging(0.01, 2),
    ],
)
def test_each_validated_checkpoint_and_the_last_weights_have_their_own_probe(other, tmp_path):
    saver, probe = lightning.ModelCheckpoint(tmp_path, monitor="val/mse", save_top_k=2), DistributionProbe()
    model = fit(probe, saver, other(), max_epochs=3, enable_checkpointing=True)
    assert_holds(probe.predict(model, batches(*TEST)), TEST[1])
    assert len(saver.best_k_models) == 2
    for path in saver.best_k_models:
        stored = DistributionProbe.load_from_checkpoint(path)
        assert_holds(stored.predict(Regressor.load_from_checkpoint(path), batches(*TEST)), TEST[1])


def test_other_weights_are_refused_and_the_best_checkpoint_brings_its_probe(tmp_path):
    saver = lightning.ModelCheckpoint(tmp_path, monitor="val/mse", mode="max")
    model = fit(probe := DistributionProbe(), saver, enable_checkpointing=True)
    first = Regressor.load_from_checkpoint(saver.best_model_path)
    for use in (lambda: probe.predict(first, batches(*TEST)), lambda: probe.wrap(first)):
        with pytest.raises(ValueError, match=r"other weights.*load_from_checkpoint"):
            use()
    with pytest.raises(ValueError, match="other weights"):
        trainer(probe).test(first, batches(*TEST))
    [logged] = model.trainer.test(model, batches(*TEST), ckpt_path="best", verbose=False)
    assert logged["test/calibrated_coverage_80"] == pytest.approx(0.8, abs=0.04)


def test_a_resumed_run_goes_on_with_its_probe(tmp_path):
    fit(DistributionProbe(loss=CornLoss(32)), max_epochs=4).trainer.save_checkpoint(tmp_path / "last.ckpt")
    model = fit(probe := DistributionProbe(loss=CornLoss(32)), max_epochs=5, ckpt_path=tmp_path / "last.ckpt")
    assert_holds(probe.predict(model, batches(*TEST)), TEST[1])
    stored = DistributionProbe.load_from_checkpoint(tmp_path / "last.ckpt")
    assert stored.wrap(Regressor.load_from_checkpoint(tmp_path / "last.ckpt"))(TEST[0]).probs.shape == (3000, 32)
    with pytest.raises(ValueError, match="that of CornLoss"):
        DistributionProbe.load_from_checkpoint(tmp_path / "last.ckpt", loss=CrpsLoss(32))


def test_a_checkpoint_names_nothing_of_this_library_even_if_it_pickles_the_layers(tmp_path):
    class Keeping(Regressor):
        def __init__(self, net):
            super().__init__()
            self.save_hyperparameters()
            self.net = net

    saver = lightning.ModelCheckpoint(tmp_path, every_n_train_steps=20, save_top_k=-1)
    with pytest.warns(UserWarning, match="already saved during checkpointing"):
        model = Keeping(Regressor().net)
    fit(
        DistributionProbe(loss=CrpsLoss(bounds=(-99, None))),
        saver,
        model=model,
        max_epochs=2,
        enable_checkpointing=True,
    )
    with zipfile.ZipFile(saver.best_model_path) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    words = [str(argument) for _, argument, _ in pickletools.genops(pickled)]
    assert "layout" in words and not any("lightning_coral" in word for word in words)


def test_a_name_that_the_module_logs_stays_its_own():
    class Logging(Regressor):
        def on_validation_epoch_end(self):
            self.log("val/spearman", 7.0)

    logged = fit(DistributionProbe(), model=Logging(), max_epochs=2).trainer.callback_metrics
    assert logged["val/spearman"] == 7 and 0.8 < logged["val/probe/spearman"] < 1


def test_it_works_in_the_other_lightning_package():
    class Other(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Regressor().net

        forward, error, configure_optimizers = Regressor.forward, Regressor.error, Regressor.configure_optimizers
        training_step, validation_step = Regressor.training_step, Regressor.validation_step

    run = pl.Trainer(callbacks=(probe := DistributionProbe()), accelerator="cpu", max_epochs=2, **QUIET)
    run.fit(model := Other(), batches(*TRAIN), batches(*VAL))
    assert_holds(probe.predict(model, batches(*TEST)), TEST[1])


def test_a_run_that_diverges_goes_on_and_has_no_probe():
    class Diverging(Regressor):
        def on_train_epoch_start(self):
            self.net[0].weight.data *= torch.nan if self.current_epoch else 1

    model = fit(probe := DistributionProbe(), model=Diverging(), max_epochs=2)
    with pytest.raises(ValueError, match="not fitted"):
        probe.predict(model, batches(*TEST))


def test_a_short_fit_still_learns_which_rows_are_noisy():
    model = fit(probe := DistributionProbe(), max_epochs=3)
    lower, upper = probe.predict(model, batches(*TEST)).interval(0.8)
    assert (upper - lower)[TEST[0][:, 1] > 0].mean() > 1.3 * (upper - lower)[TEST[0][:, 1] <= 0].mean()


def test_a_quick_trial_run_works():
    model = fit(probe := DistributionProbe(), fast_dev_run=True)
    assert_close(probe.predict(model, batches(*TEST)).value, probe.wrap(model)(TEST[0]).value)


def test_a_checkpoint_with_the_modules_own_objects_opens_only_when_it_is_trusted(tmp_path):
    model, probe = Regressor(), DistributionProbe()
    model.on_save_checkpoint = lambda checkpoint: checkpoint.update(share=Fraction(1, 3))
    fit(probe, model=model, max_epochs=1).trainer.save_checkpoint(path := tmp_path / "last.ckpt")

    with pytest.raises(ValueError, match="If you trust the file, give `weights_only=False`"):
        DistributionProbe.load_from_checkpoint(path)
    opened = DistributionProbe.load_from_checkpoint(path, weights_only=False)
    assert opened.predict(model, [TEST]).value.equal(probe.predict(model, [TEST]).value)
