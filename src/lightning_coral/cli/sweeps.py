"""What Hydra's sweepers get from a job."""

import math
import warnings
from collections.abc import Mapping
from typing import ClassVar, Self

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from lightning_coral.metrics import get_spec, has_spec


def is_sweep() -> bool:
    """Whether this job is part of a `--multirun`."""
    return HydraConfig.get().mode == RunMode.MULTIRUN


def sweep_direction() -> str | None:
    """Whether the sweeper seeks "higher" or "lower" values, or None if it seeks nothing."""
    sweeper = HydraConfig.get().sweeper
    if not is_sweep():
        return None
    if (direction := OmegaConf.select(sweeper, "direction")) is not None:  # Optuna
        return "higher" if "maximize" in str(direction) else "lower"
    if (maximize := OmegaConf.select(sweeper, "optim.maximize")) is not None:  # Nevergrad
        return "higher" if maximize else "lower"
    return None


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
    """Refuse a search without an objective, and warn of one that would look for the worst model."""
    direction = sweep_direction()
    if name is None and direction is None:
        return
    if not isinstance(name, str):
        raise ValueError(f"`objective` must be one logged name, such as objective=val/jedi, got {name}.")
    if direction == "lower" and ("jedi" in name or (has_spec(name) and get_spec(name).direction == "higher")):
        advice = "Add hydra.sweeper.direction=maximize."
        warnings.warn(f"Higher is better for {name}, but the sweeper minimises it. {advice}", stacklevel=1)


def objective_value(name: str, values: Mapping[str, float]) -> float:
    """The objective among a run's final values."""
    if name not in values:
        raise ValueError(f"objective={name} was not logged, or is not finite. The run has {sorted(values)}.")
    return values[name]
