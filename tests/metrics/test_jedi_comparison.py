"""JEDI's cells, its built-in and two-sided specs, and the comparison of models, against rpx-benchmark and SciPy."""

import math

import numpy as np
import pytest
from lightning import LightningModule, Trainer
from rpx_benchmark import jedi as rpx
from scipy import stats
from torch.utils.data import DataLoader

from lightning_coral import (
    JEDI,
    JEDICells,
    JediMonitor,
    MetricError,
    MetricSpec,
    compare_jedi,
    compute_jedi,
    get_spec,
    register_spec,
)
from lightning_coral.metrics import specs


def cells(accuracy, scene=None, phase=None, **settings):
    metric = JEDI(**settings)
    metric.update(accuracy if isinstance(accuracy, dict) else {"accuracy": accuracy}, scene, phase)
    return metric.cells()


def test_cells_are_rpxs_and_survive_their_file(tmp_path):
    rng = np.random.default_rng(0)
    rows = {"absrel": rng.uniform(0, 0.7, 60), "delta1": rng.uniform(0, 1, 60)}
    scene, phase = rng.choice(["=a", "b", "é"], 60), rng.integers(2, size=60)
    cells(rows, scene, phase, epsilon=0.3).save(tmp_path / "cells.json")
    found = JEDICells.load(tmp_path / "cells.json")
    assert len(found) == 6 and found.specs["absrel"] == get_spec("absrel")
    for index, cell in enumerate(zip(found.scene, found.phase, strict=True)):
        means = {name: column[(scene == cell[0]) & (phase == cell[1])].mean() for name, column in rows.items()}
        expected = rpx.compute_jedi(means, epsilon=0.3)
        assert {name: column[index] for name, column in found.values.items()} == pytest.approx(means)
        assert {name: part[index] for name, part in found.desirabilities.items()} == pytest.approx(expected.individual)
        assert found.score[index] == pytest.approx(expected.score)
    for damaged in ('{"format_version": 1, "sc', '{"format_version": 2}', "[]"):
        (tmp_path / "cells.json").write_text(damaged)
        with pytest.raises(MetricError, match="Cannot read JEDI cells"):
            JEDICells.load(tmp_path / "cells.json")


def test_a_target_between_two_bad_values():
    spec = {"inside": {"direction": "target", "best": 0.8, "worst": [0.4, 1]}}
    results = [compute_jedi({"inside": value}, specs=spec) for value in (0.2, 0.4, 0.7, 0.8, 0.9, 1.0)]
    assert [result.score for result in results] == pytest.approx([0, 0, 0.75, 1, 0.5, 0])
    assert [bool(result.out_of_bounds) for result in results] == [True, *[False] * 5]
    assert cells({"inside": [1, 1, 1, 1, 0]}, "a", specs=spec).score == pytest.approx([1])  # averaged, and then rated


@pytest.mark.parametrize(
    ("direction", "worst"), [("target", 0), ("target", (1, 0)), ("target", (0, 0.5)), ("higher", (0, 1))]
)
def test_bounds_must_fit_their_direction(direction, worst):
    with pytest.raises(MetricError, match="Give finite bounds"):
        MetricSpec("x", direction, 0.8, worst)


def test_a_jedi_monitor_takes_names_with_built_in_specs():
    class Logs(LightningModule):
        def validation_step(self, batch):
            self.log_dict({"val/spearman": 0.5, "val/coverage_80": 0.9}, batch_size=1)

    monitor = JediMonitor(["val/spearman", "val/coverage_80"])
    [logged] = Trainer(callbacks=[monitor], logger=False, devices=1).validate(Logs(), DataLoader([0]), verbose=False)
    assert logged["val/jedi"] == pytest.approx(0.5) == monitor.cells["val/jedi"].score.item()


def test_our_own_values_have_specs_that_a_program_may_replace(monkeypatch):
    values = {"val/spearman": 0.9, "test/age/kappa/dataloader_idx_1": 0.8, "coverage_80": 0.9}
    assert list(compute_jedi(values).individual.values()) == pytest.approx([0.9, 0.8, 0.5])
    with pytest.raises(MetricError, match="No spec"):
        get_spec("val/rmse")  # RPX's bounds are for depths in metres
    monkeypatch.setattr(specs, "_REGISTRY", {})
    register_spec(MetricSpec("accuracy", "higher", 100, 0))
    assert compute_jedi({"accuracy": 50}).score == 0.5


