"""A run that gets `kill -9` and is resumed ends as the unbroken run does."""

import json
import shutil
import signal
from functools import cache
from pathlib import Path

import pytest
import torch
from noisy_module import NOISY_MODULE
from processes import BIN, QUIET, leaderboard, metrics, run, running
from small_scenes import SMALL, write_shapes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_module import TINY_MODULE


def callback(name, kind, arguments):
    return f"+callbacks.{name}={{_target_:lightning.pytorch.callbacks.{kind},{arguments}}}"


MONITOR = "monitor:val/jedi,mode:max"
BEST = [callback("best", "ModelCheckpoint", f"{MONITOR},save_last:true")]
LAST = callback("last", "ModelCheckpoint", "filename:last,enable_version_counter:false")
BOTH = [LAST, callback("best", "ModelCheckpoint", MONITOR)]
STOPPING = [*BOTH, callback("stop", "EarlyStopping", f"{MONITOR},patience:2")]
FORKED = ["trainer=ddp_cpu", "trainer.strategy=ddp_fork"]


def train(folder, *settings, cwd, kill=None):
    arguments = [*NOISY_MODULE, *settings, f"hydra.run.dir={folder}"]
    with running(BIN / "coral-train", *arguments, cwd=cwd, KILL=str(kill)) as process:
        output = process.stdout.read()
        process.join()
    assert process.exitcode == (0 if kill is None else -signal.SIGKILL), output
    return output


def last(folder):
    return f"ckpt_path={folder}/checkpoints/last.ckpt"


def outcome(folder):
    """All that a finished run is judged by."""
    files = [folder / "metrics.json", *folder.glob("checkpoint_metrics.json"), *folder.glob("jedi_cells/*")]
    found = {path.name: json.loads(path.read_text()) for path in files}
    checkpoint = torch.load(folder / json.loads((folder / "run.json").read_text())["checkpoint"], weights_only=True)
    found["weights"] = {name: value.item() for name, value in checkpoint["state_dict"].items()}
    return found | {"objective": EventAccumulator(str(folder)).Reload().Scalars("objective")[-1].value}


def board(folder):
    run("coral-compare", f"runs={folder}", cwd=folder)
    return {name: row | {"checkpoint": "", "folders": ""} for name, row in leaderboard(folder).items()}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    @cache
    def result(*settings):
        cwd = tmp_path_factory.mktemp("unbroken")
        train("run", *settings, cwd=cwd)
        return outcome(cwd / "run")

    return result


@pytest.mark.parametrize(
    ("settings", "kills", "folders"),
    [
        (BEST, [4], "aa"),
        (BEST, [3, 4], "abc"),
        (BOTH, [3, 4], "aaa"),
        (BOTH, [3, 4], "aba"),
        (BOTH, ["test"], "ab"),
        ([*BOTH, "+model.best=4"], [2], "ab"),
        ([LAST], ["test"], "ab"),
        ([*BOTH, "+callbacks.best.save_weights_only=true"], [3], "ab"),
        ([*BOTH, "hydra.job.chdir=true"], [3], "ab"),
        (STOPPING, [3], "ab"),
        (STOPPING, ["test"], "aa"),
        ([*BOTH, "+trainer.check_val_every_n_epoch=2"], [2], "ab"),
        ([*BOTH, "+trainer.max_steps=20"], [3], "ab"),
        ([*BOTH, *FORKED], [3, 4], "aab"),
        ([*BEST, "trainer=ddp_cpu", "trainer.strategy=ddp", "+model.best=3"], [2], "ab"),
    ],
)
def test_a_killed_run_ends_as_the_unbroken_one(settings, kills, folders, unbroken, tmp_path):
    start = []
    for folder, kill in zip(folders, [*kills, None], strict=True):
        output = train(folder, *settings, *start, cwd=tmp_path, kill=kill)
        start = [last(folder)]
    assert outcome(tmp_path / folder) == unbroken(*settings)
    assert "dirpath has changed" not in output and "was trained with" not in output


@pytest.mark.parametrize(("folder", "name"), [("a", "null"), ("b", "best")])
def test_a_best_epoch_between_the_checkpoint_and_the_kill_counts(folder, name, unbroken, tmp_path):
    """The checkpoint is from step 12, just before epoch 2 is validated. Lightning would skip that validation."""
    settings = [*BOTH, "+callbacks.last.every_n_train_steps=12", f"+callbacks.best.filename={name}", "+model.best=2"]
    train("a", *settings, cwd=tmp_path, kill=3)
    assert "is gone" not in train(folder, *settings, last("a"), cwd=tmp_path)
    found, expected = outcome(tmp_path / folder), unbroken(*BOTH, "+model.best=2")
    assert all(found[name] == expected[name] for name in ("objective", "val_jedi.json", "test_jedi.json", "weights"))


def test_the_best_epoch_is_what_counts(unbroken):
    found = unbroken(*BOTH)
    assert found["metrics.json"]["val/jedi"] < 0.7 < 0.9 < found["objective"] and found["weights"]["handicap"] == 0


def test_a_resumed_seed_joins_the_others(tmp_path):
    """It had been given fewer epochs, its folder was moved, and it is resumed without the learning rate."""
    sweep = ["-m", *NOISY_MODULE, *BOTH, "+model.lr=0.05,0.2", "seed=0,1", "hydra.sweep.dir=whole"]
    run("coral-train", *sweep, cwd=tmp_path)
    shutil.copytree(tmp_path / "whole", broken := tmp_path / "broken", ignore=shutil.ignore_patterns("3"))
    train("elsewhere", *BOTH, "+model.lr=0.2", "seed=1", "trainer.max_epochs=5", cwd=tmp_path, kill=4)
    (tmp_path / "elsewhere").rename(broken / "3")
    train("4", *BOTH, "seed=1", last("3"), cwd=broken)
    train("4", *BOTH, "seed=1", last("4"), cwd=broken)  # as a job that is queued once too often
    rows = board(broken)
    assert rows == board(tmp_path / "whole") and [row["seeds"] for row in rows.values()] == ["2", "2"]


