"""`coral-train experiment=probe`, and `coral-predict` for its runs and for those with our loss."""

import json
import shutil

import numpy as np
import pytest
import torch
from csv_module import Predicting, rows
from processes import QUIET, metrics, run

from lightning_coral import DistributionProbe

X, Y = rows(1500, seed=3)


def train(folder, experiment, module, *settings, fails=False):
    names = [f"model._target_=csv_module.{module}", "data._target_=csv_module.Data", "target=y"]
    settings = [f"experiment={experiment}", *names, "trainer.max_epochs=3", f"hydra.run.dir={folder}", *settings]
    return run("coral-train", QUIET, *settings, cwd=folder.parent, fails=fails)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    train(root / "probe", "probe", "Predicting")
    train(root / "custom", "custom", "Ordinal")
    return root


@pytest.fixture
def predict(tmp_path):
    np.savetxt(tmp_path / "new=1.csv", X, delimiter=",")

    def predict(folder, *settings, fails=False):
        return run("coral-predict", f"run={folder}", "data.path=new=1.csv", *settings, cwd=tmp_path, fails=fails)

    return predict


def read(path):
    return np.genfromtxt(path, delimiter=",", names=True, deletechars="")


def share_inside(table, percent, y):
    return np.mean((table[f"lower_{percent}"] <= y.numpy()) & (y.numpy() <= table[f"upper_{percent}"]))


def test_a_probe_run_tests_and_saves_its_best_epoch(runs):
    assert metrics(runs / "probe")["test/calibrated_coverage_80"] == pytest.approx(0.8, abs=0.06)
    assert json.loads((runs / "probe/run.json").read_text())["checkpoint"] == "checkpoints/best.ckpt"

    path = runs / "probe/checkpoints/best.ckpt"
    served = DistributionProbe.load_from_checkpoint(path).wrap(Predicting.load_from_checkpoint(path))
    assert (served(X / 100).value - Y).abs().mean() < 0.3


@pytest.mark.parametrize("experiment", ["probe", "custom"])
def test_new_rows_get_intervals_that_hold(runs, predict, tmp_path, experiment):
    output = predict(runs / experiment, "confidences=[0.5,0.975]")
    assert "predictions.csv (1,500 rows)" in output and "Warning: Be aware" not in output

    table = read(tmp_path / "predictions.csv")
    assert table.dtype.names == ("row", "mean", "median", "lower_50", "upper_50", "lower_97.5", "upper_97.5")
    assert table["row"].tolist() == list(range(1500))
    assert max(np.abs(table[name] - Y.numpy()).mean() for name in ("mean", "median")) < 0.3
    assert share_inside(table, 50, Y) == pytest.approx(0.5, abs=0.08)
    assert share_inside(table, 97.5, Y) == pytest.approx(0.975, abs=0.025)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new=1.csv", "predictions.csv"]


def test_a_file_is_never_overwritten_and_a_moved_run_predicts_the_same(runs, predict, tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    assert "out-1.csv" in predict(runs / "probe", "output_path=out.csv")
    assert "out-2.csv" in predict(shutil.copytree(runs / "probe", tmp_path / "moved"), "output_path=out.csv")
    assert (tmp_path / "out.csv").read_text() == "mine"
    assert (tmp_path / "out-1.csv").read_text() == (tmp_path / "out-2.csv").read_text()


def test_several_targets_get_a_line_each_after_training_in_two_processes(predict, tmp_path):
    loss = "callbacks.probe.loss={_target_:lightning_coral.CrpsLoss,num_classes:32,bounds:[-9,null]}"
    train(tmp_path / "run", "probe", "Predicting", "+model.n_targets=2", "+data.n_targets=2", loss, "trainer=ddp_cpu")
    assert "test/crps" in metrics(tmp_path / "run")
    predict("run")
    table = read(tmp_path / "predictions.csv")
    assert [tuple(line)[:2] for line in table[:3]] == [(0, 0), (0, 1), (1, 0)]
    assert share_inside(table, 90, rows(1500, seed=3, n_targets=2)[1].flatten()) == pytest.approx(0.9, abs=0.04)


def test_a_module_with_a_loss_of_its_own_does_not_get_ours(tmp_path):
    assert "required positional argument: 'loss'" in train(tmp_path / "run", "probe", "WithOwnLoss", fails=True)


@pytest.mark.parametrize(
    ("experiment", "setting", "message"),
    [
        ("nowhere", "accelerator=cpu", "is no run's folder"),
        ("probe", "confidences=[90]", "must lie between 0 and 1"),
        ("probe", "data.file=new.csv", "has no argument 'file'"),
        ("probe", "data._target_=csv_module.WithoutNewRows", "WithoutNewRows has no `predict_dataloader`"),
        ("custom", "model._target_=csv_module.Undecoded", "Undecoded predicts a Tensor, not a distribution"),
    ],
)
def test_a_mistake_gets_a_short_message_and_no_file(runs, predict, tmp_path, experiment, setting, message):
    output = predict(runs / experiment, setting, fails=True)
    assert message in output and "Traceback" not in output
    assert not (tmp_path / "predictions.csv").exists()


def test_a_replaced_checkpoint_is_used_only_when_it_is_named(runs, predict, tmp_path):
    path = shutil.copytree(runs / "custom", tmp_path / "run") / "checkpoints/best.ckpt"
    torch.save(torch.load(path, weights_only=True) | {"note": "edited"}, path)
    assert "has been replaced" in predict("run", fails=True)
    assert "1,500 rows" in predict("run", f"ckpt_path={path}")
