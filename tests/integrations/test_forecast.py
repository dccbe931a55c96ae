"""The forecasting example, from a CSV file to its forecasts and its chart."""

import runpy
from pathlib import Path

import duckdb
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
        (tmp_path / "series.csv").write_bytes(text.encode(errors="surrogateescape"))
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


@pytest.mark.parametrize("shops", [0, 5])
def test_a_lone_spike_among_zeros_gets_intervals_that_start_at_0(shops):
    random = np.random.default_rng(0)
    series = {f"shop {i}": pd.Series(random.normal(100, 10, 140)) for i in range(shops)}
    series |= {f"spike {day}": pd.Series(np.eye(140)[day] * 7000) for day in (20, 100, 135, 139)}
    forecasts = EXAMPLE["forecast"](series, 7, 7, members=1, steps=15)
    spikes = forecasts[forecasts.id.str.startswith("spike")]
    assert (spikes[["lower_80", "median", "upper_80"]] == 0).all(axis=None)
    assert (spikes["mean"] == 50).all()


def test_sales_on_two_days_of_each_week_get_intervals_that_hold_on_those_days():
    random = np.random.default_rng(0)
    is_open = np.tile(random.permuted(np.tile(np.arange(7) < 2, (60, 1)), axis=1), 22)
    sales = is_open * random.gamma(5, 10 ** random.uniform(0, 3, (60, 1)), is_open.shape)
    forecasts = EXAMPLE["forecast"](dict(enumerate(map(pd.Series, sales[:, :-14]))), 14, 7, members=1, steps=200)
    truth = pd.Series(sales[:, -14:].flatten())
    held = truth.between(forecasts.lower_80, forecasts.upper_80)
    assert held[truth > 0].mean() == pytest.approx(0.8, abs=0.07)
    assert (forecasts.upper_80[truth == 0] == 0).mean() > 0.9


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


@pytest.fixture
def read(tmp_path):
    def read(text, **layout):
        (tmp_path / "series [1].csv").write_bytes(text.encode())
        series = EXAMPLE["read_series"](tmp_path / "series [1].csv", **layout)
        return {name: (list(values.index), list(values)) for name, values in series.items()}

    return read


LONG = "unique_id,ds,y\nNA,4,4\n#b,2,6\nNA,1,1\n#b,1,5\nNA,3,3\n"


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        (LONG, {}),
        (LONG.replace(",", ";"), {}),
        (LONG.replace(",", "\t"), {}),
        ("Sales of 2024\n\n" + LONG, {}),
        ("Sales,,\n,,\n" + LONG, {}),
        ("sep=;\n" + LONG.replace(",", ";"), {}),
        ("\ufeff" + LONG.replace(",", " , ").replace("\n", ",\r\n") + ",,,\r\n \n", {}),
        (LONG.replace("unique_id,ds,y", "Shop,Day,Sold"), {}),
        ("value,id,time,note\n1,NA,1,x\nnan,NA,2,\n3,NA,3,\n4,NA,4,\n5,#b,1,\n6,#b,2,\n", {}),
        ("t,y,shop,note\n1,1,NA,\n3,3,NA,\n4,4,NA,\n1,5,#b,\n2,6,#b,\n", {"columns": ["shop", "t", "y"]}),
        ('"V0","V1","V2","V3","V4"\n"NA","1","","3","4"\n"#b","5","6",,\n', {"by_row": True}),
        ("id,4,3,2,1\nNA,4,3,NA,1\n#b,,,6,5\n", {"by_row": True}),
    ],
)
def test_layouts_and_ways_of_saving_give_the_same_series(read, text, layout):
    np.testing.assert_equal(read(text, **layout), {"NA": ([1, 2, 3, 4], [1, nan, 3, 4]), "#b": ([1, 2], [5, 6])})


