"""The recipe on synthetic targets whose truth is known."""

import warnings

import torch
from small_network import WIDTH, train

from lightning_coral import CrpsLoss

SIZES, CONFIDENCES = (4000, 8000, 40_000), (0.5, 0.8, 0.9, 0.99)  # to train, to calibrate and to test


def noise(x):
    return torch.randn(len(x))


def skewed(x, is_new):
    return {"y": (x[:, 0] + 0.3 * noise(x)).exp(), "mean": (x[:, 0] + 0.045).exp()}


def drifted(x, is_new):
    return {"y": (10 * torch.special.ndtr(x[:, 0]) + torch.rand(len(x))) * (1.3 if is_new else 1)}


def placeholder(x, is_new):
    rows = skewed(x, is_new)
    return rows if is_new else rows | {"y": rows["y"].index_fill(0, torch.tensor([0]), 1e9)}


def ties(x, is_new):
    rating = torch.bucketize(x[:, 0] + 0.5 * noise(x), torch.tensor([-0.7, 0, 0.7]))
    return {"y": torch.tensor([0.1, 0.3, 0.7, 1.1], dtype=torch.float64)[rating]}


def weighted(x, is_new):
    is_heavy = torch.rand(len(x)) < 0.2
    return {"y": x[:, 0] + torch.where(is_heavy, 0.1, 0.5) * noise(x), "weight": torch.where(is_heavy, 10, 1)}


def grouped(x, is_new):
    group = torch.arange(len(x)) % 4
    return {"y": x[:, 0] + 0.1 * 3.0**group * noise(x), "group": group}


def scaled(x, is_new):
    scale = 10 ** (6 * torch.rand(len(x)) - 3)
    return {name: scale * column for name, column in skewed(x, is_new).items()} | {"scale": scale}


def scaled_by_hand(x, is_new):
    rows = scaled(x, is_new)
    return {name: rows[name] / rows["scale"] for name in ("y", "mean")}


def coordinates(x, is_new):
    offset = torch.tensor([37.7, -122.4])[torch.arange(len(x)) % 2]
    return {"y": offset + 0.05 * (x[:, 0] + 0.3 * noise(x)), "offset": offset, "scale": torch.full_like(offset, 0.05)}


def noiseless(x, is_new):
    return {"y": x[:, 0] + 0.5 * x[:, 1] + 0.001 * noise(x), "mean": x[:, 0] + 0.5 * x[:, 1]}


def counts(x, is_new):
    return {"y": torch.poisson(50 * (0.45 * x[:, 0]).exp()), "mean": 50 * (0.45 * x[:, 0]).exp()}


def censored(x, is_new):
    time, cut = (0.5 * x[:, 0] + 0.5 * noise(x)).exp(), (0.7 * noise(x)).exp()
    return {"y": time.minimum(cut), "censored": time > cut, "real": time}


def pick(rows, *names):
    return {name: rows[name] for name in names if name in rows}


def run(case):
    """A row of the table: what the intervals and the upper bounds held, and the errors that are known."""
    torch.manual_seed(0)
    inputs = [torch.randn(size, 2) for size in SIZES]
    fitted, held_out, test = (case(x, is_new=x is not inputs[0]) for x in inputs)
    loss, keywords = CrpsLoss(num_groups=4), ("weight", "offset", "scale", "censored", "group")
    loss.fit_binner(fitted["y"], **pick(fitted, "offset", "scale"))

    def batch_loss(logits, rows):
        return loss(logits, fitted["y"][rows], **{k: column[rows] for k, column in pick(fitted, *keywords).items()})

    network = train(loss.make_head(WIDTH), inputs[0], batch_loss, steps=3000)
    loss.calibrate(network(inputs[1]), held_out["y"], **pick(held_out, *keywords))
    prediction = loss.decode(network(inputs[2]), **pick(test, "offset", "scale", "group"))
    y, weight = test.get("real", test["y"]), test.get("weight", torch.ones(SIZES[2]))
    inside = [(lower <= y) & (y <= upper) for lower, upper in map(prediction.interval, CONFIDENCES)]
    below = [y <= bound for bound in prediction.quantile(CONFIDENCES)]
    cells = [", ".join(f"{100 * (x * weight).sum() / weight.sum():.1f}" for x in held) for held in (inside, below)]
    if "mean" in test:
        errors = (prediction.value - test["mean"]).abs()
        cells.append(f"mean off by {errors.median():.4f}, or {(errors / test['mean'].abs()).median():.2%}")
    if "group" in test:
        gaps = torch.stack(inside + below).view(8, -1, 4).float().mean(1) - torch.tensor(2 * CONFIDENCES)[:, None]
        cells.append(f"no group off by more than {100 * gaps.abs().max():.1f} points")
    if "real" in test:
        at = torch.linspace(0.2, 2.5, 24)  # 1% of the observed times are later
        line = torch.stack([torch.linspace(-1.5, 1.5, 31), torch.zeros(31)], dim=1)
        on_test, on_line = (
            (loss.decode(network(x)).cdf(at) - torch.special.ndtr(2 * at.log()[:, None] - x[:, 0])).abs()
            for x in (inputs[2], line)
        )
        cells.append(f"P(y <= t) off by {on_test.mean():.3f}, and at most {on_line.max():.3f} for central inputs")
    return cells


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| target | intervals hold, % | upper bounds hold, % | errors |\n| --- | --- | --- | --- |")
    for case in (
        drifted,
        placeholder,
        ties,
        weighted,
        grouped,
        scaled,
        scaled_by_hand,
        coordinates,
        noiseless,
        counts,
        censored,
    ):
        print(f"| {case.__name__} | {' | '.join(run(case))} |", flush=True)
