"""Benchmark scripts/examples/forecast.py, with the scores of utilsforecast.

python scripts/benchmarks/forecasting/forecast.py heads FOLDER     # against other heads on the same network
python scripts/benchmarks/forecasting/forecast.py speed FOLDER     # the time of a training step
python scripts/benchmarks/forecasting/forecast.py example FOLDER   # the command itself, from M4's file to its own

FOLDER holds Hourly-train.csv and Hourly-test.csv of the M4 competition. Times are CPU times on one thread.
"""

import argparse
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from forecast_heads import DECILES, HEADS, LEVELS, OURS, example, our_deciles, peer_deciles
from forecast_series import DESIGN, UNTOUCHED, load
from utilsforecast import losses


def long_table(series):
    table = pd.concat(map(pd.Series, series), keys=range(len(series)), names=["unique_id", "ds"])
    return table.rename("y").reset_index()


def score(task, deciles):
    """Score forecasts of shape `[series, horizon, 9]`. Missing targets are left out."""
    table = (
        long_table(task.future).assign(**dict(zip(DECILES, deciles.reshape(-1, 9).T, strict=True))).dropna(subset="y")
    )
    assert np.isfinite(table[DECILES]).all(axis=None)
    scaled = {"seasonality": task.season, "train_df": long_table(task.past)}
    quantiles = {"models": {"model": DECILES}, "quantiles": LEVELS.numpy()}
    intervals = table.rename(columns={"lower_80": "model-lo-80", "upper_80": "model-hi-80"})
    return {
        "SQL": 2 * losses.scaled_mqloss(table, **quantiles, **scaled)["model"].mean(),
        "MASE": losses.mase(table, ["median"], **scaled)["median"].mean(),
        "WQL": losses.scaled_crps(table.assign(unique_id=0), **quantiles)["model"].item(),
        "80% hold": losses.coverage(intervals.assign(unique_id=0), ["model"], 80)["model"].item(),
    }


def compare_heads(task, heads, seeds):
    """Yield each head's scores for each seed, and those of the seeds' average."""
    windows = example.Windows(task.past, task.horizon, task.season)
    last_season = windows.same_phase[windows.ends[:, None] - task.season + torch.arange(task.horizon) % task.season]
    yield {"head": "seasonal naive"} | score(task, last_season.numpy().repeat(9))
    for name in heads:
        start = time.process_time()
        models = [example.train(HEADS[name], windows, seed, enable_progress_bar=False) for seed in range(seeds)]
        seconds = (time.process_time() - start) / seeds
        peers = {name: partial(peer_deciles, calibrated=False), f"{name}, calibrated": peer_deciles}
        for label, deciles in ({name: our_deciles} if name in OURS else peers).items():
            yield from ({"head": label, "seconds": seconds} | score(task, deciles([one], windows)) for one in models)
            if seeds > 1:
                yield {"head": f"{label}, {seeds} averaged"} | score(task, deciles(models, windows))


def time_steps(task):
    """Time forward, backward and the optimizer on ready batches, with the heads taking turns."""
    windows, times = example.Windows(task.past, task.horizon, task.season), {name: [] for name in HEADS}
    batches = list(windows.loader(windows.training[torch.randint(len(windows.training), (6400,))], example.BATCH))
    models = {name: example.train(head, windows, 0, 100, enable_progress_bar=False) for name, head in HEADS.items()}
    optimizers = {name: torch.optim.AdamW(model.train().parameters(), fused=True) for name, model in models.items()}
    for _ in range(5):
        for name, model in models.items():
            start = time.process_time()
            for batch in batches:
                optimizers[name].zero_grad()
                model.training_step(batch).backward()
                optimizers[name].step()
            times[name].append(1000 * (time.process_time() - start) / len(batches))
    times = pd.DataFrame(times)
    return pd.DataFrame({"ms": times.median(), "ratio": times.div(times["quantile regression"], axis=0).median()})


def run_example(folder):
    """Run the command with its default options, and score the file that it writes."""
    command = [sys.executable, example.__file__, folder / "Hourly-train.csv", "--rows", "--horizon=48", "--season=24"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as out:
        subprocess.run([*command, "--out", out], check=True, env=environment, stdout=subprocess.DEVNULL)
        deciles = pd.read_csv(Path(out) / "forecasts.csv")[DECILES].to_numpy()
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    return {"seconds": seconds} | score(load("m4_hourly", folder), deciles)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["heads", "speed", "example"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=DESIGN + UNTOUCHED, default=DESIGN + UNTOUCHED)
    parser.add_argument("--heads", nargs="+", choices=HEADS, default=list(HEADS))
    parser.add_argument("--seeds", type=int, default=3, help="how many models to train with each head")
    parser.add_argument("--earlier", type=int, default=0, help="forecast this many horizons before the test period")
    args = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    pd.set_option("display.width", 120, "display.precision", 4)
    if args.what == "speed":
        print(time_steps(load("m4_hourly", args.folder)))
    elif args.what == "example":
        print(pd.DataFrame([run_example(args.folder)]))
    else:
        for name in args.sets:
            rows = compare_heads(load(name, args.folder).earlier(args.earlier), args.heads, args.seeds)
            heads = pd.DataFrame(rows).groupby("head", sort=False)
            print(name, heads.mean().assign(**{"SQL's sd": heads.SQL.std()}).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
