"""The probe beside conformal prediction and quantile regression, on one of three sets of tables.

One network is trained with the squared error. Every method but quantile regression is added to it, both at its best
validation and at its last step, by when it has overfitted. Finished runs are kept in a file, so the benchmark resumes.
"""

import argparse
import copy
import json
import logging
import warnings
from itertools import product
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import torch
from mapie.regression import SplitConformalRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import RidgeCV
from table_choice import HALVES, read_splits
from table_methods import LEARNING_RATE, LEVELS, pinball
from tables import TABLES, random_splits
from torch import nn

from lightning_coral import DistributionProbe

WIDTH, BATCH_SIZE, CHECK_EVERY = 128, 256, 50
SETS = HALVES | {"eleven": list(TABLES)}
CONFORMAL, QUANTILES = "split conformal (MAPIE)", "quantile regression"


class Network(L.LightningModule):
    """An MLP for the standardised target: one output for the squared error, or one for each of `LEVELS`."""

    def __init__(self, train, n_outputs: int, n_steps: int) -> None:
        super().__init__()
        self.n_steps = n_steps
        self.body = nn.Sequential(
            nn.Linear(train.features.shape[1], WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU()
        )
        self.last = nn.Linear(WIDTH, n_outputs)
        self.std, self.mean = torch.std_mean(train.target)

    def forward(self, features):
        return self.last(self.body(features)) * self.std + self.mean

    def training_step(self, batch):
        outputs, target = self(batch[0]) / self.std, batch[1] / self.std
        return pinball(outputs, target) if outputs.shape[1] > 1 else nn.functional.mse_loss(outputs[:, 0], target)

    def validation_step(self, batch):
        self.validation_loss = self.training_step(batch).item()

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.n_steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Batches:
    """An epoch of `CHECK_EVERY` random batches."""

    def __init__(self, train, seed: int) -> None:
        self.train, self.random = train, torch.Generator().manual_seed(seed)

    def __len__(self) -> int:
        return CHECK_EVERY

    def __iter__(self):
        for rows in torch.randint(len(self.train.target), (CHECK_EVERY, BATCH_SIZE), generator=self.random):
            yield self.train.features[rows], self.train.target[rows]


class KeepBest(L.Callback):
    """What a `ModelCheckpoint` would save at the best validation, in memory."""

    def __init__(self, probe=None) -> None:
        self.probe, self.least = probe, np.inf

    def on_validation_end(self, trainer, module) -> None:
        if module.validation_loss < self.least:
            self.least = module.validation_loss
            self.weights = copy.deepcopy(module.state_dict())
            self.probe_state = self.probe and self.probe.state_dict()


class Fitted(RegressorMixin, BaseEstimator):
    """The network as MAPIE takes it."""

    def __init__(self, network) -> None:
        self.network = network
        self.fitted_ = True

    def fit(self, features, target):
        return self

    def predict(self, features):
        return self.network(torch.as_tensor(features).float())[:, 0].double().numpy()


def train(splits, seed: int, n_outputs: int, n_steps: int, probe=None) -> tuple[Network, KeepBest]:
    """A seed gives both networks the same initial body and batches."""
    torch.manual_seed(seed)
    network, best = Network(splits["train"], n_outputs, n_steps), KeepBest(probe)
    L.Trainer(
        callbacks=[best, probe] if probe else [best],
        max_epochs=n_steps // CHECK_EVERY,
        accelerator="cpu",
        barebones=True,
    ).fit(network, Batches(splits["train"], seed), torch.utils.data.DataLoader([tuple(splits["valid"])], None))
    return network.requires_grad_(False), best


def split_conformal(network, splits) -> torch.Tensor:
    """The quantiles `[N, 19]` that MAPIE's nested intervals end at. It takes the absolute residuals."""
    confidences = [round(1 - 2 * level, 2) for level in LEVELS[:9].tolist()]
    conformal = SplitConformalRegressor(Fitted(network), confidence_level=confidences, prefit=True)
    conformal.conformalize(*(column.double().numpy() for column in splits["valid"]))
    point, ends = map(torch.from_numpy, conformal.predict_interval(splits["test"].features.numpy()))
    return torch.cat([ends[:, 0], point[:, None], ends[:, 1].flip(1)], dim=1).float()


def signed_conformal(network, splits, spread=lambda features: torch.ones(len(features))) -> torch.Tensor:
    """The conformal quantiles of the signed residuals, which unlike MAPIE's default can be skewed."""
    valid, test = splits["valid"], splits["test"]
    residuals = (valid.target - network(valid.features)[:, 0]) / spread(valid.features)
    quantiles = torch.from_numpy(np.quantile(residuals, LEVELS, method="weibull")).float()
    return network(test.features) + spread(test.features)[:, None] * quantiles


def normalised_conformal(network, splits) -> torch.Tensor:
    """Residuals are divided by a ridge regression's estimate of their size, from the same features as the probe's."""
    features, target = splits["train"]
    sizes = (target - network(features)[:, 0]).abs()
    ridge = RidgeCV(np.logspace(-1, 4, 6)).fit(network.body(features), sizes)

    def spread(features):
        return torch.from_numpy(ridge.predict(network.body(features))).float().clamp(min=sizes.mean() / 3)

    return signed_conformal(network, splits, spread)


def probed(probe, network, splits) -> torch.Tensor:
    return probe.predict(network, [tuple(splits["test"])]).quantile(LEVELS.tolist()).T


def judge(quantiles, point, target) -> dict:
    """Where the targets are whole numbers, every method's quantiles are rounded to those."""
    quantiles = quantiles if target.frac().any() else quantiles.round()
    is_held = ((quantiles[:, 0] <= target) & (target <= quantiles[:, -1])).float()
    quartiles = [is_held[rows].mean().item() for rows in point.argsort().tensor_split(4)]
    scores = {"crps": 2 * pinball(quantiles, target).item(), "held": is_held.mean().item()}
    return scores | {f"held {number}": share for number, share in enumerate(quartiles, start=1)}


def run(seed: int, table: str, folder: Path | None) -> list[dict]:
    splits = random_splits(folder, table, seed) if table in TABLES else read_splits(table, seed)
    n_steps = 3000 if table in TABLES else 1000  # the eleven are larger
    last_probe = DistributionProbe()
    test = splits["test"]
    quantile_network, best_quantiles = train(splits, seed, len(LEVELS), n_steps)
    quantile_network.load_state_dict(best_quantiles.weights)
    last, best = train(splits, seed, 1, n_steps, last_probe)
    stopped, best_probe = copy.deepcopy(last), DistributionProbe()
    stopped.load_state_dict(best.weights)
    best_probe.load_state_dict(best.probe_state)

    results = []
    for base, network, probe in (("stopped early", stopped, best_probe), ("overfitted", last, last_probe)):
        afterwards = DistributionProbe().fit(network, [tuple(splits["train"])], [tuple(splits["valid"])])
        methods = {
            CONFORMAL: split_conformal(network, splits),
            "split conformal, signed": signed_conformal(network, splits),
            "normalised conformal": normalised_conformal(network, splits),
            QUANTILES: quantile_network(test.features).sort(1).values,
            "probe during fit": probed(probe, network, splits),
            "probe.fit": probed(afterwards, network, splits),
        }
        for method, quantiles in methods.items():
            scores = judge(quantiles, network(test.features)[:, 0], test.target)
            results.append({"seed": seed, "table": table, "base": base, "method": method} | scores)
    return results


def report(results: pd.DataFrame) -> None:
    """CRPS ratios are geometric means over the tables, and the shares held by 90% intervals are plain means."""
    for base, rows in results.groupby("base"):
        means = rows.groupby(["method", "table"]).mean(numeric_only=True)
        summary = means.filter(like="held").groupby("method").mean()
        for peer in (QUANTILES, CONFORMAL):
            ratios = means.crps / means.crps[peer]
            summary.insert(0, f"over {peer}", np.exp(np.log(ratios).groupby("method").mean()))
        print(f"\n{base}\n{summary.round(3).to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", choices=SETS, help="choose designs on design alone")
    parser.add_argument("--folder", type=Path, help="with the files of the eleven tables")
    parser.add_argument("--results", type=Path, default=Path("probe_accuracy.jsonl"))
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)

    args.results.touch()
    results = list(map(json.loads, args.results.read_text().splitlines()))
    jobs = list(product(range(args.seeds), SETS[args.tables]))
    done = {(result["seed"], result["table"]) for result in results}
    with args.results.open("a") as file:
        for job in (job for job in jobs if job not in done):
            results += (new := run(*job, args.folder))
            print(*map(json.dumps, new), sep="\n", file=file, flush=True)
    report(pd.DataFrame([result for result in results if (result["seed"], result["table"]) in jobs]))


if __name__ == "__main__":
    main()
