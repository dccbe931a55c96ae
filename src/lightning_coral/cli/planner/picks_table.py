"""The planners' closing table."""

import math

_BUILT_IN = ("heuristic", "farthest", "coverage", "random")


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
    return lines + ["", "The lead is how far the error lies below the best untrained planner's."] * scanned
