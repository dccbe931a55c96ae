"""Complete depth images from 2% of their pixels, with several heads on one small U-Net.

python scripts/benchmarks/images/depth_completion.py KITCHEN  # with the depth images of 7-Scenes' kitchen

The recording is split in time, with gaps between the parts. Errors are in millimetres, on the pixels that have a
depth and were not given. Designs are chosen with `--split validation`, which does not look at the test frames.
"""

import argparse
import logging
import time
import warnings
from functools import partial
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import distance_transform_edt
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, StackDataset

from lightning_coral import BinnerWarmup, CrpsLoss, DistributionProbe, IntervalCalibration

PARTS = {"training": slice(0, 600), "validation": slice(630, 750), "test": slice(800, 1000)}  # by frame number
GIVEN = 0.02
WIDTH = 16
CROP = 48
BATCH = 4
LEVELS = torch.arange(1, 20) / 20
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def read_depths(folder, part):
    """Every tenth frame of a part at 120x160, in metres, with NaN where the sensor saw nothing."""
    numbers = range(part.start, part.stop, 10)
    frames = np.stack([Image.open(folder / f"frame-{number:06d}.depth.png") for number in numbers])
    step = frames.shape[1] // 120
    frames = frames[:, ::step, ::step]
    return np.where((frames > 0) & (frames < 65535), frames / 1000, np.nan).astype(np.float32)


def thin_out(depth, random):
    """The network's input and its target. Every head predicts the difference to the nearest given pixel."""
    is_given = (random.random(depth.shape) < GIVEN) & np.isfinite(depth)
    distance, source = distance_transform_edt(~is_given, return_indices=True)
    nearest = depth[tuple(source)]
    slopes = np.arcsinh(30 * np.stack(np.gradient(nearest)))
    to_source = (source - np.indices(depth.shape)) / 5
    image = np.stack([nearest - 2, distance / 5, *to_source, *slopes]).astype(np.float32)
    return {"image": image, "offset": nearest, "y": np.where(is_given, np.nan, depth)}


def loader(samples):
    columns = {name: torch.from_numpy(np.stack([sample[name] for sample in samples])) for name in samples[0]}
    return DataLoader(StackDataset(**columns), BATCH)