def test_the_view_scorer_resumes_from_elsewhere_without_its_data_settings(tmp_path):
    write_shapes(tmp_path / "meshes", 4)
    (tmp_path / "killer.py").write_text(
        "import os, lightning\n"
        "class Kill(lightning.Callback):\n"
        "    def on_train_batch_start(self, trainer, *_):\n"
        "        if os.environ['KILL'] == str(trainer.current_epoch): os.killpg(0, 9)"
    )
    common = ["ordinal=mixture", "trainer.max_epochs=3", "+callbacks.kill._target_=killer.Kill", QUIET]
    first = [*common, *SMALL, "data.meshes=meshes", "data.train_states=12"]
    run("coral-train", *first, "hydra.run.dir=runs/0", cwd=tmp_path, KILL="")
    with running(BIN / "coral-train", *first, "hydra.run.dir=runs/1", cwd=tmp_path, KILL="2") as process:
        process.stdout.read()
    assert not (tmp_path / "runs/1/metrics.json").exists()
    shutil.copy(tmp_path / "killer.py", runs := tmp_path / "runs")
    run("coral-train", *common, last("1"), "hydra.run.dir=2", "data.cache_dir=../.label-cache", cwd=runs, KILL="")
    assert metrics(runs / "2") == metrics(runs / "0") and list(board(runs)) == ["same settings"]


def test_other_seeds_from_one_checkpoint_are_new_runs(tmp_path):
    train("base", *BOTH, "trainer.max_epochs=3", cwd=tmp_path)
    sweep = ["-m", *NOISY_MODULE, *BOTH, "ckpt_path=null,base/checkpoints/last.ckpt", "seed=0,1", "hydra.sweep.dir=s"]
    assert "was trained with seed=0. This is a new run" in run("coral-train", *sweep, cwd=tmp_path)
    assert outcome(tmp_path / "s/3")["weights"]["handicap"] == pytest.approx(0.8)
    assert [row["seeds"] for row in board(tmp_path / "s").values()] == ["2", "2"]


def test_another_model_setting_makes_a_new_run(tmp_path):
    train("a", *BOTH, "+model.best=1", "trainer.max_epochs=3", cwd=tmp_path)
    assert "with model.best=1. This is a new run" in train("b", *BOTH, "+model.best=0", last("a"), cwd=tmp_path)
    assert outcome(tmp_path / "b")["weights"]["handicap"] == pytest.approx(1.2)


def test_more_patience_lets_a_stopped_run_go_on(unbroken, tmp_path):
    train("a", *STOPPING, cwd=tmp_path)
    train("b", *STOPPING, "callbacks.stop.patience=9", last("a"), cwd=tmp_path)
    assert outcome(tmp_path / "a") != outcome(tmp_path / "b") == unbroken(*BOTH)


def test_a_best_checkpoint_that_is_cut_off_is_named_and_not_scored(tmp_path):
    train("a", *BOTH, cwd=tmp_path, kill=4)
    [best] = tmp_path.glob("a/checkpoints/epoch=1*")
    best.write_bytes(best.read_bytes()[:1000])
    assert f"{best}, is gone, replaced or damaged" in train("a", *BOTH, last("a"), cwd=tmp_path)
    found = outcome(tmp_path / "a")
    assert found["weights"]["handicap"] == pytest.approx(1.2)
    assert found["objective"] == pytest.approx(found["metrics.json"]["test/jedi"])


def test_a_checkpoint_without_scores_gets_those_of_its_best_epoch(unbroken, tmp_path):
    """As an earlier release wrote it."""
    train("a", *BOTH, cwd=tmp_path, kill=4)
    for path in tmp_path.glob("a/checkpoints/*"):
        stored = torch.load(path, weights_only=True)
        torch.save({key: value for key, value in stored.items() if not key.startswith("coral_train")}, path)
    train("b", *BOTH, last("a"), cwd=tmp_path)
    found, expected = outcome(tmp_path / "b"), unbroken(*BOTH)
    assert all(found[name] == expected[name] for name in ("objective", "val_jedi.json", "test_jedi.json", "weights"))
    assert list(board(tmp_path)) == ["same settings"]


def test_a_run_of_326ba75_that_is_resumed_joins_its_seeds(tmp_path):
    sweep = shutil.copytree(Path(__file__).parents[1] / "released/326ba75/sweep", tmp_path / "sweep")
    before, score = board(sweep), metrics(sweep / "1")["val/jedi"]
    (sweep / "1/metrics.json").unlink()
    start = "ckpt_path=1/checkpoints/epoch=1-step=2.ckpt"
    run("coral-train", *TINY_MODULE, "+model.lr=0.05", "seed=1", start, "hydra.run.dir=resumed", cwd=sweep)
    assert metrics(sweep / "resumed")["val/jedi"] == score and board(sweep) == before

    record = json.loads((path := sweep / "resumed/run.json").read_text())  # as if that release had resumed it
    path.write_text(json.dumps({key: record[key] for key in ("settings", "overrides", "checkpoint")}))
    assert board(sweep) == before
