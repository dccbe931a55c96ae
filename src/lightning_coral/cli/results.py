"""The run folder and the closing table."""

import json
import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

_PICKS = {"oracle": "_best", "scorer": "", "farthest": "_farthest", "coverage": "_coverage", "random": "_random"}


def run_folder() -> Path:
    """Where this job writes."""
    return Path(HydraConfig.get().runtime.output_dir)


def save_config(config: DictConfig) -> None:
    """Write the resolved config to the run folder."""
    OmegaConf.save(config, run_folder() / "config.yaml", resolve=True)


def report(metrics: Mapping[str, Any]) -> None:
    """Write `metrics.json`, print the headline figures, and say where the rest is."""
    numbers = {name: float(value) for name, value in sorted(metrics.items()) if math.isfinite(value)}  # JSON has no NaN
    (run_folder() / "metrics.json").write_text(json.dumps(numbers, indent=2) + "\n")
    is_view_scorer = all(f"test/rri{suffix}" in numbers for suffix in _PICKS.values())
    print("", *(_picks_table(numbers) if is_view_scorer else _plain_table(numbers)), "", sep="\n")
    print(f"Results:      {run_folder()}")
    print(f"TensorBoard:  tensorboard --logdir {shlex.quote(str(run_folder()))}")


def _picks_table(numbers: dict[str, float]) -> list[str]:
    has_rollouts = "rollout/error_at_5/scorer" in numbers
    lines = ["picks on held-out scenes   mean RRI   of the oracle's" + "   error after 5 views" * has_rollouts]
    rolled_out = [name.rpartition("/")[2] for name in numbers if name.startswith("rollout/error_at_5/")]
    for planner in dict.fromkeys([*_PICKS, *rolled_out]):
        rri = numbers.get("test/rri" + _PICKS.get(planner, f"_{planner}"), math.nan)
        error = f"{numbers[f'rollout/error_at_5/{planner}']:22.2%}" if has_rollouts else ""
        lines.append(f"{planner:24}{rri:11.3f}{rri / (numbers['test/rri_best'] or math.nan):18.3f}{error}")
    return lines


def _plain_table(numbers: dict[str, float]) -> list[str]:
    stage = next((stage for stage in ("test/", "val/") if any(name.startswith(stage) for name in numbers)), "")
    return [f"{name:32}{value:12.4g}" for name, value in numbers.items() if name.startswith(stage)]
