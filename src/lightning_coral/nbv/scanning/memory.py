"""What a scan keeps of its captures, in memory that follows the volume and not their number."""

from dataclasses import replace

import numpy as np

from lightning_coral.nbv.scenes.cameras import Capture
from lightning_coral.nbv.scenes.observation import Observation, inside
from lightning_coral.nbv.scenes.sensor import Sensor
from lightning_coral.nbv.scorer.occupancy import MAX_PIXELS, MappedObservation, OccupancyGrid

_CUBES, _GRID_POINTS, _ALBUM_PIXELS = 2**24, 40_000, 16 * MAX_PIXELS
_STOPS = {"room": (8, 0.03), "object": (4, 0.05)}  # a scan has stalled when so many views add less than this share
_LAST_TRIES = {"room": 4, "object": 0}  # the views that it then takes before it ends


class Cloud:
    """The first point that fell into each cube of a volume, with cubes of the side `spacing`."""

    def __init__(self, volume: np.ndarray, spacing: float) -> None:
        self._volume, self._spacing = volume, spacing
        self._is_filled = np.zeros((np.ptp(volume, axis=0) / spacing).astype(int) + 1, bool)
        self._parts = [np.empty((0, 3))]

    def add(self, points: np.ndarray) -> None:
        """Take in points `[N, 3]` of the volume."""
        cubes = ((points - self._volume[0]) / self._spacing).astype(int)
        cubes = np.ravel_multi_index(tuple(cubes.T), self._is_filled.shape)
        fresh = np.flatnonzero(~self._is_filled.flat[cubes])
        cubes, firsts = np.unique(cubes[fresh], return_index=True)
        self._is_filled.flat[cubes] = True
        self._parts.append(points[fresh[firsts]])

    def points(self) -> np.ndarray:
        """All that were kept, `[N, 3]`."""
        return np.concatenate(self._parts)


class Memory:
    """The cloud, what planners are told, and how much the latest views have added.

    Attributes:
        album: A small copy of each capture. Once they have too many pixels together, the oldest of the largest shrinks.
    """

    sensor: Sensor

    def __init__(self, volume: np.ndarray) -> None:
        self._volume, self.grid = volume, OccupancyGrid([], volume)
        size = np.ptp(volume, axis=0)
        self.cloud = Cloud(volume, max(np.cbrt(size.prod() / _CUBES), size.max() / _CUBES**0.5))
        self.album: list[Capture] = []
        self._gains: list[float] = []
        self._covered = 0.0

    def add(self, capture: Capture, points: np.ndarray, *, in_passing: bool) -> None:
        """Take in a capture and its points. One that was taken on the way to another says nothing of the progress."""
        self.sensor = Sensor(capture.intrinsics.copy(), *capture.depth.shape)
        self.cloud.add(inside(self._volume, points))
        self.grid.add([capture])
        self.grid.thin(_GRID_POINTS, np.random.default_rng(len(self.album)))
        self.album.append(replace(capture.thinned(MAX_PIXELS)))  # a copy, since the caller may reuse the capture
        while sum(sizes := [view.depth.size for view in self.album[:-1]]) > max(_ALBUM_PIXELS, len(sizes)):
            largest = int(np.argmax(sizes))
            self.album[largest] = self.album[largest].thinned(max(sizes[largest] // 4, 1))
        # Points at random would leave this many voxels' worth of the surface covered.
        before, self._covered = self._covered, float(-np.expm1(-self.grid.density).sum())
        if not in_passing:
            self._gains.append(self._covered - before)

    def observe(self, candidates: np.ndarray, rng: np.random.Generator) -> Observation:
        """What a planner is told."""
        seen = _ScanObservation(Observation(self.album, candidates, self._volume, self.sensor, rng), self.grid)
        seen.cloud = self.cloud
        return seen

    def is_stalled(self, layout: str, ago: int = 0) -> bool:
        """Whether the latest views have added little, or those that were the latest so many views `ago`."""
        (views, share), end = _STOPS[layout], len(self._gains) - ago
        return end >= views and sum(self._gains[end - views : end]) <= share * self._covered

    def reason_to_stop(self, layout: str) -> str | None:
        """Why more views are not worth taking, if that is so."""
        views, share = _STOPS[layout]
        if not all(self.is_stalled(layout, ago) for ago in range(_LAST_TRIES[layout] + 1)):
            return None
        if not self._covered:
            return f"None of {len(self.album)} views has shown a point in the volume. Check the sensor and the units."
        return (
            f"All that is reachable seems scanned: the last {views} views added less than {share:.0%} to the surface."
        )


class _ScanObservation(MappedObservation):
    cloud: Cloud

    def points(self) -> np.ndarray:
        return self.cloud.points()
