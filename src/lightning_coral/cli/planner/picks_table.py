"""The planners' closing table."""

import math

_BUILT_IN = ("heuristic", "farthest", "coverage", "random")
_LEAD = "The lead is how far the error lies below the best untrained planner's."


def picks_table(numbers: dict[str, float]) -> list[str]:
    """The lines that compare the planners, or none if the numbers are not theirs."""
    if not {"test/rri_best", "test/rri_random"} <= numbers.keys():
        return []
    rolled_out = [name.split("/", 2)[2] for name in numbers if name.startswith("rollout/coverage_auc/")]
    views = max((n for n in range(2, 6) if f"rollout/error_at_{n}/oracle" in numbers), default=0)

    header = "picks on held-out scenes   mean RRI   of the oracle's"
    if views:
        header += f"   error after {views} views    lead"
    lines = [header]
    for planner, rri in _mean_rris(numbers, rolled_out).items():
        share = rri / (numbers["test/rri_best"] or math.nan)
        line = f"{planner:24}{rri:11.3f}{share:18.3f}"
        if views:
            error = numbers.get(f"rollout/error_at_{views}/{planner}", math.nan)
            lead = numbers.get(f"rollout/lead_at_{views}/{planner}", math.nan)
            line += f"{error:22.2%}{lead:8.0%}"
        lines.append(line)

    is_closed_loop = "rollout/least_gap/random" in numbers
    if is_closed_loop:
        lines += ["", *_closed_loop_table(numbers, rolled_out)]
    if views or is_closed_loop:
        lines += ["", _LEAD]
    return lines


def _mean_rris(numbers: dict[str, float], rolled_out: list[str]) -> dict[str, float]:
    """The mean RRI of each tested planner's picks, in the order of the table."""
    users_planners = [name for name in rolled_out if name not in _BUILT_IN]
    logged_names = {name: f"test/rri_{name}" for name in ["oracle", "scorer", *users_planners, *_BUILT_IN]}
    logged_names["oracle"] = "test/rri_best"
    if "test/rri" in numbers:
        logged_names["scorer"] = "test/rri"
    return {planner: numbers[name] for planner, name in logged_names.items() if name in numbers}


def _closed_loop_table(numbers: dict[str, float], planners: list[str]) -> list[str]:
    views = 1 + sum(name.startswith("rollout/error_at_") and name.split("/", 2)[2] == "random" for name in numbers)
    lines = [f"{'scans in a closed loop':24}{f'error after {views} views':>24}    lead   path   least gap"]
    for planner in planners:
        names = (f"error_at_{views}", f"lead_at_{views}", f"path_at_{views}", "least_gap")
        error, lead, path, gap = (numbers.get(f"rollout/{name}/{planner}", math.nan) for name in names)
        lines.append(f"{planner:24}{error:24.2%}{lead:8.0%}{path:7.3g}{gap:12.3g}")
    return lines
