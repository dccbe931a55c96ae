"""The run folder and the closing table."""

import json
import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from lightning_coral.cli.picks_table import picks_table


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
    print("", *(picks_table(numbers) or _plain_table(numbers)), "", sep="\n")
    print(f"Results:      {run_folder()}")
    print(f"TensorBoard:  tensorboard --logdir {shlex.quote(str(run_folder()))}")


def _plain_table(numbers: dict[str, float]) -> list[str]:
    stage = next((stage for stage in ("test/", "val/") if any(name.startswith(stage) for name in numbers)), "")
    return [f"{name:32}{value:12.4g}" for name, value in numbers.items() if name.startswith(stage)]
