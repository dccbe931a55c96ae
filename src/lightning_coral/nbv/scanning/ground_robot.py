"""The description of a robot on wheels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_coral.arrays import to_float64
from lightning_coral.nbv.scanning.arguments import as_length, as_number


@dataclass(init=False)
class GroundRobot:
    """An upright cylinder that rolls on the floor under its first pose, with a camera on its axis.

    A `Scanner` keeps the whole cylinder a clearance away from all but the floor. Lengths are in the poses' units.

    Args:
        radius: The cylinder's radius.
        camera_height: The camera's height above the floor.
        top: The cylinder's height. By default that is the camera's.
        tilts: The angles in degrees at which the camera can look above the horizon. Negative ones look down.
        step: The highest bump that it rolls over, which thus counts as floor. By default that is a fifth of the radius.

    >>> GroundRobot(0.25, 0.6, top=0.9, tilts=[-30, 0, 30])
    GroundRobot(radius=0.25, camera_height=0.6, top=0.9, tilts=(-30.0, 0.0, 30.0), step=0.05)
    """

    radius: float
    camera_height: float
    top: float
    tilts: tuple[float, ...]
    step: float

    def __init__(
        self,
        radius: float,
        camera_height: float,
        *,
        top: float | None = None,
        tilts: Sequence[float] = (0.0,),
        step: float | None = None,
    ) -> None:
        self.radius = as_length("radius", radius)
        self.camera_height = as_length("camera_height", camera_height)

        if top is None:
            top = self.camera_height
        self.top = as_number("top", top, "at least `camera_height`", lambda x: self.camera_height <= x < math.inf)
        if step is None:
            step = min(self.radius / 5, self.camera_height / 2)
        self.step = as_number("step", step, "between 0 and `camera_height`", lambda x: 0 < x < self.camera_height)

        angles = to_float64(tilts)
        if angles.ndim != 1 or not len(angles) or not (np.abs(angles) < 90).all():
            raise ValueError(f"`tilts` must be a list of angles between -90 and 90 degrees, got {tilts!r}.")
        self.tilts = tuple(angles.tolist())
