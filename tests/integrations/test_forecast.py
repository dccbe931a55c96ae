"""The forecasting example, from a CSV file to its forecasts and its chart."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.stats import poisson

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "scripts/examples/forecast.py")
WEEK = np.array([1.0, 1.2, 1.1, 1.3, 1.8, 2.5, 0.6])
nan = np.nan


@pytest.fixture
def run(tmp_path):
    def run(text, options="--horizon 2 --season 1 --members 1 --steps 1"):
        (tmp_path / "series.csv").write_bytes(text.encode())
        EXAMPLE["main"]([str(tmp_path / "series.csv"), "--out", str(tmp_path / "out"), *options.split()])
        return pd.read_csv(tmp_path / "out/forecasts.csv", dtype={"id": str, "time": str}, keep_default_na=False)

    return run


@pytest.mark.filterwarnings("error::UserWarning:lightning_coral")
def test_series_of_all_sizes_and_constant_short_and_gappy_ones_are_forecast(run, tmp_path):
    random, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=77)
    truth = {f"shop {i}": 10 ** (i / 4) * np.tile(WEEK, 11) * random.normal(1, 0.05, 77) for i in range(40)}
    past = {name: pd.Series(values, days)[:70] for name, values in truth.items()}
    past["shop 1"] = past["shop 1"].sample(45, random_state=0).combine_first(past["shop 1"][-1:])
    past["shop 2"] = past["shop 2"].mask(past["shop 2"].index > days[60])
    past |= {"$closed_$": pd.Series(0.0, days[:70]), "007": pd.Series(5.5, days[69:70])}
    past["new"] = pd.Series([3.0, 4.0, 3.5], days[67:70])
    text = pd.concat(past, names=["shop", "day"]).to_csv()
    forecasts = run(text, "--horizon 7 --season 7 --members 2 --steps 100").set_index("id")

    assert list(forecasts.time) == 43 * list(days[70:].astype(str))
    deciles = ["lower_80", "lower_60", "lower_40", "lower_20", "median", "upper_20", "upper_40", "upper_60", "upper_80"]
    assert (np.diff(forecasts[deciles]) >= 0).all() and np.isfinite(forecasts[deciles]).all(axis=None)
    shops, y = forecasts.loc[list(truth)], np.concatenate([values[70:] for values in truth.values()])
    naive = np.concatenate([values[63:70] for values in truth.values()])
    assert np.abs(shops["median"] / y - 1).mean() < 0.95 * np.abs(naive / y - 1).mean()
    assert ((shops.lower_80 <= y) & (y <= shops.upper_80)).mean() == pytest.approx(0.8, abs=0.08)
    assert (forecasts.loc["$closed_$", deciles] == 0).all(axis=None)
    assert (forecasts.loc["007", ["mean", *deciles]] == 5.5).all(axis=None)
    assert forecasts.loc["new", "median"].between(1, 10).all()
    assert Image.open(tmp_path / "out/fan-chart.png").width > 500


def test_the_ends_for_small_counts_hold_as_much_as_their_deciles_do():
    counts, truth = np.random.default_rng(0).poisson(1.5, (50, 80)), poisson(1.5)
    forecasts = EXAMPLE["forecast"](dict(enumerate(map(pd.Series, counts))), 2, 1, members=2, steps=100)
    assert (forecasts[["lower_80", "median", "upper_80"]] % 1 == 0).all(axis=None)
    held = truth.cdf(forecasts.upper_80) - truth.cdf(forecasts.lower_80 - 1)
    assert held.mean() == pytest.approx(truth.cdf(truth.ppf(0.9)) - truth.cdf(truth.ppf(0.1) - 1), abs=0.06)


def test_series_that_repeat_exactly_go_on_doing_so(run):
    forecasts = run("day,sold\n" + "".join(f"{day},{day % 3}\n" for day in range(30)), "--horizon 4 --season 3")
    assert list(forecasts.lower_80) == list(forecasts.upper_80) == [0, 1, 2, 0]


def test_training_never_sees_the_values_that_calibrate():
    windows = EXAMPLE["Windows"]([np.arange(40.0), 100 + np.arange(8.0)], horizon=5, season=2)
    training, validation = windows.cut(windows.training), windows.cut(windows.validation)
    held_out = validation["y"][validation["y"].isfinite()].unique()
    assert held_out.tolist() == [*range(30, 40), 106, 107]
    assert not any(torch.isin(training[key], held_out).any() for key in ("past", "offset", "y"))
    assert windows.cut(windows.ends)["offset"].tolist() == [[38, 39, 38, 39, 38], [106, 107, 106, 107, 106]]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ('"V1","V2","V3","V4","V5"\n"NA","1","","3","4"\n"b","5","6",,\n', None),
        ("\ufeffid,1,2,3,4,\r\nNA, 1, NA, 3, 4,\r\n,,,,,\r\n\r\nb,5,6\r\n", None),
        ("unique_id,ds,y\nNA,4,4\nb,2,6\nNA,1,1\nb,1,5\nNA,3,3\n", None),
        ("value,id,time,note\n1,NA,1,x\nnan,NA,2,\n3,NA,3,\n4,NA,4,\n5,b,1,\n6,b,2,\n", None),
        ("t,y,shop,note\n1,1,NA,\n3,3,NA,\n4,4,NA,\n1,5,b,\n2,6,b,\n", ["shop", "t", "y"]),
    ],
)
def test_layouts_give_the_same_series(tmp_path, text, columns):
    (tmp_path / "series.csv").write_bytes(text.encode())
    series = EXAMPLE["read_series"](tmp_path / "series.csv", columns)
    found = {name: (list(values.index), list(values)) for name, values in series.items()}
    np.testing.assert_equal(found, {"NA": ([1, 2, 3, 4], [1, nan, 3, 4]), "b": ([1, 2], [5, 6])})


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_columns_beside_years_are_series(tmp_path, names):
    frame = pd.DataFrame({name: [1, nan, i] for i, name in enumerate(names)}, pd.RangeIndex(2001, 2004, name="Year"))
    frame.to_csv(tmp_path / "series.csv", na_rep="#N/A")
    found = pd.DataFrame(EXAMPLE["read_series"](tmp_path / "series.csv"))
    pd.testing.assert_frame_equal(found, frame, check_names=False)


@pytest.mark.parametrize(
    ("times", "later"),
    [
        (["2023-10-31", "2023-11-30", "2024-01-31"], ["2024-02-29", "2024-03-31"]),
        (["2023-01", "2023-04", "2023-10"], ["2024-01-01", "2024-04-01"]),
        (["20240101", "20240108", "20240115"], ["2024-01-22", "2024-01-29"]),
        (["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"], ["2024-03-31 02:00:00", "2024-03-31 03:00:00"]),
        (["1990", "1995", "2005"], ["2010", "2015"]),
    ],
)
def test_times_go_on_in_their_own_steps(run, times, later):
    forecasts = run("when,level\n" + "".join(f"{time},7\n" for time in times))
    assert list(forecasts.time) == later and list(forecasts.id) == 2 * ["level"] and (forecasts["median"] == 7).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Cannot forecast"),
        ("id;time;value\na;1;2\n", "commas between the columns"),
        ("id;time;value\na;1;2,5\n", "commas between the columns"),
        (",day,sold\n0,2024-01-01,5\n1,2024-01-02,6\n", "numbers the rows"),
        ("a,5,3,8\nb,1,2,3\n", "needs a header"),
        ('id,time,value\na,1,"1,5"\n', "'a' has '1,5' at time '1', but a value must be a finite number"),
        ("id,time,value\na,1,inf\n", "finite number"),
        ("id,time,value\na,1,1\nb,1,\n", "'b' .* at least one value"),
        ("id,time,value\na,01/02/2024,1\n", "dates such as 2024-01-31"),
        ("id,time,value\na,1,1\na,1,2\n", "another value at that time"),
        ("shop,day,price,sold\na,1,2,3\na,2,2,4\n", "--columns ID TIME VALUE"),
        ("id,time,value\na,0,1\na,2,2\na,4,1\na,7,1\n", "at time '7'.* usual steps"),
        ("id,time,value\na,0,1\na,1,2\na,99999999999,1\n", "10 million steps"),
        ("id,time,value\na,0,1\na,1,2\n", "too little to learn from"),
    ],
)
def test_bad_input_is_refused_with_its_cause(run, text, message):
    with pytest.raises(SystemExit, match=message):
        run(text)
