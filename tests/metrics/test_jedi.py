"""JEDI, against rpx-benchmark."""

import pickle
from collections import defaultdict
from dataclasses import astuple, replace
from importlib.resources import files

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from rpx_benchmark import jedi as rpx
from scipy.stats import gmean
from torch.testing import assert_close

from lightning_coral import (
    JEDI,
    MetricError,
    MetricSpec,
    aggregate_jedi,
    compute_jedi,
    get_spec,
    has_spec,
    register_spec,
)
from lightning_coral.metrics import specs

NAMES = ("absrel", "rmse", "delta1")
MAE = {"mae": {"direction": "lower", "best": 0, "worst": 3}}


@pytest.fixture
def columns():
    """Sixty rows, some of them beyond either bound."""
    rng = np.random.default_rng(0)
    return {s.name: s.worst + (s.best - s.worst) * rng.uniform(-0.1, 1.1, 60) for s in map(get_spec, NAMES)}


def mean_row(columns, rows):
    return {name: column[rows].mean() for name, column in columns.items()}


def assert_same(ours, theirs):
    assert_close(ours.to_dict(), theirs.to_dict(), rtol=1e-12, atol=0)


def test_the_built_in_bounds_are_rpxs():
    lines = files("lightning_coral.metrics").joinpath("jedi_bounds.csv").read_text().splitlines()[1:]
    assert len(lines) == 50
    for name in (line.split(",")[0] for line in lines):
        theirs = rpx.get_spec(name)
        assert astuple(get_spec(name))[:5] == (name, theirs.direction, theirs.best, theirs.worst, theirs.theoretical)


@pytest.mark.parametrize("epsilon", [0, 0.05])
def test_cells_and_their_aggregate(columns, epsilon):
    phases, rows = ["early"] * 50 + ["late"] * 10, [mean_row(columns, [i]) for i in range(60)]
    ours, theirs = ([compute(row, epsilon=epsilon) for row in rows] for compute in (compute_jedi, rpx.compute_jedi))
    for cell, peer in zip(ours, theirs, strict=True):
        assert cell.to_dict() == peer.to_dict() | {"jedi": pytest.approx(peer.score, rel=1e-12, abs=0)}
    expected = rpx.aggregate_jedi(list(zip(phases, theirs, strict=True)))
    assert expected.n_out_of_bounds > 0
    assert_same(aggregate_jedi(zip(phases, ours, strict=True)), expected)

    metric = JEDI(epsilon=epsilon)
    metric.update(columns, phase=phases)
    assert_same(metric.summary(), expected)
    assert metric.summary().worst_phase == pytest.approx(min(expected.per_phase.values()))


@pytest.mark.parametrize("batch_size", [1, 7, 60])
def test_a_cells_rows_are_averaged_before_it_is_scored(columns, batch_size):
    scenes, phases = np.random.default_rng(1).integers([9, 3], size=(60, 2)).T
    cells, metric = defaultdict(list), JEDI()
    for row, cell in enumerate(zip(scenes.tolist(), phases.tolist(), strict=True)):
        cells[cell].append(row)
    for rows in torch.arange(60).split(batch_size):
        values = {name: torch.from_numpy(column)[rows] for name, column in columns.items()}
        metric.update(values, [f"scene {scenes[row]}" for row in rows], torch.from_numpy(phases)[rows])
    scored = [(phase, rpx.compute_jedi(mean_row(columns, rows))) for (_, phase), rows in cells.items()]
    assert_same(metric.summary(), rpx.aggregate_jedi(scored))
    assert metric.compute() == metric.summary().jedi


def test_a_label_is_the_same_in_any_container():
    metric = JEDI(MAE)
    for scene in (7, [7, 7], np.array([7, 7]), torch.tensor(7), list(torch.tensor([7, 7]))):
        metric.update({"mae": [1, 2]}, scene, phase=np.str_("late"))
    assert metric.summary().to_dict() == {"jedi": 0.5, "per_phase": {"late": 0.5}, "n_cells": 1, "n_out_of_bounds": 0}


@pytest.mark.parametrize("worst", [0.1, 0.7])
def test_rows_at_their_worst_score_exactly_zero_and_are_in_bounds(worst):
    scale = {"error": {"direction": "lower", "best": 0, "worst": worst}}
    assert astuple(compute_jedi({"error": worst, "delta1": 1}, specs=scale))[:3] == (0, {"error": 0, "delta1": 1}, [])
    metric = JEDI(scale)
    metric.update({"error": [worst] * 3, "delta1": [1] * 3}, scene="a")
    assert (metric.summary().jedi, metric.summary().n_out_of_bounds) == (0, 0)


