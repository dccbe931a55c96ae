"""Which poses are worth a planner's time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_coral.arrays import to_float64
from lightning_coral.nbv.scanning.free_space import STRIDE, FreeSpace
from lightning_coral.nbv.scenes.sensor import Sensor
from lightning_coral.nbv.scorer.prospects import Prospects

_RUN_UP, _CRAMPED = 1.5, 0.1  # a view counts for less if the camera cannot move so many clearances along it
_SAME_AIM, _SAME_PLACE = math.cos(math.radians(12)), 1.5 * STRIDE  # the latter in voxels


@dataclass
class Sieve:
    """Rates poses `[N, 4, 4]` by what they may return. Those that were `tried` or are not `reachable` get 0.

    Planners are drawn to space that is walled off, since most of the error seems to lie there. So when a room's scan
    has stalled, the sieve `explores`: it lets through only the poses that see the most of the unknown space's border.
    """

    prospects: Prospects
    sensor: Sensor
    space: FreeSpace
    tried: np.ndarray
    reachable: Callable[[np.ndarray], Any] | None
    explores: bool

    @property
    def pass_mark(self) -> float:
        """The share of the best pose's worth that another needs to pass."""
        return 0.7 if self.explores else 0.15

    def __call__(self, poses: np.ndarray) -> np.ndarray:
        # What is seen from the very edge of the free space cannot be entered, since a view starts out narrow.
        has_run_up = self.space.is_free(poses[:, :3, 3] + _RUN_UP * self.space.clearance * poses[:, :3, 2])
        rate = self.prospects.openings if self.explores else self.prospects
        worth = np.where(has_run_up, 1, _CRAMPED) * (rate(poses, self.sensor) + 1e-9)
        return worth * (self._is_new(poses) & self._is_reachable(poses))

    def _is_new(self, poses: np.ndarray) -> np.ndarray:
        rows, earlier = np.nonzero(poses[:, :3, 2] @ self.tried[:, :3, 2].T > _SAME_AIM)
        gaps = np.linalg.norm(poses[rows, :3, 3] - self.tried[earlier, :3, 3], axis=1)
        return ~np.isin(np.arange(len(poses)), rows[gaps < _SAME_PLACE * self.space.voxel])

    def _is_reachable(self, poses: np.ndarray) -> np.ndarray:
        if self.reachable is None or not len(poses):
            return np.ones(len(poses), bool)
        answers = to_float64(self.reachable(poses.copy()), masked_as=0)
        if answers.shape != (len(poses),):
            raise ValueError(
                f"`reachable` must return one truth value for each of the {len(poses)} poses, but returned the shape "
                f"{list(answers.shape)}."
            )
        return answers > 0
