"""The view scorer against its baselines on three splits of a folder of meshes, with coral-train's default settings.

python scripts/benchmarks/planner.py DATA/meshes --plot docs/images/rollout.png
"""

import argparse
import logging
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import lightning as L
import numpy as np
import torch

from lightning_coral import BinnerWarmup
from lightning_coral.nbv import SceneData, ViewScorer
from lightning_coral.nbv.planning.planners import built_in_planners, learned
from lightning_coral.nbv.planning.plots import plot_error_curves
from lightning_coral.nbv.planning.rollout import Rollouts, roll_out

SPLITS = (0, 1, 2)
EPOCHS, VIEWS, STARTS = 5, 8, 8


def set_up_worker():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


def train(data, objective="coral"):
    L.seed_everything(0, verbose=False)
    scorer = ViewScorer(objective)
    callbacks = [] if objective == "mse" else [BinnerWarmup(dataloader="datamodule.train_targets")]
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    L.Trainer(max_epochs=EPOCHS, devices=1, callbacks=callbacks, limit_val_batches=0, **quiet).fit(scorer, data)
    return scorer.cpu().eval()


def train_on_generated(cache_dir):
    return train(SceneData(cache_dir=cache_dir))


@torch.no_grad()
def run_split(meshes, cache_dir, split, transferred):
    """Each row's figures on one split, and the rollouts of the CORAL scorer and the baselines."""
    data = SceneData(meshes, split=split, cache_dir=cache_dir)
    with torch.enable_grad():
        scorers = {name: train(data, name.lower()) for name in ("CORAL", "CORN", "MSE")}
    scorers["CORAL, trained on generated scenes"] = transferred
    batches = list(data.test_dataloader())
    rri, valid = (torch.cat([batch[key] for batch in batches]) for key in ("rri", "valid"))

    def picked(scores):
        best = rri.masked_fill(~valid, -torch.inf).amax(1).mean()
        return float(rri.gather(1, scores.masked_fill(~valid, -torch.inf).argmax(1, keepdim=True)).mean() / best)

    rollouts = roll_out(built_in_planners(scorers["CORAL"]), data.unseen_scenes, views=VIEWS, starts=STARTS)
    at_five = {name: errors[:, 4].mean() for name, errors in rollouts.errors.items()}
    rows = {"oracle": {"share": picked(rri), "error": at_five["oracle"]}}
    for name, scorer in scorers.items():
        outputs = torch.cat([scorer(batch["features"]) for batch in batches])
        expected = scorer.expected_rri(outputs)
        errors = roll_out({name: partial(learned, scorer)}, data.unseen_scenes, views=5, starts=STARTS).errors[name]
        rows[name] = {"share": picked(expected), "error": errors[:, 4].mean()}
        rows[name]["mae"] = float((expected - rri)[valid].abs().mean())
        if scorer.loss is not None:
            lower, upper = scorer.loss.decode(outputs).quantile(torch.tensor([0.1, 0.9]))
            rows[name]["covers"] = float(((lower <= rri) & (rri <= upper))[valid].float().mean())
    for name in ("farthest", "coverage"):
        scores = torch.cat([getattr(batch["features"], name) for batch in batches])
        rows[name] = {"share": picked(scores), "error": at_five[name]}
    chance = ((rri * valid).sum(1) / valid.sum(1)).mean() / rri.masked_fill(~valid, -torch.inf).amax(1).mean()
    rows["random"] = {"share": float(chance), "error": at_five["random"]}
    print(f"split {split}: at least {valid.sum(1).min()} valid candidates a set", flush=True)
    return rows, rollouts


def print_table(splits):
    def values(name, key):
        return [rows[name][key] for rows in splits]

    def cell(name, key, form, each=False):
        if key not in splits[0][name]:
            return ""
        parts = f" ({', '.join(format(value, form) for value in values(name, key))})" if each else ""
        return format(np.mean(values(name, key)), form) + parts

    classic = min(np.mean(values(name, "error")) for name in ("farthest", "coverage"))
    print("| planner | RRI over the oracle's | error after five views | below the better classic | MAE | 80% covers |")
    print("| --- " * 6 + "|")
    for name in splits[0]:
        gain = 1 - np.mean(values(name, "error")) / classic
        cells = [name, cell(name, "share", ".3f", each=True), cell(name, "error", ".2%", each=True)]
        cells += [f"{gain:.1%}" if gain > 0 else "", cell(name, "mae", ".3f"), cell(name, "covers", ".0%")]
        print("|", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes")
    parser.add_argument("--cache-dir", default=".label-cache")
    parser.add_argument("--plot", help="write the error curves of all the splits' test scenes to this file")
    args = parser.parse_args()
    SceneData(args.meshes, cache_dir=args.cache_dir).prepare_data()
    with ProcessPoolExecutor(len(SPLITS), multiprocessing.get_context("spawn"), set_up_worker) as pool:
        transferred = pool.submit(train_on_generated, args.cache_dir).result()
        jobs = [pool.submit(run_split, args.meshes, args.cache_dir, split, transferred) for split in SPLITS]
        splits, rollouts = zip(*(job.result() for job in jobs), strict=True)
    print_table(splits)
    if args.plot:
        errors = {name: np.concatenate([part.errors[name] for part in rollouts]) for name in rollouts[0].errors}
        plot_error_curves(Rollouts([name for part in rollouts for name in part.scenes], errors)).savefig(
            args.plot, dpi=110
        )


if __name__ == "__main__":
    main()
