"""What the callbacks add to an epoch of the main job: python scripts/benchmarks/callback_overhead.py

A machine's speed drifts by more than the callbacks cost. So whole trainings run side by side and take turns every few
steps, each with a clock that runs only in its own turns. Two of them have no callbacks, to show the method's error.
The features are computed beforehand, so that epochs are as short as they get.
"""

import argparse
import copy
import logging
import tempfile
import threading
import time
import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import lightning as L
import numpy as np
from hydra import compose, initialize_config_module

from lightning_coral.cli.building import build, build_trainer

STEPS_A_TURN = 20


class Clock(L.Callback):
    """Runs a training in turns with the others in `queue`, and notes its own time at the start of each epoch."""

    def __init__(self, queue):
        self.queue, self.turn = queue, threading.Semaphore(0)
        self.spent, self.marks = 0.0, []

    def fit(self, trainer, model, data):
        trainer.callbacks.append(self)
        self.wait()
        try:
            trainer.fit(model, data)
        finally:
            self.queue.popleft()
            if self.queue:
                self.queue[0].turn.release()
        return np.diff(self.marks)

    def wait(self):
        self.turn.acquire()
        self.since = time.perf_counter()

    def on_train_batch_start(self, trainer, module, batch, index):
        if index % STEPS_A_TURN == STEPS_A_TURN // 2:
            self.spent += time.perf_counter() - self.since
            self.queue.rotate(-1)
            self.queue[0].turn.release()
            self.wait()

    def on_train_epoch_start(self, *args):
        self.marks.append(self.spent + time.perf_counter() - self.since)

    on_train_end = on_train_epoch_start


def epoch_times(configs, model, data):
    """Seconds `[config, epoch]`, with validation, logging and checkpoints."""
    queue = deque()
    clocks = [Clock(queue) for _ in configs]
    queue += clocks
    jobs = [(build_trainer(config), copy.deepcopy(model), copy.copy(data)) for config in configs]
    with ThreadPoolExecutor(len(configs)) as pool:
        runs = [pool.submit(clock.fit, *job) for clock, job in zip(clocks, jobs, strict=True)]
        clocks[0].turn.release()
        return np.array([run.result() for run in runs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    epochs = parser.parse_args().epochs
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, initialize_config_module("lightning_coral.conf", version_base="1.3"):
        settings = [f"trainer.max_epochs={epochs}", "trainer.enable_progress_bar=false"]
        first, *configs = (compose("train", [*settings, f"trainer.default_root_dir={folder}/{i}"]) for i in range(4))
        for config in configs[1:]:
            config.callbacks = {"checkpoint": config.callbacks.checkpoint}
        data, model = build(first, "data"), build(first, "model")
        data.prepare_data()
        validation = data.val_dataloader()
        data.val_dataloader = lambda: validation  # keeps its features between the runs too
        build_trainer(first, max_epochs=1).fit(model, data)
        model.trainer = None
        watched, plain, control = epoch_times(configs, model, data)

    print(f"An epoch without callbacks takes {np.median(plain):.2f} s, from {plain.min():.2f} to {plain.max():.2f}.\n")
    print("| added to an epoch | median (quartiles) | all epochs together | first | last |\n" + "| --- " * 5 + "|")
    for name, times, base in (("the callbacks", watched, (plain + control) / 2), ("nothing", control, plain)):
        added = times / base - 1
        low, median, high = np.quantile(added, [0.25, 0.5, 0.75])
        cells = [f"{share:+.1%}" for share in (times.sum() / base.sum() - 1, added[0], added[-1])]
        print(f"| {name} | {median:+.1%} ({low:+.1%} to {high:+.1%}) |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
