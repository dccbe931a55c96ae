"""Today's commands take the checkpoints and the run folders that the releases wrote."""

import csv

import pytest
import torch
from processes import QUIET, metrics, run
from released import my, recipes, recipes_326ba75
from released.documented import logged_names
from released.recipes import ranking
from torch.testing import assert_close

from lightning_coral.nbv import ViewPlanner


def test_the_commands_take_a_view_scorer(samples, expected):
    settings = ["ckpt_path=scorer.ckpt", "data.meshes=meshes", "data.cache_dir=labels", QUIET]
    run("coral-eval", *settings, "hydra.run.dir=eval", cwd=samples)
    stored, found = expected["scorer"]["metrics"], metrics(samples / "eval")
    if samples.name == "326ba75":  # it logged the CRPS about 5% too high
        stored = stored | {"test/crps": stored["test/crps"] * 0.95}
    assert {name: found[name] for name in stored} == pytest.approx(stored, abs=2e-3)
    for path in samples.glob("documented/logged_by_eval.txt"):
        assert set(path.read_text().split()) <= set(logged_names(samples / "eval"))

    sizes = [f"model.{name}={value}" for name, value in recipes.SCORER.items()]
    run("coral-train", *settings, *sizes, "trainer.max_epochs=6", "hydra.run.dir=run", cwd=samples)
    planner = ViewPlanner.load(samples / "run/checkpoints/last.ckpt")
    assert_close(ranking(planner, samples), expected["scorer"]["resumed"], rtol=0, atol=1e-3)


@pytest.mark.parametrize("samples", ["326ba75", "a392d76"], indirect=True)
def test_run_folders_give_the_same_leaderboard(samples, expected):
    def figures(text):
        rows = csv.DictReader(text.splitlines())
        return {(row["run"], name): float(row[name]) for row in rows for name in ("jedi", "lower", "upper")}

    assert len(figures(expected["leaderboard"])) == 6
    assert figures(recipes_326ba75.leaderboard(samples)) == pytest.approx(figures(expected["leaderboard"]))
    assert (samples / "board/winner.ckpt").read_bytes() in [
        path.read_bytes() for path in samples.glob("sweep/**/*.ckpt")
    ]


@pytest.mark.parametrize("name", my.RUNS)
@pytest.mark.parametrize("samples", ["a392d76"], indirect=True)
def test_the_run_of_a_users_module_resumes(name, samples, expected):
    settings = ["trainer.max_epochs=6", f"ckpt_path='{expected[name]['checkpoint']}'", "hydra.run.dir=resumed"]
    run("coral-train", *my.RUNS[name], *settings, cwd=samples)
    found = metrics(samples / "resumed")
    for value in ("train/ordinal_loss", "val/value_mae", "val/spearman"):
        assert found[value] == pytest.approx(expected[name]["resumed"][value], abs=2e-3)


@pytest.mark.parametrize("samples", ["a392d76"], indirect=True)
def test_stored_metrics_go_on_counting(samples, expected):
    stored = my.persistent_metrics()
    stored.load_state_dict(torch.load(samples / "metrics.pt", weights_only=True))
    assert my.update_metrics(stored, 1) == pytest.approx(expected["metrics"])


@pytest.mark.parametrize("place", ["", ".hydra"])
@pytest.mark.parametrize(
    ("samples", "name"),
    [("326ba75", "sweep/0"), ("a392d76", "runs/plain"), ("a392d76", "runs/recommended")],
    indirect=["samples"],
)
def test_a_run_resumes_from_its_stored_config(name, place, samples):
    folder = samples / name
    checkpoint = max(folder.glob("checkpoints/*.ckpt"))
    stored = ["--config-path", folder / place, "--config-name", "config", f"ckpt_path='{checkpoint}'"]
    output = run("coral-train", *stored, "trainer.max_epochs=5", "hydra.run.dir=resumed", cwd=samples)
    assert "new run" not in output
    assert set(metrics(folder)) <= set(metrics(samples / "resumed"))
    written = [torch.load(path, weights_only=True)["epoch"] for path in samples.glob("resumed/checkpoints/*")]
    assert max(written) == 4


@pytest.mark.parametrize("samples", ["06335a0"], indirect=True)
def test_the_view_scorer_resumes_from_the_first_releases_config(samples, expected):
    stored = ["--config-path", samples, "--config-name", "config", "ckpt_path=scorer.ckpt"]
    run("coral-train", *stored, "trainer.max_epochs=6", QUIET, "hydra.run.dir=run", cwd=samples)
    assert {"test/rri_farthest", "test/rri_coverage"} <= set(metrics(samples / "run"))
    planner = ViewPlanner.load(samples / "run/checkpoints/last.ckpt")
    assert_close(ranking(planner, samples), expected["scorer"]["resumed"], rtol=0, atol=1e-3)
