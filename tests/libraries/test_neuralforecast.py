"""`fit_probe` on the forecasts of neuralforecast's own NHITS. `scripts/test-libraries` runs this."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("neuralforecast")
EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "scripts/examples/probe_neuralforecast.py")


def test_the_examples_intervals_hold_in_the_future_for_every_kind_of_day_and_shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    future = EXAMPLE["main"](n_shops=150, steps=60)
    is_inside = future.y.between(future.lower, future.upper)
    is_weekend = future.ds.dt.weekday >= 5
    assert len(future) == 150 * 7 and is_inside.mean() == pytest.approx(0.9, abs=0.035)
    for kind in (is_weekend, future.unique_id < 75):
        assert is_inside.groupby(kind).mean().tolist() == pytest.approx([0.9, 0.9], abs=0.06)

    width = (future.upper - future.lower) / future.NHITS
    assert width[is_weekend].median() > 2 * width[~is_weekend].median()
