"""Our recipe beside regression, quantile regression, histogram and ordinal losses and LightGBM, on eleven tables.

Each finished run is added to a file of results, so the benchmark resumes. `table_report.py` makes the tables of it.
"""

import argparse
import copy
import json
import logging
import math
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import lightning as L
import torch
from table_methods import DLORDINAL, LEARNING_RATE, LEVELS, OURS, PEERS, QUANTILES, RECIPE, Method, pinball
from table_report import LIGHTGBM, print_report
from tables import RATINGS, TABLES, Split, random_splits
from torch import Tensor, nn

from lightning_coral import IntervalCalibration

METHODS = OURS | PEERS | DLORDINAL
WIDTH, STEPS, BATCH_SIZE, CHECK_EVERY = 128, 3000, 256, 50
CONFIDENCES = (0.8, 0.9)


def train(name: str, splits: dict[str, Split], seed: int, patience: float = math.inf) -> tuple[nn.Module, Method]:
    """A seed gives every method the same initial backbone and batches. The lowest validation loss picks the weights.

    Training ends early once that loss has been over 5% above its lowest at `patience` checks in a row.
    """
    torch.manual_seed(seed)
    (features, target), valid = splits["train"], splits["valid"]
    backbone = nn.Sequential(nn.Linear(features.shape[1], WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU())
    batches, method = torch.randint(len(target), (STEPS, BATCH_SIZE)), METHODS[name](target, WIDTH)
    model, lowest, n_worse = nn.ModuleList([backbone, method]), math.inf, 0
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step, rows in enumerate(batches, start=1):
        optimizer.zero_grad()
        method(backbone(features[rows]), target[rows]).backward()
        optimizer.step()
        schedule.step()
        if step % CHECK_EVERY == 0:
            with torch.no_grad():
                if (loss := method(backbone(valid.features), valid.target).item()) < lowest:
                    lowest, best = loss, copy.deepcopy(model.state_dict())
            n_worse = n_worse + 1 if loss - lowest > 0.05 * abs(lowest) else 0
            if n_worse >= patience:
                break
    model.load_state_dict(best)
    return backbone.requires_grad_(False), method.requires_grad_(False)


def scores(mean: Tensor, quantiles: Tensor, target: Tensor, whole: bool) -> dict[str, float]:
    """The errors as predicted and, where all targets are `whole` numbers, with the quantiles rounded to those."""
    found = {"rmse": (mean - target).square().mean().sqrt()}
    for suffix, values in (("", quantiles), ("_rounded", quantiles.round() if whole else quantiles)):
        found[f"mae{suffix}"] = (values[:, len(LEVELS) // 2] - target).abs().mean()
        found[f"crps{suffix}"] = 2 * pinball(values, target)
    return {name: value.item() for name, value in found.items()}


def our_intervals(method: Method, valid: Split, features: Tensor) -> list[tuple[Tensor, Tensor]]:
    class Validating(L.LightningModule):
        def validation_step(self, batch):
            self.method(*batch)

    module = Validating()
    module.method = method
    trainer = L.Trainer(accelerator="cpu", callbacks=[IntervalCalibration()], barebones=True)
    trainer.validate(module, torch.utils.data.DataLoader([tuple(valid)], batch_size=None), verbose=False)
    return list(map(method.loss.decode(method.head(features)).interval, CONFIDENCES))


def conformalised_quantiles(method: Method, valid: Split, features: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Romano, Patterson and Candes: widen the predicted quantiles by a quantile of their misses on validation."""
    calibration, predicted, intervals = method.predict(valid.features)[1], method.predict(features)[1], []
    for confidence in CONFIDENCES:
        low = int((LEVELS - (1 - confidence) / 2).abs().argmin())
        misses = torch.maximum(calibration[:, low] - valid.target, valid.target - calibration[:, -1 - low])
        margin = misses.kthvalue(math.ceil((len(misses) + 1) * confidence)).values
        intervals.append((predicted[:, low] - margin, predicted[:, -1 - low] + margin))
    return intervals


def lightgbm(splits: dict[str, Split], seed: int) -> dict[str, tuple[Tensor, Tensor]]:
    """One model for the mean and one for the median, each stopped by the validation split."""
    import lightgbm

    train, valid = (lightgbm.Dataset(*(part.numpy() for part in splits[name])) for name in ("train", "valid"))
    settings, stop = {"learning_rate": 0.05, "num_threads": 1, "seed": seed, "verbose": -1}, lightgbm.early_stopping
    models = [
        lightgbm.train(settings | {"objective": objective}, train, 3000, [valid], callbacks=[stop(100, verbose=False)])
        for objective in ("l2", "l1")
    ]
    predicted = {}
    for name in ("valid", "test"):
        mean, median = (torch.tensor(model.predict(splits[name].features.numpy())).float() for model in models)
        predicted[name] = mean, median[:, None].expand(-1, len(LEVELS))
    return predicted


def run(folder: Path, name: str, table: str, seed: int) -> dict:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    splits = random_splits(folder, table, seed)
    if name == LIGHTGBM:
        predicted = lightgbm(splits, seed)
    else:
        backbone, method = train(name, splits, seed)
        splits = {part: Split(backbone(features), target) for part, (features, target) in splits.items()}
        predicted = {part: method.predict(splits[part].features) for part in ("valid", "test")}
    whole = not splits["train"].target.frac().any()
    result = {part: scores(*predicted[part], splits[part].target, whole) for part in predicted}
    if intervals := {RECIPE: our_intervals, QUANTILES: conformalised_quantiles}.get(name):
        features, target = splits["test"]
        for confidence, (lower, upper) in zip(CONFIDENCES, intervals(method, splits["valid"], features), strict=True):
            result["test"][f"coverage_{confidence}"] = ((lower <= target) & (target <= upper)).float().mean().item()
            result["test"][f"width_{confidence}"] = (upper - lower).clamp(min=0).mean().item()
    return {"method": name, "table": table, "seed": seed, **result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the tables as CSV files")
    parser.add_argument("--results", type=Path, default=Path("table_results.jsonl"))
    parser.add_argument("--methods", nargs="+", default=[*METHODS, LIGHTGBM], choices=[*METHODS, LIGHTGBM])
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="to report; choose designs on valid")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    args.results.touch()
    results = [json.loads(line) for line in args.results.read_text().splitlines()]
    done = {(result["method"], result["table"], result["seed"]) for result in results}
    jobs = [job for job in product(args.methods, TABLES, range(args.seeds)) if job not in done]
    jobs = [(name, table, seed) for name, table, seed in jobs if name not in DLORDINAL or table in RATINGS]
    with ProcessPoolExecutor(args.workers, get_context("spawn")) as pool, args.results.open("a") as file:
        for future in as_completed([pool.submit(run, args.folder, *job) for job in jobs]):
            results.append(future.result())
            print(json.dumps(results[-1]), file=file, flush=True)
    print_report(results, args.split)


if __name__ == "__main__":
    main()
