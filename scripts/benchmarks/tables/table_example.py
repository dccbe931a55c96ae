"""`scripts/examples/table.py` beside LightGBM and CatBoost, each with one untuned setting, on data frames as they come.

Each finished run is added to a file of results, so the benchmark resumes.
"""

import argparse
import json
import logging
import runpy
import time
import warnings
from itertools import product
from pathlib import Path

import catboost
import lightgbm
import lightning as L
import numpy as np
import pandas as pd
import torch
from table_accuracy import scores
from table_choice import HALVES, read_frame
from table_methods import LEVELS

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/table.py"))
CONFIDENCE = 0.9


def example(known: pd.DataFrame, test: pd.DataFrame) -> tuple:
    """The means `[N]`, the quantiles `[N, 19]`, and the ends of the interval."""
    prediction = EXAMPLE["fit_predict"](known, "target", test, progress=False)
    return prediction.value, prediction.quantile(LEVELS.tolist()).T, prediction.interval(CONFIDENCE)


def for_trees(known: pd.DataFrame, test: pd.DataFrame) -> list[tuple[pd.DataFrame, pd.Series]]:
    """Rows to train on, to stop on and to predict. Text becomes categories, and missing numbers stay missing."""
    rows = pd.concat([known, test])
    y, text = rows.pop("target"), rows.select_dtypes(exclude=["number", "bool"]).columns
    x = rows.fillna(dict.fromkeys(text, "")).astype(dict.fromkeys(text, "category"))
    x.columns = [f"x{i}" for i in range(x.shape[1])]  # LightGBM refuses some characters
    parts = np.split(np.arange(len(x)), [len(known) * 7 // 8, len(known)])
    return [(x.iloc[part], y.iloc[part]) for part in parts]


def with_lightgbm(known: pd.DataFrame, test: pd.DataFrame) -> tuple:
    """One model for the mean and one for the median."""
    train, valid, (x, _) = for_trees(known, test)
    train, valid = lightgbm.Dataset(*train), lightgbm.Dataset(*valid)
    settings, stop = {"learning_rate": 0.05, "num_threads": 1, "verbose": -1}, lightgbm.early_stopping
    mean, median = (
        lightgbm.train(settings | {"objective": loss}, train, 3000, [valid], callbacks=[stop(100, verbose=False)])
        for loss in ("l2", "l1")
    )
    return torch.tensor(mean.predict(x)), torch.tensor(median.predict(x))[:, None].expand(-1, len(LEVELS)), None


def with_catboost(known: pd.DataFrame, test: pd.DataFrame) -> tuple:
    """One model for the mean and one for all the quantiles."""
    train, valid, (x, _) = for_trees(known, test)
    settings = {"learning_rate": 0.1, "early_stopping_rounds": 50, "thread_count": 1, "allow_writing_files": False}
    mean, quantiles = (
        catboost.CatBoostRegressor(loss_function=loss, cat_features=list(x.select_dtypes("category")), **settings)
        .fit(*train, eval_set=valid, verbose=False)
        .predict(x)
        for loss in ("RMSE", "MultiQuantile:alpha=" + ",".join(f"{level:.2f}" for level in LEVELS))
    )
    quantiles = torch.tensor(quantiles).sort(1).values
    return torch.tensor(mean), quantiles, (quantiles[:, 0], quantiles[:, -1])


METHODS = {"table.py": example, "LightGBM": with_lightgbm, "CatBoost": with_catboost}


def run(method: str, table: str, seed: int) -> dict:
    """Test on a random fifth of the table. Seeds 0 to 4 take different fifths."""
    L.seed_everything(seed, verbose=False)
    frame = read_frame(table).sample(frac=1, random_state=seed // 5, ignore_index=True)
    test = frame[seed % 5 :: 5]
    start = time.process_time()
    mean, quantiles, interval = METHODS[method](frame.drop(test.index).sample(frac=1), test)
    seconds, target = time.process_time() - start, torch.tensor(test["target"].to_numpy(float))
    found = scores(mean, quantiles, target, whole=not (frame["target"] % 1).any())
    result = {"MAE": found["mae_rounded"], "RMSE": found["rmse"], "seconds": seconds}
    if interval is not None:
        covered = (interval[0] <= target) & (target <= interval[1])
        result |= {"CRPS": found["crps_rounded"], "coverage": covered.double().mean().item()}
    return {"method": method, "table": table, "seed": seed, **result}


def print_report(results: pd.DataFrame) -> None:
    """Errors and times are averaged over seeds, and their ratios geometrically over tables."""
    means = results.drop(columns="seed").groupby(["table", "method"], sort=False).mean().unstack()
    references = {"MAE": "LightGBM", "RMSE": "LightGBM", "seconds": "LightGBM", "CRPS": "CatBoost"}
    ratios = {
        name: means[name].div(means[name][peer], axis=0) for name, peer in references.items() if peer in means[name]
    }
    ratios = pd.concat(ratios, axis=1)
    print(ratios.xs("table.py", axis=1, level=1).assign(coverage=means["coverage", "table.py"]).round(3).to_string())
    summary = np.exp(np.log(ratios).mean()).unstack(0)
    print(summary.assign(total_seconds=means["seconds"].sum(), coverage=means["coverage"].mean()).round(3).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("halves", nargs="+", choices=HALVES, help="choose settings on design alone")
    parser.add_argument("--results", type=Path, default=Path("table_example.jsonl"))
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    args.results.touch()
    results = [json.loads(line) for line in args.results.read_text().splitlines()]
    done = {(result["method"], result["table"], result["seed"]): result for result in results}
    tables = [table for half in args.halves for table in HALVES[half]]
    jobs = list(product(args.methods, tables, range(args.seeds)))
    with args.results.open("a") as file:
        for job in (job for job in jobs if job not in done):
            done[job] = run(*job)
            print(json.dumps(done[job]), file=file, flush=True)
    print_report(pd.DataFrame([done[job] for job in jobs]))


if __name__ == "__main__":
    main()
