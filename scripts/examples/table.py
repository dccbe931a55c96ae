"""From a CSV file to a file of predictions with calibrated intervals. It needs the `examples` extra.

python scripts/examples/table.py houses.csv price --test new_houses.csv
"""

import argparse
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import skrub
import torch
from lightning.pytorch.callbacks import EarlyStopping
from matplotlib.figure import Figure
from rtdl_num_embeddings import PiecewiseLinearEmbeddings, compute_bins
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from tabm import MLPBackboneEnsemble
from torch.utils.data import DataLoader

from lightning_coral import BinnerWarmup, CrpsLoss, IntervalCalibration, OrdinalPrediction

MEMBERS, WIDTH, EMBEDDING = 6, 128, 8
MIN_ROWS, MAX_COLUMNS = 40, 2000
MISSING = ["", "?", "na", "n/a", "nan", "null", "#n/a", "#div/0!", "#num!", "#ref!", "#value!"]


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
    known, columns = known.sample(frac=1), known.columns.drop(target)
    encoder = make_pipeline(
        skrub.TableVectorizer(), skrub.SquashingScaler(5), SimpleImputer(strategy="median", add_indicator=True)
    )
    x = torch.tensor(encoder.fit_transform(known[columns])).float()
    y = torch.tensor(known[target].to_numpy(float))

    # Each member holds out other rows, so the same rows can train, stop the training and calibrate.
    held_out = np.arange(len(y) // MEMBERS * MEMBERS).reshape(-1, MEMBERS)
    training = np.concatenate([np.roll(held_out, shift, axis=1) for shift in range(1, MEMBERS)])

    def loader(rows, batch_size, shuffle):
        return DataLoader(range(len(rows)), batch_size, shuffle, collate_fn=lambda i: (x[rows[i]], y[rows[i]]))

    model, validation = Ensemble(x), loader(held_out, 512, False)
    trainer = L.Trainer(
        devices=1,
        max_epochs=100,
        callbacks=[BinnerWarmup(dataloader=y), EarlyStopping("val/loss", patience=3)],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=progress,
        num_sanity_val_steps=0,
    )
    trainer.fit(model, loader(training, min(max(len(y) // 8, 64), 256), True), validation)
    trainer.callbacks.append(IntervalCalibration())  # only now, since only the last weights need a calibration
    trainer.validate(model, validation, verbose=False)

    with torch.no_grad():
        batches = torch.tensor(encoder.transform(new[columns])).float().split(512)
        logits = torch.cat([model.eval()(rows[:, None].expand(-1, MEMBERS, -1)) for rows in batches])
    return OrdinalPrediction.average(model.loss.decode(member) for member in logits.unbind(1))


def read_cells(path, needed):
    """Read a CSV file as text, so that a column means the same in both files, and is written back as it came."""
    try:
        cells = pd.read_csv(path, header=None, dtype=str, keep_default_na=False).fillna("")
    except ValueError as error:
        raise ValueError(f"Save {path} in UTF-8, with the header first and commas between columns: {error}") from None
    cells = cells.loc[cells.ne("").any(axis=1), cells.ne("").any()]
    if len(cells) < 2 or cells.shape[1] > MAX_COLUMNS or cells.iloc[0].str.strip().duplicated().any():
        raise ValueError(f"{path} needs a header of up to {MAX_COLUMNS} different names, and at least one row.")
    cells = cells[1:].set_axis(list(cells.iloc[0].str.strip()), axis=1)
    if missing := [name for name in needed if name not in cells]:
        raise ValueError(f"{path} lacks {missing}. Its header, split at commas, has {list(cells)}.")
    return cells


def parse(cells, numeric=None):
    """Give missing cells NaN, and the `numeric` columns numbers. By default, those are the columns without text."""
    text = cells.apply(lambda column: column.str.strip())
    text = text.mask(text.apply(lambda column: column.str.lower()).isin(MISSING))
    numbers = text.apply(pd.to_numeric, errors="coerce").astype(float)
    is_text = text.notna() & numbers.isna()
    for name in cells.columns[~is_text.any()] if numeric is None else numeric:
        if is_text[name].any():
            raise ValueError(
                f"{name!r} must hold numbers such as 1234.5, but has {text[name][is_text[name]].iloc[0]!r}."
            )
        text[name] = numbers[name].replace([np.inf, -np.inf], np.nan)
    return text


def read_tables(path, target, test_path):
    """The rows to learn from, the rows to predict, and their cells. Without a test file, a random fifth is that."""
    cells = read_cells(path, [target])
    rows = parse(cells).assign(**{target: parse(cells[[target]], [target])[target]})
    known = rows.dropna(subset=target).drop(columns="", errors="ignore")  # pandas and R save row numbers unnamed
    if test_path is None:
        known = known.drop(known.sample(frac=0.2).index)
    known = known.loc[:, known.nunique(dropna=False) > 1]
    if len(known) < MIN_ROWS or target not in known or known.shape[1] < 2:
        raise ValueError(f"It takes {MIN_ROWS} training rows with a target, in which it and another column vary.")
    cells = read_cells(test_path, known.columns.drop(target)) if test_path else cells.drop(known.index)
    new = cells.filter(known.columns)
    return known, parse(new, known.select_dtypes("number").columns.intersection(new.columns)), cells


def plot(results, truth, target, confidence):
    """Draw up to 200 rows in the order of their medians, with the true values where they are known."""
    rows = results.assign(truth=truth).sample(min(len(results), 200)).sort_values("median", ignore_index=True)
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.vlines(
        rows.index, rows["lower"], rows["upper"], color="C0", alpha=0.35, label=f"{100 * confidence:g}% interval"
    )
    axes.plot(rows["median"], ".", color="C0", markersize=3, label="median")
    if rows["truth"].notna().any():
        axes.plot(rows["truth"], ".", color="0.15", markersize=3, label="true value")
    axes.set(xlabel="test rows, in the order of their medians", xticks=[])
    axes.set_ylabel(target, parse_math=False)
    axes.legend(frameon=False)
    return figure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="a CSV with a header")
    parser.add_argument("target", help="the column to predict")
    parser.add_argument("--test", type=Path, help="the rows to predict; by default a fifth, and those without a target")
    parser.add_argument("--confidence", type=float, default=0.9, help="the share of targets that the intervals hold")
    parser.add_argument("--out", type=Path, default="predictions", help="the folder for predictions.csv and its plot")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    if not 0 < args.confidence < 1:
        parser.error("--confidence must be between 0 and 1, such as 0.9.")
    L.seed_everything(args.seed, verbose=False)
    try:
        known, new, cells = read_tables(args.file, args.target, args.test)
        args.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot predict {args.target!r}: {error}") from None
    print(f"Learning from {len(known):,} rows. These columns are text: {list(known.select_dtypes(exclude='number'))}.")

    prediction = fit_predict(known, args.target, new)
    lower, upper = prediction.interval(args.confidence)
    results = {"mean": prediction.value, "median": prediction.quantile(0.5), "lower": lower, "upper": upper}
    results = pd.DataFrame(results, new.index)
    pd.concat([cells, results.add_prefix(f"{args.target}_")], axis=1).to_csv(args.out / "predictions.csv", index=False)
    truth = new.reindex(columns=[args.target])[args.target]
    plot(results, truth, args.target, args.confidence).savefig(args.out / "predictions.png")
    if truth.notna().any():
        error, held = (results["median"] - truth).abs().mean(), truth.between(results["lower"], results["upper"]).sum()
        print(f"The medians miss by {error:.4g} on average, and the intervals hold {held} of {truth.count()} targets.")
    print(f"Wrote predictions.csv and predictions.png to {args.out}.")


if __name__ == "__main__":
    main()