def random_crops(depths, n_crops, random):
    """Crops of mirrored and unmirrored frames, with other given pixels for every eight."""
    for _ in range(n_crops // 8):
        sample = thin_out(depths[random.integers(len(depths))][:, :: random.choice([1, -1])], random)
        for top, left in random.integers(np.subtract(depths.shape[1:], CROP - 1), size=(8, 2)):
            yield {name: value[..., top : top + CROP, left : left + CROP] for name, value in sample.items()}


def block(n_in, n_out, stride=1):
    return nn.Sequential(nn.Conv2d(n_in, n_out, 3, stride, 1), nn.ReLU())


class UNet(nn.Module):
    """Maps images `[B, 6, H, W]` to features `[B, H, W, WIDTH]`, through a half and a quarter of their size."""

    def __init__(self):
        super().__init__()
        self.full = block(6, WIDTH)
        self.to_half = block(WIDTH, 24, stride=2)
        self.to_quarter = nn.Sequential(block(24, 32, stride=2), block(32, 32), block(32, 24))
        self.from_half = block(24, WIDTH)
        self.last = block(WIDTH, WIDTH)

    def forward(self, image):
        full = self.full(image.contiguous(memory_format=torch.channels_last))
        half = self.to_half(full)
        half = half + F.interpolate(self.to_quarter(half), scale_factor=2)
        full = full + F.interpolate(self.from_half(half), scale_factor=2)
        return self.last(full).movedim(1, -1)


class Completion(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = UNet()

    def validation_step(self, batch):
        self.training_step(batch)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, self.trainer.max_steps, pct_start=0.1)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Ours(Completion):
    def __init__(self, is_fused):
        super().__init__()
        self.loss = CrpsLoss()
        self.head = self.loss.make_head(WIDTH)
        self.is_fused = is_fused

    def configure_callbacks(self):
        return [BinnerWarmup("y", offset="offset", max_batches=200), IntervalCalibration()]

    def training_step(self, batch):
        features = self.network(batch["image"])
        if self.is_fused:
            return self.loss(features, batch["y"], head=self.head, offset=batch["offset"])
        return self.loss(self.head(features), batch["y"], offset=batch["offset"])

    def quantiles(self, batch):
        prediction = self.loss.decode(self.head(self.network(batch["image"])), offset=batch["offset"])
        return prediction.quantile(LEVELS.tolist()).movedim(0, -1)


class Peer(Completion):
    """A linear head on the difference to the nearest given pixel, in units of about its standard deviation."""

    unit = 0.15

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(WIDTH, self.n_outputs)

    def forward(self, image):
        return self.head(self.network(image))

    def training_step(self, batch):
        target = (batch["y"] - batch["offset"]) / self.unit
        valid = target.isfinite()
        losses = self.losses(self(batch["image"]), target.nan_to_num(0))
        return (losses * valid).sum() / valid.sum().clamp(min=1)

    def quantiles(self, batch):
        return batch["offset"][..., None] + self.unit * self.standardised_quantiles(self(batch["image"]))


class L1(Peer):
    n_outputs = 1

    def losses(self, outputs, target):
        return (outputs[..., 0] - target).abs()

    def standardised_quantiles(self, outputs):
        return outputs.expand(*outputs.shape[:-1], len(LEVELS))


class Laplace(Peer):
    n_outputs = 2

    def losses(self, outputs, target):
        location, log_scale = outputs.unbind(-1)
        return (location - target).abs() / log_scale.exp() + log_scale

    def standardised_quantiles(self, outputs):
        return torch.distributions.Laplace(outputs[..., :1], outputs[..., 1:].exp()).icdf(LEVELS)


class QuantileRegression(Peer):
    n_outputs = len(LEVELS)

    def losses(self, outputs, target):
        return pinball(outputs, target)

    def standardised_quantiles(self, outputs):
        return outputs.sort().values


METHODS = {
    "fused": partial(Ours, is_fused=True),
    "plain": partial(Ours, is_fused=False),
    "quantiles": QuantileRegression,
    "Laplace": Laplace,
    "L1": L1,
}


def pinball(quantiles, target):
    errors = target[..., None] - quantiles
    return (errors * (LEVELS - (errors < 0).float())).mean(-1)


@torch.no_grad()
def predict(model, frames):
    return torch.cat([model.quantiles(batch) for batch in frames])


def targets(frames):
    return frames.dataset.datasets["y"]


def add_residuals(quantiles, held_out, y):
    """Split conformal prediction: the same quantiles of the held-out errors, round every pixel's prediction."""
    return quantiles + (y - held_out[..., 0]).nanquantile(LEVELS)


def score(quantiles, y):
    quantiles = quantiles[y.isfinite()]
    y = y[y.isfinite()]
    lower, median, upper = quantiles[:, [0, 9, 18]].unbind(1)
    return {
        "CRPS": 2000 * pinball(quantiles, y).mean().item(),
        "MAE": 1000 * (median - y).abs().mean().item(),
        "90% hold": ((lower <= y) & (y <= upper)).float().mean().item(),
        "width": 1000 * (upper - lower).mean().item(),
    }


def draw_widths(quantiles, path):
    """The widths of the 90% intervals in three frames. The picture shows no depths."""
    figure = Figure(figsize=(9, 2.3), layout="constrained")
    widths = 1000 * (quantiles[..., -1] - quantiles[..., 0])
    for axes, frame in zip(figure.subplots(1, 3), (0, len(widths) // 2, -1), strict=True):
        picture = axes.imshow(widths[frame], cmap="magma", norm=LogNorm(20, 1000))
        axes.set_axis_off()
    ticks = [20, 50, 100, 200, 500, 1000]
    figure.colorbar(picture, ax=figure.axes, label="width of the 90% interval, mm", ticks=ticks, format="%d")
    figure.savefig(path)


def compare(args, seed):
    """Yield each method's scores. A seed gives all of them the same initial U-Net and the same batches."""
    random = np.random.default_rng(seed)
    crops = list(random_crops(read_depths(args.folder, PARTS["training"]), args.steps * BATCH, random))
    training = loader([crops[index] for index in random.permutation(len(crops))])
    validation = loader([thin_out(depth, random) for depth in read_depths(args.folder, PARTS["validation"])])
    test = loader([thin_out(depth, random) for depth in read_depths(args.folder, PARTS[args.split])])

    for name in args.methods:
        torch.manual_seed(seed)
        model = METHODS[name]()
        trainer = L.Trainer(accelerator="cpu", max_steps=args.steps, num_sanity_val_steps=0, **QUIET)
        start = time.process_time()
        trainer.fit(model, training, validation)
        seconds = time.process_time() - start
        quantiles = predict(model.eval(), test)
        yield {"method": name, "seconds": seconds} | score(quantiles, targets(test))

        if name == "fused" and args.picture and seed == 0:
            draw_widths(quantiles, args.picture)
        if name == "L1":
            conformal = add_residuals(quantiles, predict(model, validation), targets(validation))
            yield {"method": "L1, conformal"} | score(conformal, targets(test))

            start = time.process_time()
            probe = DistributionProbe("y", offset="offset").fit(model, training, validation)
            seconds = time.process_time() - start
            quantiles = probe.predict(model, test).quantile(LEVELS.tolist()).movedim(0, -1)
            yield {"method": "L1, probe", "seconds": seconds} | score(quantiles, targets(test))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--split", choices=["validation", "test"], default="test", help="the frames to score")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--picture", type=Path, help="where to save a picture of the intervals' widths")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    results = pd.DataFrame(row for seed in range(args.seeds) for row in compare(args, seed))
    print(results.round(3).to_string(), end="\n\n")
    methods = results.groupby("method", sort=False)
    print(methods.mean().assign(**{"CRPS's sd": methods.CRPS.std()}).round(3).to_string())


if __name__ == "__main__":
    main()
