"""What a scan keeps of its captures for the planner and the user. Its size follows the volume, not their number."""

from dataclasses import replace

import numpy as np

from lightning_coral.nbv.scanning.evidence_map import EvidenceMap
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.sensor import Sensor
from lightning_coral.nbv.scenes.observation import Observation, inside
from lightning_coral.nbv.scorer.occupancy import MAX_PIXELS, MappedObservation, OccupancyGrid

_CUBES = 2**24
_GRID_POINTS = 40_000
_KEPT_PIXELS = 16 * MAX_PIXELS


class Cloud:
    """The first point that fell into each of about 16 million cubes of a volume."""

    def __init__(self, volume: np.ndarray) -> None:
        size = np.ptp(volume, axis=0)
        self._corner = volume[0]
        self._spacing = max(np.cbrt(size.prod() / _CUBES), size.max() / _CUBES**0.5)
        self._is_filled = np.zeros((size / self._spacing).astype(int) + 1, bool)
        self._parts = [np.empty((0, 3))]

    def add(self, points: np.ndarray) -> None:
        """Take in points `[N, 3]` of the volume."""
        indices = ((points - self._corner) / self._spacing).astype(int)
        cubes = np.ravel_multi_index(tuple(indices.T), self._is_filled.shape)
        is_filled = self._is_filled.reshape(-1)
        fresh = np.flatnonzero(~is_filled[cubes])
        cubes, firsts = np.unique(cubes[fresh], return_index=True)
        is_filled[cubes] = True
        self._parts.append(points[fresh[np.sort(firsts)]])

    def points(self) -> np.ndarray:
        """All that were kept, `[N, 3]`."""
        return np.concatenate(self._parts)


class Memory:
    """The cloud, and the coarse grid that planners read. Both hold only the points that the map still believes.

    Attributes:
        captures: A small copy of each. Once they have too many pixels together, the oldest of the largest shrinks.
        sensor: The camera that took the latest.
    """

    sensor: Sensor

    def __init__(self, volume: np.ndarray, world: EvidenceMap) -> None:
        self._volume = volume
        self._world = world
        self.grid = OccupancyGrid([], volume)
        self.cloud = Cloud(volume)
        self.captures: list[Capture] = []

    def add(self, capture: Capture, points: np.ndarray) -> None:
        """Take in a capture and its points."""
        self.sensor = Sensor(capture.intrinsics.copy(), *capture.depth.shape)
        self.cloud.add(inside(self._volume, points))
        self.grid.add([capture])
        self.grid.thin(_GRID_POINTS, np.random.default_rng(len(self.captures)))

        self.captures.append(replace(capture.thinned(MAX_PIXELS)))  # a copy, since the caller may reuse the capture
        sizes = [earlier.depth.size for earlier in self.captures[:-1]]
        while sum(sizes) > max(_KEPT_PIXELS, len(sizes)):
            largest = int(np.argmax(sizes))
            self.captures[largest] = self.captures[largest].thinned(max(sizes[largest] // 4, 1))
            sizes[largest] = self.captures[largest].depth.size

    def forget_cleared(self) -> None:
        """Drop from the planners' grid what the map has cleared."""
        self.grid.keep(self._world.is_surface(self.grid.to_world(self.grid.points)))

    def points(self) -> np.ndarray:
        """The cloud, `[N, 3]`."""
        points = self.cloud.points()
        return points[self._world.is_surface(points)]

    def covered(self) -> float:
        """How many of the grid's voxels' worth of surface its points would cover, if they lay at random."""
        return float(-np.expm1(-self.grid.density).sum())

    def observe(self, candidates: np.ndarray, rng: np.random.Generator) -> Observation:
        """What a planner is told."""
        return _ScanObservation(Observation(self.captures, candidates, self._volume, self.sensor, rng), self)


class _ScanObservation(MappedObservation):
    def __init__(self, observation: Observation, memory: Memory) -> None:
        super().__init__(observation, memory.grid)
        self._memory = memory

    def points(self) -> np.ndarray:
        return self._memory.points()
