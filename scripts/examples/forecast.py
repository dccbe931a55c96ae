"""Forecast many series of any size with one model, and write the forecasts and a fan chart.

python scripts/examples/forecast.py sales.csv --horizon 28 --season 7
"""

import argparse
import io
import re
import tempfile
from pathlib import Path

import duckdb
import lightning as L
import numpy as np
import pandas as pd
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from matplotlib.figure import Figure
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR
from torch.utils.data import DataLoader

from lightning_coral import BinnerWarmup, CrpsLoss, IntervalCalibration, MixtureHead

SEASONS, WIDTH = 14, 64  # how far back the network sees, and how many features it makes for each step ahead
STEPS, PASSES = 3000, 40  # a model trains for at most this many steps, and this many passes over the values
BATCH, CHECKS = 64, 5  # windows in a step, and validations in a run
DECILES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
COLUMNS = ["mean", "median", *(f"{end}_{percent}" for percent in (20, 40, 60, 80) for end in ("lower", "upper"))]
QUIET = {"accelerator": "cpu", "logger": False, "enable_model_summary": False, "max_epochs": 1, "gradient_clip_val": 1}
AS_TEXT = {"header": False, "all_varchar": True, "quotechar": '"', "comment": "", "store_rejects": True}
TITLE = r"\A([^,;\t\n]*[,;\t]*\n){1,9}(?=.*[,;\t])"  # lines of one cell, above a header of several
TIME_NAMES = ["ds", "time", "t", "step", "period", "date", "year", "quarter", "month", "week", "day", "hour"]
DATE = r"\d{4}(?:[-/.]\d\d?[-/.]\d|-\d\d$)|(?:19|20)\d{6}$|\d\d?[-/. ]\w+[-/. ]\d\d|[A-Za-z]{3}.* \d{4}"
PERIOD = r"(?:19|20)\d\d(?:[1-4]|[0-5]\d|\d{6,})"  # 202352 and 202401 are not 49 steps apart
LABEL = rf"^(?!{DATE})[A-Za-z_ ]+(?=\d+$)"  # the letters of V2 or d_1913
GAPS = ["", "na", "n/a", "#n/a", "nan", "null"]
DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.]"  # in either order
FORMULA = r"^(?=\s*[-+=@])(?![-+]?[\d.]+$)"  # where a ' makes a spreadsheet take a cell for text
LAYOUTS = "Name the columns with --columns [ID] TIME [VALUE], or give --rows if each row is a series."


