"""Forecast many series of any size with one model, and write the forecasts and a fan chart. It needs pandas.

python scripts/examples/forecast.py sales.csv --horizon 28 --season 7
"""

import argparse
import tempfile
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from matplotlib.figure import Figure
from torch import nn
from torch.nn.functional import pad
from torch.utils.data import DataLoader

from lightning_coral import BinnerWarmup, CrpsLoss, IntervalCalibration, MixtureHead

SEASONS, WIDTH = 14, 64  # how far back the network sees, and how many features it makes for each step ahead
STEPS, PASSES = 3000, 40  # a model trains for at most this many steps, and this many passes over the values
BATCH, CHECKS = 64, 5  # windows in a step, and validations in a run
PERCENTS = (20, 40, 60, 80)  # these intervals' ends and the median are the nine deciles
COLUMNS = ["mean", "median", *(f"{end}_{percent}" for percent in PERCENTS for end in ("lower", "upper"))]

TIME_NAMES = ("time", "t", "step", "period", "date", "year", "quarter", "month", "week", "day", "hour")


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

        def usual_change(before):
            changes = (y - before).abs().groupby(owner)
            return changes.ewm(span=SEASONS * season + horizon, ignore_na=True).mean().droplevel(0)

        # Until a series has had a whole season, its change from step to step stands in.
        scale = usual_change(same_phase.shift(season)).fillna(usual_change(last.shift(1))).fillna(0)
        self.y, self.last, self.same_phase, self.scale = (torch.tensor(x.values) for x in (y, last, same_phase, scale))
        # The end of each series picks the checkpoint and calibrates it, so training never sees it.
        self.is_held_out = torch.tensor(y.index >= (ends - (lengths // 4).clip(max=2 * horizon))[owner])
        origins = (self.y.isfinite() & (self.scale.roll(1) > 0)).nonzero()[:, 0]
        self.training, self.validation = origins[~self.is_held_out[origins]], origins[self.is_held_out[origins]]
        self.ends, self.is_whole = torch.tensor(ends), not (y % 1 > 0).any()

    def loader(self, origins, batch_size=512):
        return DataLoader(origins.split(batch_size), batch_size=None, collate_fn=self.cut)

    def cut(self, origins):
        origins, ahead = origins[:, None], torch.arange(self.horizon)
        last, future = self.last[origins - 1], origins + ahead
        offset = self.same_phase[origins - self.season + ahead % self.season]  # the last season, repeated
        return {
            "past": self.y[origins + torch.arange(-self.context, 0)],
            "last": last,
            "offset": torch.where(offset.isnan(), last, offset),
            "scale": self.scale[origins - 1],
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
        earlier = pad(past, (0, 1), value=torch.nan)[:, self.lags] - offset[..., None]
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
        self.network, self.head = Network(windows), MixtureHead(WIDTH, components=1, max_damping=4)
        self.loss = CrpsLoss(num_groups=windows.horizon, bounds=None if (windows.y < 0).any() else (0, None))
        self.register_buffer("ahead", torch.arange(windows.horizon))

    def row(self, batch):
        return {"offset": batch["offset"], "scale": batch["scale"], "group": self.ahead}

    def training_step(self, batch):
        return self.loss(self.head(self.network(batch)), batch["y"], **self.row(batch))

    def validation_step(self, batch):
        self.log("val/loss", self.training_step(batch), prog_bar=True, batch_size=len(batch["y"]))

    def predict_step(self, batch):
        """The values of `COLUMNS`, as `[series, horizon, column]`."""
        prediction = self.loss.decode(self.head(self.network(batch)), **self.row(batch))
        columns = [prediction.value, prediction.quantile(0.5)]
        for share in (percent / 100 for percent in PERCENTS):
            # Calibration may only widen. An interval of counts that held just its share would lie inside the deciles.
            (lower, upper), own = prediction.interval(share), prediction.quantile([0.5 - share / 2, 0.5 + share / 2])
            columns += [lower.minimum(own[0]), upper.maximum(own[1])]
        return torch.stack(columns, -1)

    def configure_callbacks(self):
        return [BinnerWarmup("y", offset="offset", scale="scale", max_batches=64), IntervalCalibration()]

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, 3e-3, self.trainer.max_steps, pct_start=0.1, cycle_momentum=False
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def train(module, windows, seed, steps=STEPS, **trainer_options):
    """Train a new `module`, and return it with the weights and the calibration of its best validation."""
    L.seed_everything(seed, verbose=False)
    passes = PASSES * len(windows.training) // (BATCH * windows.horizon)
    interval = max(min(steps, max(passes, 200)) // CHECKS, 3)
    training = windows.training[torch.randint(len(windows.training), (CHECKS * interval * BATCH,))]
    validation = windows.validation[torch.randperm(len(windows.validation))[:4096]]
    with tempfile.TemporaryDirectory() as folder:
        model, best = module(windows), ModelCheckpoint(folder, monitor="val/loss", save_weights_only=True)
        trainer = L.Trainer(
            accelerator="cpu",
            max_epochs=1,
            max_steps=CHECKS * interval,
            val_check_interval=interval,
            gradient_clip_val=1,
            callbacks=best,
            logger=False,
            enable_model_summary=False,
            **trainer_options,
        )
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
    windows = Windows([values.to_numpy(float) for values in series.values()], horizon, season)
    if not windows.scale[windows.ends - 1].any():  # every series is constant, or repeats itself exactly
        values = windows.cut(windows.ends)["offset"][..., None].expand(-1, -1, len(COLUMNS))
    elif len(windows.training) and len(windows.validation):
        models = [train(Forecaster, windows, seed * members + member, steps) for member in range(members)]
        values = predict(models, windows)
    else:
        raise ValueError("There is too little to learn from. Add longer series, or more of them.")
    times = [time for values in series.values() for time in later_times(values.index, horizon)]
    index = pd.MultiIndex.from_arrays([np.repeat(list(series), horizon), times], names=["id", "time"])
    return pd.DataFrame(values.flatten(0, 1).numpy(), index, COLUMNS).reset_index()


def later_times(index, count):
    step = index.freq if isinstance(index, pd.DatetimeIndex) else index.step
    return [index[-1] + ahead * step for ahead in range(1, count + 1)]


def read_series(path, columns=None):
    """Read a CSV with a row for each value, a row for each series, or times and then a column for each series."""
    try:
        cells = pd.read_csv(path, header=None, dtype=str, keep_default_na=False, skipinitialspace=True)
    except ValueError as error:
        raise ValueError(f"Save it in UTF-8, with the header first and commas between the columns: {error}") from None
    cells = cells.fillna("").map(str.strip)
    cells = cells.loc[cells.ne("").any(axis=1), cells.ne("").any()]
    if min(cells.shape) < 2 or not pd.to_numeric(cells.iloc[0], errors="coerce").dropna().is_monotonic_increasing:
        raise ValueError("It needs a header and at least one row, with commas between the columns.")
    header, table = list(cells.iloc[0]), cells[1:].set_axis(range(cells.shape[1]), axis=1)
    if missing := [name for name in columns or [] if name not in header]:
        raise ValueError(f"It has no column {missing[0]!r}, only {header}.")
    if columns or {"id", "time", "value"} <= set(header):
        return even_series(*(table[header.index(name)] for name in columns or ("id", "time", "value")))
    rows = table.melt(0, var_name="column")
    is_named_time = header[0].lower() in TIME_NAMES and table[0].is_unique
    if len(header) == 2 or is_named_time or table[0].str.match(r"\d{4}-\d\d(-|$)|\d+[-/.]\d+[-/.]\d").all():
        return even_series(rows.column.map(header.__getitem__), rows[0], rows.value)
    if len(header) == 3:
        return even_series(table[0], table[1], table[2])
    rows = rows[rows.value.ne("")[::-1].groupby(rows[0]).cummax()[::-1] | rows.column.eq(1)]  # end blanks only pad
    return even_series(rows[0], rows.column.astype(str), rows.value)


def even_series(ids, times, texts):
    """Turn columns of text into a Series for each id, with NaN at the times that have no value."""

    def refuse(is_wrong, problem):
        if is_wrong.any():
            name, time, text = (column[is_wrong].iloc[0] for column in (ids, times, texts))
            raise ValueError(
                f"Series {name!r} has {text!r} at time {time!r}, but {problem}. If these are the wrong columns, give "
                "--columns ID TIME VALUE."
            )

    values = pd.to_numeric(texts, errors="coerce").astype(float)
    is_gap = texts.str.lower().isin(["", "na", "n/a", "#n/a", "nan", "null"])
    refuse(~(np.isfinite(values) | is_gap), "a value must be a finite number such as 1234.5, or empty")
    refuse(is_gap.groupby(ids).transform("all"), "it needs at least one value")
    if times.str.fullmatch(r"-?\d+").all() and not times.str.fullmatch(r"(19|20)\d\d[01]\d(\d\d)?").all():
        stamps = times.astype(int)
    else:
        stamps = pd.to_datetime(times, format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)
        refuse(stamps.isna(), "times must be all whole numbers, or all dates such as 2024-01-31 or 2024-01-31 18:00")
    refuse(pd.concat([ids, stamps], axis=1).duplicated(), "it has another value at that time")
    ticks = stamps
    is_monthly = stamps.dtype != int and stamps.dt.time.nunique() == 1
    is_monthly = is_monthly and (stamps.dt.is_month_end.all() or stamps.dt.day.nunique() == 1)
    if is_monthly:
        ticks = 12 * stamps.dt.year + stamps.dt.month
    step = ticks.sort_values().groupby(ids).diff().mode().min()
    if pd.isna(step):
        raise ValueError("Each series has only one value. If the first column only numbers the rows, remove it.")
    position = (ticks - ticks.groupby(ids).transform("min")) / step
    refuse(position % 1 > 0, f"that is not a whole number of the usual steps, {step}, after its start")
    if position.groupby(ids).max().sum() > 10_000_000:
        refuse(position == position.max(), "with their gaps, all series may span at most 10 million steps")
    if is_monthly:
        step = pd.offsets.MonthEnd(int(step)) if stamps.dt.is_month_end.all() else pd.DateOffset(months=int(step))

    def fill(own):
        first, last = own.index.min(), own.index.max()
        is_counted = stamps.dtype == int
        return own.reindex(range(first, last + 1, int(step)) if is_counted else pd.date_range(first, last, freq=step))

    return {name: fill(own) for name, own in values.set_axis(stamps).groupby(ids.to_numpy(), sort=False)}


def fan_chart(series, forecasts):
    """Draw four of the series, spread from the smallest to the largest."""
    by_size = sorted(series, key=lambda name: series[name].abs().mean())
    names = [by_size[i] for i in np.linspace(0, len(by_size) - 1, min(4, len(by_size))).round().astype(int)]
    figure = Figure(figsize=(9, 2.2 * len(names[::2])), layout="constrained")
    for place, name in enumerate(names, 1):
        axes, own = figure.add_subplot(len(names[::2]), min(2, len(names)), place), forecasts[forecasts.id == name]
        axes.plot(series[name].iloc[-3 * len(own) :], ".-", color="0.2", linewidth=1, markersize=2, label="past")
        axes.plot(own.time, own["median"], color="C0", linewidth=1, label="median")
        for percent in (40, 80):
            ends = own[f"lower_{percent}"], own[f"upper_{percent}"]
            axes.fill_between(own.time, *ends, color="C0", alpha=0.7 - percent / 160, linewidth=0, label=f"{percent}%")
        axes.set_title(name, loc="left", parse_math=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="a CSV with a header: id, time and value, or a series per row")
    parser.add_argument("--horizon", type=int, required=True, help="how many steps to forecast")
    parser.add_argument("--season", type=int, required=True, help="steps in a cycle: 24 for hours, or 1 for none")
    parser.add_argument("--columns", nargs=3, metavar=("ID", "TIME", "VALUE"), help="which columns hold these")
    parser.add_argument("--out", type=Path, default="forecasts", help="the folder for forecasts.csv and fan-chart.png")
    parser.add_argument("--members", type=int, default=3, help="how many models to average")
    parser.add_argument("--steps", type=int, default=STEPS, help="the most training steps for each")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    if not (1 <= args.horizon <= 1000 and 1 <= args.season <= 1000 and args.members >= 1 and args.steps >= 1):
        parser.error("--horizon and --season must be from 1 to 1000, and --members and --steps at least 1.")
    try:
        series = read_series(args.file, args.columns)
        print(f"Read {len(series):,} series with {sum(values.count() for values in series.values()):,} values.")
        args.out.mkdir(parents=True, exist_ok=True)
        forecasts = forecast(series, args.horizon, args.season, members=args.members, steps=args.steps, seed=args.seed)
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot forecast {args.file}: {error}") from None
    forecasts.to_csv(args.out / "forecasts.csv", index=False, float_format="%.10g")
    fan_chart(series, forecasts).savefig(args.out / "fan-chart.png")
    print(f"Wrote forecasts.csv and fan-chart.png to {args.out}.")


if __name__ == "__main__":
    main()
