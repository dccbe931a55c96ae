"""What the callbacks add to an epoch of the main job.

A machine's speed drifts by more than the callbacks cost, and of two equal processes one may stay several percent
slower. So two trainings take turns every few steps, each with a clock that runs only in its own turns. In each epoch
one of them has the callbacks, and in the next the other.
"""

import argparse
import logging
import multiprocessing
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import lightning as L
import numpy as np
from hydra import compose, initialize_config_module
from hydra.core.hydra_config import HydraConfig

from lightning_coral.callbacks.monitors import ordinal as ordinal_monitor
from lightning_coral.cli.instantiate import build, build_trainer

STEPS_A_TURN = 20
PATIENCE = 600  # seconds


class Clock(L.Callback):
    """Takes turns with the other training, switches the callbacks, and notes its own time as each epoch starts."""

    def __init__(self, side, turns, control):
        self.side, self.own_turn, self.next_turn = side, turns[side], turns[1 - side]
        self.spent, self.marks, self.control = 0.0, [], control

    def wait(self):
        if not self.own_turn.acquire(timeout=PATIENCE):
            raise TimeoutError("The other training has stopped.")
        self.since = time.perf_counter()

    def on_train_start(self, trainer, module):
        self.all_callbacks, self.bare = trainer.callbacks, [self, trainer.checkpoint_callback]

    def on_train_epoch_start(self, trainer, module):
        self.marks.append(self.spent + time.perf_counter() - self.since)
        epoch = trainer.current_epoch
        is_watched = epoch == 0 or (epoch % 2 == self.side and not self.control)
        trainer.callbacks = self.all_callbacks if is_watched else self.bare

    def on_train_batch_start(self, trainer, module, batch, index):
        if index % STEPS_A_TURN == STEPS_A_TURN // 2:
            self.spent += time.perf_counter() - self.since
            self.next_turn.release()
            self.wait()


def epoch_times(clock, pairs):
    """Seconds `[pairs, 2]`, with validation, logging and checkpoint. Two epochs come first, to compute the features."""
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    ordinal_monitor._SECONDS_BETWEEN_PICTURES *= 4  # each training has the callbacks for a quarter of the time
    with tempfile.TemporaryDirectory() as folder, initialize_config_module("lightning_coral.conf", version_base="1.3"):
        settings = [f"trainer.max_epochs={2 * pairs + 3}", f"hydra.runtime.output_dir={folder}"]
        config = compose("train", [*settings, "trainer.enable_progress_bar=false"], return_hydra_config=True)
        HydraConfig.instance().set_config(config)
        clock.wait()
        trainer = build_trainer(config)
        trainer.callbacks.append(clock)
        trainer.fit(build(config, "model"), build(config, "data"))
    clock.next_turn.release()
    return np.diff(clock.marks[2:]).reshape(pairs, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20, help="of epochs")
    parser.add_argument("--control", action="store_true", help="time both sides without callbacks: the method's noise")
    args = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
        turns = [manager.Semaphore(1), manager.Semaphore(0)]
        even, odd = pool.map(epoch_times, [Clock(side, turns, args.control) for side in (0, 1)], [args.pairs] * 2)

    watched, plain = even[:, 0] + odd[:, 1], even[:, 1] + odd[:, 0]
    added = watched / plain - 1
    low, median, high = np.quantile(added, [0.25, 0.5, 0.75])
    print(f"An epoch without the callbacks takes {np.median(plain) / 2:.2f} s. They add:")
    print(f"  {median:+.1%} by the median, with quartiles of {low:+.1%} and {high:+.1%}")
    print(f"  {added.mean():+.1%} by the mean, with a standard error of {added.std(ddof=1) / args.pairs**0.5:.1%}")


if __name__ == "__main__":
    main()
