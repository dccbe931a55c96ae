"""The table example, from a CSV file to its predictions and its plot."""

import runpy
from pathlib import Path

import duckdb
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


@pytest.fixture
def read(tmp_path):
    def read(train, test, labels=()):
        (tmp_path / "train [1].csv").write_bytes(train.encode())
        (tmp_path / "test.csv").write_bytes(test.encode())
        tables = EXAMPLE["read_tables"](tmp_path / "train [1].csv", "price", tmp_path / "test.csv", labels)
        return [table.reset_index(drop=True) for table in tables[:2]]

    return read


CSV = houses(60).to_csv(index=False, lineterminator="\n")
SALES = houses(60).assign(sold=pd.date_range("2024-03-01", periods=60), garden=np.arange(60) % 3 == 0)
FORMS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "a title": lambda text: "Houses of 2024\n\n" + text,
    "a padded title": lambda text: "Houses,,\n,,\n" + text,
    "a sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "a byte-order mark": lambda text: "\ufeff" + text,
    "padding": lambda text: text.replace(",", " , ").replace("\n", ",\r\n") + ",,,\r\n  \n\r\n",
    "capitals": str.upper,
    "separate accents": lambda text: text.replace("ö", "o\u0308", 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form):
    known, new = read(FORMS[form](CSV), CSV)
    pd.testing.assert_frame_equal(known.rename(columns=str.lower), read(CSV, CSV)[0])
    pd.testing.assert_frame_equal(new, known)
    assert list(known["price"]) == list(houses(60)["price"])


@pytest.mark.parametrize("spelling", ["%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%Y/%m/%d", "%d %b %Y", "%b %d, %Y"])
def test_dates_and_truth_values_may_be_spelled_otherwise_in_the_test_file(read, spelling):
    test = SALES.to_csv(index=False, date_format=spelling).replace("03/01/2024", "3/1/2024").replace("True", "TRUE")
    known, new = read(SALES.to_csv(index=False), test)
    pd.testing.assert_frame_equal(new, known)
    assert list(new["sold"].dt.date) == list(SALES["sold"].dt.date)


def test_parquet_reads_like_csv(read, tmp_path):
    duckdb.from_df(SALES).write_parquet(str(tmp_path / "houses.parquet"))
    known, _, _ = EXAMPLE["read_tables"](tmp_path / "houses.parquet", "price", tmp_path / "houses.parquet")
    pd.testing.assert_frame_equal(known.reset_index(drop=True), read(*2 * [SALES.to_csv(index=False)])[0])


def test_unnamed_row_numbers_are_no_input_and_a_spreadsheets_error_is_missing(read):
    known, new = read(houses(50).to_csv() + "50,#DIV/0!,Ash,70\n", "area,town\n60,007\n")
    assert list(known) == ["area", "town", "price"]
    np.testing.assert_equal(known["area"].to_numpy(), [*houses(50)["area"], np.nan])
    assert list(new["town"]) == ["007"]


def test_no_row_is_taken_for_a_comment(read):
    known, _ = read("town,price\n" + "".join(f"{'#1' if i == 7 else 'Ash'},{i}\n" for i in range(50)), "town\nAsh\n")
    assert list(known["price"]) == list(range(50))


@pytest.mark.parametrize(
    "labels", [("1st", "2nd", "3rd"), ("1. yes", "2. no", "3 - unsure"), ("0-9", "10-19", "20-29")]
)
def test_numbered_categories_are_text(read, labels):
    text = houses(60).replace({"town": dict(zip(TOWNS, labels, strict=True))}).to_csv()
    assert set(read(text, text)[0]["town"]) == set(labels)


def test_labels_that_look_like_numbers_can_be_named(read):
    text = CSV.replace("Ash", "1").replace("Köln", "5+")
    assert set(read(text, text, ["town"])[0]["town"]) == {"1", "5+", "007"}


def test_none_is_a_category_and_formulas_stay_text(run):
    frame = houses(120).replace({"town": {"Ash": "None", "Köln": np.nan, "007": "=1+1"}}).drop(columns="area")
    found = run(frame.to_csv(index=False), "town,@note\nNone,-1.5\n,-A1\n=1+1,+49 30\n")
    assert list(found["'@note"]) == ["-1.5", "'-A1", "'+49 30"]
    assert found["town"][2] == "'=1+1"
    assert (found["price_mean"].diff()[1:] > 15).all()


@pytest.mark.parametrize("name", ["predictions.csv", "predictions.png"])
def test_no_file_is_overwritten_not_even_the_input(tmp_path, capsys, name):
    (tmp_path / name).write_bytes(CSV.encode())
    with pytest.raises(SystemExit):
        EXAMPLE["main"]([str(tmp_path / name), "price", "--out", str(tmp_path)])
    assert "another --out" in capsys.readouterr().err
    assert (tmp_path / name).read_bytes() == CSV.encode()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "cost"}, r"with \['cost'\].*'town', 'price'"),
        ({"target": "town"}, "column 'town' has '(Ash|Köln)'"),
        ({"train": CSV + "60,Ash,$90\n"}, r"train.csv, the column 'price' has '\$90'"),
        ({"train": CSV + "-,Ash,90\n"}, "train.csv, the column 'area' has '-'.*1234.5"),
        ({"train": houses(60).assign(area="$1," + houses(60).index.astype(str)).to_csv()}, r"'area' has '\$1,0'"),
        ({"train": CSV.replace(",", ";").replace(".", ",")}, "column 'area' has '114,0'"),
        ({"train": CSV.replace(".0,", " m²,")}, "column 'area' has '114 m²'"),
        ({"train": CSV + f",Total,{houses(60).price.sum():.1f}\n"}, "total of the others"),
        ({"train": CSV.encode("cp1252")}, "in UTF-8"),
        ({"train": CSV + "1,000,Ash,90\n"}, "'1,000,Ash,90' needs one cell for each name"),
        ({"train": CSV + "90,Ash\n"}, "'90,Ash' needs one cell for each name"),
        ({"train": CSV.replace("area", "price")}, "different names"),
        ({"train": ""}, "needs rows"),
        ({"train": houses(30).to_csv(index=False)}, "40 training rows"),
        ({"train": houses(60).assign(price=1).to_csv(index=False)}, "vary"),
        ({"train": houses(60)[["price"]].to_csv(index=False)}, "vary"),
        ({"test": "town\nAsh\n"}, r"test.csv needs .* \['area', 'town'\]. It has \['town'\]"),
        ({"test": "area,town\n"}, "needs rows"),
        ({"test": "area,town\nlarge,Ash\n"}, "test.csv, the column 'area' has 'large'"),
        ({"test": "area,town\n60,1\n70,2\n"}, "column 'town' has .*--text"),
        ({"train": SALES.to_csv(), "test": SALES.assign(sold=45352).to_csv()}, "test.csv, .*'sold' has '45352'"),
        ({"train": SALES.to_csv(), "test": SALES.assign(sold="3/1/2024").to_csv()}, "'3/1/2024'.*2024-01-31"),
    ],
)
def test_bad_input_is_explained(run, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run(**{"train": CSV} | arguments)
