"""From a CSV or Parquet file to a file of predictions with calibrated intervals. It needs the `examples` extra.

python scripts/examples/table.py houses.csv price --test new_houses.csv
"""

import argparse
import io
import re
from pathlib import Path

import duckdb
import lightning as L
import numpy as np
import pandas as pd
import torch
from lightning.pytorch.callbacks import EarlyStopping
from rtdl_num_embeddings import PiecewiseLinearEmbeddings, compute_bins
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from skrub import SquashingScaler, TableVectorizer
from tabm import MLPBackboneEnsemble
from torch.utils.data import DataLoader

from lightning_coral import BinnerWarmup, CrpsLoss, IntervalCalibration, OrdinalPrediction

MEMBERS, WIDTH, EMBEDDING = 6, 128, 8
QUIET = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
AS_TEXT = {"header": False, "all_varchar": True, "quotechar": '"', "comment": "", "store_rejects": True}
TITLE = r"\A([^,;\t\n]*[,;\t]*\n){1,9}(?=.*[,;\t])"  # lines of one cell, above a header of several
MISSING = ["", "?", "na", "n/a", "nan", "null", "#n/a", "#div/0!", "#num!", "#ref!", "#value!"]
AMOUNT = r"(?:[a-z]{3} )?\W*[\d\s.,']*\d(?!st|nd|rd|th|\W+ \w)\D{0,8}[23]?"  # $1,200 or 1,5 m², but not 2nd or 2. No
DATE = r"\d{4}[-/.]\d\d?[-/.]\d|\d{4}-\d\d$|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?\W[a-z]{3,}\W\d\d|[a-z]{3}.* \d{4}"
DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.]"  # in either order
FORMULA = r"^(?=\s*[-+=@])(?![-+]?[\d.]+(?:[eE][-+]?\d+)?$)"  # where a ' makes a spreadsheet take a cell for text


