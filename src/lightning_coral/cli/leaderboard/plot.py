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
    labels = [[textwrap.fill(model.name, 48, max_lines=4) for model in table.standings[:_MAX_ROWS]] for table in shown]
    heights = [1.3 + len(names) * (0.3 + 0.13 * max(name.count("\n") for name in names)) for names in labels]
    figure = Figure(figsize=(13, sum(heights)), layout="constrained")
    grid = figure.subplots(len(shown), 3, squeeze=False, sharey="row", height_ratios=heights)
    for number, (table, names, (scores, gaps, metrics)) in enumerate(zip(shown, labels, grid, strict=True), 1):
        leader, models = table.standings[0], table.standings[: len(names)]
        _draw_intervals(scores, [(model.jedi, model.lower, model.upper) for model in models])
        scores.set(
            yticks=range(len(names)), yticklabels=names, xlabel=f"{score}, with its {confidence * 100:g}% interval"
        )
        _draw_intervals(gaps, [leader.leads.get(model.name, (0, 0, 0)) for model in models])
        gaps.axvline(0, color="0.4", linewidth=0.8)
        gaps.set(xlabel="gap to the best: real if its interval is above 0")
        _draw_desirabilities(metrics, table, len(names))
        scores.set_ylim(len(names) - 0.5, -0.5)
        title = [f"Table {number} of {len(tables)}, comparable only within itself"] * (len(tables) > 1)
        title += [f"The best {len(names)} of {len(table.standings)}"] * (len(names) < len(table.standings))
        scores.set_title(". ".join(title), loc="left")
    figure.savefig(path, dpi=120)


def _draw_intervals(axes: Any, intervals: list[tuple[float, float, float]]) -> None:
    (values, lower, upper), rows = np.array(intervals).T, np.arange(len(intervals))
    axes.hlines(rows, lower, upper, linewidth=2)
    axes.plot(values, rows, "o")
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)


def _draw_desirabilities(axes: Any, table: Table, n_rows: int) -> None:
    if not (names := list(table.cells.values)):  # the runs have only their final score
        axes.set_axis_off()
        return
    values = np.array([[model.desirabilities[name] for name in names] for model in table.standings[:n_rows]])
    axes.imshow(values, vmin=0, vmax=1, cmap="Blues", aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        weight = "bold" if names[column] == table.standings[row].bottleneck else "normal"
        axes.text(
            column, row, f"{value:.2f}", ha="center", va="center", color="w" if value > 0.6 else "k", weight=weight
        )
    labels = [textwrap.fill(name, 24, max_lines=2) for name in names]
    axes.set_xticks(range(len(names)), labels, **({"rotation": 30, "ha": "right"} if len(names) > 3 else {}))
    axes.set(xlabel="mean desirability: bold holds the model back most")
