"""Draw the probe's 90% intervals beside MAPIE's, for one network that prices California's houses."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from probe_accuracy import probed, split_conformal, train
from tables import random_splits

from lightning_coral import DistributionProbe

N_SHOWN = 120


def draw(axes, name: str, quantiles: torch.Tensor, point: torch.Tensor, target: torch.Tensor, colour: str) -> None:
    """Evenly spaced test rows, from the lowest prediction to the highest. The title's shares are of all test rows."""
    lower, upper = quantiles[:, 0], quantiles[:, -1]
    is_held = (lower <= target) & (target <= upper)
    order = point.argsort()
    worst = min(is_held[rows].float().mean() for rows in order.tensor_split(4))
    shown = order[torch.linspace(0, len(order) - 1, N_SHOWN).long()]

    axes.vlines(range(N_SHOWN), lower[shown] / 1000, upper[shown] / 1000, color=colour, alpha=0.5, linewidth=2)
    axes.plot(target[shown] / 1000, ".", color="black", markersize=4)
    axes.set_title(f"{name}: holds {is_held.float().mean():.0%}, and {worst:.0%} in its worst quarter", size="medium")
    axes.set_xticks([])
    axes.set_xlabel("districts, by predicted price")
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with housing.csv")
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(1)

    splits, probe = random_splits(args.folder, "housing", seed=0), DistributionProbe()
    network, _ = train(splits, seed=0, n_outputs=1, n_steps=1000, probe=probe)
    point, target = network(splits["test"].features)[:, 0], splits["test"].target

    figure = Figure(figsize=(10, 3), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    draw(left, "Split conformal", split_conformal(network, splits), point, target, "0.45")
    draw(right, "DistributionProbe", probed(probe, network, splits), point, target, "#d55e00")
    left.set_ylabel("price, in thousands of dollars")
    figure.savefig(args.picture, dpi=100)


if __name__ == "__main__":
    main()
