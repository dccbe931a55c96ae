"""Which poses the camera may be sent to: those that the robot can reach, and that have not been tried."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from lightning_coral.arrays import to_float64
from lightning_coral.nbv.scanning.space import Space
from lightning_coral.nbv.scenes.cameras.pinhole import look_at

_SAME_AIM = math.radians(12)
_SAME_PLACE = 4.5  # voxels
_PROBES = 32  # positions at each height


class PoseFilter:
    """Tests poses `[N, 4, 4]`. `reachable` is the user's own test, and `tried` are the poses so far."""

    def __init__(self, space: Space, reachable: Callable[[np.ndarray], Any] | None, tried: np.ndarray) -> None:
        self._space = space
        self._reachable = reachable
        self._tried = KDTree(self._codes(tried))

    def __call__(self, poses: np.ndarray) -> np.ndarray:
        distances, _ = self._tried.query(self._codes(poses), distance_upper_bound=1)
        return (distances >= 1) & self.is_reachable(poses)

    def is_reachable(self, poses: np.ndarray) -> np.ndarray:
        """The user's answers."""
        if self._reachable is None or not len(poses):
            return np.ones(len(poses), bool)
        answers = to_float64(self._reachable(poses.copy()), masked_as=0)
        if answers.shape != (len(poses),):
            raise ValueError(
                f"`reachable` must return one truth value for each of the {len(poses)} poses, but returned the shape "
                f"{list(answers.shape)}."
            )
        return answers > 0

    def heights(self, pose: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
        """The least and the greatest height at which the robot, now at `pose`, is found to reach anything."""
        if self._reachable is None:
            return -math.inf, math.inf
        space = self._space
        up = space.map.frame[:, 2]
        stride = space.body.stride
        layers = np.arange(space.map.anchor[2] % stride, space.map.states.shape[2], stride) + 0.5

        # Most probes lie near the camera. They look as it does, at the middle of its bounds, or anywhere.
        shares = rng.random((len(layers), _PROBES, 1)) ** 2
        anywhere = rng.uniform(space.bounds[0], space.bounds[1], (_PROBES, 3))
        eyes = space.map.to_map(space.camera + shares * (anywhere - space.camera))
        eyes[:, :, 2] = layers[:, None]
        eyes = space.map.to_world(eyes).reshape(-1, 3)
        aims = [np.broadcast_to(pose[:3, 2], eyes.shape), space.bounds.mean(0) - eyes, rng.normal(size=eyes.shape)]
        probes = np.concatenate([look_at(eyes, eyes + aim, up) for aim in aims])

        found = probes[self.is_reachable(probes), :3, 3] @ up
        found = np.append(found, space.camera @ up)
        return found.min() - space.map.voxel, found.max() + space.map.voxel

    def _codes(self, poses: np.ndarray) -> np.ndarray:
        """Vectors that lie less than 1 apart for poses that show about the same."""
        return np.hstack([poses[:, :3, 3] / (_SAME_PLACE * self._space.map.voxel), poses[:, :3, 2] / _SAME_AIM])
