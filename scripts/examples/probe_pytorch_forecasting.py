"""Calibrated forecasts from pytorch-forecasting's TemporalFusionTransformer, which is not changed.

The sales are generated: shops of very different sizes have a weekly pattern, and their weekends are the noisiest.
"""

import lightning as L
import numpy as np
import pandas as pd
import torch
from pytorch_forecasting import GroupNormalizer, QuantileLoss, TemporalFusionTransformer, TimeSeriesDataSet

from lightning_coral import DistributionProbe

DAYS = 112
HORIZON = 7
WEEK = np.array([1.0, 1.1, 1.0, 1.2, 1.4, 2.0, 1.8])


def make_sales(n_shops):
    random = np.random.default_rng(0)
    sales = pd.DataFrame([(str(shop), day) for shop in range(n_shops) for day in range(DAYS)], columns=["shop", "day"])
    weekday = sales.day % 7
    size = np.repeat(np.geomspace(10, 10_000, n_shops), DAYS)
    noise = random.normal(0, np.where(weekday >= 5, 0.25, 0.05))
    return sales.assign(weekday=weekday.astype(str), sold=size * WEEK[weekday] * np.exp(noise))


def make_loaders(sales, transformation=None):
    """The last two weeks test, the two before them validate, and the others train."""
    train = TimeSeriesDataSet(
        sales[sales.day < DAYS - 28],
        time_idx="day",
        target="sold",
        group_ids=["shop"],
        max_encoder_length=28,
        min_prediction_length=1,
        max_prediction_length=HORIZON,
        time_varying_known_categoricals=["weekday"],
        time_varying_unknown_reals=["sold"],
        target_normalizer=GroupNormalizer(groups=["shop"], transformation=transformation),
    )
    loaders = [train.to_dataloader(batch_size=128)]
    for first in (DAYS - 28, DAYS - 14):
        rows = sales[sales.day < first + 14]
        held_out = TimeSeriesDataSet.from_dataset(train, rows, min_prediction_idx=first, min_prediction_length=HORIZON)
        loaders.append(held_out.to_dataloader(train=False, batch_size=128))
    return loaders


def make_model(dataset, **settings):
    return TemporalFusionTransformer.from_dataset(dataset, loss=QuantileLoss(), learning_rate=0.03, **settings)


def is_not_padding(batch):
    x, (y, _) = batch
    return torch.arange(y.shape[1], device=y.device) < x["decoder_lengths"][:, None]


def make_probe(target="1.0"):
    """The network predicts in each series' own units, whose centre and scale are in the batch."""
    return DistributionProbe(
        target=target,
        mask=is_not_padding,
        offset=lambda batch: batch[0]["target_scale"][:, :1],
        scale=lambda batch: batch[0]["target_scale"][:, 1:],
    )


def main(n_shops=100, epochs=5):
    L.seed_everything(0)
    train, val, test = make_loaders(make_sales(n_shops))
    model = make_model(train.dataset)
    probe = make_probe()
    L.Trainer(max_epochs=epochs, devices=1, gradient_clip_val=0.1, callbacks=[probe]).fit(model, train, val)

    lower, upper = probe.predict(model, test).interval(0.9)
    y = torch.cat([y for _, (y, _) in test])
    print(f"90% intervals hold {((lower <= y) & (y <= upper)).float().mean():.0%} of the last two weeks' sales.")


if __name__ == "__main__":
    main()