class Ensemble(L.LightningModule):
    """MLPs that run side by side on rows `[B, MEMBERS, F]`, and share only the head."""

    def __init__(self, x):
        super().__init__()
        # Columns with more than two values are also embedded piecewise-linearly, as finely as the rows allow.
        self.embedded = [i for i, column in enumerate(x.T) if len(column.unique()) > 2]
        if self.embedded:
            bins = compute_bins(x[:, self.embedded], n_bins=min(max(len(x) // 100, 2), 48))
            self.embed = PiecewiseLinearEmbeddings(bins * MEMBERS, EMBEDDING, activation=False, version="B")
        d_in = x.shape[1] + EMBEDDING * len(self.embedded)
        self.mlps = MLPBackboneEnsemble(d_in=d_in, n_blocks=2, d_block=WIDTH, dropout=0.0, k=MEMBERS)
        self.loss = CrpsLoss()
        self.head = self.loss.make_head(WIDTH)

    def forward(self, x):
        if self.embedded:
            x = torch.cat([x, self.embed(x[..., self.embedded].flatten(1)).reshape(len(x), MEMBERS, -1)], -1)
        return self.head(self.mlps(x))

    def training_step(self, batch):
        return self.loss(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val/loss", self.loss(self(batch[0]), batch[1]), prog_bar=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 1e-2, fused=True)
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.3, patience=1)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "monitor": "val/loss"}}


def fit_predict(known, target, new, progress=True):
    """Learn the column `target` of the frame `known`, and return the `OrdinalPrediction` for the rows of `new`."""
    known = known.sample(frac=1)
    encoder = make_pipeline(TableVectorizer(), SquashingScaler(5), SimpleImputer(strategy="median", add_indicator=True))
    x = torch.tensor(encoder.fit_transform(known.drop(columns=target))).float()
    y = torch.tensor(known[target].to_numpy(float))

    # Each member holds out other rows, so the same rows can train, stop the training and calibrate.
    held_out = np.arange(len(y) // MEMBERS * MEMBERS).reshape(-1, MEMBERS)
    training = np.concatenate([np.roll(held_out, shift, axis=1) for shift in range(1, MEMBERS)])

    def loader(rows, batch_size=512, shuffle=False):
        return DataLoader(range(len(rows)), batch_size, shuffle, collate_fn=lambda i: (x[rows[i]], y[rows[i]]))

    model = Ensemble(x)
    callbacks = [BinnerWarmup(dataloader=y), EarlyStopping("val/loss", patience=3)]
    trainer = L.Trainer(devices=1, max_epochs=100, callbacks=callbacks, enable_progress_bar=progress, **QUIET)
    trainer.fit(model, loader(training, min(max(len(y) // 8, 64), 256), True), loader(held_out))
    trainer.callbacks.append(IntervalCalibration())  # only now, since only the last weights need a calibration
    trainer.validate(model, loader(held_out), verbose=False)

    batches = torch.tensor(encoder.transform(new[known.columns.drop(target)])).float().split(512)
    logits = torch.cat([model.eval()(rows[:, None].expand(-1, MEMBERS, -1)).detach() for rows in batches])
    return OrdinalPrediction.average(model.loss.decode(member) for member in logits.unbind(1))


def read_cells(path, needed):
    """Read a file as text, so that a column is parsed alike in both files, and is written back as it came."""
    database = duckdb.connect()
    if path.suffix.lower() == ".parquet":
        cells = database.read_parquet(io.BytesIO(path.read_bytes())).select("columns(*)::varchar").df()
    else:
        cells = database.read_csv(io.StringIO(re.sub(TITLE, "", path.read_text("utf-8-sig"))), **AS_TEXT).df()
        for (line,) in database.sql("select csv_line from reject_errors where trim(csv_line) != ''").fetchall():
            raise ValueError(f"In {path}, {line!r} needs one cell for each name in the header, the first line.")
        cells = cells.dropna(how="all").dropna(how="all", axis=1)
        cells = cells[1:].set_axis(cells[:1].fillna("").sum().map(str.strip), axis=1)
    spelling = {name.casefold(): name for name in needed if name not in cells}
    cells = cells.rename(columns=lambda name: spelling.get(name.casefold(), name))
    if cells.empty or cells.shape[1] > 2000 or cells.columns.has_duplicates or not set(needed) <= set(cells):
        raise ValueError(f"{path} needs rows and up to 2,000 different names, with {needed}. It has {list(cells)}.")
    return cells


def parse(cells, is_target, is_text):
    """Turn a column's cells, indexed by file and row, into dates or numbers if most in either file look like those."""
    text = cells.dropna().astype(str).str.normalize("NFKC").str.strip().str.casefold().loc[lambda x: ~x.isin(MISSING)]
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    parts = text.str.extract(DAY_AND_MONTH).astype(float)
    month_first = text.str.replace(DAY_AND_MONTH, r"\2/\1/", regex=True) if parts[0].max() > 12 else text
    dates = pd.to_datetime(month_first.where(text.str.match(DATE)), format="mixed", utc=True, errors="coerce")
    is_ambiguous = (parts[0] - parts[1]).abs().gt(0) & (parts.max().gt(12).sum() != 1)
    looks_like = pd.DataFrame({"date": dates.notna(), "number": numbers.notna() | text.str.fullmatch(AMOUNT)})
    is_mostly = looks_like[~text.duplicated()].groupby(level=0).mean().max() > 0.5
    if not is_target and (is_text or not is_mostly.any()):
        return text.str.rstrip(".").astype("category").reindex(cells.index)
    values = dates.mask(is_ambiguous) if is_mostly["date"] and not is_target else numbers
    for (file, _), cell in cells[values.index[values.isna()]].items():
        remedy = "Write all its cells like 1234.5, or all like 2024-01-31, or name a column of labels with --text."
        raise ValueError(f"In {file}, the column {cells.name!r} has {cell!r}. {remedy}")
    return values.replace([np.inf, -np.inf], np.nan).reindex(cells.index)


def read_tables(path, target, test_path=None, labels=()):
    """The rows to learn from, the rows to predict, and their cells. Without a test file, a random fifth is that."""
    cells = read_cells(path, [target, *labels])
    inputs = sorted(set(cells.columns[cells.nunique(dropna=False) > 1]) - {target, ""})  # row numbers have no name
    test = read_cells(test_path, inputs) if test_path else cells[:0]
    both = pd.concat([cells, test], keys=[f"the training file {path}", f"the test file {test_path}"])
    rows = both[[*inputs, target]].apply(lambda column: parse(column, column.name == target, column.name in labels))
    known = rows[: len(cells)].dropna(subset=target)
    if len(known) > 2 and known[target].min() > 0 and np.isclose(known[target].iloc[-1], known[target].sum() / 2):
        raise ValueError(f"The last {target!r} in {path} is the total of the others. Remove that row.")
    known = known if test_path else known.sample(frac=0.8)
    if len(known) < 40 or known[target].nunique() < 2 or not inputs:
        raise ValueError("It takes 40 training rows with a target, in which it and another column vary.")
    new = rows[len(cells) :] if test_path else rows.drop(known.index)
    return known, new, both.loc[new.index, test.columns]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="a CSV file with a header, or a Parquet file")
    parser.add_argument("target", help="the column to predict")
    parser.add_argument("--test", type=Path, help="the rows to predict; by default a fifth, and those without a target")
    parser.add_argument("--text", nargs="+", default=[], help="columns of labels that look like numbers or dates")
    parser.add_argument("--confidence", type=float, default=0.9, help="the share of targets that the intervals hold")
    parser.add_argument("--out", type=Path, default="predictions", help="the folder for predictions.csv and its plot")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    if not 0 < args.confidence < 1:
        parser.error("--confidence must be between 0 and 1, such as 0.9.")
    if any((args.out / name).exists() for name in ("predictions.csv", "predictions.png")):
        parser.error(f"{args.out} has predictions already. Move them, or give another --out.")
    L.seed_everything(args.seed, verbose=False)
    try:
        known, new, cells = read_tables(args.file, args.target, args.test, args.text)
        args.out.mkdir(parents=True, exist_ok=True)
    except UnicodeError as error:
        raise SystemExit(f"Save {args.file} and any test file in UTF-8: {error}") from None
    except (OSError, ValueError, duckdb.Error) as error:
        raise SystemExit(f"Cannot predict {args.target!r}: {error}") from None
    print(f"Learning from {len(known):,} rows. These columns are text: {list(known.select_dtypes('category'))}.")

    prediction = fit_predict(known, args.target, new)
    results = pd.DataFrame({"mean": prediction.value, "median": prediction.quantile(0.5)}, new.index)
    results["lower"], results["upper"] = prediction.interval(args.confidence)
    output = pd.concat([cells, results.add_prefix(f"{args.target}_")], axis=1).replace(FORMULA, "'", regex=True)
    output.rename(columns=lambda name: re.sub(FORMULA, "'", name)).to_csv(args.out / "predictions.csv", index=False)

    results["truth"] = new[args.target]
    shown = results.sample(min(len(results), 200)).sort_values("median", ignore_index=True)
    axes = shown[["median", "truth"]].plot(style=".", color=["C0", "0.15"], ms=3, xticks=[], figsize=(9, 3.5))
    axes.vlines(shown.index, shown.lower, shown.upper, alpha=0.35, zorder=1)
    axes.set(xlabel=f"test rows, with {100 * args.confidence:g}% intervals", ylabel=args.target.replace("$", r"\$"))
    axes.figure.savefig(args.out / "predictions.png", bbox_inches="tight")
    if count := results.truth.count():
        error = (results["median"] - results.truth).abs().mean()
        held = results.truth.between(results.lower, results.upper).sum()
        print(f"The medians miss by {error:.4g} on average, and the intervals hold {held} of {count} targets.")
    print(f"Wrote predictions.csv and predictions.png to {args.out}.")


if __name__ == "__main__":
    main()
