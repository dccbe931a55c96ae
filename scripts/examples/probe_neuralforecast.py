"""Calibrated forecasts from neuralforecast's NHITS, through `fit_probe` on its cross-validation forecasts.

The callback does not suit this library, which cuts its windows inside the step. The sales are generated: shops of very
different sizes have a weekly pattern, and their weekends are the noisiest.
"""

import numpy as np
import pandas as pd
import torch
from neuralforecast import NeuralForecast
from neuralforecast.models import NHITS

from lightning_coral import fit_probe

DAYS = 182
HORIZON = 7
WINDOWS = 10
WEEK = np.array([1.0, 1.1, 1.0, 1.2, 1.4, 2.0, 1.8])


def make_sales(n_shops):
    random = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=DAYS)
    sales = pd.MultiIndex.from_product([range(n_shops), days], names=["unique_id", "ds"]).to_frame(index=False)
    weekday = sales.ds.dt.weekday
    size = np.repeat(np.geomspace(10, 10_000, n_shops), DAYS)
    return sales.assign(y=size * WEEK[weekday] * np.exp(random.normal(0, np.where(weekday >= 5, 0.25, 0.05))))


def describe(forecasts, sizes):
    """What the probe gets for each forecast. It learns the errors relative to each series' size."""
    forecast = torch.tensor(forecasts.NHITS.to_numpy(), dtype=torch.float32)
    size = torch.tensor(forecasts.unique_id.map(sizes).to_numpy(), dtype=torch.float32)
    weekday = torch.eye(7)[forecasts.ds.dt.weekday.tolist()]  # add whatever else the errors may depend on
    return {"features": weekday, "point": forecast / size, "scale": size}


def forecast(sales, steps=300):
    """The next week's forecasts, with their distributions."""
    model = NHITS(HORIZON, 28, mlp_units=3 * [[64, 64]], scaler_type="standard", max_steps=steps, logger=False)
    forecaster = NeuralForecast([model], freq="D")
    past = forecaster.cross_validation(sales, n_windows=WINDOWS, step_size=HORIZON)  # it trains before these windows

    sizes = sales[sales.ds <= past.cutoff.min()].groupby("unique_id").y.mean()
    is_late = torch.tensor((past.cutoff > past.cutoff.median()).to_numpy())
    probe = fit_probe(y=torch.tensor(past.y.to_numpy()), held_out=is_late, **describe(past, sizes))

    future = forecaster.predict()
    return future, probe(**describe(future, sizes))


def main(n_shops=200, steps=300):
    sales = make_sales(n_shops)
    is_past = sales.ds <= sales.ds.max() - pd.Timedelta(days=HORIZON)
    future, prediction = forecast(sales[is_past], steps)

    future["lower"], future["upper"] = (end.numpy() for end in prediction.interval(0.9))
    future = future.merge(sales)
    print(f"90% intervals hold {future.y.between(future.lower, future.upper).mean():.0%} of the last week's sales.")
    return future


if __name__ == "__main__":
    main()
