"""The cost of a target for each pixel. Times are CPU times on one thread, and memory is the rise of the peak (Linux).

python scripts/benchmarks/images/dense_targets.py step                      # training, beside 19 quantiles
python scripts/benchmarks/images/dense_targets.py predict                   # predictions for a million rows
python scripts/benchmarks/images/dense_targets.py predict --against PYTHON  # beside the release in PYTHON
python scripts/benchmarks/images/dense_targets.py callbacks                 # what they add to a validation
"""

import argparse
import json
import logging
import resource
import subprocess
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import lightning as L
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from lightning_coral import CoralHead, CoralLoss, CrpsLoss, IntervalCalibration, OrdinalMonitor, OrdinalPrediction

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
LEVELS = torch.arange(1, 20) / 20
QUANTILES, FUSED, PLAIN = "19 quantiles", "loss(features, y, head=head)", "loss(head(features), y)"
CALLBACKS = {"bare": [], "OrdinalMonitor": [OrdinalMonitor], "IntervalCalibration": [IntervalCalibration]}
PREDICTIONS = {
    "value": lambda one, two, y: one.value,
    "calibrated().value": lambda one, two, y: one.calibrated().value,
    "median": lambda one, two, y: one.calibrated().quantile(0.5),
    "19 quantiles": lambda one, two, y: one.calibrated().quantile(LEVELS.tolist()),
    "interval": lambda one, two, y: one.interval(0.9),
    "cdf": lambda one, two, y: one.calibrated().cdf(1.0),
    "log_prob": lambda one, two, y: one.calibrated().distribution().log_prob(y),
    "average's value": lambda one, two, y: OrdinalPrediction.average([one, two]).value,
    "average's median": lambda one, two, y: OrdinalPrediction.average([one, two]).quantile(0.5),
}


def measure(job, *arguments):
    """The seconds that a job takes, and the megabytes that it adds to the peak beyond the tensors that it returns."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start = time.process_time()
    result = job(*arguments)
    seconds = time.process_time() - start
    rise = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak)
    parts = result if isinstance(result, tuple) else [result]
    return seconds, (rise - sum(part.nbytes for part in parts if isinstance(part, torch.Tensor))) / 1e6


def in_new_process(function, *arguments):
    """Each measurement of memory needs a peak of its own."""
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def training_steps(shape):
    """A forward and a backward pass from 32 features, for each head and loss."""
    features = torch.randn(*shape, 32, requires_grad=True)
    y = torch.randn(shape).exp_()
    loss = CrpsLoss()
    loss.fit_binner(torch.randn(20_000).exp())
    head = loss.make_head(32)
    linear = nn.Linear(32, len(LEVELS))

    def pinball():
        errors = y[..., None] - linear(features)
        return (errors * (LEVELS - (errors < 0).float())).mean()  # faster and smaller than the form with `maximum`

    def step(forward):
        forward().backward()
        features.grad = None

    return {
        QUANTILES: lambda: step(pinball),
        FUSED: lambda: step(lambda: loss(features, y, head=head)),
        PLAIN: lambda: step(lambda: loss(head(features), y)),
    }


def step_memory(name, shape):
    training_steps((2000,))[name]()  # loads the code
    return measure(training_steps(shape)[name])[1]


def compare_steps(args):
    runs = [(name, 2) for name in (QUANTILES, FUSED, PLAIN)] + [(name, 20) for name in (QUANTILES, FUSED)]
    megabytes = [in_new_process(step_memory, name, (images, 240, 320)) for name, images in runs]
    steps = {images: training_steps((images, 240, 320)) for images in (2, 20)}
    rounds = [[measure(steps[images][name])[0] for name, images in runs] for _ in range(args.rounds)]
    seconds = np.median(rounds, axis=0)
    print("| head and loss | targets | ms | ratio | MB | ratio |\n| --- | --- | --- | --- | --- | --- |")
    for (name, images), own_seconds, own_megabytes in zip(runs, seconds, megabytes, strict=True):
        times = f"{1000 * own_seconds:.0f} | {own_seconds / seconds[0]:.2f}"
        print(f"| {name} | {images}x240x320 | {times} | {own_megabytes:.0f} | {own_megabytes / megabytes[0]:.2f} |")


@torch.no_grad()
def calibrated_prediction(n_rows):
    """A model's prediction, with its targets. The logits are made in parts, which leaves the peak where it is."""
    features = torch.randn(n_rows, 4)
    y = (features[:, 0] + torch.randn(n_rows) / 2).exp()
    loss = CrpsLoss()
    loss.fit_binner(y[:20_000])
    head = loss.make_head(4)
    logits = torch.empty(n_rows, loss.num_classes - 1)
    for part, own in zip(features.split(1000), logits.split(1000), strict=True):
        own.copy_(head(part))
    loss.calibrate(logits[:5000], y[:5000])
    return loss.decode(logits), y


