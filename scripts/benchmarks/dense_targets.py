"""What the callbacks add to validating depth images: python scripts/benchmarks/dense_targets.py

The bare run is a tiny per-pixel model and the loss. Each run has a process of its own, whose peak memory is counted
from just before the validation.
"""

import argparse
import logging
import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import lightning as L
import numpy as np
import torch
from torch.utils.data import DataLoader

from lightning_coral import CoralHead, CoralLoss, IntervalCalibration, OrdinalMonitor

RUNS = {"bare": [], "OrdinalMonitor": [OrdinalMonitor], "IntervalCalibration": [IntervalCalibration]}
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


class Depth(L.LightningModule):
    def __init__(self, num_classes):
        super().__init__()
        self.head, self.loss = CoralHead(3, num_classes), CoralLoss(num_classes)

    def validation_step(self, batch):
        image, depth = batch
        self.loss(self.head(image), depth)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def validate(name, args):
    """The seconds of CPU time that a validation takes, and the megabytes that it adds to the peak."""
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    image = torch.randn(args.height, args.width, 3)
    depth = (image[..., 0] + 0.5 * torch.randn(args.height, args.width)).exp()
    module = Depth(args.classes)
    module.loss.fit_binner(depth)
    trainer = L.Trainer(callbacks=[callback() for callback in RUNS[name]], accelerator="cpu", **QUIET)
    before, start = peak_megabytes(), time.process_time()
    trainer.validate(module, DataLoader([(image, depth)] * args.images, args.batch_size), verbose=False)
    return time.process_time() - start, peak_megabytes() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"images": 200, "height": 480, "width": 640, "classes": 15, "batch-size": 1, "repeats": 3}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    args = parser.parse_args()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lightning_coral"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        results = [[pool.submit(validate, name, args).result() for name in RUNS] for _ in range(args.repeats)]
    medians = np.median(results, axis=0)
    print("| run | CPU time | against bare | peak memory |\n| --- | --- | --- | --- |")
    for name, (seconds, megabytes) in zip(RUNS, medians, strict=True):
        print(f"| {name} | {seconds:.2f} s | {seconds / medians[0, 0]:.2f}x | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
