"""What Hydra's sweepers get from a job."""

import math
import re
from collections.abc import Mapping
from typing import ClassVar, Self

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from lightning_coral.metrics import get_spec, has_spec
from lightning_coral.metrics.specs import bare_name

_OUR_ERRORS = re.compile(r"crps|regret|ordinal_loss|loss|(value|label|macro)_mae|value_rmse")


def is_sweep() -> bool:
    """Whether this job is part of a `--multirun`."""
    return HydraConfig.get().mode == RunMode.MULTIRUN


def sweep_direction() -> str | None:
    """Whether the sweeper seeks "higher" or "lower" values, or None if it seeks nothing."""
    if not is_sweep():
        return None
    sweeper = HydraConfig.get().sweeper
    maximizes = OmegaConf.select(sweeper, "optim.maximize")  # Nevergrad's setting
    direction = OmegaConf.select(sweeper, "direction")  # Optuna's
    if direction is not None:
        maximizes = "maximize" in str(direction)
    if maximizes is None:
        return None
    return "higher" if maximizes else "lower"


def worst_objective() -> float:
    """A failed job's objective. Optuna's sweeper would end at an error or a NaN, but steers away from this."""
    return -math.inf if sweep_direction() == "higher" else math.inf


class FailedJob(float):
    """What a failed job of a sweep returns: an objective that leaves its message in each process that it reaches.

    Launchers send back nothing but a job's result. They pickle it, which makes it anew in the command's process.
    """

    messages: ClassVar[dict[int, str]] = {}
    _arguments: tuple[float, int, str]

    def __new__(cls, objective: float, number: int, message: str) -> Self:
        cls.messages[number] = message
        job = super().__new__(cls, objective)
        job._arguments = objective, number, message
        return job

    def __getnewargs__(self) -> tuple[float, int, str]:  # type: ignore[override]
        return self._arguments


def check_objective(name: object) -> None:
    """Refuse a search without an objective, and one that would look for the worst model."""
    direction = sweep_direction()
    if name is None and direction is None:
        return
    if not isinstance(name, str):
        raise ValueError(f"`objective` must be one logged name, such as objective=val/jedi, got {name}.")
    better = _better_direction(name)
    if {direction, better} == {"higher", "lower"}:
        remedy = "maximize" if better == "higher" else "minimize"
        raise ValueError(
            f"The search would look for the worst model, because {better} is better for {name}. "
            f"Add hydra.sweeper.direction={remedy}."
        )


def _better_direction(name: str) -> str | None:
    """Whether "higher" or "lower" is better for a logged value, if that is known."""
    if has_spec(name):
        return get_spec(name).direction
    if bare_name(name).endswith(("jedi", "jedi_worst_phase")):
        return "higher"
    if _OUR_ERRORS.fullmatch(bare_name(name)):
        return "lower"
    return None


def objective_value(name: str, values: Mapping[str, float]) -> float:
    """The objective among a run's final values."""
    if name not in values:
        raise ValueError(f"objective={name} was not logged, or is not finite. The run has {sorted(values)}.")
    return values[name]
