"""Reading the runs under a folder."""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from lightning_coral.cli.results import BEST_VALUES, final_values, read_json
from lightning_coral.cli.scores import cells_path
from lightning_coral.cli.settings import is_scale, overridden_keys, run_settings
from lightning_coral.metrics import JEDICells, MetricSpec
from lightning_coral.metrics.specs import bare_name

_NAMES_AN_ERROR = re.compile(r"(^|_)(loss|error|mae|mse|rmse|crps|regret)$")


@dataclass(eq=False)
class Run:
    """One run folder. It has either `cells` or a `problem`, which says why it cannot be ranked."""

    folder: Path
    settings: dict[str, Any] = field(default_factory=dict)
    typed_keys: set[str] = field(default_factory=set)
    unbroken_settings: dict[str, Any] | None = None  # if it was resumed: those that would otherwise differ
    is_known_to_continue: bool = False  # an earlier release did not record whether a run only starts from `ckpt_path`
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
    runs = []
    for folder in sorted({path.parent for name in ("run.json", "metrics.json", ".hydra") for path in root.rglob(name)}):
        try:
            run = _read_run(folder, score)
        except (OSError, ValueError, KeyError, TypeError, YAMLError) as error:
            warnings.warn(f"Cannot read the run in {folder}: {error}", stacklevel=1)
            run = Run(folder, problem="unreadable")
        is_evaluation = "trainer._target_" in run.settings and "seed" not in run.settings
        if run.cells is not None or not is_evaluation:  # a command that trains nothing has no validation scores
            runs.append(run)
    _add_later_options(runs)
    return runs


def scalar_cells(score: float, scale: str) -> JEDICells:
    """One cell for a run that has only its final score. Those with the same `scale` can be ranked together."""
    column, spec = np.array([score]), MetricSpec(scale, "higher", best=1, worst=0)
    return JEDICells(None, ["all"], {}, {scale: column}, column, {scale: spec}, 0.0, {scale: 1.0})


def _add_later_options(runs: list[Run]) -> None:
    """An option that a later release gave to one of our classes does not set runs apart while it has its default."""
    defaults: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for run in runs:
        for key in run.settings.keys() - run.typed_keys:
            if (owner := _owner(run, key)).startswith("lightning_coral."):
                defaults[key, owner].append(run.settings[key])
    for (key, owner), values in defaults.items():
        for run in runs if values.count(values[0]) == len(values) else ():
            if _owner(run, key) == owner:
                run.settings.setdefault(key, values[0])


def _owner(run: Run, key: str) -> str:
    """The class that takes the setting, or the mapping in which it lies. Entries of JEDI's scale are no options."""
    nodes = [key.rsplit(".", depth)[0] for depth in (1, 2) if not is_scale(key)]
    return next(filter(None, (str(run.settings.get(f"{node}._target_", "")) for node in nodes)), "")


def _read_run(folder: Path, score: str) -> Run:
    record = read_json(folder / "run.json") or _record_from_hydra(folder)
    run = Run(folder, record["settings"], overridden_keys(record["overrides"]))
    assumed = {"ckpt_path": None} if run.settings.get("ckpt_path") else None
    run.unbroken_settings = record.get("unbroken_settings", assumed)
    run.is_known_to_continue = record.get("unbroken_settings") is not None
    values = final_values(folder)
    if not (folder / "metrics.json").exists():
        run.problem = "unfinished"
    elif (value := values.get(score)) is None:
        run.problem = f"no {score}" + "".join(f", but {name}" for name in get_close_matches(score, values, 1, 0.85))
    elif (path := cells_path(folder, score)).exists():
        run.cells = JEDICells.load(path)
    elif _NAMES_AN_ERROR.search(bare_name(score)):
        run.problem = f"{score} is an error, for which lower is better"
    elif not 0 <= value <= 1:
        run.problem = f"{score} is not between 0 and 1"
    else:
        run.cells = scalar_cells(value, _configured_scale(run.settings) or score)
    if run.cells is not None and assumed and _monitors(run.settings) and not (folder / BEST_VALUES).exists():
        advice = "To score its best epoch, resume it once more from its last checkpoint."
        warnings.warn(f"The resumed run in {folder} is ranked by its last epoch. {advice}", stacklevel=1)
    checkpoints = [folder / record["checkpoint"]] if "checkpoint" in record else list(folder.glob("checkpoints/*.ckpt"))
    if len(checkpoints) == 1 and checkpoints[0].is_file():
        run.checkpoint, run.checkpoint_sha256 = checkpoints[0], record.get("checkpoint_sha256")
    return run


def _monitors(settings: dict[str, Any]) -> bool:
    """Whether a `ModelCheckpoint` was to choose the best epoch."""
    keys = (key for key, value in settings.items() if str(value).endswith(".ModelCheckpoint"))
    return any(settings.get(key.replace("_target_", "monitor")) for key in keys)


def _record_from_hydra(folder: Path) -> dict[str, Any]:
    """What `run.json` would say, for a job that was refused before it wrote one, or is from an earlier release."""
    hydra = _load_yaml(folder / ".hydra/hydra.yaml").get("hydra", {})
    config = _load_yaml(folder / ".hydra/config.yaml") or _load_yaml(folder / "config.yaml")
    overrides = OmegaConf.to_container(hydra.overrides.task) if hydra else []
    return {"settings": run_settings(config, hydra.runtime.choices if hydra else {}), "overrides": overrides}


def _load_yaml(path: Path) -> DictConfig:
    return DictConfig(OmegaConf.load(path) if path.exists() else {})


def _configured_scale(settings: dict[str, Any]) -> str:
    """Whatever in the config looks like JEDI's settings."""
    parts = {key: value for key, value in settings.items() if is_scale(key)}
    return " ".join(f"{key}={value}" for key, value in sorted(parts.items()) if value is not None)
