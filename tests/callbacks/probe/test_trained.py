"""The probe on a trained model: fitting, predicting and serving."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import lightning as L
import pytest
import torch
from callbacks.harness import assert_same_weights, trainer
from callbacks.probe.plain import TEST, TRAIN, VAL, Regressor, assert_holds, batches
from torch import nn
from torch.testing import assert_close
from torchmetrics import MeanMetric

from lightning_coral import DistributionProbe


@pytest.fixture(scope="module")
def model():
    trainer(max_epochs=3, limit_val_batches=0).fit(model := Regressor(), batches(*TRAIN))
    return model


@pytest.fixture(scope="module")
def probe(model):
    return DistributionProbe().fit(model, batches(*TRAIN), batches(*VAL))


def test_it_is_sharper_than_conformal_residuals(model, probe):
    prediction = probe.predict(model, batches(*TEST))
    lower, upper = prediction.interval(0.8)
    radius = (copy.deepcopy(model).eval()(VAL[0])[:, 0] - VAL[1]).abs().quantile(0.8)
    assert_holds(prediction, TEST[1])
    assert (upper - lower).mean() < 0.95 * 2 * radius


def test_fitting_and_predicting_change_nothing_in_the_model():
    class Keeping(Regressor):
        def __init__(self):
            super().__init__(dropout=0.5)
            self.mean, self.outputs, self.last = MeanMetric(), [], self.net[0].weight.sum()

        def validation_step(self, batch, batch_idx):
            self.outputs.append(self.error(batch))
            self.mean.update(self.outputs[-1] + self.trainer.validating)

    class Data(L.LightningDataModule):
        def setup(self, stage):
            self.loaders = batches(*TRAIN, shuffle=True), batches(*VAL)

        def train_dataloader(self):
            return self.loaders[0]

        def val_dataloader(self):
            return self.loaders[1]

    model, before = Keeping(), torch.get_rng_state()
    assert_holds(DistributionProbe().fit(model, Data()).predict(model, batches(*TEST)), TEST[1])
    assert torch.equal(torch.get_rng_state(), before)
    assert model.training and not model.outputs and not model.mean.update_called and model._trainer is None
    assert_same_weights(model, Keeping())


def test_a_datamodule_that_changes_the_batches_must_be_given_again(model):
    class Centring(L.LightningDataModule):
        def train_dataloader(self):
            return batches(TRAIN[0] + 9, TRAIN[1])

        def val_dataloader(self):
            return batches(VAL[0] + 9, VAL[1])

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] - 9, batch[1]

    probe, new = DistributionProbe().fit(model, Centring()), batches(TEST[0] + 9, TEST[1])
    assert_holds(probe.predict(model, new, datamodule=Centring()), TEST[1])
    with pytest.raises(ValueError, match="datamodule=datamodule"):
        probe.predict(model, new)


def test_batches_need_no_target(model, probe):
    expected = probe.predict(model, batches(*TEST)).quantile([0.1, 0.9])
    for loader in (batches(TEST[0]), TEST[0].split(700), [{"x": TEST[0], "id": None}]):
        assert_close(probe.predict(model, loader).quantile([0.1, 0.9]), expected, atol=1e-3, rtol=1e-3)


def test_a_batch_that_forward_cannot_take_is_explained(model, probe):
    with pytest.raises(ValueError, match="no `predict_step`, and its `forward` fails on a dict"):
        probe.predict(model, [{"inputs": TEST[0]}])


def test_the_wrapped_model_serves_from_threads_and_keeps_its_own_weights(model, probe):
    own = copy.deepcopy(model)
    served = pickle.loads(pickle.dumps(probe.wrap(own)))
    own.net[0].weight.data.zero_()
    with ThreadPoolExecutor(4) as threads:
        lower = torch.cat([*threads.map(lambda x: served(x).interval(0.9)[0], TEST[0].split(50))])
    assert_close(lower, probe.predict(model, batches(*TEST)).interval(0.9)[0], atol=1e-3, rtol=1e-3)


def test_the_wrapped_model_exports_and_compiles(model, probe):
    class Intervals(nn.Module):
        def __init__(self):
            super().__init__()
            self.served = probe.wrap(model)

        def forward(self, x):
            return self.served(x).interval(0.9)

    module = Intervals()
    exported = torch.export.export(module, (TEST[0][:7],), dynamic_shapes=[{0: torch.export.Dim("batch")}]).module()
    assert_close(exported(TEST[0][:50]), module(TEST[0][:50]))
    assert_close(torch.compile(module, fullgraph=True, backend="eager")(TEST[0][:50]), module(TEST[0][:50]))
