"""The probe on chemprop's own MPNN. `scripts/test-libraries` runs this."""

import pickle
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import lightning as L
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lightning_coral import DistributionProbe

chemprop = pytest.importorskip("chemprop")
EXAMPLE = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "scripts/examples/probe_chemprop.py"))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One training without the probe, and the same with it. Some training molecules have no target."""
    datasets = EXAMPLE.load_molecules(1600)
    for point in datasets[0].data[::20]:
        point.y[:] = np.nan
    scaler, train, val, test = EXAMPLE.make_loaders(chemprop.data.MoleculeDataset(datasets[0].data), *datasets[1:])

    def fit(with_probe):
        L.seed_everything(0)
        model = EXAMPLE.make_model(scaler, width=32)
        folder = tmp_path_factory.mktemp("chemprop")
        trainer = L.Trainer(max_epochs=5, accelerator="cpu", logger=False, default_root_dir=folder)
        probe = EXAMPLE.make_probe(trainer, scaler)
        trainer.callbacks += [probe] * with_probe
        trainer.fit(model, train, val)
        return SimpleNamespace(model=model, trainer=trainer, probe=probe, logged=dict(trainer.callback_metrics))

    return SimpleNamespace(plain=fit(False), probed=fit(True), train=train, val=val, test=test)


def assert_holds_in_real_units(prediction, loader):
    y = torch.tensor(loader.dataset.Y[:, 0])
    lower, upper = prediction.interval(0.9)
    assert y.mean() > 300 and (upper - lower).mean() < 4 * y.std()
    assert ((lower <= y) & (y <= upper)).float().mean().item() == pytest.approx(0.9, abs=0.05)


def test_the_training_is_the_same_with_the_callback(runs):
    assert_close(runs.probed.model.state_dict(), runs.plain.model.state_dict(), rtol=0, atol=0)
    assert {name: runs.probed.logged[name] for name in runs.plain.logged} == runs.plain.logged


def test_the_callbacks_intervals_hold_in_real_units(runs):
    assert_holds_in_real_units(runs.probed.probe.predict(runs.probed.model, runs.test), runs.test)


def test_the_test_is_logged_in_real_units_although_its_targets_are_not_standardised(runs):
    [logged] = runs.probed.trainer.test(runs.probed.model, runs.test, verbose=False)
    assert logged["test/calibrated_coverage_80"] == pytest.approx(0.8, abs=0.07)
    assert logged["test/crps"] == pytest.approx(runs.probed.logged["val/crps"].item(), rel=0.25)


def test_a_trained_model_gets_a_probe_afterwards(runs):
    model = runs.plain.model
    probe = runs.plain.probe.fit(model, runs.train, runs.val)
    assert_close(model.state_dict(), runs.probed.model.state_dict(), rtol=0, atol=0)
    assert_holds_in_real_units(probe.predict(model, runs.test), runs.test)


def test_chemprop_loads_the_checkpoint_and_the_probe_fits_it(runs):
    path = runs.probed.trainer.checkpoint_callback.best_model_path
    model = chemprop.models.MPNN.load_from_checkpoint(path)
    probe = DistributionProbe.load_from_checkpoint(path, weights_only=False)
    expected = runs.probed.probe.predict(runs.probed.model, runs.test)
    assert_close(probe.predict(model, runs.test).interval(0.9), expected.interval(0.9))
    assert b"lightning_coral" not in Path(path).read_bytes() + pickle.dumps(runs.probed.model)


def test_molecules_without_targets_are_predicted_and_served(runs):
    points = [chemprop.data.MoleculeDatapoint(point.mol) for point in runs.test.dataset.data[:10]]
    [batch] = loader = chemprop.data.build_dataloader(chemprop.data.MoleculeDataset(points), shuffle=False)
    model, probe = runs.probed.model, runs.probed.probe
    expected = probe.predict(model, runs.test)[:10].interval(0.9)
    assert_close(probe.predict(model, loader).interval(0.9), expected, rtol=1e-3, atol=0.01)
    assert_close(probe.wrap(model)(batch.bmg).interval(0.9), expected, rtol=1e-3, atol=0.01)


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    EXAMPLE.main(count=600, width=16, epochs=3)
    assert 80 <= int(re.search(r"hold (\d+)%", capsys.readouterr().out)[1]) <= 98