@pytest.mark.parametrize(
    ("text", "columns", "names"),
    [
        ("Year,a,b,c\n3,7,7,7\n2,#N/A,,\n1,5,5,5\n", None, "abc"),
        ("Week No,a,b\n1,5,5\n3,7,7\n2,,\n", ["Week No"], "ab"),
        ("note,Week No,a\nx,1,5\nx,2,\nx,3,7\n", ["Week No", "a"], "a"),
        (",a,day\n0,5,1\n1,,2\n2,7,3\n", None, "a"),
        ("a\n5\n\n7\n\n", None, "a"),
    ],
)
def test_columns_are_series(read, text, columns, names):
    np.testing.assert_equal(read(text, columns=columns), dict.fromkeys(names, ([1, 2, 3], [5, nan, 7])))


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%m/%d/%Y", "%d/%m/%y", "%d.%m.%Y", "%Y%m%d", "%d %b %Y"])
@pytest.mark.parametrize("step", ["D", "MS"])
def test_dates_may_have_any_spelling_and_follow_the_values(read, spelling, step):
    dates = pd.date_range("2024-01-01", periods=20, freq=step)
    text = pd.DataFrame({"sold": range(20), "when": dates}).to_csv(index=False, date_format=spelling)
    assert read(text) == {"sold": (list(dates), list(range(20)))}


def test_monthly_values_dated_on_the_30th_are_all_kept(read):
    dates = [pd.Timestamp("2021-01-30") + pd.DateOffset(months=month) for month in range(33)]
    assert read(pd.Series(range(33), dates, name="sold").to_csv()) == {"sold": (dates, list(range(33)))}


def test_weekly_series_may_fall_on_different_weekdays(read):
    dates = pd.date_range("2024-01-01", periods=21)
    found = read(pd.DataFrame({"unique_id": dates.day_name(), "ds": dates, "y": 1}).to_csv())
    assert found["Tuesday"] == (list(dates[1::7]), [1, 1, 1])


def test_parquet_reads_like_csv(tmp_path):
    frame = pd.DataFrame({"unique_id": 7, "ds": pd.date_range("2024-01-01", periods=3), "y": [0.1, nan, 1e-9]})
    duckdb.from_df(frame).write_parquet(str(tmp_path / "series.parquet"))
    found = EXAMPLE["read_series"](tmp_path / "series.parquet")["7"]
    assert list(found.index) == list(frame.ds)
    np.testing.assert_equal(found.to_numpy(), frame.y.to_numpy())


@pytest.mark.parametrize(
    ("times", "later"),
    [
        (["2023-10-31", "2023-11-30", "2024-01-31"], ["2024-02-29", "2024-03-31"]),
        (["2023-11-30", "2023-12-30", "2024-01-30"], ["2024-02-29", "2024-03-30"]),
        (["2023-01", "2023-04", "2023-10"], ["2024-01-01", "2024-04-01"]),
        (["20240101", "20240108", "20240115"], ["2024-01-22", "2024-01-29"]),
        (["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"], ["2024-03-31 02:00:00", "2024-03-31 03:00:00"]),
        (["2024-03-30T00:00+01:00", "2024-03-31T00:00+01:00", "2024-04-01T00:00+02:00"], ["2024-04-02", "2024-04-03"]),
        ([f"2024-01-{day:02}" for day in (3, 4, 5, 8, 10, 11)], ["2024-01-12", "2024-01-15"]),
        (["1990", "1995", "2005"], ["2010", "2015"]),
    ],
)
def test_times_go_on_in_their_own_steps(run, times, later):
    forecasts = run("date,level\n" + "".join(f"{time},7\n" for time in times))
    assert list(forecasts.time) == later
    assert list(forecasts.id) == 2 * ["level"]
    assert (forecasts["median"] == 7).all()


def test_a_week_of_weekdays_is_no_season_of_7(run):
    with pytest.raises(SystemExit, match="--season 5"):
        run(pd.Series(1, pd.bdate_range("2024-01-01", periods=20), name="sold").to_csv(), "--horizon 2 --season 7")


def test_a_name_stays_text_in_a_spreadsheet(run):
    forecasts = run("day,=1+1,-7\n1,-5,-5\n2,-5,-5\n")
    assert list(forecasts.id) == ["'=1+1", "'=1+1", "-7", "-7"]
    assert (forecasts["median"] == -5).all()


