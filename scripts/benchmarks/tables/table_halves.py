"""Our recipe beside quantile regression on the same network, on one half of the tables of `table_choice.py`.

Each finished run is added to a file of results, so the benchmark resumes.
"""

import argparse
import json
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from table_accuracy import scores, train
from table_choice import HALVES, read_splits
from table_methods import QUANTILES, RECIPE

MEASURES = {"crps_rounded": "CRPS", "mae_rounded": "MAE", "rmse": "RMSE"}


def run(seed: int, table: str, method: str) -> dict:
    splits = read_splits(table, seed)
    target = torch.cat([split.target for split in splits.values()])
    backbone, trained = train(method, splits, seed, patience=4)
    predicted = trained.predict(backbone(splits["test"].features))
    found = scores(*predicted, splits["test"].target, whole=not target.frac().any())
    return {"seed": seed, "table": table, "method": method, "rows": len(target), **found}


def plot(ratios: pd.DataFrame, half: str) -> Figure:
    """A dot for each table, and a line at their geometric mean."""
    figure = Figure(figsize=(9, 0.2 * len(ratios) + 0.9), layout="constrained")
    panels = figure.subplots(1, len(MEASURES), sharex=True, sharey=True)
    labels = [f"{table.split('/')[1]} ({rows:,})" for rows, table in ratios.index]
    for axes, (name, values) in zip(panels, ratios.items(), strict=True):
        axes.axvline(1, color="0.6", linewidth=0.8)
        axes.axvline(mean := np.exp(np.log(values).mean()), color="#d55e00", linewidth=1, linestyle="--")
        axes.plot(values.to_numpy(), labels, "o", color="#d55e00", markersize=4)
        axes.set_title(f"{name}: {mean:.3f}", size="medium")
        axes.tick_params(labelsize="small")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    label = f"Our error over quantile regression's on {len(ratios)} {half} tables (rows in brackets). Lower is better."
    figure.supxlabel(label, size="medium")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=HALVES, help="choose designs on design alone")
    parser.add_argument("--results", type=Path, default=Path("table_halves.jsonl"))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--plot", type=Path, help="draw the results to this file")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    args.results.touch()
    results = map(json.loads, args.results.read_text().splitlines())
    done = {(result["seed"], result["table"], result["method"]): result for result in results}
    jobs = list(product(range(args.seeds), HALVES[args.half], [RECIPE, QUANTILES]))
    with args.results.open("a") as file:
        for job in (job for job in jobs if job not in done):
            done[job] = run(*job)
            print(json.dumps(done[job]), file=file, flush=True)
    means = pd.DataFrame([done[job] for job in jobs]).groupby(["method", "rows", "table"]).mean()
    ratios = (means.loc[RECIPE] / means.loc[QUANTILES])[list(MEASURES)].rename(columns=MEASURES)
    print(ratios.round(3).to_string(), np.exp(np.log(ratios).mean()).round(3).to_string(), sep="\n")
    if args.plot:
        plot(ratios, args.half).savefig(args.plot, dpi=110)


if __name__ == "__main__":
    main()
