"""`objective=` with Hydra's real Optuna sweeper."""

import pytest
from omegaconf import OmegaConf
from processes import QUIET, metrics, run
from small_scenes import SMALL
from tiny_module import TINY_MODULE

OPTUNA = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=0", "hydra.sweep.dir=sweep"]
MAXIMISE = ["objective=val/jedi", "hydra.sweeper.direction=maximize"]


def assert_the_best_run_is_found(sweep, key):
    scores = {path.parent: metrics(path.parent)["val/jedi"] for path in sweep.glob("*/metrics.json")}
    best, found = max(scores, key=scores.get), OmegaConf.load(sweep / "optimization_results.yaml")
    assert len(set(scores.values())) > 1 and found.best_value == scores[best]
    assert found.best_params[key] == pytest.approx(
        OmegaConf.select(OmegaConf.load(best / "config.yaml"), key.lstrip("+"))
    )


def test_it_tunes_the_view_scorer(tmp_path):
    small = [*SMALL, "data.generated=4", "data.train_states=8", "trainer.max_epochs=1", QUIET]
    search = ["model.lr=tag(log,interval(1e-4,1e-1))", "hydra.sweeper.n_trials=3"]
    run("coral-train", *OPTUNA, *MAXIMISE, *small, *search, cwd=tmp_path)
    assert_the_best_run_is_found(tmp_path / "sweep", "model.lr")


def test_it_tunes_a_users_module_past_failed_trials(tmp_path):
    search = ["+model.lr=choice(0.01,0.3,1e30)", "hydra.sweeper.n_trials=12"]
    output = run("coral-train", *OPTUNA, *MAXIMISE, *TINY_MODULE, *search, cwd=tmp_path, fails=True)
    assert "of 12 jobs failed" in output
    assert_the_best_run_is_found(tmp_path / "sweep", "+model.lr")


def test_a_forgotten_objective_or_direction_is_pointed_out(tmp_path):
    settings = [*OPTUNA, *TINY_MODULE, "+model.lr=interval(0.1,0.2)", "hydra.sweeper.n_trials=1"]
    assert "direction=maximize" in run("coral-train", *settings, "objective=val/jedi", cwd=tmp_path, fails=True)
    first = (tmp_path / "sweep/optimization_results.yaml").read_text()
    run("coral-train", *settings, *MAXIMISE, cwd=tmp_path)
    assert (tmp_path / "sweep/earlier-1/optimization_results.yaml").read_text() == first
    assert "such as objective=val/jedi" in run("coral-train", *settings, "hydra.sweep.dir=x", cwd=tmp_path, fails=True)


def test_a_trial_that_fails_in_another_process_fails_the_command(tmp_path):
    """The other process also composes the trial's config, here from a file with a byte-order mark."""
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text("# @package _global_\ndefaults: [custom]", "utf-8-sig")
    settings = ["--config-dir=conf", *OPTUNA, *MAXIMISE, "experiment=mine", *TINY_MODULE[1:], "+model.lr=0.1,1e30"]
    settings += ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweeper.n_trials=4"]
    output = run("coral-train", *settings, cwd=tmp_path, fails=True, fresh=True)  # a fork would wait for idle workers
    failed = [path.parent.name for path in tmp_path.glob("sweep/*/run.json") if "1e+30" in path.read_text()]
    assert failed and all(f"Job {number}: " in output for number in failed)
    assert list(tmp_path.glob("sweep/*/metrics.json"))
