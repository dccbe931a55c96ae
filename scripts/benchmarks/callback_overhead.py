"""What the callbacks add to an epoch of the main job: python scripts/benchmarks/callback_overhead.py

Runs with and without them alternate, after the features have been computed, so that epochs are as short as they get.
"""

import logging
import tempfile
import time
import warnings

import lightning as L
import numpy as np
from hydra import compose, initialize_config_module

from lightning_coral.cli.building import build, build_trainer

REPEATS, EPOCHS = 6, 4


class Stopwatch(L.Callback):
    """Times whole epochs, with their validation and logging."""

    def __init__(self):
        self.times = []

    def on_train_epoch_start(self, *args):
        self.times.append(time.perf_counter())

    on_train_end = on_train_epoch_start


def main():
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, initialize_config_module("lightning_coral.conf", version_base="1.3"):
        settings = [f"trainer.default_root_dir={folder}", f"trainer.max_epochs={EPOCHS}"]
        config = compose("train", [*settings, "trainer.enable_progress_bar=false"])
        bare = config.copy()
        bare.callbacks = {"checkpoint": config.callbacks.checkpoint}
        data, model = build(config, "data"), build(config, "model")
        build_trainer(config, max_epochs=1).fit(model, data)
        validation = data.val_dataloader()
        data.val_dataloader = lambda: validation  # keeps its features between the runs too
        epochs = {"with": [], "without": []}
        for _ in range(REPEATS):
            for name, chosen in (("with", config), ("without", bare)):
                trainer, stopwatch = build_trainer(chosen), Stopwatch()
                trainer.callbacks.append(stopwatch)
                trainer.fit(model, data)
                epochs[name].append(np.diff(stopwatch.times))
    plain, watched = np.array(epochs["without"]), np.array(epochs["with"])
    print(f"an epoch without callbacks: {np.median(plain):.2f} s, from {plain.min():.2f} to {plain.max():.2f}")
    for name, columns in (("with them", slice(1, -1)), ("with them and their pictures", slice(1))):
        by_median, by_best = (pick(watched[:, columns]) / pick(plain[:, columns]) - 1 for pick in (np.median, np.min))
        print(f"{name}: {by_median:+.1%} by the medians, {by_best:+.1%} by the best times")


if __name__ == "__main__":
    main()