@pytest.mark.parametrize("n_scenes", [5, 40, 5000])
def test_intervals_over_scenes_are_students(n_scenes):
    """Each scene has three equal phases, which must count as one."""
    rng = np.random.default_rng(0)
    old = rng.normal(0.5, 0.08, n_scenes)
    new = old + rng.normal(0.1, 0.01, n_scenes)
    scene, phase, order = np.arange(3 * n_scenes) // 3, np.arange(3 * n_scenes) % 3, rng.permutation(3 * n_scenes)
    shuffled = cells(new[scene[order]], scene[order], phase[order])
    first, second = compare_jedi({"old": cells(old[scene], scene, phase), "new": shuffled})
    assert (first.name, first.jedi, second.jedi) == ("new", pytest.approx(new.mean()), pytest.approx(old.mean()))
    for found, test in ((second, stats.ttest_1samp(old, 0)), (first.leads["old"], stats.ttest_rel(new, old))):
        lower, upper = test.confidence_interval()
        assert (found.lower, found.upper) == pytest.approx((lower, upper), abs=0.07 * (upper - lower))
    assert second.leads["new"].upper == pytest.approx(-first.leads["old"].lower)


def test_without_scenes_the_interval_is_over_seeds_or_missing():
    seeds = [0.50, 0.53, 0.55, 0.51]
    pooled, single = compare_jedi({"pooled": [cells([score]) for score in seeds], "single": cells([0.3])})
    assert (pooled.lower, pooled.upper) == pytest.approx(stats.ttest_1samp(seeds, 0).confidence_interval(), abs=0.003)
    assert math.isnan(single.lower) and math.isnan(pooled.leads["single"].lower)


@pytest.mark.parametrize("n_seeds", [1, 3])
def test_intervals_cover_the_truth_and_equal_models_rarely_differ(n_seeds):
    rng, trials, covered, separated = np.random.default_rng(0), 300, 0, 0
    for _ in range(trials):
        scenes = 0.1 + 0.8 * rng.beta(4, 2, 8)
        luck = rng.normal(0, 0.02 * (n_seeds > 1), (2, n_seeds, 1)) + rng.normal(0, 0.02, (2, n_seeds, 8))
        models = {name: [cells(scenes + run) for run in runs] for name, runs in zip("ab", luck, strict=True)}
        standings = {model.name: model for model in compare_jedi(models, confidence=0.9, resamples=300)}
        covered += standings["a"].lower < 0.1 + 0.8 * 4 / 6 < standings["a"].upper
        separated += not standings["a"].leads["b"].lower < 0 < standings["a"].leads["b"].upper
    assert 0.85 < covered / trials < 0.96 and separated / trials < 0.14


def test_the_worst_phase_and_the_bottleneck():
    rows = {"kappa": [0.5, 0.9], "accuracy": [0.4, 0.6], "spearman": [0.0, 0.0]}
    for weights, bottleneck in (
        ({"spearman": 0}, "accuracy"),
        ({"spearman": 0, "kappa": 5}, "kappa"),
        ({}, "spearman"),
    ):
        [model] = compare_jedi({"a": cells(rows, "room", ["late", "early"], weights=weights)})
        assert model.bottleneck == bottleneck and model.desirabilities["kappa"] == pytest.approx(0.7)
        assert model.worst_phase == model.per_phase["late"] and list(model.per_phase) == ["late", "early"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"scene": ["a", "c"]}, "other scenes"),
        ({"phase": "late"}, "other scenes or phases"),
        ({"scene": None}, "other rows"),
        ({"epsilon": 0.01}, "epsilon 0.01 instead of 0.0"),
        ({"weights": {"kappa": 2}}, "weights"),
        ({"specs": {"kappa": {"direction": "higher", "best": 1, "worst": -1}}}, "specs"),
    ],
)
def test_models_that_were_scored_differently_are_refused(change, words):
    rows, same = {"accuracy": [0.5, 0.6], "kappa": [0.2, 0.3]}, {"scene": ["a", "b"]}
    with pytest.raises(MetricError, match=f"'new' cannot be ranked with 'old'.*{words}"):
        compare_jedi({"old": cells(rows, **same), "new": cells(rows, **same | change)})
