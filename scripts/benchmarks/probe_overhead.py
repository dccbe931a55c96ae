"""How much CPU time DistributionProbe adds to `fit`, on chemprop, a TemporalFusionTransformer and a tiny MLP.

Each model is fitted with and without the callback, in alternating order, on one thread and with TensorBoard's logger.
Run `scripts/test-libraries` once for the environment, and then:

    .venv-libraries/bin/python scripts/benchmarks/probe_overhead.py
"""

import argparse
import gc
import logging
import runpy
import statistics
import tempfile
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_coral import DistributionProbe


def example(name):
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / f"examples/{name}.py"))


def chemprop():
    """Its default MPNN, 300 wide, on 2,000 training and 1,000 validation molecules in batches of 64."""
    source = example("probe_chemprop")
    scaler, train, val, _ = source.make_loaders(*source.load_molecules(4000))
    return SimpleNamespace(
        make_model=lambda: source.make_model(scaler),
        make_probe=lambda trainer: source.make_probe(trainer, scaler),
        loaders=(train, val),
        epochs=10,
    )


def tft():
    """Its default size, 16 wide, on 100 series with 28 steps of history and 7 to forecast, in batches of 128."""
    source = example("probe_pytorch_forecasting")
    train, val, _ = source.make_loaders(source.make_sales(100))
    return SimpleNamespace(
        make_model=lambda: source.make_model(train.dataset),
        make_probe=lambda trainer: source.make_probe(),
        loaders=(train, val),
        epochs=3,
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


def fit_seconds(case, with_probe, **settings):
    L.seed_everything(0, verbose=False)
    model = case.make_model()
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        trainer = L.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **settings)
        if with_probe:
            trainer.callbacks.append(case.make_probe(trainer))
        gc.collect()
        start = time.process_time()
        trainer.fit(model, *case.loaders)
        return time.process_time() - start


def compare(name, repeats, epochs):
    case = CASES[name]()
    epochs = epochs or case.epochs
    fit_seconds(case, True, max_epochs=1, limit_train_batches=2, limit_val_batches=1)  # imports, and first calls

    seconds = {False: [], True: []}
    for repeat in range(repeats):
        for with_probe in (repeat % 2 == 1, repeat % 2 == 0):
            seconds[with_probe].append(fit_seconds(case, with_probe, max_epochs=epochs))

    added = [probed / plain - 1 for plain, probed in zip(seconds[False], seconds[True], strict=True)]
    print(
        f"{name}, {epochs} epochs: {statistics.median(seconds[False]):.2f} s without the probe and "
        f"{statistics.median(seconds[True]):.2f} s with it. It adds {statistics.median(added):.1%} "
        f"(from {min(added):.1%} to {max(added):.1%} in {repeats} pairs).",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="the default is 3 for the TFT and 10 for the others")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in arguments.models:
        compare(name, arguments.repeats, arguments.epochs)


if __name__ == "__main__":
    main()
