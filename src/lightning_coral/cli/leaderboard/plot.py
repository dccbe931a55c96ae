"""The leaderboard as a picture."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from lightning_coral.cli.leaderboard.ranking import Table
from lightning_coral.files import StrPath

_MAX_ROWS = 30
_MAX_TABLES = 6


@rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9})  # names stay text
def save_plot(tables: list[Table], score: str, confidence: float, path: StrPath) -> None:
    """Draw a row of panels for each table: the scores, the gaps to the best, and each metric's desirability."""
    shown = tables[:_MAX_TABLES]
    labels = [_row_labels(table) for table in shown]
    heights = [_height(names) for names in labels]
    figure = Figure(figsize=(13, sum(heights)), layout="constrained")
    grid = figure.subplots(len(shown), 3, squeeze=False, sharey="row", height_ratios=heights)

    for index, table in enumerate(shown):
        scores, gaps, metrics = grid[index]
        names = labels[index]
        models = table.standings[: len(names)]

        _draw_intervals(scores, [(model.jedi, model.lower, model.upper) for model in models])
        scores.set_yticks(range(len(names)), names)
        scores.set_xlabel(f"{score}, with its {confidence * 100:g}% interval")
        _draw_intervals(gaps, [models[0].leads.get(model.name, (0, 0, 0)) for model in models])
        gaps.axvline(0, color="0.4", linewidth=0.8)
        gaps.set_xlabel("gap to the best: real if its interval is above 0")
        _draw_desirabilities(metrics, table, len(names))
        scores.set_ylim(len(names) - 0.5, -0.5)

        title = []
        if len(tables) > 1:
            title.append(f"Table {index + 1} of {len(tables)}, comparable only within itself")
        if len(names) < len(table.standings):
            title.append(f"The best {len(names)} of {len(table.standings)}")
        scores.set_title(". ".join(title), loc="left")
    figure.savefig(path, dpi=120)


def _row_labels(table: Table) -> list[str]:
    return [textwrap.fill(model.name, 48, max_lines=4) for model in table.standings[:_MAX_ROWS]]


def _height(labels: list[str]) -> float:
    """That of a table's panels, in inches."""
    extra_lines = max(label.count("\n") for label in labels)
    return 1.3 + len(labels) * (0.3 + 0.13 * extra_lines)


def _draw_intervals(axes: Any, intervals: list[tuple[float, float, float]]) -> None:
    values, lower, upper = np.array(intervals).T
    rows = np.arange(len(intervals))
    axes.hlines(rows, lower, upper, linewidth=2)
    axes.plot(values, rows, "o")
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)


def _draw_desirabilities(axes: Any, table: Table, n_rows: int) -> None:
    names = list(table.cells.values)
    if not names:  # the runs have only their final score
        axes.set_axis_off()
        return
    values = np.array([[model.desirabilities[name] for name in names] for model in table.standings[:n_rows]])
    axes.imshow(values, vmin=0, vmax=1, cmap="Blues", aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        weight = "bold" if names[column] == table.standings[row].bottleneck else "normal"
        color = "white" if value > 0.6 else "black"
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=color, weight=weight)
    labels = [textwrap.fill(name, 24, max_lines=2) for name in names]
    slant = {"rotation": 30, "ha": "right"} if len(names) > 3 else {}
    axes.set_xticks(range(len(names)), labels, **slant)
    axes.set(xlabel="mean desirability: bold holds the model back most")
