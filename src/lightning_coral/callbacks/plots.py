"""The callbacks' pictures. They avoid pyplot, whose backend and open figures belong to the user."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lightning_coral.ordinal import RriOrdinalBinner


def plot_targets(targets: np.ndarray, binner: RriOrdinalBinner) -> Figure:
    """The targets with the edges drawn over them, beside the size of each class."""
    figure, (left, right) = _figure((9, 3.4), ncols=2, width_ratios=[2, 1])
    edges = binner.edges.double().numpy()
    # A long tail would squeeze every edge into the first bar.
    low, high = np.quantile(targets[:: max(len(targets) // 100_000, 1)].astype(np.float64), [0.002, 0.99])
    low = min(low, edges[0])
    high = max(high, edges[-1])
    bins = np.linspace(low, high if high > low else low + max(abs(low), 1), 101)
    left.stairs(np.histogram(targets, bins)[0], bins, fill=True)
    width = min(1.8, 120 / len(edges))  # many edges would hide the targets
    left.vlines(edges, 0, 1, transform=left.get_xaxis_transform(), colors="C3", linewidths=width, label="edges")
    left.set(xlabel="target (far tails not shown)", ylabel="samples", title=f"{len(targets):,} training targets")
    left.legend(loc="upper right")
    right.stairs(binner.to_dict()["bin_counts"], np.arange(binner.num_classes + 1) - 0.5, fill=True)
    right.set(xlabel="class", title="class counts")
    return figure


def plot_confusion(counts: np.ndarray) -> Figure:
    """Where each true class (row) was predicted (column)."""
    figure, axes = _figure((4.4, 3.8))
    image = axes.imshow(counts / counts.sum(1, keepdims=True).clip(min=1), origin="lower", vmin=0, cmap="Blues")
    figure.colorbar(image, label="share of the true class")
    axes.locator_params(integer=True)
    axes.set(xlabel="predicted class", ylabel="true class")
    return figure


def plot_calibration(sums: np.ndarray) -> Figure:
    """Predicted against observed P(y > k), from the count and those two sums `[3, bins]`."""
    count, predicted, observed = sums[:, sums[0] > 0]
    return _plot_reliability(predicted / count, observed / count, "predicted P(y > k)", "observed share")


def plot_coverage(coverage: np.ndarray) -> Figure:
    """The confidence of intervals against the share of the targets that they held, `[2, intervals]`."""
    return _plot_reliability(coverage[0], coverage[1], "confidence of the interval", "share of the targets inside")


def _plot_reliability(stated: np.ndarray, observed: np.ndarray, xlabel: str, ylabel: str) -> Figure:
    figure, axes = _figure((4, 3.8))
    axes.plot([0, 1], [0, 1], color="0.7", linestyle="--")
    axes.plot(stated, observed, marker="o")
    axes.set(xlabel=xlabel, ylabel=ylabel, aspect="equal")
    return figure


def _figure(size: tuple[float, float], **grid: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=size, dpi=100)
    # Fixed margins: a layout engine draws everything twice.
    figure.subplots_adjust(left=0.8 / size[0], right=1 - 0.3 / size[0], bottom=0.15, top=0.9, wspace=0.25)
    return figure, figure.subplots(**grid)
