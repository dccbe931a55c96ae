"""What users stored with a release opens, resumes and predicts the same in every later one."""

import json

import pytest
import torch
from lightning.fabric.utilities.load import _lazy_load
from processes import QUIET, metrics, run
from released import recipes
from released.interface import logged_names
from released.recipes import K, Regressor, batches, predictions, ranking, train
from torch.testing import assert_close

from lightning_coral import RriOrdinalBinner
from lightning_coral.nbv import ViewPlanner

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


def test_a_label_cache_is_used_as_it_is(samples, expected):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in (samples / "labels").iterdir()}

    before, data = stamps(), recipes.scene_data(samples)
    data.prepare_data()
    assert_close(torch.cat(list(data.train_targets())), expected["scorer"]["targets"], **ROUNDING)
    assert stamps() == before


def test_a_view_scorer_ranks_and_resumes(samples, expected):
    planners = {
        "stored": ViewPlanner.load(samples / "scorer.ckpt"),
        "resumed": ViewPlanner(recipes.resumed_scorer(samples)),
    }
    for name, planner in planners.items():
        assert_close(ranking(planner, samples), expected["scorer"][name], rtol=0, atol=1e-3)


def test_the_commands_take_a_view_scorer_and_log_the_released_names(samples, expected, pinned):
    settings = ["ckpt_path=scorer.ckpt", "data.meshes=meshes", "data.cache_dir=labels", QUIET]
    run("coral-eval", *settings, "hydra.run.dir=eval", cwd=samples)
    stored, found = expected["scorer"]["metrics"], metrics(samples / "eval")
    if "test/crps" in stored:  # 326ba75 logged it about 5% too high
        stored = stored | {"test/crps": stored["test/crps"] * 0.95}
    assert {name: found[name] for name in stored} == pytest.approx(stored, abs=2e-3)
    assert set(pinned["logged_names"]["eval"]) <= set(logged_names(samples / "eval"))

    sizes = [f"model.{name}={value}" for name, value in recipes.SCORER.items()]
    run("coral-train", *settings, *sizes, "trainer.max_epochs=6", "hydra.run.dir=run", cwd=samples)
    planner = ViewPlanner.load(samples / "run/checkpoints/last.ckpt")
    assert_close(ranking(planner, samples), expected["scorer"]["resumed"], rtol=0, atol=1e-3)