def test_weights_give_a_weighted_geometric_mean():
    values, weights = {"delta1": 0.9, "absrel": 0.3, "rmse": 99}, {"delta1": 3, "rmse": 0}
    expected = pytest.approx(gmean([0.9, 0.4], weights=[3, 1]))
    assert compute_jedi(values, weights=weights).score == expected
    assert JEDI(weights=weights)(values).item() == expected


def test_hydras_specs_override_the_registry_name_by_name():
    overrides = OmegaConf.create({"rmse": MAE["mae"]})
    assert compute_jedi({"rmse": 1.5, "delta1": 0.25}, specs=overrides).individual == {"rmse": 0.5, "delta1": 0.25}
    assert JEDI(overrides)({"rmse": torch.tensor([1.5])}) == 0.5


def test_registering(monkeypatch):
    monkeypatch.setattr(specs, "_REGISTRY", {})
    spec = MetricSpec("mae", **MAE["mae"])
    assert not has_spec("mae")
    register_spec(spec)
    register_spec(replace(spec))
    with pytest.raises(MetricError, match="already registered"):
        register_spec(replace(spec, worst=4))
    assert has_spec("mae") and compute_jedi({"mae": 1.5}).score == 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compute_jedi({}), "no metrics"),
        (lambda: compute_jedi({"abs_rel": 0.1}), "'abs_rel'.*'absrel'"),
        (lambda: compute_jedi({"rmse": np.nan}), "'rmse' has a non-finite"),
        (lambda: compute_jedi({"rmse": "low"}), "'rmse' is not numeric"),
        (lambda: compute_jedi({"rmse": [1, 2]}), "one number"),
        (lambda: compute_jedi({"rmse": 1}, epsilon=1), "epsilon"),
        (lambda: compute_jedi({"rmse": 1}, weights={"mse": 2}), "weights for"),
        (lambda: compute_jedi({"rmse": 1}, weights={"rmse": 0}), "weights are 0"),
        (lambda: aggregate_jedi([]), "no cells"),
        (lambda: JEDI().summary(), "no cells"),
        (lambda: JEDI(epsilon=-0.1), "epsilon"),
        (lambda: JEDI(weights={"rmse": -1}), "not negative"),
        (lambda: JEDI({"mae": {"best": 0, "worst": 3}}), "Write it like"),
        (lambda: MetricSpec("mae", "higher", 0, 3), "`best` higher than `worst`"),
        (lambda: MetricSpec("mae", "lower", 0, np.inf), "finite bounds"),
        (lambda: MetricSpec("mae", "min", 0, 3), '"higher" or "lower"'),
    ],
)
def test_errors_have_a_hint(call, message):
    with pytest.raises(MetricError, match=message) as caught:
        call()
    sent = pickle.loads(pickle.dumps(caught.value))  # as between ranks
    assert isinstance(sent, ValueError) and sent.hint and str(sent) == str(caught.value)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (({"mae": [np.inf]}, "a"), "non-finite"),
        (({"mae": [1], "rmse": [1, 2]}, "a"), "different lengths"),
        (({"rmse": [1]}, "a"), "same names"),
        (({"mae": [1]}, None), "Only some rows"),
        (({"mae": [1]}, ["a", "b"]), "2 labels for 1 rows"),
        (({"mae": [1]}, 0.5), "strings or integers"),
    ],
)
@pytest.mark.parametrize("method", ["update", "forward"])
def test_a_refused_batch_leaves_the_metric_as_it_was(batch, message, method):
    metric = JEDI(MAE)
    metric.update({"mae": [1.5]}, "a")
    with pytest.raises(MetricError, match=message):
        getattr(metric, method)(*batch)
    assert metric.compute() == 0.5


@pytest.mark.parametrize("hidden", ["delta1", "scene", "phase"])
def test_a_masked_array_leaves_its_rows_out(hidden):
    columns = {"delta1": [0.2, 0.9, 0.6], "scene": ["a", "b", "a"], "phase": [1, 2, 1]}
    columns[hidden] = np.ma.array(columns[hidden], mask=[False, True, False])
    jedi = JEDI()
    jedi.update({"delta1": columns["delta1"]}, columns["scene"], columns["phase"])
    assert jedi({"delta1": np.ma.masked_invalid([np.nan])}, "c").isnan()
    assert (jedi.summary().per_phase, jedi.summary().n_cells) == (pytest.approx({1: 0.4}), 1)


def test_one_cell_cannot_be_masked():
    with pytest.raises(MetricError, match="masked"):
        compute_jedi({"delta1": np.ma.array([0.5], mask=True)})


def test_labels_come_back_as_they_were_given():
    phases, jedi = ["1", 1, "", 'é "\0\n', -(2**70)], JEDI()
    jedi.update({"delta1": [0.5] * 5}, phase=phases)
    assert list(jedi.summary().per_phase) == phases
