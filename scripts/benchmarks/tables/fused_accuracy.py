"""What drawing thresholds, in `loss(features, y, head=head)`, does to the CRPS on tables."""

import argparse
from pathlib import Path

import numpy as np
import torch
from tables import random_splits
from torch import nn

from lightning_coral import CrpsLoss

LEVELS = torch.arange(1, 20) / 20


def table_crps(splits, seed, is_fused):
    """Train an MLP on batches of 2,048 rows. On about 1,000 or fewer, the two calls are the same."""
    torch.manual_seed(seed)
    x, y = splits["train"]
    network = nn.Sequential(nn.Linear(x.shape[1], 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU())
    loss = CrpsLoss()
    loss.fit_binner(y)
    head = loss.make_head(64)
    batches = torch.randint(len(y), (500, 2048))
    optimizer = torch.optim.AdamW([*network.parameters(), *head.parameters()], 1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        features = network(x[rows])
        value = loss(features, y[rows], head=head) if is_fused else loss(head(features), y[rows])
        value.backward()
        optimizer.step()
        schedule.step()

    x, y = splits["test"]
    with torch.no_grad():
        errors = y[:, None] - loss.decode(head(network(x))).quantile(LEVELS.tolist()).T
    return 2 * (errors * (LEVELS - (errors < 0).float())).mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the tables as CSV files")
    parser.add_argument("--tables", nargs="+", default=["bike", "housing", "visits", "diamonds"])
    parser.add_argument("--seeds", type=int, default=2, help="how many random splits of each table")
    args = parser.parse_args()
    torch.set_num_threads(1)

    print("| table | fused over plain CRPS, for each seed | mean |\n| --- | --- | --- |")
    for table in args.tables:
        ratios = []
        for seed in range(args.seeds):
            splits = random_splits(args.folder, table, seed)
            ratios.append(table_crps(splits, seed, is_fused=True) / table_crps(splits, seed, is_fused=False))
        print(f"| {table} | {np.round(ratios, 4)} | {np.mean(ratios):.4f} |", flush=True)


if __name__ == "__main__":
    main()