@pytest.mark.parametrize("name", ["forecasts.csv", "fan-chart.png"])
def test_no_file_is_overwritten_not_even_the_input(tmp_path, capsys, name):
    (tmp_path / name).write_text(LONG)
    with pytest.raises(SystemExit):
        EXAMPLE["main"]([str(tmp_path / name), "--horizon=1", "--season=1", "--out", str(tmp_path)])
    assert "another --out" in capsys.readouterr().err
    assert (tmp_path / name).read_text() == LONG


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", "", "needs a header"),
        ("id,time,value\nK\udcf6ln,1,1\n", "", "in UTF-8"),
        ("5\n6\n7\n", "", "header"),
        ("2024-01-01,5\n2024-01-02,6\n", "", "header"),
        ("a,5,3,8\nb,1,2,3\n", "", "header"),
        ("Week No,a,b,c\n1,5,3,8\n2,1,2,3\n", "", "one column of times.*--columns"),
        ("a,b\n1,5\n2,6\n", "", "one column of times.*--columns"),
        ("year,month,sold\n2024,1,5\n2024,2,6\n", "", "one column of times"),
        ("id,V1,V2,V3\na,1,2,3\n", "", "--rows"),
        ("id,V1,V2,Total\na,1,2,3\n", "--rows", "at the time 'Total'"),
        ("id,2024-01,2024-02,Total\na,1,2,3\n", "--rows", "at the time 'Total'"),
        (LONG + "Total,,19\n", "", "'Total' has '19' at the time ''"),
        (LONG, "--columns shop ds y", r"\['unique_id', 'ds', 'y'\]"),
        ("shop,day,price,sold\na,1,2,3\na,2,2,4\n", "", "--columns"),
        ("id,time,value\na,1,1\na,2,1,000\n", "", "'a,2,1,000' needs one cell for each name"),
        ("id;time;value\na;1;2,5\n", "", "'a' has '2,5' at the time '1'. Write values as 1234.5"),
        ('id,time,value\na,1,"$1,200"\n', "", r"has '\$1,200'"),
        (LONG + "NA,5,-\n", "", "'NA' has '-' at the time '5'"),
        ("id,time,value\na,1,inf\n", "", "has 'inf'"),
        ("id,time,value\na,1,1\nb,1,\n", "", "'b' .* at least one value"),
        ("id,time,value\na,1,1\na,1,2\n", "", "another value at that time"),
        ("id,time,value\nAsh,1,1\nAsh,2,2\nash,3,3\n", "", "'ash' .* alike in all rows"),
        ("date,y\n01/02/2024,1\n01/03/2024,2\n", "", "'01/02/2024'.* dates such as 2024-01-31"),
        ("week,y\n202351,1\n202352,2\n202401,3\n", "", "'202351'.* dates such as 2024-01-31"),
        ("month,y\n202311,1\n202312,2\n202401,3\n", "", "'202311'.* dates such as 2024-01-31"),
        ("quarter,y\n2010.3,1\n2010.4,2\n2011.1,3\n", "", "'2010.3'.* dates such as 2024-01-31"),
        ("id,time,value\na,0,1\na,2,2\na,4,1\na,7,1\n", "", "at the time '7'.* evenly spaced"),
        ("ds,y\n2023-12-01,1\n2024-01-01,1\n2024-02-01,1\n2024-02-20,1\n", "", "'2024-02-20'.* evenly spaced"),
        ("id,time,value\na,0,1\na,1,2\na,99999999999,1\n", "", "'99999999999'.* Add those rows"),
        ("id,time,value\na,0,1\nb,0,2\n", "", "only one time"),
        ("id,time,value\na,0,1\na,1,2\n", "", "too little to learn from"),
    ],
)
def test_bad_input_is_refused_with_its_cause(run, text, options, message):
    with pytest.raises(SystemExit, match=message):
        run(text, f"--horizon 2 --season 1 {options}")
