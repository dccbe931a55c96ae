"""Speed and memory of the losses, the binner and JEDI, beside a peer in the same run. Prints Markdown tables."""

import argparse
import resource
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from timeit import timeit

import numpy as np
import torch
from coral_pytorch import losses as peer_losses
from coral_pytorch.dataset import levels_from_labelbatch
from hl_gauss_pytorch import HLGaussLoss
from rpx_benchmark import jedi as rpx
from sklearn.preprocessing import KBinsDiscretizer

from lightning_coral import (
    JEDI,
    CoralLoss,
    CrpsLoss,
    MixtureHead,
    RriOrdinalBinner,
    compute_jedi,
    coral_loss,
    corn_loss,
    get_spec,
)

K = 15
fit = RriOrdinalBinner.fit_from_iterable


def race(job: str, ours: Callable, rival: str, peer: Callable, *, rounds: int, calls: int = 1) -> None:
    """Print each side's best time, their ratio, and the quartiles of the ratio over the rounds. Sides take turns."""
    seconds = np.array([[timeit(side, number=calls) / calls for side in (ours, peer)] for _ in range(rounds)])
    best = seconds.min(0)
    low, high = np.quantile(seconds[:, 1] / seconds[:, 0], [0.25, 0.75])
    mine, theirs = (np.format_float_positional(1000 * time, 3, fractional=False, trim="-") for time in best)
    print(f"| {job} | {mine} | {rival} | {theirs} | {best[1] / best[0]:.2f} ({low:.2f} to {high:.2f}) |", flush=True)


def losses_at(size: int) -> None:
    target, logits = torch.randn(size).exp(), torch.randn(size, K - 1, requires_grad=True)
    loss = CoralLoss(K, binner=fit([target], num_classes=K))
    labels = loss.binner.transform(target)

    def tutorial() -> torch.Tensor:
        return peer_losses.coral_loss(logits, levels_from_labelbatch(labels, K))

    def vectorised() -> torch.Tensor:
        return peer_losses.coral_loss(logits, (labels[:, None] > torch.arange(K - 1)).float())

    def from_targets() -> torch.Tensor:
        return peer_losses.coral_loss(logits, (target[:, None] > loss.binner.edges).float())

    def with_backward(forward: Callable) -> Callable:
        return lambda: torch.autograd.grad(forward(), logits)

    torch.testing.assert_close(loss(logits, target), tutorial())
    torch.testing.assert_close(coral_loss(logits, labels), vectorised())
    for job, ours, rival, peer in (
        ("`CoralLoss`", partial(loss, logits, target), "as in its tutorial", tutorial),
        ("`CoralLoss`", partial(loss, logits, target), "vectorised levels", from_targets),
        ("`coral_loss`", partial(coral_loss, logits, labels), "vectorised levels", vectorised),
        ("`corn_loss`", partial(corn_loss, logits, labels), "CORN", partial(peer_losses.corn_loss, logits, labels, K)),
    ):
        job, rival = f"{job}, {size} samples", f"coral-pytorch, {rival}"
        race(job, with_backward(ours), rival, with_backward(peer), rounds=30, calls=5)


def losses() -> None:
    losses_at(4096)
    losses_at(256)


def mixture() -> None:
    features, target = torch.randn(4096, 128, requires_grad=True), torch.randn(4096).exp()
    head, loss, linear = MixtureHead(128), CrpsLoss(), torch.nn.Linear(128, 64)
    head.init_from_binner(loss.fit_binner(target))
    peer = HLGaussLoss(0, target.max(), 64, warn_out_of_range=False)
    race(
        "`MixtureHead` and `CrpsLoss`, K=64",
        lambda: loss(head(features), target).backward(),
        "`nn.Linear` and hl-gauss-pytorch",
        lambda: peer(linear(features), target).backward(),
        rounds=30,
        calls=3,
    )


