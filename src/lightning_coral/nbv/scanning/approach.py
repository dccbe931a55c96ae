"""The next step towards a goal: all the way if that is known to be free, or else to a view of what is not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.scanning.collisions import STEP
from lightning_coral.nbv.scanning.evidence_map import SURFACE
from lightning_coral.nbv.scanning.obstacles import STRICT
from lightning_coral.nbv.scanning.paths import along, first_part, path_length
from lightning_coral.nbv.scanning.proposals import Proposals
from lightning_coral.nbv.scanning.search import Goal
from lightning_coral.nbv.scenes.cameras.pinhole import project
from lightning_coral.nbv.scenes.cameras.sensor import Sensor

NO_VOXELS = np.empty((0, 3), int)
_MOST_CELLS = 3000  # of those in the way, that are considered
_SAMPLED_VOXELS = 200
_STANDS = 6  # positions on the free part of the way,
_AIMS = 16  # and directions from each, that are tried for a look ahead
_OFFERED = 8  # poses, of which the planner may forbid some
_HALF_DIAGONAL = 0.87


class Step(NamedTuple):
    """A view that the robot can go to now."""

    pose: np.ndarray
    path: np.ndarray  # [N, 3] in the world
    score: float  # the planner's
    goal: np.ndarray | None = None  # the position that it is on its way to
    doubted: np.ndarray = NO_VOXELS  # [M, 3]: the voxels to give up, unless this view frees them


@dataclass
class Approach:
    """Turns goals into steps. Inside it, paths and lengths are in voxels.

    Attributes:
        scores: The planner, as a function of poses `[N, 4, 4]`.
        sharp_range: The depth in the world up to which a view frees space.
        max_step: The longest path in the world.
    """

    proposals: Proposals
    scores: Callable[[np.ndarray], np.ndarray]
    sensor: Sensor
    sharp_range: float
    max_step: float

    def __post_init__(self) -> None:
        self._obstacles = self.proposals.routes.obstacles
        self._world = self._obstacles.world

    def step_towards(self, goal: Goal) -> tuple[Step | None, np.ndarray]:
        """The step, if there is one, and the voxels `[N, 3]` on the way that no view can free."""
        path = self.proposals.routes.path(goal.place)
        length = path_length(path)
        longest = (1 - 1e-6) * self.max_step / self._world.voxel  # so that rounding cannot make it too long
        lengths, cells = self._obstacles.touched(path, STRICT, _MOST_CELLS)
        if not len(cells) and length <= longest:
            return Step(goal.pose, self._in_world(path, goal.pose), goal.score), NO_VOXELS

        free = max(lengths.min(initial=np.inf) - STEP, 0)
        if free >= longest:
            return self._look_round(first_part(path, longest), goal), NO_VOXELS
        if free > length - self._obstacles.radius and (step := self._stop_short(first_part(path, free), goal)):
            return step, NO_VOXELS

        voxels, numbers = self._obstacles.body.unknown_voxels(self._obstacles.states, cells)
        ahead = lengths[numbers] - lengths[0]
        step = self._look_ahead(path, free, voxels, ahead, goal)
        return step, NO_VOXELS if step else voxels[ahead <= self._obstacles.radius]

    def _look_round(self, path: np.ndarray, goal: Goal) -> Step | None:
        """The view that gains most where a step of the greatest length ends."""
        eye = self._obstacles.to_world(path[-1:])
        fans = self.proposals.aiming.fans(eye.repeat(4, 0), self.proposals.rng).reshape(-1, 4, 4)
        poses = np.concatenate([fans, self._moved(goal.pose, eye[0])])
        gains = self.proposals.rated(poses, np.zeros(len(poses), int)).gains
        poses = poses[np.argsort(-gains)[: min(np.count_nonzero(gains), _OFFERED)]]
        scores = self._scores(poses)
        if not (scores > -np.inf).any():
            return None
        best = scores.argmax()
        return Step(poses[best], self._in_world(path, poses[best]), scores[best], goal.pose[:3, 3])

    def _stop_short(self, path: np.ndarray, goal: Goal) -> Step | None:
        """The goal's view from a little before it, which spares a look at the rest of the way."""
        poses = self._moved(goal.pose, self._obstacles.to_world(path[-1]))
        scores = self._scores(poses[self.proposals.is_allowed(poses)])
        if not (scores > -np.inf).any():
            return None
        return Step(poses[0], self._in_world(path, poses[0]), scores[0])

    def _look_ahead(
        self, path: np.ndarray, free: float, voxels: np.ndarray, ahead: np.ndarray, goal: Goal
    ) -> Step | None:
        """The view that frees most of the way. Its unknown `voxels` are met so far `ahead` of the `free` length."""
        obstacles = self._obstacles
        nearness = np.exp(-ahead / obstacles.radius)
        chosen = self._sample(nearness)
        back = 1.5 * obstacles.body.blind_distance(self.sensor) / self._world.voxel
        stands = np.unique(np.linspace(free - back, free, _STANDS).clip(min=0)).repeat(_AIMS)
        poses = self._aimed_at(along(path, stands), voxels[chosen], nearness[chosen])

        is_seen = self._is_seen(poses, voxels[chosen])
        farthest = ahead[chosen].max() + obstacles.radius
        progress = np.where(is_seen, farthest, ahead[chosen]).min(1)
        values = progress / obstacles.radius + is_seen.mean(1) + 1e-3 * stands
        is_useful = (is_seen & (ahead[chosen] <= STEP)).any(1) & self.proposals.is_allowed.is_reachable(poses)
        order = np.argsort(np.where(is_useful, -values, np.inf))[: min(is_useful.sum(), _OFFERED)]

        scores = self._scores(poses[order])
        for best, score in zip(order, scores, strict=True):
            if score > -np.inf:
                nearest = voxels[ahead <= obstacles.radius]
                doubted = nearest[self._is_seen(poses[best][None], nearest)[0]]
                way = self._in_world(first_part(path, stands[best]), poses[best])
                return Step(poses[best], way, score, goal.pose[:3, 3], doubted)
        return None

    def _sample(self, nearness: np.ndarray) -> np.ndarray:
        """The numbers of some voxels: the first, and mostly others that are met early."""
        keys = self.proposals.rng.exponential(size=len(nearness)) / (nearness + 0.05)
        keys[0] = 0
        return np.argsort(keys)[:_SAMPLED_VOXELS]

    def _aimed_at(self, stands: np.ndarray, voxels: np.ndarray, nearness: np.ndarray) -> np.ndarray:
        """A pose at each stand. Each aims between one of the voxels and their middle."""
        rng = self.proposals.rng
        weights = nearness ** rng.uniform(1, 6, (len(stands), 1))
        middles = weights @ voxels / weights.sum(1, keepdims=True)
        singles = voxels[rng.choice(len(voxels), len(stands), p=nearness**4 / (nearness**4).sum())]
        targets = middles + rng.random((len(stands), 1)) ** 2 * (singles - middles) + 0.5
        targets[::_AIMS] = voxels[0] + 0.5

        eyes = self._obstacles.to_world(stands)
        keeps_tilt = np.arange(len(stands)) % 4 == 1
        return self.proposals.aiming.along(eyes, self._world.to_world(targets) - eyes, keeps_tilt)

    def _is_seen(self, poses: np.ndarray, voxels: np.ndarray) -> np.ndarray:
        """Whether each pose would see all of each voxel sharply, `[C, N]`."""
        sensor = self.sensor
        half = _HALF_DIAGONAL * self._world.voxel
        pixels, depths = project(self._world.to_world(voxels + 0.5), sensor.intrinsics, poses)
        margins = (half / (depths - half).clip(min=1e-3 * half))[..., None] * sensor.intrinsics.diagonal()[:2]
        in_image = ((pixels > margins) & (pixels < [sensor.width, sensor.height] - margins)).all(-1)

        eyes, stands = np.unique(self._world.to_map(poses[:, :3, 3]), axis=0, return_inverse=True)
        in_sight = _in_sight(self._obstacles.states, eyes, voxels + 0.5, self._obstacles.body.floor_layers)
        return in_image & (depths > half) & (depths + half < self.sharp_range) & in_sight[stands]

    def _scores(self, poses: np.ndarray) -> np.ndarray:
        return self.scores(poses) if len(poses) else np.empty(0)

    def _moved(self, pose: np.ndarray, eye: np.ndarray) -> np.ndarray:
        poses = pose[None].copy()
        poses[0, :3, 3] = eye
        return poses

    def _in_world(self, path: np.ndarray, pose: np.ndarray) -> np.ndarray:
        """A path with exactly the camera's and the pose's positions at its ends."""
        corners = self._obstacles.to_world(path)
        corners[0] = self.proposals.routes.places[0]
        corners[-1] = pose[:3, 3]
        return corners


@kernel
def _in_sight(states: np.ndarray, eyes: np.ndarray, targets: np.ndarray, floor_layers: int) -> np.ndarray:
    """Whether no known surface above the floor lies between each of the eyes and each target, `[C, N]`."""
    in_sight = np.ones((len(eyes), len(targets)), np.bool_)
    for eye in range(len(eyes)):
        for target in range(len(targets)):
            dx = targets[target, 0] - eyes[eye, 0]
            dy = targets[target, 1] - eyes[eye, 1]
            dz = targets[target, 2] - eyes[eye, 2]
            steps = int(np.sqrt(dx * dx + dy * dy + dz * dz) / STEP) + 1
            for step in range(1, steps):
                i = min(max(int(eyes[eye, 0] + dx * step / steps), 0), states.shape[0] - 1)
                j = min(max(int(eyes[eye, 1] + dy * step / steps), 0), states.shape[1] - 1)
                k = min(max(int(eyes[eye, 2] + dz * step / steps), 0), states.shape[2] - 1)
                if k >= floor_layers and states[i, j, k] >= SURFACE:
                    in_sight[eye, target] = False
                    break
    return in_sight
