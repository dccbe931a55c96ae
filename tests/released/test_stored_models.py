"""The bins, fit data and checkpoints that every release wrote open, resume and predict the same today."""

import json

import pytest
import torch
from lightning.fabric.utilities.load import _lazy_load
from released.recipes import K, Regressor, batches, predictions, train
from torch.testing import assert_close

from lightning_coral import RriOrdinalBinner

ROUNDING = {"rtol": 1e-4, "atol": 1e-5}


def assert_is_stored_binner(binner, samples):
    stored = json.loads((samples / "binner.json").read_text())
    assert binner.edges.tolist() == stored["edges"]
    assert_close({name: binner.to_dict()[name] for name in stored}, stored, rtol=1e-6, atol=0)


def test_binner_json(samples, expected):
    binner = RriOrdinalBinner.load(samples / "binner.json")
    assert binner.to_dict() == json.loads((samples / "binner.json").read_text())
    assert torch.equal(binner.transform(expected["fit"]["targets"]), expected["fit"]["labels"])


@pytest.mark.parametrize(("name", "n_stored"), [("fit.pt", 64), ("fit_killed.pt", 48)])
def test_fit_data_opens_and_resumes(name, n_stored, samples, expected):
    targets, path = expected["fit"]["targets"], samples / name
    assert torch.equal(RriOrdinalBinner.load_fit_data(path), targets[:n_stored])
    binner = RriOrdinalBinner.fit_from_iterable([targets[n_stored:]], num_classes=K, fit_data_path=path, resume=True)
    assert_is_stored_binner(binner, samples)


@pytest.mark.parametrize(("name", "settings"), [("warmup.pt", {}), ("warmup_killed.pt", {"target": lambda b: b[1]})])
def test_a_warm_up_resumes_without_reading_again(name, settings, samples):
    module, data = Regressor("coral"), batches()
    x, y = data.dataset.tensors
    data.dataset.tensors = x, torch.cat([y[:16], -y[16:48], y[48:]])
    train(module, data, 0, fit_data_path=samples / name, **settings)
    assert_is_stored_binner(module.loss.binner, samples)


@pytest.mark.parametrize("kind", ["coral", "corn"])
def test_a_checkpoint_predicts_and_resumes_with_its_optimizer(kind, samples, expected):
    path, resumed = samples / f"{kind}.ckpt", Regressor(kind)
    loaded = Regressor.load_from_checkpoint(path, weights_only=True)
    assert_close(predictions(loaded), expected[kind]["stored"], **ROUNDING)
    train(resumed, batches(), 3, path)
    assert_close(predictions(resumed), expected[kind]["resumed"], **ROUNDING)


def test_a_checkpoint_loads_lazily_as_under_fsdp(samples, expected):
    module = Regressor("coral")
    module.load_state_dict(_lazy_load(samples / "coral.ckpt")["state_dict"])
    assert_close(predictions(module), expected["coral"]["stored"], **ROUNDING)
    assert module.head.is_started
