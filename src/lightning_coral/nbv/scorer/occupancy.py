"""What the captures so far say about the working volume. The scorer and the baselines are given nothing else."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.observation import Observation
from lightning_coral.nbv.scorer.blind_spots import BlindSpots
from lightning_coral.nbv.scorer.voxel_kernels import EMPTY, SURFACE, UNSEEN, carve, distance_transform_pass

RESOLUTION = 48  # voxels along the working volume's longest side
FOCAL = 83.0  # A point weighs what it would in a sensor of this focal length, so that resolution does not matter.
MAX_PIXELS = 128 * 96
_STATE = ("occupancy", "density", "poses", "max_depth", "points", "sightlines", "weights")

Result = TypeVar("Result")


class OccupancyGrid:
    """A voxel grid and the cloud inside it. Coordinates are in voxels, which removes the scene's units and origin."""

    def __init__(self, captures: Sequence[Capture], volume: np.ndarray) -> None:
        size = np.ptp(volume, axis=0)
        self.voxel = size.max() / RESOLUTION
        self.shape = np.ceil(size / self.voxel - 1e-6).astype(int).clip(min=1)
        self._corner = volume.mean(0) - self.shape * self.voxel / 2
        self.occupancy, self.density = np.full(self.shape, UNSEEN, np.uint8), np.zeros(self.shape)
        self.poses, self.max_depth, self.blind_spots = np.empty((0, 4, 4)), np.inf, BlindSpots(self.shape)
        self.points = np.empty((0, 3))
        self.sightlines = np.empty((0, 3))
        self.weights = np.empty(0)
        self._derived: dict[tuple, Any] = {}
        if captures:
            self.add(captures)

    def add(self, captures: Sequence[Capture]) -> None:
        """Take in more captures. The last one's range is that of the views to come."""
        poses = self.to_grid(np.array([capture.pose for capture in captures]))
        clouds = []
        for capture, pose in zip(captures, poses, strict=True):
            self.max_depth = (capture.max_depth or np.inf) / self.voxel
            carve(projection(capture.intrinsics, pose), capture.depth / self.voxel, self.max_depth, self.occupancy)
            small = capture.thinned(MAX_PIXELS)
            self.blind_spots.add(projection(small.intrinsics, pose), small.depth / self.voxel, self.max_depth)
            clouds.append(self._cloud(small, eye=pose[:3, 3]))
        points, sightlines, weights = (np.concatenate(parts) for parts in zip(*clouds, strict=True))
        self.density += np.bincount(self._cells(points), weights, self.occupancy.size).reshape(self.shape)
        self.occupancy[self.density > 0] = SURFACE
        self.poses, self.points = np.concatenate([self.poses, poses]), np.concatenate([self.points, points])
        self.sightlines, self.weights = np.concatenate([self.sightlines, sightlines]), np.append(self.weights, weights)
        self._derived.clear()

    def thin(self, count: int, rng: np.random.Generator) -> None:
        """Keep `count` of the points, by priority sampling. Their weights grow, so that sums stay unbiased.

        A point's chance is its share of its voxel's weight, so sparse places keep all that they have.
        """
        if len(self.points) > count:
            shares = self.weights / self.density.flat[self._cells(self.points)]
            priorities = shares / (1 - rng.random(len(shares)))
            threshold = np.partition(priorities, -count - 1)[-count - 1]
            kept = priorities > threshold
            self.points = self.points[kept]
            self.sightlines = self.sightlines[kept]
            self.weights = self.weights[kept] * np.maximum(threshold / shares[kept], 1)

    def keep(self, is_kept: np.ndarray) -> None:
        """Keep only these of the points. A voxel that loses all of its own becomes empty."""
        changed = self._cells(self.points[~is_kept])
        self.points = self.points[is_kept]
        self.sightlines = self.sightlines[is_kept]
        self.weights = self.weights[is_kept]
        density = np.bincount(self._cells(self.points), self.weights, self.occupancy.size)[changed]
        self.density.flat[changed] = density
        self.occupancy.flat[changed[density == 0]] = EMPTY
        self._derived.clear()

    def state_dict(self) -> dict[str, Any]:
        """All that the captures have added."""
        return {name: getattr(self, name) for name in _STATE} | {"blind_spots": dict(vars(self.blind_spots))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The reverse of `state_dict`."""
        for name in _STATE:
            setattr(self, name, state[name])
        vars(self.blind_spots).update(state["blind_spots"])
        self._derived.clear()

    def derived(self, make: Callable[..., Result], *arguments: Any) -> Result:
        """`make(self, *arguments)`, which is computed once for all the candidates that are scored before an `add`."""
        if (key := (make, *arguments)) not in self._derived:
            self._derived[key] = make(self, *arguments)
        return self._derived[key]

    def to_grid(self, poses: np.ndarray) -> np.ndarray:
        """World poses `[C, 4, 4]` in the grid's coordinates."""
        poses = poses.copy()
        poses[:, :3, 3] = self.to_voxels(poses[:, :3, 3])
        return poses

    def to_voxels(self, points: np.ndarray) -> np.ndarray:
        """World points `[N, 3]` in the grid's coordinates."""
        return (points - self._corner) / self.voxel

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """The reverse of `to_voxels`."""
        return self._corner + points * self.voxel

    @property
    def distances(self) -> np.ndarray:
        """Each voxel's distance to the nearest that holds a point."""
        return self.derived(_distances_to_surface)

    def _cells(self, points: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(points.astype(int).T), self.shape)

    def _cloud(self, capture: Capture, eye: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A capture's points in the grid, the lines from them to the camera, and their weights."""
        points = self.to_voxels(capture.points())
        points = points[((points >= 0) & (points < self.shape)).all(1)]
        return points, eye - points, np.full(len(points), FOCAL**2 / np.linalg.det(capture.intrinsics))


class MappedObservation(Observation):
    """An observation that brings its grid, such as the one that has grown with a scan."""

    def __init__(self, observation: Observation, grid: OccupancyGrid) -> None:
        vars(self).update(vars(observation))
        self.grid = grid


def grid_of(observation: Observation) -> OccupancyGrid:
    """The grid of an observation's captures, of which at least one point must lie in its volume."""
    if isinstance(observation, MappedObservation):
        return observation.grid
    grid = OccupancyGrid(observation.captures, observation.volume)
    if not len(grid.points):
        raise ValueError(
            f"No captured point lies in the working volume {observation.volume.tolist()}. Check that depths, poses and "
            "volume have the same units, and that poses go from camera to world, with z forward."
        )
    return grid


def projection(intrinsics: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """The matrix `[3, 4]` that takes a point to its pixel times its depth."""
    return intrinsics @ np.linalg.inv(pose)[:3]


def _distances_to_surface(grid: OccupancyGrid) -> np.ndarray:
    squared = np.where(grid.occupancy == SURFACE, np.float32(0), np.float32(3 * RESOLUTION**2))
    for _ in range(3):
        result = squared.copy()
        distance_transform_pass(squared.reshape(len(squared), -1), result.reshape(len(squared), -1))
        squared = np.ascontiguousarray(result.transpose(1, 2, 0))
    return np.sqrt(squared)


class PointStatistics:
    """The density, shape and viewing directions of N groups of points.

    They come from the groups' sums `[N, 7, 7]` of the outer products of (1, offset, direction to the camera), which
    give all means and second moments at once.
    """

    def __init__(self, moments: np.ndarray) -> None:
        self.density = moments[:, 0, 0]
        means = moments / self.density.clip(min=1e-9)[:, None, None]
        self.offset = means[:, 0, 1:4]
        self.seen_from = means[:, 0, 4:]
        self.seen_along = means[:, 4:, 4:]
        self.spread = means[:, 1:4, 1:4] - self.offset[:, None] * self.offset[..., None]
