"""The probe on pytorch-forecasting's own TemporalFusionTransformer. `scripts/test-libraries` runs this."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import lightning as L
import pytest
import torch
from torch.testing import assert_close

from lightning_coral import DistributionProbe

pytorch_forecasting = pytest.importorskip("pytorch_forecasting")
EXAMPLE = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "scripts/examples/probe_pytorch_forecasting.py"))
SALES = EXAMPLE.make_sales(30)


def fit(train, val, folder, *callbacks):
    L.seed_everything(0)
    model = EXAMPLE.make_model(train.dataset, hidden_size=8, attention_head_size=1, log_interval=10)
    settings = {"accelerator": "cpu", "logger": False, "num_sanity_val_steps": 1, "default_root_dir": folder}
    trainer = L.Trainer(max_epochs=2, limit_train_batches=8, callbacks=list(callbacks), **settings)
    trainer.fit(model, train, val)
    return SimpleNamespace(model=model, trainer=trainer)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One training without the probe, and the same with it."""
    train, val, test = EXAMPLE.make_loaders(SALES)
    probe = EXAMPLE.make_probe()
    plain = fit(train, val, tmp_path_factory.mktemp("plain"))
    probed = fit(train, val, tmp_path_factory.mktemp("probed"), probe)
    return SimpleNamespace(plain=plain, probed=probed, probe=probe, train=train, val=val, test=list(test))


def assert_holds_for_small_and_large_shops(lower, upper, batches):
    y = torch.cat([y for _, (y, _) in batches])
    is_inside = (lower <= y) & (y <= upper)
    for shops in (y.mean(1) < 300, y.mean(1) >= 300):
        assert is_inside[shops].float().mean().item() == pytest.approx(0.9, abs=0.06)
        assert ((upper - lower) / y)[shops].median() < 1  # one width for all would be many times a small shop


def test_the_training_is_the_same_with_the_callback(runs):
    assert_close(runs.probed.model.state_dict(), runs.plain.model.state_dict(), rtol=0, atol=0)
    logged = runs.plain.trainer.callback_metrics
    assert {name: runs.probed.trainer.callback_metrics[name] for name in logged} == logged


def test_the_callbacks_intervals_hold_in_real_units(runs):
    assert_holds_for_small_and_large_shops(*runs.probe.predict(runs.probed.model, runs.test).interval(0.9), runs.test)


def test_a_trained_model_gets_a_probe_afterwards(runs):
    model = runs.plain.model
    probe = EXAMPLE.make_probe().fit(model, runs.train, runs.val)
    assert_close(model.state_dict(), runs.probed.model.state_dict(), rtol=0, atol=0)
    assert not model.validation_step_outputs
    assert_holds_for_small_and_large_shops(*probe.predict(model, runs.test).interval(0.9), runs.test)


def test_a_model_of_the_logarithm_gets_a_probe_of_the_logarithm(tmp_path):
    train, val, test = EXAMPLE.make_loaders(SALES, transformation="log")
    probe = EXAMPLE.make_probe(target=lambda batch: batch[1][0].log())
    model = fit(train, val, tmp_path, probe).model
    batches = list(test)
    lower, upper = probe.predict(model, batches).interval(0.9)
    assert_holds_for_small_and_large_shops(lower.exp(), upper.exp(), batches)


def test_the_library_loads_the_checkpoint_and_the_probe_fits_it(runs):
    path = runs.probed.trainer.checkpoint_callback.best_model_path
    model = pytorch_forecasting.TemporalFusionTransformer.load_from_checkpoint(path, weights_only=False)
    functions = {name: getattr(runs.probe, name) for name in ("mask", "offset", "scale")}
    probe = DistributionProbe.load_from_checkpoint(path, weights_only=False, **functions)
    expected = runs.probe.predict(runs.probed.model, runs.test[:1]).interval(0.9)
    assert_close(probe.predict(model, runs.test[:1]).interval(0.9), expected)
    assert b"lightning_coral" not in Path(path).read_bytes()

    x, _ = runs.test[0]
    served = probe.wrap(model)(x, offset=x["target_scale"][:, :1], scale=x["target_scale"][:, 1:])
    assert_close(served.interval(0.9), expected, rtol=1e-4, atol=0)


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    EXAMPLE.main(n_shops=15, epochs=1)
    assert 80 <= int(re.search(r"hold (\d+)%", capsys.readouterr().out)[1]) <= 98
