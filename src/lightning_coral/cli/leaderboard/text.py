"""The leaderboard in the terminal and as a spreadsheet."""

import csv
import io
import math
from collections.abc import Iterator
from typing import Any

from lightning_coral.cli.leaderboard.ranking import Table
from lightning_coral.cli.leaderboard.runs import Run

_COLUMNS = ["run", "jedi", "lower", "upper", "table", "rank", "seeds", "gap", "gap_lower", "gap_upper", "verdict"]
_COLUMNS += ["worst_phase", "worst_phase_jedi", "bottleneck", "checkpoint", "folders"]


def table_rows(table: Table) -> Iterator[dict[str, Any]]:
    """A row for each model. Its gap is the leader's JEDI minus its own."""
    leader = table.standings[0]
    for rank, model in enumerate(table.standings, 1):
        runs = table.pools[model.name]
        row = {
            "run": model.name,
            "jedi": model.jedi,
            "lower": model.lower,
            "upper": model.upper,
            "rank": rank,
            "seeds": len(runs),
            "verdict": "best",
            "checkpoint": table.best_run(model.name).checkpoint,
            "folders": "; ".join(str(run.folder) for run in runs),
        }
        if lead := leader.leads.get(model.name):
            row |= {"gap": lead.difference, "gap_lower": lead.lower, "gap_upper": lead.upper}
            row["verdict"] = _verdict(lead.lower)
        if list(model.per_phase) != ["all"]:
            row |= {"worst_phase": next(iter(model.per_phase)), "worst_phase_jedi": model.worst_phase}
        if table.cells.values:
            row["bottleneck"] = model.bottleneck
        yield row


def terminal_lines(table: Table, score: str, confidence: float) -> list[str]:
    """The table in aligned columns, with its notes."""
    score_title = f"{score} [{confidence * 100:g}%]"
    rows = [["", "run", "seeds", score_title, "gap to the best", "", "worst phase", "held back by"]]
    rows += [_terminal_cells(row) for row in table_rows(table)]

    columns = []
    for column in zip(*rows, strict=True):
        if any(column[1:]):
            width = max(map(len, column))
            columns.append([text.ljust(width) for text in column])
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    return lines + table.notes


def spreadsheet(tables: list[Table], unranked: dict[str, Run]) -> str:
    """All tables as one CSV text, followed by the runs that have no score."""
    rows = [row | {"table": number} for number, table in enumerate(tables, 1) for row in table_rows(table)]
    rows += [{"run": name, "verdict": run.problem, "folders": run.folder} for name, run in unranked.items()]
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    writer.writerows({column: as_field(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def as_field(value: Any) -> Any:
    """A value for a CSV file: NaN is left blank, and text stays text."""
    if value is None:
        return None
    if isinstance(value, int | float):
        return None if math.isnan(value) else value
    text = str(value)
    if text.lstrip().startswith(("=", "+", "-", "@")):  # a spreadsheet would run it
        return f"'{text}"
    return text


def _verdict(least_gap: float) -> str:
    if math.isnan(least_gap):
        return "no interval"
    return "behind" if least_gap > 0 else "too close"


def _terminal_cells(row: dict[str, Any]) -> list[str]:
    jedi = _with_interval(row["jedi"], row["lower"], row["upper"])
    gap = phase = ""
    if "gap" in row:
        gap = _with_interval(row["gap"], row["gap_lower"], row["gap_upper"])
    if "worst_phase" in row:
        phase = f"{row['worst_phase']}: {row['worst_phase_jedi']:.3f}"
    return [
        str(row["rank"]),
        row["run"],
        str(row["seeds"]),
        jedi,
        gap,
        row["verdict"],
        phase,
        row.get("bottleneck", ""),
    ]


def _with_interval(value: float, lower: float, upper: float) -> str:
    if math.isnan(lower):
        return f"{value:.3f}"
    return f"{value:.3f} [{lower:.3f}, {upper:.3f}]"