class Windows:
    """All series end to end, with NaN between them. A window is the past and the future of one position, its origin."""

    def __init__(self, series, horizon, season):
        lengths = np.array([len(values) for values in series])
        # A network cannot learn to use a past that is longer than most of its windows have.
        seasons = np.clip(np.median(lengths.repeat(lengths)) // (2 * season), 3, SEASONS + horizon // season)
        self.horizon, self.season, self.context = horizon, season, int(seasons) * season
        gap = np.full(max(self.context, horizon), np.nan)
        y = pd.Series(np.concatenate([part for values in series for part in (gap, values)] + [gap]))
        ends = (len(gap) + lengths).cumsum()
        owner = ends.searchsorted(y.index, side="right").clip(max=len(ends) - 1)
        last, same_phase = y.groupby(owner).ffill(), y.groupby([owner, y.index % season]).ffill()

        def usual(values):
            return values.abs().groupby(owner).ewm(span=SEASONS * season + horizon, ignore_na=True).mean().droplevel(0)

        # Until a series has had a whole season, its change from step to step stands in.
        scale = usual(y - same_phase.shift(season)).fillna(usual(y - last.shift(1))).fillna(0)
        # Intermittent series and small counts are measured from 0, in usual sales, so all their zeros share a class.
        self.is_whole = not (y % 1 > 0).any()
        sale = usual(y.mask(y == 0))
        share = usual(np.sign(y))
        is_sparse = (scale > 0) & ((share < 0.9) | (self.is_whole & (sale < 20)))
        # One or two sales among many zeros teach nothing. Such a series gets its own past's deciles, 0, and its mean.
        is_rare = (share < 0.1) & (y.abs().gt(0).groupby(owner).cumsum() < 3)
        self.rare_means = y.groupby(owner).mean().to_numpy() * is_rare[ends - 1].to_numpy()
        self.y = torch.tensor(y.values)
        self.same_phase = torch.tensor(same_phase.values)
        self.is_sparse = torch.tensor(is_sparse.values)
        self.last = torch.tensor(last.mask(is_sparse, 0).values)
        self.scale = torch.tensor(scale.mask(is_sparse, sale).mask(is_rare, 0).values)
        # The end of each series picks the checkpoint and calibrates it, so training never sees it.
        self.is_held_out = torch.tensor(y.index >= (ends - (lengths // 4).clip(max=2 * horizon))[owner])
        origins = (self.y.isfinite() & (self.scale.roll(1) > 0)).nonzero()[:, 0]
        self.training, self.validation = origins[~self.is_held_out[origins]], origins[self.is_held_out[origins]]
        self.ends = torch.tensor(ends)

    def loader(self, origins, batch_size=512):
        return DataLoader(origins.split(batch_size), batch_size=None, collate_fn=self.cut)

    def cut(self, origins):
        origins, ahead = origins[:, None], torch.arange(self.horizon)
        last, future = self.last[origins - 1], origins + ahead
        offset = self.same_phase[origins - self.season + ahead % self.season]  # the last season, repeated
        return {
            "past": self.y[origins + torch.arange(-self.context, 0)],
            "last": last,
            "offset": torch.where(offset.isnan() | self.is_sparse[origins - 1], last, offset),
            "scale": self.scale[origins - 1],
            "is_count": self.is_sparse[origins - 1] & self.is_whole,
            "y": self.y[future].masked_fill(self.is_held_out[future] & ~self.is_held_out[origins], torch.nan),
        }


class Network(nn.Module):
    """Makes features for each step ahead, from a summary of the past and from that step's values in earlier seasons."""

    def __init__(self, windows):
        super().__init__()
        self.horizon, self.season, self.seasons = windows.horizon, windows.season, windows.context // windows.season
        lags = torch.arange(self.horizon)[:, None] - self.season * torch.arange(1, self.seasons + 1)
        self.register_buffer("lags", windows.context + lags.clamp(max=0))
        first = nn.Linear(6 * self.season + 3 * self.seasons + 2, 256)
        self.summary = nn.Sequential(first, nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 256), nn.ReLU())
        self.for_each, self.for_all = nn.Linear(256, 8 * self.horizon), nn.Linear(256, WIDTH)
        self.step = nn.Linear(8 + self.seasons + 2, WIDTH)
        self.position = nn.Parameter(torch.zeros(self.horizon, WIDTH))
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())

    def forward(self, batch):
        past, offset = (((batch[key] - batch["last"]) / batch["scale"]).float() for key in ("past", "offset"))
        spread, level = past.abs().nanmean(1, keepdim=True), (batch["last"] / batch["scale"]).float()
        seasons = past[:, -self.seasons * self.season :].unflatten(1, (self.seasons, self.season))
        recent, changes, drift = seasons[:, -2:].flatten(1), seasons[:, -3:].diff(dim=1), seasons - seasons[:, -1:]
        inputs = [recent.isnan(), recent / spread, changes.flatten(1), spread.log(), level.asinh() / 3]
        summary = self.summary(squash(*inputs, drift[..., -1], drift.nanmean(-1), drift.abs().nanmean(-1)))
        earlier = nn.functional.pad(past, (0, 1), value=torch.nan)[:, self.lags] - offset[..., None]
        known = squash(earlier, (offset / spread)[..., None], offset[..., None] / 4)
        features = self.step(torch.cat([known, self.for_each(summary).unflatten(1, (self.horizon, -1))], -1))
        return self.output(features + self.position + self.for_all(summary)[:, None])


def squash(*inputs):
    """Join the inputs, with large values reined in and 0 for what is missing."""
    x = torch.cat(inputs, -1).nan_to_num(0, 0, 0)
    return (4 * (x.abs() / 4).log1p()).copysign(x)


class Forecaster(L.LightningModule):
    def __init__(self, windows):
        super().__init__()
        self.network = Network(windows)
        self.head = MixtureHead(WIDTH, components=1)
        self.loss = CrpsLoss(num_groups=windows.horizon, bounds=None if (windows.y < 0).any() else (0, None))

    def row(self, batch):
        return {"offset": batch["offset"], "scale": batch["scale"], "group": torch.arange(self.loss.num_groups)}

    def training_step(self, batch):
        return self.loss(self.network(batch), batch["y"], head=self.head, **self.row(batch))

    def validation_step(self, batch):
        self.log("val/loss", self.training_step(batch), prog_bar=True, batch_size=len(batch["y"]))

    def predict_step(self, batch):
        """The values of `COLUMNS`, as `[series, horizon, column]`."""
        prediction = self.loss.decode(self.head(self.network(batch)), **self.row(batch))
        own = prediction.uncalibrated().quantile(DECILES)
        calibrated = prediction.quantile(DECILES)
        # Calibration only widens: a shift would follow the held-out period's drift, and counts hold their share anyway.
        stretch = ((calibrated - calibrated.flip(0)) / (own - own.flip(0))).nan_to_num(1, 1, 1).clamp(min=1)
        deciles = torch.lerp(own[4], own, stretch.masked_fill(batch["is_count"], 1)).sort(0).values
        return torch.stack([prediction.value, *deciles[[4, 3, 5, 2, 6, 1, 7, 0, 8]]], -1).clamp(*self.loss.bounds)

    def configure_callbacks(self):
        return [BinnerWarmup("y", offset="offset", scale="scale", max_batches=64), IntervalCalibration()]

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=0.05, fused=True)
        schedule = OneCycleLR(optimizer, 3e-3, self.trainer.max_steps, pct_start=0.1, cycle_momentum=False)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def train(module, windows, seed, steps=STEPS, **options):
    """Train a new `module`, and return it with the weights and the calibration of its best validation."""
    L.seed_everything(seed, verbose=False)
    passes = PASSES * len(windows.training) // (BATCH * windows.horizon)
    interval = max(min(steps, max(passes, 200)) // CHECKS, 3)
    training = windows.training[torch.randint(len(windows.training), (CHECKS * interval * BATCH,))]
    validation = windows.validation[torch.randperm(len(windows.validation))[:4096]]
    with tempfile.TemporaryDirectory() as folder:
        model, best = module(windows), ModelCheckpoint(folder, monitor="val/loss", save_weights_only=True)
        options |= {"max_steps": CHECKS * interval, "val_check_interval": interval, "callbacks": best}
        trainer = L.Trainer(**QUIET, **options)
        trainer.fit(model, windows.loader(training, BATCH), windows.loader(validation))
        model.load_state_dict(torch.load(best.best_model_path, weights_only=True)["state_dict"])
    return model.eval()


@torch.no_grad()
def predict(models, windows):
    """The mean of the models' forecasts. `OrdinalPrediction.average` would also follow the held-out period's drift."""
    each = [torch.cat([model.predict_step(batch) for batch in windows.loader(windows.ends)]) for model in models]
    values = torch.stack(each).mean(0)
    return torch.cat([values[..., :1], values[..., 1:].round()], -1) if windows.is_whole else values


def forecast(series, horizon, season, *, members=3, steps=STEPS, seed=0):
    """Forecast a dict of pandas Series, each at even steps, with NaN for gaps. Returns a row per series and step."""
    if season == 7 and any(getattr(past.index, "freq", None) == "B" for past in series.values()):
        raise ValueError("It has weekdays only, so a week has five steps. Give --season 5.")
    windows = Windows([values.to_numpy(float) for values in series.values()], horizon, season)
    if not windows.scale[windows.ends - 1].any():  # every series is constant or rare, or repeats itself exactly
        values = windows.cut(windows.ends)["offset"][..., None].expand(-1, -1, len(COLUMNS))
    elif len(windows.training) and len(windows.validation):
        models = [train(Forecaster, windows, seed * members + member, steps) for member in range(members)]
        values = predict(models, windows)
    else:
        raise ValueError("There is too little to learn from. Add longer series, or more of them.")
    step = {name: getattr(past.index, "freq", None) or past.index.step for name, past in series.items()}
    keys = [(name, series[name].index[-1] + k * step[name]) for name in series for k in range(1, horizon + 1)]
    table = pd.DataFrame(keys, columns=["id", "time"]).join(pd.DataFrame(values.flatten(0, 1), columns=COLUMNS))
    return table.assign(mean=table["mean"] + windows.rare_means.repeat(horizon))


def read_cells(path):
    """Read a CSV or Parquet file as text. DuckDB finds the separator, and is kept from guessing at the rest."""
    database = duckdb.connect()
    if path.suffix.lower() == ".parquet":
        return database.read_parquet(io.BytesIO(path.read_bytes())).select("columns(*)::varchar").df().fillna("")
    cells = database.read_csv(io.StringIO(re.sub(TITLE, "", path.read_text("utf-8-sig").strip("\n"))), **AS_TEXT).df()
    for (line,) in database.sql("select csv_line from reject_errors where trim(csv_line) != ''").fetchall():
        raise ValueError(f"{line!r} needs one cell for each name in the header, the first line.")
    cells = cells.dropna(how="all", axis=1).fillna("").astype(str).apply(lambda x: x.str.normalize("NFC").str.strip())
    if len(cells) < 2 or cells.iloc[0].duplicated().any():
        raise ValueError("It needs a header of different names, and at least one row.")
    return cells[1:].set_axis(list(cells.iloc[0]), axis=1)


def find_columns(cells):
    """The names for `--columns`, if the file can be read in only one way."""
    names = {name.casefold(): name for name in cells}
    for usual in (["unique_id", "ds", "y"], ["id", "time", "value"]):
        if set(usual) <= set(names):
            return [names[name] for name in usual]
    times = [name for name in cells if name.casefold() in TIME_NAMES or cells[name].str.match(DATE).mean() > 0.5]
    others = cells.drop(columns=[*times, ""], errors="ignore")  # row numbers have no name
    is_numeric = others.apply(pd.to_numeric, errors="coerce").notna().mean() > 0.5
    if len(times) != 1 or others.empty or re.match(DATE, times[0]):
        raise ValueError(f"Its header, {list(cells)[:9]}, must name one column of times, and the values. {LAYOUTS}")
    is_long = not cells[times[0]].is_unique and sorted(is_numeric) == [False, True]
    return [is_numeric.idxmin(), *times, is_numeric.idxmax()] if is_long else times


def read_series(path, columns=None, by_row=False):
    """Read a file as a dict of pandas Series. `columns` and `by_row` are `--columns` and `--rows`."""
    cells = read_cells(path)
    if cells.shape[1] == 1 and re.search(r"[^-\d.]", cells.columns[0]):
        cells["step"] = cells.index.astype(str)
    cells = cells[cells.ne("").any(axis=1)]
    if by_row:
        rows = cells.melt(cells.columns[0], var_name=0, value_name=1).replace({0: LABEL}, "", regex=True)
        return {name: past.loc[: past.last_valid_index()] for name, past in even_series(rows).items()}
    columns = columns or find_columns(cells)
    if len(columns) > 3 or not set(columns) <= set(cells):
        raise ValueError(f"--columns takes up to three of {list(cells)}.")
    if len(columns) == 3:
        return even_series(cells[columns])
    rows = cells.melt(columns[0], columns[1:] or [name for name in cells if name], var_name=0, value_name=1)
    return even_series(rows[[0, columns[0], 1]])


def parse_times(texts):
    """Turn text into whole numbers or dates. What is neither, or could mean two things, becomes NaN."""
    if not texts.str.match(DATE).any():
        return pd.to_numeric(texts.where(texts.str.fullmatch(r"-?\d+(\.0)?") & ~texts.str.fullmatch(PERIOD).all()))
    if texts.str.extract(r"(\d+:[\d:]+)")[0].nunique() == 1:  # days follow the local clock, and hours follow UTC
        texts = texts.str.replace(r"(?<=:\d\d)(\.0+)? ?[-+][\d:]+$", "", regex=True)
    parts = texts.str.extract(DAY_AND_MONTH).astype(float)
    is_day = parts.max().gt(12) if parts.gt(12).any(axis=None) else parts.eq(1).all() & (texts.nunique() > 12)
    texts = texts.str.replace(DAY_AND_MONTH, r"\2/\1/", regex=True) if is_day[0] else texts
    is_clear = texts.str.match(DATE) & ((is_day.sum() == 1) | ~(parts[0] - parts[1]).abs().gt(0))
    return pd.to_datetime(texts.where(is_clear), format="mixed", utc=True, errors="coerce").dt.tz_localize(None)


def fill_gaps(series, times, step):
    """Put the series on the calendar that keeps the most values and leaves the fewest gaps. `step` is the usual one."""
    if not isinstance(step, pd.Timedelta):
        return {name: x.reindex(range(int(x.index[0]), int(x.index[-1]) + 1, int(step))) for name, x in series}
    months = max(round(step.days / 30.4), 1)
    calendars = [pd.offsets.MonthEnd(months), pd.DateOffset(months=months, day=times.day.max()), step]
    calendars += [pd.offsets.BDay(max(step.days, 1)), pd.infer_freq(times) if len(times) > 2 else None]
    options = ({name: x.asfreq(calendar) for name, x in series} for calendar in calendars if calendar)
    return max(options, key=lambda option: (pd.concat(option).count(), -len(pd.concat(option))))


def even_series(rows):
    """Turn rows of id, time and value, as text, into a Series for each id, with NaN at the times without a value."""

    def refuse(is_wrong, remedy):
        for name, time, text in rows[is_wrong].to_numpy():
            raise ValueError(f"The series {name!r} has {text!r} at the time {time!r}. {remedy}")

    ids, times, texts = (column for _, column in rows.items())
    times = parse_times(times)
    refuse(times.isna(), f"Write all times as dates such as 2024-01-31, or as steps such as 1, 2 and 3. {LAYOUTS}")
    values = pd.to_numeric(texts, errors="coerce").astype(float)
    refuse(~np.isfinite(values) & ~texts.str.lower().isin(GAPS), f"Write values as 1234.5, or leave a gap. {LAYOUTS}")
    refuse(values.isna().groupby(ids).transform("all") | ids.eq(""), "Each series needs a name and at least one value.")
    keys = pd.MultiIndex.from_arrays([ids, times])
    refuse(keys.duplicated(), f"It has another value at that time. {LAYOUTS}")
    usual = ids.groupby(ids.str.normalize("NFKC").str.casefold().str.rstrip(".")).transform("first")
    refuse(ids.ne(usual) & pd.MultiIndex.from_arrays([usual, times]).is_unique, "Spell its name alike in all rows.")
    distances = times.sort_values().groupby(ids).diff().sort_index()
    refuse(distances.isna() & distances.isna().all(), f"Each series has only one time. {LAYOUTS}")
    step = distances.mode().min()
    is_stray = distances.eq(distances.max()) & ((distances / step).sum() > 5 * len(rows))
    refuse(is_stray, "Most steps before it have no row. Add those rows, or mend the time.")
    series = [(name, x.sort_index()) for name, x in values.set_axis(times).groupby(ids.to_numpy(), sort=False)]
    series = fill_gaps(series, pd.Index(times).unique().sort_values(), step)
    refuse(~keys.isin(pd.concat(series).index), f"Times must be evenly spaced, and most are {step} apart. Resample it.")
    return series


def fan_chart(series, forecasts):
    """Draw four of the series, spread from the smallest to the largest."""
    by_size = sorted(series, key=lambda name: series[name].abs().mean())
    names = [by_size[i] for i in np.linspace(0, len(by_size) - 1, min(4, len(by_size))).round().astype(int)]
    figure = Figure(figsize=(9, 2.2 * len(names[::2])), layout="constrained")
    for place, name in enumerate(names, 1):
        axes, own = figure.add_subplot(len(names[::2]), min(2, len(names)), place), forecasts[forecasts.id == name]
        axes.plot(series[name].iloc[-3 * len(own) :], ".-", color="0.2", linewidth=1, markersize=2, label="past")
        axes.plot(own.time, own["median"], color="C0", linewidth=1, label="median")
        axes.fill_between(own.time, own.lower_40, own.upper_40, color="C0", alpha=0.45, linewidth=0, label="40%")
        axes.fill_between(own.time, own.lower_80, own.upper_80, color="C0", alpha=0.2, linewidth=0, label="80%")
        axes.set_title(name, loc="left", parse_math=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="a CSV or Parquet file, such as one with unique_id, ds and y")
    parser.add_argument("--horizon", type=int, required=True, help="how many steps to forecast")
    parser.add_argument("--season", type=int, required=True, help="steps in a cycle: 24 for hours, or 1 for none")
    parser.add_argument("--columns", nargs="+", help="ID TIME VALUE, TIME VALUE, or TIME if all others are series")
    parser.add_argument("--rows", action="store_true", help="each row is a series, and the header holds the times")
    parser.add_argument("--out", type=Path, default="forecasts", help="the folder for forecasts.csv and fan-chart.png")
    parser.add_argument("--members", type=int, default=3, help="how many models to average")
    parser.add_argument("--steps", type=int, default=STEPS, help="the most training steps for each")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    if not (1 <= args.horizon <= 1000 and 1 <= args.season <= 1000 and args.members >= 1 and args.steps >= 1):
        parser.error("--horizon and --season must be from 1 to 1000, and --members and --steps at least 1.")
    if any((args.out / name).exists() for name in ("forecasts.csv", "fan-chart.png")):
        parser.error(f"{args.out} has forecasts already. Move them, or give another --out.")
    try:
        series = read_series(args.file, args.columns, args.rows)
        print(f"Read {len(series):,} series with {sum(values.count() for values in series.values()):,} values.")
        args.out.mkdir(parents=True, exist_ok=True)
        forecasts = forecast(series, args.horizon, args.season, members=args.members, steps=args.steps, seed=args.seed)
    except UnicodeError as error:
        raise SystemExit(f"Save {args.file} in UTF-8: {error}") from None
    except (OSError, ValueError, duckdb.Error) as error:
        raise SystemExit(f"Cannot forecast {args.file}: {error}") from None
    forecasts.replace(FORMULA, "'", regex=True).to_csv(args.out / "forecasts.csv", index=False, float_format="%.10g")
    fan_chart(series, forecasts).savefig(args.out / "fan-chart.png")
    print(f"Wrote forecasts.csv and fan-chart.png to {args.out}.")


if __name__ == "__main__":
    main()
