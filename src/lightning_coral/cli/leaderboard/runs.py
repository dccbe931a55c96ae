"""Reading the runs under a folder."""

import re
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from lightning_coral.cli.results import final_values, read_json
from lightning_coral.cli.scores import cells_path
from lightning_coral.cli.settings import is_scale, overridden_keys, run_settings, without_unused_ordinal
from lightning_coral.metrics import JEDICells, MetricSpec
from lightning_coral.metrics.specs import bare_name
from lightning_coral.migrations.run_records import add_later_options, has_lost_best_scores, upgrade_record

_NAMES_AN_ERROR = re.compile(r"(^|_)(loss|error|mae|mse|rmse|crps|regret)$")


@dataclass(eq=False)
class Run:
    """One run folder. It has either `cells` or a `problem`, which says why it cannot be ranked."""

    folder: Path
    settings: dict[str, Any] = field(default_factory=dict)
    typed_keys: set[str] = field(default_factory=set)
    unbroken_settings: dict[str, Any] | None = None  # if it was resumed: those that would otherwise differ
    is_known_to_continue: bool = False  # or else it may only start from `ckpt_path`
    checkpoint: Path | None = None
    checkpoint_sha256: str | None = None
    cells: JEDICells | None = None
    problem: str | None = None

    @property
    def recency(self) -> tuple[bool, Path]:
        """A key that puts later runs last."""
        return not any(part.startswith("earlier-") for part in self.folder.parts), self.folder

    @property
    def score(self) -> float:
        """The mean over the run's cells."""
        assert self.cells is not None
        return self.cells.score.mean().item()


def read_runs(root: Path, score: str) -> list[Run]:
    """The runs at any depth under `root`, in the order of their folders' names."""
    folders = {path.parent for name in ("run.json", "metrics.json", ".hydra") for path in root.rglob(name)}
    runs = []
    for folder in sorted(folders):
        try:
            run = _read_run(folder, score)
        except (OSError, ValueError, KeyError, TypeError, YAMLError) as error:
            run = Run(folder, problem=f"unreadable: {error}")
        is_evaluation = "trainer._target_" in run.settings and "seed" not in run.settings
        if run.cells is not None or not is_evaluation:  # a command that trains nothing has no validation scores
            runs.append(run)
    add_later_options([(run.settings, run.typed_keys) for run in runs])
    return runs


def scalar_cells(score: float, scale: str) -> JEDICells:
    """One cell for a run that has only its final score. Those with the same `scale` can be ranked together."""
    column = np.array([score])
    return JEDICells(
        scene=None,
        phase=["all"],
        values={},
        desirabilities={scale: column},
        score=column,
        specs={scale: MetricSpec(scale, "higher", best=1, worst=0)},
        epsilon=0.0,
        weights={scale: 1.0},
    )


def _read_run(folder: Path, score: str) -> Run:
    record = upgrade_record(read_json(folder / "run.json") or _record_from_hydra(folder), folder)
    run = Run(folder, without_unused_ordinal(record["settings"]), overridden_keys(record["overrides"]))
    run.unbroken_settings = record.get("unbroken_settings")
    run.is_known_to_continue = run.unbroken_settings is not None and not record.get("is_assumed_to_continue")
    if "checkpoint" in record and (folder / record["checkpoint"]).is_file():
        run.checkpoint = folder / record["checkpoint"]
        run.checkpoint_sha256 = record.get("checkpoint_sha256")

    values = final_values(folder)
    if not (folder / "metrics.json").exists():
        run.problem = "unfinished"
    elif has_lost_best_scores(record, folder):
        run.problem = "its best epoch has no scores; resume it once more from its last checkpoint to get them"
    elif score not in values:
        similar = get_close_matches(score, values, n=1, cutoff=0.85)
        run.problem = ", but ".join([f"no {score}", *similar])
    elif cells_path(folder, score).exists():
        run.cells = JEDICells.load(cells_path(folder, score))
    elif _NAMES_AN_ERROR.search(bare_name(score)):
        run.problem = f"{score} is an error, for which lower is better"
    elif not 0 <= values[score] <= 1:
        run.problem = f"{score} is not between 0 and 1"
    else:
        run.cells = scalar_cells(values[score], _configured_scale(run.settings) or score)
    return run


def _record_from_hydra(folder: Path) -> dict[str, Any]:
    """What `run.json` would say, for a job that wrote none, as one that was refused does not."""
    config = _load_yaml(folder / ".hydra/config.yaml") or _load_yaml(folder / "config.yaml")
    hydra = _load_yaml(folder / ".hydra/hydra.yaml").get("hydra")
    if not hydra:
        return {"settings": run_settings(config, {}), "overrides": []}
    overrides = OmegaConf.to_container(hydra.overrides.task)
    return {"settings": run_settings(config, hydra.runtime.choices), "overrides": overrides}


def _load_yaml(path: Path) -> DictConfig:
    return DictConfig(OmegaConf.load(path) if path.exists() else {})


def _configured_scale(settings: dict[str, Any]) -> str:
    """Whatever in the config looks like JEDI's settings."""
    parts = {key: value for key, value in settings.items() if is_scale(key)}
    return " ".join(f"{key}={value}" for key, value in sorted(parts.items()) if value is not None)
