"""Mean absolute error on Fireman and diamonds, beside coral-pytorch and plain regression. Prints Markdown tables."""

import argparse
import logging
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lightning as L
import torch
from lightning.fabric.utilities.warnings import PossibleUserWarning
from ordinal_methods import CoralPytorch, Method, Ours, Regression
from tables import Split, fireman, random_splits
from torch import Tensor, nn
from torch.utils.data import DataLoader

Builder = Callable[[Split], Method]


def fireman_methods(bias_boosts: list[float], head_boosts: list[float]) -> dict[str, Builder]:
    """All on the plain recipe, then the two slow heads with a learning rate of their own."""
    ours, peer = partial(Ours, num_classes=16), partial(CoralPytorch, num_classes=16)
    return {
        "lightning-coral, CORAL": ours,
        "lightning-coral, CORN": partial(ours, corn=True),
        "coral-pytorch, CORAL": peer,
        "coral-pytorch, CORN": partial(peer, corn=True),
        "regression, MSE": partial(Regression, criterion=nn.MSELoss),
        "regression, L1": partial(Regression, criterion=nn.L1Loss),
        **{f"coral-pytorch, CORAL, biases' rate x{b:g}": partial(peer, boost=b) for b in bias_boosts},
        **{f"lightning-coral, CORN, head's rate x{b:g}": partial(ours, corn=True, boost=b) for b in head_boosts},
    }


def diamond_methods(class_counts: list[int], bias_boosts: list[float]) -> dict[str, Builder]:
    """CORAL at the default K, and CORN at each of `class_counts`."""
    peer = partial(CoralPytorch, num_classes=15)
    return {
        "lightning-coral, CORAL, K=15": partial(Ours, num_classes=15),
        **{f"lightning-coral, CORN, K={k}": partial(Ours, num_classes=k, corn=True) for k in class_counts},
        "coral-pytorch, CORAL, K=15": peer,
        **{f"coral-pytorch, CORAL, K=15, biases' rate x{b:g}": partial(peer, boost=b) for b in bias_boosts},
        **{f"coral-pytorch, CORN, K={k}": partial(peer, num_classes=k, corn=True) for k in class_counts},
        "regression, MSE": partial(Regression, criterion=nn.MSELoss),
        "regression, L1 on log price": partial(Regression, criterion=nn.L1Loss, log=True),
    }


def trained(build: Builder, train: Split, epochs: int, seed: int) -> Method:
    """A seed gives every method the same initial backbone and the same batches."""
    torch.manual_seed(seed)
    method = build(train)
    loader = DataLoader(
        range(len(train.target)),
        batch_size=256,
        shuffle=True,
        generator=torch.Generator().manual_seed(seed),
        collate_fn=train.rows,
    )
    L.Trainer(accelerator="cpu", max_epochs=epochs, barebones=True).fit(method, loader)
    return method.requires_grad_(False)


def error(method: Method, held_out: Split) -> Tensor:
    return (method.estimate(held_out.features) - held_out.target).abs().mean()


def coverage(method: Method, held_out: Split) -> Tensor | None:
    """The percentage of targets inside their 80% interval."""
    if (ends := method.interval(held_out.features)) is None:
        return None
    return 100 * ((ends[0] <= held_out.target) & (held_out.target <= ends[1])).float().mean()


def spread(values: list[Tensor | None], digits: int) -> str:
    if values[0] is None:
        return "none offered"
    std, mean = torch.std_mean(torch.stack(values))
    return f"{mean:.{digits}f} ± {std:.{digits}f}"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds fireman_{train,valid,test}.csv and diamonds.csv")
    parser.add_argument("--only", choices=["fireman", "diamonds"])
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="choose settings on valid")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--classes", type=int, nargs="+", default=[20, 50], help="CORN's K on diamonds")
    parser.add_argument("--bias-boosts", type=float, nargs="+", default=[300], help="of the peer's CORAL biases' rate")
    parser.add_argument("--head-boosts", type=float, nargs="+", default=[30], help="of the CORN head's rate")
    args = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", PossibleUserWarning)

    def runs(build: Builder, splits: dict[str, Split], epochs: int) -> list[tuple[Method, Split]]:
        return [(trained(build, splits["train"], epochs, seed), splits[args.split]) for seed in range(args.seeds)]

    if args.only != "diamonds":
        splits = fireman(args.folder)
        print("\n| Fireman, label MAE | 5 epochs | 30 epochs |\n| --- | --- | --- |")
        for name, build in fireman_methods(args.bias_boosts, args.head_boosts).items():
            print_row(name, *(spread([error(*run) for run in runs(build, splits, epochs)], 4) for epochs in (5, 30)))
    if args.only != "fireman":
        splits = random_splits(args.folder, "diamonds", seed=0)
        print("\n| Diamonds, 30 epochs | price MAE ($) | in the 80% interval (%) |\n| --- | --- | --- |")
        for name, build in diamond_methods(args.classes, args.bias_boosts).items():
            results = runs(build, splits, 30)
            print_row(name, *(spread([measure(*run) for run in results], 1) for measure in (error, coverage)))


if __name__ == "__main__":
    main()
