"""What a planner is told."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_coral.arrays import to_float64
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.intrinsics import as_intrinsics
from lightning_coral.nbv.scenes.cameras.pinhole import as_poses
from lightning_coral.nbv.scenes.cameras.sensor import Sensor


@dataclass(init=False, eq=False)
class Observation:
    """All that a robot knows when it chooses its next view. A planner turns it into one score for each candidate.

    Args:
        captures: The views so far, in order and at least one: each a `Capture` or a `(depth, intrinsics, pose)` tuple.
        candidates: The camera-to-world poses `[C, 4, 4]` to choose from, in OpenCV's convention.
        volume: The lower and upper corners `[2, 3]` of a box around what is to be scanned.
        sensor: The `intrinsics`, `height` and `width` of the camera that takes the next view. By default it is the one
            that took the last capture. Its range is always that capture's `max_depth`.
        rng: Random numbers for a planner that needs any. A roll-out seeds them by the scene and the first view.

    >>> seen = Observation([Capture([[2.0]], np.eye(3), np.eye(4))], [np.eye(4)], [[-3, -3, -3], [3, 3, 3]])
    >>> seen.points(), seen.sensor.width
    (array([[0., 0., 2.]]), 1)
    """

    captures: list[Capture]
    candidates: np.ndarray
    volume: np.ndarray
    sensor: Sensor
    rng: np.random.Generator

    def __init__(
        self,
        captures: Sequence[Any],
        candidates: Any,
        volume: Any,
        sensor: Sequence[Any] | None = None,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.captures = as_captures(captures)
        self.candidates = as_candidates(candidates)
        self.volume = as_volume(volume)
        last = self.captures[-1]
        sensor = (last.intrinsics, *last.depth.shape) if sensor is None else sensor
        self.sensor = Sensor(as_intrinsics(sensor[0]), *sensor[1:])
        self.rng = np.random.default_rng(rng)

    def points(self) -> np.ndarray:
        """The cloud so far, `[N, 3]`: the captured points that lie in the volume."""
        return inside(self.volume, np.concatenate([capture.points() for capture in self.captures]))


def inside(volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Those of `points` `[N, 3]` that lie in a box."""
    return points[((volume[0] <= points) & (points <= volume[1])).all(1)]


def as_captures(captures: Sequence[Any]) -> list[Capture]:
    """At least one capture."""
    if isinstance(captures, Capture) or not len(captures) or not isinstance(captures[0], Capture | tuple | list):
        raise ValueError("`captures` must be a list of at least one Capture: [Capture(depth, intrinsics, pose)].")
    return [capture if isinstance(capture, Capture) else Capture(*capture) for capture in captures]


def as_volume(volume: Any) -> np.ndarray:
    """A checked box `[2, 3]`."""
    box = to_float64(volume)
    if box.shape != (2, 3) or not (np.isfinite(box).all() and np.less(*box).all()):
        raise ValueError(f"`volume` must be a box's (lower, upper) corners in 3-D, got {box.tolist()}.")
    return box


def as_candidates(candidates: Any) -> np.ndarray:
    """Checked rigid poses `[C, 4, 4]`."""
    poses = as_poses(candidates, "candidates")
    if poses.ndim != 3:
        raise ValueError(f"`candidates` must have the shape [C, 4, 4], got {list(poses.shape)}.")
    return poses
