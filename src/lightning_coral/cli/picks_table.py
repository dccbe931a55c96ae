"""The view scorer's closing table."""

import math

_PICKS = {"oracle": "_best", "scorer": "", "farthest": "_farthest", "coverage": "_coverage", "random": "_random"}


def picks_table(numbers: dict[str, float]) -> list[str]:
    """The lines that compare the planners' picks, or none if the numbers are not a view scorer's."""
    if not all(f"test/rri{suffix}" in numbers for suffix in _PICKS.values()):
        return []
    has_rollouts = "rollout/error_at_5/scorer" in numbers
    lines = ["picks on held-out scenes   mean RRI   of the oracle's" + "   error after 5 views" * has_rollouts]
    rolled_out = [name.rpartition("/")[2] for name in numbers if name.startswith("rollout/error_at_5/")]
    for planner in dict.fromkeys([*_PICKS, *rolled_out]):
        rri = numbers.get("test/rri" + _PICKS.get(planner, f"_{planner}"), math.nan)
        error = f"{numbers[f'rollout/error_at_5/{planner}']:22.2%}" if has_rollouts else ""
        lines.append(f"{planner:24}{rri:11.3f}{rri / (numbers['test/rri_best'] or math.nan):18.3f}{error}")
    return lines
