"""The table example, from a CSV file to its predictions and its plot."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "scripts/examples/table.py")
TOWNS = {"Ash": 0, "Köln": 40, "007": 80}


def houses(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"area": random.uniform(50, 150, rows).round(), "town": random.choice(list(TOWNS), rows)})
    return frame.assign(price=(frame["area"] + frame["town"].map(TOWNS) + random.normal(0, 5, rows)).round(1))


@pytest.fixture
def run(tmp_path):
    def run(train, test=None, target="price", options=""):
        (tmp_path / "train.csv").write_bytes(train if isinstance(train, bytes) else train.encode())
        arguments = [str(tmp_path / "train.csv"), target, "--out", str(tmp_path / "out"), *options.split()]
        if test is not None:
            (tmp_path / "test.csv").write_text(test, encoding="utf-8")
            arguments += ["--test", str(tmp_path / "test.csv")]
        EXAMPLE["main"](arguments)
        return pd.read_csv(tmp_path / "out/predictions.csv", dtype={"town": str})

    return run


def test_a_table_with_text_gaps_and_useless_columns_is_predicted(run, tmp_path):
    train, test = houses(300).assign(empty=np.nan, constant=1), houses(200, seed=1)
    train.loc[:5, "area"], train.loc[6:10, "town"], train.loc[11:15, "price"] = np.nan, np.nan, np.nan
    test.loc[0, "town"], test.loc[1, "town"], test.loc[2, "area"] = "unseen", np.nan, np.nan
    found = run(train.to_csv(index=False), test[["town", "area"]].to_csv(index=False), options="--confidence 0.8")

    pd.testing.assert_frame_equal(found[["area", "town"]], test[["area", "town"]])
    assert np.isfinite(found.filter(like="price_")).all(axis=None)
    assert found["price_median"].between(found["price_lower"], found["price_upper"]).all()
    for name in ("price_mean", "price_median"):
        assert (found[name] - test["price"])[3:].abs().mean() < 6  # the noise alone makes 4
    assert 0.72 < test["price"].between(found["price_lower"], found["price_upper"]).mean() < 0.95
    assert Image.open(tmp_path / "out/predictions.png").width > 500


def test_without_a_test_file_a_fifth_and_the_rows_without_a_target_are_predicted(run, capsys):
    frame = houses(63)[["town", "price"]].rename(columns={"price": "$_$"})
    frame.loc[:2, "$_$"] = np.nan
    found = run(frame.to_csv(index=False), target="$_$")
    assert len(found) == 15 and found["$_$"].isna().sum() == 3 and found["$_$_median"].notna().all()
    assert "of 12 targets" in capsys.readouterr().out


def test_a_file_as_a_spreadsheet_saves_it_reads_like_a_clean_one(tmp_path):
    clean = houses(50).to_csv(index=False, lineterminator="\n") + ",Ash,70\n"
    saved = "\ufeff" + clean.replace("\n,", "\n#N/A,").replace(",", " , ").replace("\n", ",\r\n") + ",,,\r\n\r\n"
    (tmp_path / "test.csv").write_text("area,town\n60,007\n")
    tables = []
    for text in (clean, saved):
        (tmp_path / "train.csv").write_bytes(text.encode())
        tables.append(EXAMPLE["read_tables"](tmp_path / "train.csv", "price", tmp_path / "test.csv"))
    pd.testing.assert_frame_equal(tables[0][0], tables[1][0])
    assert tables[1][1].to_dict("records") == [{"area": 60, "town": "007"}]


def test_unnamed_row_numbers_are_no_input_and_a_spreadsheets_error_is_missing(tmp_path):
    (tmp_path / "train.csv").write_text(houses(50).to_csv() + "50,#DIV/0!,Ash,70\n", encoding="utf-8")
    (tmp_path / "test.csv").write_text("area,town\n60,Ash\n")
    known, _, _ = EXAMPLE["read_tables"](tmp_path / "train.csv", "price", tmp_path / "test.csv")
    assert list(known) == ["area", "town", "price"]
    np.testing.assert_equal(known["area"].to_numpy(), [*houses(50)["area"], np.nan])


CSV = houses(60).to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "Price"}, r"lacks \['Price'\].*'town', 'price'"),
        ({"target": "town"}, "'town' must hold numbers"),
        ({"train": CSV + "60,Ash,$90\n"}, r"'price' must hold numbers.*'\$90'"),
        ({"train": CSV.replace(",", ";")}, "split at commas.*'area;town;price'"),
        ({"train": CSV.replace(",", ";").replace(".", ",")}, "commas between columns"),
        ({"train": CSV.encode("cp1252")}, "in UTF-8"),
        ({"train": CSV + "1,000,Ash,90\n"}, "line 62"),
        ({"train": CSV.replace("\n", "\n1,000,Ash,90\n", 1)}, "line 2"),
        ({"train": CSV.replace("area", "price")}, "different names"),
        ({"train": ""}, "header first"),
        ({"train": houses(30).to_csv(index=False)}, "40 training rows"),
        ({"train": houses(60).assign(price=1).to_csv(index=False)}, "vary"),
        ({"train": houses(60)[["price"]].to_csv(index=False)}, "vary"),
        ({"test": "town\nAsh\n"}, r"test.csv lacks \['area'\]"),
        ({"test": "area,town\n"}, "at least one row"),
        ({"test": "area,town\nlarge,Ash\n"}, "'area' must hold numbers.*'large'"),
    ],
)
def test_bad_input_is_explained(run, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run(**{"train": CSV} | arguments)
