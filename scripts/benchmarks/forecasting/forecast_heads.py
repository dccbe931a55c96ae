"""The example's forecaster, and its peers: the same network, windows and training with another head and loss."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.stats
import torch
from torch import nn
from torch.nn.functional import softplus

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/forecast.py")))
LEVELS = torch.arange(1, 10) / 10
DECILES = ["lower_80", "lower_60", "lower_40", "lower_20", "median", "upper_20", "upper_40", "upper_60", "upper_80"]


class DefaultHead(example.Forecaster):
    """With the five components of `make_head`, where the example has one."""

    def __init__(self, windows):
        super().__init__(windows)
        self.head = self.loss.make_head(example.WIDTH)


class PlainCall(DefaultHead):
    """Computes every logit, where the example's call draws a few thresholds."""

    def training_step(self, batch):
        return self.loss(self.head(self.network(batch)), batch["y"], **self.row(batch))


class Peer(example.Forecaster):
    """A head on the standardised target, so that it gains as much from the offset and the scale as ours."""

    def __init__(self, windows):
        super().__init__(windows)
        self.head = nn.Linear(example.WIDTH, self.n_outputs)
        del self.loss

    def configure_callbacks(self):
        return []

    def training_step(self, batch):
        target = standardise(batch)
        valid = target.isfinite()
        losses = self.losses(self.head(self.network(batch)), torch.where(valid, target, 0))
        return (losses * valid).sum() / valid.sum()

    @torch.no_grad()
    def predict_step(self, batch):
        return self.deciles(self.head(self.network(batch)))


class QuantileRegression(Peer):
    """Trains on the very loss and levels that it is scored by."""

    n_outputs = len(LEVELS)

    def losses(self, outputs, target):
        errors = target[..., None] - outputs
        return (errors * (LEVELS - (errors < 0).float())).sum(-1)

    def deciles(self, outputs):
        return outputs.sort().values


class StudentT(Peer):
    n_outputs = 3

    def parameters_of(self, outputs):
        return 2 + softplus(outputs[..., 0]), outputs[..., 1], 1e-3 + softplus(outputs[..., 2])

    def losses(self, outputs, target):
        return -torch.distributions.StudentT(*self.parameters_of(outputs), validate_args=False).log_prob(target)

    def deciles(self, outputs):
        return torch.tensor(scipy.stats.t.ppf(LEVELS, *(x[..., None] for x in self.parameters_of(outputs)))).float()


OURS = {"ours": example.Forecaster, "default head": DefaultHead, "default head, plain call": PlainCall}
HEADS = OURS | {"quantile regression": QuantileRegression, "Student's t": StudentT}


def standardise(batch):
    return ((batch["y"] - batch["offset"]) / batch["scale"]).float()


def our_deciles(models, windows):
    """What the example writes, as `[series, horizon, 9]`."""
    return example.predict(models, windows)[..., [example.COLUMNS.index(name) for name in DECILES]].numpy()


def peer_deciles(models, windows, calibrated=True):
    """The mean of peers' forecasts. As ours is, it is kept from being negative or fractional if no value was."""
    batch, each = windows.cut(windows.ends), []
    for model in models:
        deciles = model.predict_step(batch).nan_to_num(0)
        if calibrated:
            held_out = windows.cut(windows.validation[torch.randperm(len(windows.validation))[:4096]])
            deciles = conformalise(deciles, model.predict_step(held_out), standardise(held_out))
        each.append(batch["offset"][..., None] + batch["scale"][..., None] * deciles)
    values = torch.stack(each).clamp(min=-torch.inf if (windows.y < 0).any() else 0).mean(0)
    return (values.round() if windows.is_whole else values).numpy()


def conformalise(deciles, held_out, target):
    """Widen each central interval about the median, for each step ahead, until it holds its share of the targets."""
    reach, miss = (held_out - held_out[..., 4:5]).abs().clamp(min=1e-6), (target - held_out[..., 4])[..., None]
    scores = (miss.abs() / torch.where(miss < 0, reach[..., :4], reach[..., 5:].flip(-1))).numpy()
    is_enough = np.isfinite(scores[..., 0]).sum(0) >= 100
    stretch = torch.ones(deciles.shape[1:])
    for step, pair in np.ndindex(scores.shape[1:]):
        own = scores[:, step, pair] if is_enough[step] else scores[..., pair]
        stretch[step, [pair, 8 - pair]] = max(1, float(np.nanquantile(own, 0.8 - 0.2 * pair)))
    return (deciles[..., 4:5] + stretch * (deciles - deciles[..., 4:5])).sort().values