def measure_prediction(name):
    one, two, y = shared
    PREDICTIONS[name](one[:100], two[:100], y[:100])  # loads the code
    return measure(PREDICTIONS[name], one, two, y)


def measure_predictions(n_rows):
    global shared  # a forked process inherits it, where an argument would be copied
    one, y = calibrated_prediction(n_rows)
    two, _ = calibrated_prediction(n_rows)
    shared = one, two, y
    return {name: in_new_process(measure_prediction, name) for name in PREDICTIONS}


def compare_predictions(args):
    columns = [measure_predictions(args.rows)]
    if args.json:
        print(json.dumps(columns[0]))
        return
    if args.against:
        command = [args.against, __file__, "predict", "--json", f"--rows={args.rows}"]
        columns.append(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    logits = args.rows * 63 * 4 / 1e6
    print("| prediction |" + " seconds | memory over the logits' |" * len(columns))
    print("| --- |" + " --- | --- |" * len(columns))
    for name in PREDICTIONS:
        print(f"| {name} |" + "".join(f" {one[name][0]:.3f} | {one[name][1] / logits:.2f} |" for one in columns))


class Depth(L.LightningModule):
    """A tiny model for each pixel, beside which the callbacks' cost shows."""

    def __init__(self):
        super().__init__()
        self.head = CoralHead(3, 15)
        self.loss = CoralLoss(15)

    def validation_step(self, batch):
        image, depth = batch
        self.loss(self.head(image), depth)


def validate(name, n_images):
    image = torch.randn(480, 640, 3)
    depth = (image[..., 0] + 0.5 * torch.randn(480, 640)).exp()
    module = Depth()
    module.loss.fit_binner(depth)
    trainer = L.Trainer(callbacks=[callback() for callback in CALLBACKS[name]], accelerator="cpu", **QUIET)
    return measure(lambda: trainer.validate(module, DataLoader([(image, depth)] * n_images), verbose=False))


def compare_callbacks(args):
    rounds = [[in_new_process(validate, name, args.images) for name in CALLBACKS] for _ in range(args.rounds)]
    medians = np.median(rounds, axis=0)
    print("| run | seconds | ratio | MB |\n| --- | --- | --- | --- |")
    for name, (seconds, megabytes) in zip(CALLBACKS, medians, strict=True):
        print(f"| {name} | {seconds:.2f} | {seconds / medians[0, 0]:.2f} | {megabytes:.0f} |")


def main():
    parts = {
        "step": compare_steps,
        "predict": compare_predictions,
        "callbacks": compare_callbacks,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=parts)
    parser.add_argument("--rounds", type=int, default=7, help="how often the steps or the validations take turns")
    parser.add_argument("--rows", type=int, default=1_000_000, help="how many rows to predict")
    parser.add_argument("--against", help="the Python of an environment with another release")
    parser.add_argument("--json", action="store_true", help="print the predictions' seconds and megabytes as JSON")
    parser.add_argument("--images", type=int, default=30, help="how many images of 480x640 to validate on")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    parts[args.what](args)


if __name__ == "__main__":
    main()
