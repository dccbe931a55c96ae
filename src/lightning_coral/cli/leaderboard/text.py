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
        row = {"run": model.name, "jedi": model.jedi, "lower": model.lower, "upper": model.upper, "rank": rank}
        row |= {"seeds": len(runs), "verdict": "best", "checkpoint": table.best_run(model.name).checkpoint}
        row["folders"] = "; ".join(str(run.folder) for run in runs)
        if lead := leader.leads.get(model.name):
            row |= dict(zip(("gap", "gap_lower", "gap_upper"), lead, strict=True))
            row["verdict"] = "behind" if lead.lower > 0 else "no interval" if math.isnan(lead.lower) else "too close"
        if list(model.per_phase) != ["all"]:
            row |= {"worst_phase": next(iter(model.per_phase)), "worst_phase_jedi": model.worst_phase}
        if table.cells.values:
            row["bottleneck"] = model.bottleneck
        yield row


def terminal_lines(table: Table, score: str, confidence: float) -> list[str]:
    """The table in aligned columns, with its notes."""
    header = [
        "",
        "run",
        "seeds",
        f"{score} [{confidence * 100:g}%]",
        "gap to the best",
        "",
        "worst phase",
        "held back by",
    ]
    cells = [header]
    for row in table_rows(table):
        phase = f"{row['worst_phase']}: {row['worst_phase_jedi']:.3f}" if "worst_phase" in row else ""
        gap = _with_interval(row["gap"], row["gap_lower"], row["gap_upper"]) if "gap" in row else ""
        jedi, name = _with_interval(row["jedi"], row["lower"], row["upper"]), row["run"]
        cells.append(
            [str(row["rank"]), name, str(row["seeds"]), jedi, gap, row["verdict"], phase, row.get("bottleneck", "")]
        )
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)] + table.notes


def spreadsheet(tables: list[Table], unranked: dict[str, Run]) -> str:
    """All tables as one CSV text, followed by the runs that have no score."""
    rows = [row | {"table": number} for number, table in enumerate(tables, 1) for row in table_rows(table)]
    rows += [{"run": name, "verdict": run.problem, "folders": run.folder} for name, run in unranked.items()]
    writer = csv.DictWriter(text := io.StringIO(), _COLUMNS)
    writer.writeheader()
    writer.writerows({column: as_field(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def _with_interval(value: float, lower: float, upper: float) -> str:
    return f"{value:.3f}" + ("" if math.isnan(lower) else f" [{lower:.3f}, {upper:.3f}]")


def as_field(value: Any) -> Any:
    """A value for a CSV file: NaN is left blank, and text stays text."""
    if value is None or isinstance(value, int | float):
        return None if value is None or math.isnan(value) else value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # or a spreadsheet would run it
