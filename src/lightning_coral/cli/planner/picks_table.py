"""The planners' closing table."""

import math

_BUILT_IN = ("heuristic", "farthest", "coverage", "random")
_LEAD = "The lead is how far the error lies below the best untrained planner's."


def picks_table(numbers: dict[str, float]) -> list[str]:
    """The lines that compare the planners, or none if the numbers are not theirs."""
    if not {"test/rri_best", "test/rri_random"} <= numbers.keys():
        return []
    rolled_out = [name.split("/", 2)[2] for name in numbers if name.startswith("rollout/coverage_auc/")]
    planners = ["oracle", "scorer", *(name for name in rolled_out if name not in _BUILT_IN), *_BUILT_IN]
    picks = {name: numbers.get(f"test/rri_{name}") for name in planners}
    picks |= {"oracle": numbers["test/rri_best"], "scorer": numbers.get("test/rri", picks["scorer"])}
    views = max((n for n in range(2, 6) if f"rollout/error_at_{n}/oracle" in numbers), default=0)
    scanned, scan_columns = views > 0, f"   error after {views} views    lead"
    lines = ["picks on held-out scenes   mean RRI   of the oracle's" + scan_columns * scanned]
    for planner, rri in picks.items():
        if rri is not None:
            error, lead = (numbers.get(f"rollout/{name}_at_{views}/{planner}", math.nan) for name in ("error", "lead"))
            share = rri / (numbers["test/rri_best"] or math.nan)
            lines.append(f"{planner:24}{rri:11.3f}{share:18.3f}" + f"{error:22.2%}{lead:8.0%}" * scanned)
    if "rollout/least_gap/random" in numbers:
        return [*lines, "", *_closed_loop_table(numbers, rolled_out), "", _LEAD]
    return lines + ["", _LEAD] * scanned


def _closed_loop_table(numbers: dict[str, float], planners: list[str]) -> list[str]:
    views = 1 + sum(name.startswith("rollout/error_at_") and name.split("/", 2)[2] == "random" for name in numbers)
    lines = [f"{'scans in a closed loop':24}{f'error after {views} views':>24}    lead   path   least gap"]
    for planner in planners:
        names = (f"error_at_{views}", f"lead_at_{views}", f"path_at_{views}", "least_gap")
        error, lead, path, gap = (numbers.get(f"rollout/{name}/{planner}", math.nan) for name in names)
        lines.append(f"{planner:24}{error:24.2%}{lead:8.0%}{path:7.3g}{gap:12.3g}")
    return lines
