"""The bins, fit data and checkpoints that every release wrote open, resume and predict the same today."""

import json

import pytest
import torch
from lightning.fabric.utilities.load import _lazy_load
from released.comparing import assert_predicts_as_released
from released.recipes import K, Regressor, Y, batches, predictions, train
from torch.testing import assert_close

from lightning_coral import RriOrdinalBinner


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


def test_a_killed_warm_up_resumes(samples):
    module = Regressor("coral")
    train(module, batches(), 0, fit_data_path=samples / "warmup_killed.pt", target=lambda batch: batch[1])
    assert_is_stored_binner(module.loss.binner, samples)
    assert torch.equal(RriOrdinalBinner.load_fit_data(samples / "warmup_killed.pt"), Y)


def test_a_finished_warm_up_opens_and_gives_the_same_bins(samples):
    assert torch.equal(RriOrdinalBinner.load_fit_data(samples / "warmup.pt"), Y)
    module = Regressor("coral")
    train(module, batches(), 0, fit_data_path=samples / "warmup.pt")
    assert_is_stored_binner(module.loss.binner, samples)


@pytest.mark.parametrize("kind", ["coral", "corn"])
def test_a_checkpoint_predicts_and_resumes_with_its_optimizer(kind, samples, expected):
    path, resumed = samples / f"{kind}.ckpt", Regressor(kind)
    loaded = Regressor.load_from_checkpoint(path, weights_only=True)
    assert_predicts_as_released(predictions(loaded), expected[kind]["stored"])
    train(resumed, batches(), 3, path)
    assert_predicts_as_released(predictions(resumed), expected[kind]["resumed"])


def test_a_checkpoint_loads_lazily_as_under_fsdp(samples, expected):
    module = Regressor("coral")
    module.load_state_dict(_lazy_load(samples / "coral.ckpt")["state_dict"])
    assert_predicts_as_released(predictions(module), expected["coral"]["stored"])
    assert module.head.is_started
