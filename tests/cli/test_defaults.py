"""A command that names only the module, the data and the target gets a calibrated model from its best epoch."""

import json
import signal

import pytest
import torch
from hydra import compose, initialize_config_module
from hydra.utils import instantiate
from overfitting_module import Data, Model
from processes import BIN, QUIET, metrics, run, running
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lightning_coral import CrpsLoss
from lightning_coral.cli import sweeps

COMMAND = ["coral-train", "experiment=custom", "data._target_=overfitting_module.Data", "target=y", QUIET]
LONG = ["ordinal=mixture", "trainer.max_epochs=30"]


def arguments(module, folder, *settings):
    return [*COMMAND, f"model._target_=overfitting_module.{module}", f"hydra.run.dir={folder}", *settings]


def train(module, folder, *settings, fails=False):
    return run(*arguments(module, folder, *settings), cwd=folder.parent, fails=fails)


def history(folder, name):
    return [event.value for event in EventAccumulator(str(folder)).Reload().Scalars(name)]


def best_values(folder):
    return json.loads((folder / "checkpoint_metrics.json").read_text())


def checkpoints(folder):
    return sorted(path.name for path in folder.glob("checkpoints/*"))


@pytest.fixture(scope="module")
def overfitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overfitted") / "run"
    train("Model", folder, *LONG)
    return folder


def test_the_best_epoch_of_a_model_that_overfits_is_kept_and_tested(overfitted):
    crps = history(overfitted, "val/crps")
    assert min(crps) < 0.85 * crps[-1]
    assert best_values(overfitted)["val/crps"] == pytest.approx(min(crps))
    assert metrics(overfitted)["test/crps"] == pytest.approx(min(crps), rel=0.1)
    assert checkpoints(overfitted) == ["best.ckpt", "last.ckpt"]
    assert json.loads((overfitted / "run.json").read_text())["checkpoint"] == "checkpoints/best.ckpt"


@pytest.mark.parametrize("name", ["best.ckpt", "last.ckpt"])
def test_a_checkpoint_fits_the_head_of_make_head_and_its_intervals_hold(overfitted, name):
    loss = CrpsLoss()
    model = Model.load_from_checkpoint(overfitted / "checkpoints" / name, head=loss.make_head, loss=loss)
    [batch] = Data().test_dataloader()
    lower, upper = model.loss.decode(model.net(batch["x"]).detach()).interval(0.9)
    is_inside = (lower <= batch["y"]) & (batch["y"] <= upper)
    assert is_inside.float().mean().item() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("name", ["mixture", "coral", "corn"])
def test_an_ordinal_option_builds_the_head_of_make_head(name):
    with initialize_config_module("lightning_coral.conf", version_base="1.3"):
        ordinal = instantiate(compose("train", [f"ordinal={name}"]).ordinal, _convert_="all")
    loss = ordinal["loss"]
    loss.fit_binner(torch.linspace(0, 3, 200).exp())
    outputs = []
    for build in (ordinal["head"], loss.make_head):
        torch.manual_seed(0)
        head = build(4)
        if hasattr(head, "init_from_binner"):
            torch.manual_seed(0)
            head.init_from_binner(loss.binner)
        outputs.append((type(head), head(torch.eye(4)).shape if name == "corn" else head(torch.eye(4)).tolist()))
    assert outputs[0] == outputs[1]


def test_a_killed_run_resumes_from_last_and_keeps_its_best_epoch(overfitted, tmp_path):
    command, *settings = arguments("Model", "run", *LONG)
    with running(BIN / command, *settings, cwd=tmp_path, KILL="25") as process:
        process.stdout.read()
        process.join()
    assert process.exitcode == -signal.SIGKILL
    train("Model", tmp_path / "run", *LONG, "ckpt_path=run/checkpoints/last.ckpt")
    assert metrics(tmp_path / "run") == metrics(overfitted)
    assert checkpoints(tmp_path / "run") == ["best.ckpt", "last.ckpt"]


def test_a_run_that_diverges_after_its_best_epoch_tests_that_epoch(tmp_path):
    train("Model", tmp_path / "run", "+model.diverge_in=2", "trainer.max_epochs=4")
    assert metrics(tmp_path / "run")["test/crps"] == pytest.approx(best_values(tmp_path / "run")["val/crps"], rel=0.1)


def test_a_module_with_its_own_losses_and_two_loaders_is_judged_by_all(tmp_path):
    second = "+callbacks.second={_target_:lightning_coral.BinnerWarmup,target:price,loss:price_loss}"
    train("TwoTargets", tmp_path / "run", "ordinal=mixture", "callbacks.warmup.loss=y_loss", second)
    best = best_values(tmp_path / "run")
    parts = torch.tensor([value for name, value in best.items() if "_loss/crps/dataloader" in name])
    assert len(parts) == 4
    assert best["val/crps"] == pytest.approx(parts.prod().item() ** 0.25, rel=1e-4)
    assert best["val/price_loss/crps/dataloader_idx_0"] > 100 * best["val/y_loss/crps/dataloader_idx_0"]


@pytest.mark.parametrize("setting", ["keep_best=false", "+trainer.limit_val_batches=0", "callbacks.monitor=null"])
def test_the_last_epoch_counts_where_there_is_no_best(setting, tmp_path):
    train("Model", tmp_path / "run", "trainer.max_epochs=1", setting)
    assert checkpoints(tmp_path / "run") == ["epoch=0-step=4.ckpt"]


def test_a_validation_without_the_loss_is_refused(tmp_path):
    output = train("Unscored", tmp_path / "run", "callbacks=ordinal", fails=True)
    assert "keep_best=false" in output
    assert "Traceback" not in output


def test_a_checkpoint_is_refused_by_another_ordinal_option(overfitted, tmp_path):
    output = train(
        "Model", tmp_path / "run", "ordinal=corn", f"ckpt_path={overfitted}/checkpoints/last.ckpt", fails=True
    )
    assert "was trained with ordinal=mixture" in output


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [("val/jedi", "higher", "lower"), ("val/spearman", "higher", "lower"), ("val/age/crps", "lower", "higher")],
)
def test_a_search_for_the_worst_model_is_refused(name, right, wrong, monkeypatch):
    monkeypatch.setattr(sweeps, "sweep_direction", lambda: right)
    sweeps.check_objective(name)
    monkeypatch.setattr(sweeps, "sweep_direction", lambda: wrong)
    sweeps.check_objective("val/jedi_n_out_of_bounds")
    with pytest.raises(ValueError, match=f"{right} is better"):
        sweeps.check_objective(name)
