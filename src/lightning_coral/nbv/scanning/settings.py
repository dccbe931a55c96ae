"""A scanner's settings, checked."""

import math
from dataclasses import dataclass

import numpy as np

from lightning_coral.nbv.scanning.arguments import as_direction, as_length, as_number
from lightning_coral.nbv.scanning.ground_robot import GroundRobot
from lightning_coral.nbv.scenes.observation import as_volume
from lightning_coral.nbv.scenes.rig import check_layout

_CABLE = 0.015  # metres
_MOST_METRES = 2.0  # a larger clearance is in other units,
_CABLE_IN_CLEARANCES = 0.075  # and is taken to be about 0.2 m


@dataclass
class Settings:
    """The arguments of `Scanner` that are plain values. It explains them."""

    volume: np.ndarray
    up: np.ndarray
    clearance: float
    robot: GroundRobot | None
    thinnest: float
    max_step: float
    travel_cost: float | None
    seed: int
    layout: str | None
    check: bool

    def __post_init__(self) -> None:
        self.volume = as_volume(self.volume)
        self.up = as_direction("up", self.up)
        self.clearance = as_length("clearance", self.clearance)
        self.thinnest = as_number("thinnest", self.thinnest, "a length above 0, or None", lambda x: x > 0)
        self.max_step = as_number("max_step", self.max_step, "a length above 0, or None", lambda x: x > 0)
        if self.travel_cost is not None:
            self.travel_cost = as_number("travel_cost", self.travel_cost, "at least 0", lambda x: 0 <= x < math.inf)
        if not (self.robot is None or isinstance(self.robot, GroundRobot)):
            raise ValueError(f"`robot` must be a GroundRobot, or None for one that flies, got {self.robot!r}.")
        if not (isinstance(self.seed, int | np.integer) and self.seed >= 0):
            raise ValueError(f"`seed` must be an integer of at least 0, got {self.seed!r}.")
        self.seed = int(self.seed)
        self.check = bool(self.check)
        if self.layout is not None:
            check_layout(self.layout)


def default_thinnest(clearance: float) -> float:
    """The width of a cable, in the units that the clearance seems to have."""
    clearance = as_length("clearance", clearance)
    return _CABLE if clearance <= _MOST_METRES else _CABLE_IN_CLEARANCES * clearance