def fitting() -> None:
    warnings.filterwarnings("ignore", "Bins whose width")  # on the zeros, the peer gives fewer classes
    values = torch.empty(10_000_000).log_normal_()
    tied = values * (torch.rand_like(values) > 0.3)
    peer = KBinsDiscretizer(K, encode="ordinal", quantile_method="linear", subsample=None)
    np.testing.assert_allclose(fit([values]).edges, peer.fit(values[:, None].numpy()).bin_edges_[0][1:-1], rtol=1e-6)
    for job, data, n_items in (("", values, 1), (" in 1000 items", values, 1000), (", 30% zeros", tied, 1)):
        job, ours = f"fit 10M values{job}", partial(fit, data.chunk(n_items))
        race(job, ours, "`numpy.sort`", partial(np.sort, data.numpy()), rounds=5)
        if n_items == 1:
            race(job, ours, "`KBinsDiscretizer`", partial(peer.fit, data[:, None].numpy()), rounds=5)


def saving() -> None:
    items = torch.rand(3000, 60)

    def fit_and_save(n_fits: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for number, part in enumerate(items.chunk(n_fits)):
                fit(part, fit_data_path=Path(folder, f"{number}.pt"), save_every=1)

    # Both sides last about as long, so the disk's hiccups hit them alike.
    few, many = partial(fit_and_save, 10), partial(fit_and_save, 1)
    race("10 fits of 300 items, `save_every=1`", few, "1 fit of 3000 items", many, rounds=5)


def jedi() -> None:
    n_cells, rng = 100_000, np.random.default_rng(0)
    specs = [get_spec(name) for name in ("absrel", "rmse", "rmselog", "silog", "delta1")]
    columns = {spec.name: spec.worst + (spec.best - spec.worst) * rng.uniform(-0.02, 1.02, n_cells) for spec in specs}
    rows = [dict(zip(columns, row, strict=True)) for row in np.stack(list(columns.values()), 1).tolist()]
    phases = [("early", "middle", "late")[cell % 3] for cell in range(n_cells)]
    scenes = [f"scene {cell // 3}" for cell in range(n_cells)]
    results = {}

    def ours(scene: list[str] | None) -> None:
        metric = JEDI()
        metric.update(columns, scene=scene, phase=phases)
        results["ours"] = metric.summary().to_dict()

    def peer() -> None:
        results["peer"] = rpx.aggregate_jedi(list(zip(phases, map(rpx.compute_jedi, rows), strict=True))).to_dict()

    for job, scene in (("`JEDI`, 100,000 cells", None), ("`JEDI`, the same grouped by scene name", scenes)):
        race(job, partial(ours, scene), "rpx-benchmark's loop", peer, rounds=4)
        torch.testing.assert_close(results["ours"], results["peer"], rtol=1e-12, atol=0)
    one, peers_one = partial(compute_jedi, rows[0]), partial(rpx.compute_jedi, rows[0])
    race("`compute_jedi`, one cell", one, "rpx-benchmark", peers_one, rounds=20, calls=100)


def peak_over_size(n_items: int) -> float:
    """The growth of this process's peak memory while 100M values are made and fitted, over their size."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    values = torch.empty(100_000_000).uniform_()
    fit(values.chunk(n_items))
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / values.nbytes  # Linux counts KiB


def memory() -> None:
    print("\n| 100M values, split into this many items | peak memory over their size |\n| --- | --- |")
    for n_items in (1, 100, 10_000):
        with ProcessPoolExecutor(1, get_context("fork")) as fresh:
            print(f"| {n_items:,} | {fresh.submit(peak_over_size, n_items).result():.2f} |", flush=True)


def main() -> None:
    timed = {part.__name__: part for part in (mixture, losses, fitting, saving, jedi)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["memory", *timed], default=["memory", *timed])
    chosen = parser.parse_args().only
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if "memory" in chosen:  # first, while there is no freed memory for it to reuse unseen
        memory()
    if parts := [part for name, part in timed.items() if name in chosen]:
        print("\n| job | ms | beside | ms | their time / ours (quartiles) |\n| --- | --- | --- | --- | --- |")
        for part in parts:
            part()


if __name__ == "__main__":
    main()
