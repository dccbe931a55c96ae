"""How much CPU time DistributionProbe adds to `fit`, on chemprop, a TemporalFusionTransformer and a tiny MLP.

A machine's speed drifts by more than the probe costs. So two fits, one of them with the callback, take turns every few
steps, each on one thread with its own CPU clock, and with the Trainer's default logger and checkpoints.
Run `scripts/test-libraries` once for the environment, and then:

    .venv-libraries/bin/python scripts/benchmarks/speed/probe_overhead.py
"""

import argparse
import logging
import runpy
import statistics
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_coral import DistributionProbe

STEPS_A_TURN = 4
PATIENCE = 600  # seconds


def example(name):
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / f"examples/{name}.py"))


def chemprop():
    """Its default MPNN, 300 wide, on 2,000 training and 1,000 validation molecules in batches of 64."""
    source = example("probe_chemprop")
    scaler, train, val, _ = source.make_loaders(*source.load_molecules(4000))
    return SimpleNamespace(
        make_model=lambda: source.make_model(scaler),
        make_probe=lambda trainer: source.make_probe(trainer, scaler),
        loaders=(train, val),
        epochs=5,
    )


def tft():
    """Its default size, 16 wide, on 100 series with 28 steps of history and 7 to forecast, in batches of 128."""
    source = example("probe_pytorch_forecasting")
    train, val, _ = source.make_loaders(source.make_sales(100))
    return SimpleNamespace(
        make_model=lambda: source.make_model(train.dataset),
        make_probe=lambda trainer: source.make_probe(),
        loaders=(train, val),
        epochs=5,
    )


class Mlp(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 64), nn.SiLU(), nn.Linear(64, 1))

    def training_step(self, batch):
        x, y = batch
        return nn.functional.mse_loss(self.net(x).squeeze(-1), y)

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


def mlp():
    """One hidden layer of 64, on 4,000 training and 1,000 validation rows in batches of 64."""
    x = torch.randn(5000, 8)
    y = (x[:, 0] + 0.3 * torch.randn(5000)).exp()
    train = DataLoader(TensorDataset(x[1000:], y[1000:]), 64, shuffle=True)
    val = DataLoader(TensorDataset(x[:1000], y[:1000]), 64)
    return SimpleNamespace(
        make_model=Mlp, make_probe=lambda trainer: DistributionProbe(), loaders=(train, val), epochs=10
    )


CASES = {"chemprop": chemprop, "tft": tft, "mlp": mlp}


class TakeTurns(L.Callback):
    """Lets the other fit go on, and waits until that has done the same."""

    def __init__(self, mine, theirs):
        self.mine = mine
        self.theirs = theirs

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step % STEPS_A_TURN == 0:
            self.theirs.release()
            self.mine.acquire(timeout=PATIENCE)


def fit_seconds(case, with_probe, turns, settings):
    turns.mine.acquire()
    with tempfile.TemporaryDirectory() as folder:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        model = case.make_model()
        quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        trainer = L.Trainer(accelerator="cpu", default_root_dir=folder, callbacks=[turns], **quiet, **settings)
        if with_probe:
            trainer.callbacks.append(case.make_probe(trainer))
        start = time.thread_time()
        trainer.fit(model, *case.loaders)
        seconds = time.thread_time() - start
    turns.theirs.release()
    return seconds


def fit_pair(case, probe_begins, **settings):
    """The seconds without the probe, and with it."""
    plain_turn = threading.Semaphore(int(not probe_begins))
    probe_turn = threading.Semaphore(int(probe_begins))
    with ThreadPoolExecutor(2) as pool:
        plain = pool.submit(fit_seconds, case, False, TakeTurns(plain_turn, probe_turn), settings)
        probed = pool.submit(fit_seconds, case, True, TakeTurns(probe_turn, plain_turn), settings)
        return plain.result(), probed.result()


def compare(name, repeats, epochs):
    case = CASES[name]()
    epochs = epochs or case.epochs
    fit_pair(case, True, max_epochs=1, limit_train_batches=2, limit_val_batches=1)  # imports, and first calls

    added = []
    for repeat in range(repeats):
        plain, probed = fit_pair(case, repeat % 2 == 1, max_epochs=epochs)
        added.append(probed / plain - 1)
        print(
            f"{name}, {epochs} epochs: {plain:.2f} s, and {probed:.2f} s with the probe: {added[-1]:+.1%}", flush=True
        )
    print(f"{name}: the probe adds {statistics.median(added):.1%} in the median.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="the default is 10 for the MLP and 5 for the others")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in arguments.models:
        compare(name, arguments.repeats, arguments.epochs)


if __name__ == "__main__":
    main()
