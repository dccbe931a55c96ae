"""The shortest ways from the camera to every waypoint that it can reach."""

from itertools import product

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from lightning_coral.nbv.scanning.free_space import STRIDE, FreeSpace

_STEPS = [step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)]
_ENDS = {-1: (slice(1, None), slice(-1)), 0: (slice(None), slice(None)), 1: (slice(-1), slice(1, None))}
_LEG = 2.5  # how far a node off the lattice looks for waypoints, in their spacing
_TRAIL, _AHEAD = 4, np.array([0, 1.8, 3.6])  # the latest poses, and the clearances along their axes, that are nodes


class Routes:
    """Paths that keep the clearance. A camera that stands too near to something may leave, but comes no nearer.

    Attributes:
        places: The positions `[N, 3]` that can be reached. The first is the camera's own.
        lengths: For each, a length `[N]` that its path does not exceed.
    """

    def __init__(self, space: FreeSpace, poses: np.ndarray) -> None:
        self._space, self.spacing = space, STRIDE * space.voxel
        distances = np.where(space.holds(space.waypoints), space.distances(space.waypoints), 0)
        is_free = distances >= space.radius
        # The way out of a narrow view is along its axis, which the lattice would miss.
        eyes, aims = poses[-_TRAIL:, None, :3, 3], poses[-_TRAIL:, None, :3, 2]
        axes = (eyes + _AHEAD[:, None] * space.radius * aims).reshape(-1, 3)
        axes = axes[space.is_free(axes) & space.holds(axes)]
        self._nodes = np.vstack([poses[-1, :3, 3], space.waypoints[is_free], axes])
        edges = self._lattice_edges(distances, np.cumsum(is_free).reshape(is_free.shape))
        edges += [self._legs(node) for node in (0, *range(is_free.sum() + 1, len(self._nodes)))]
        sources, targets, lengths = map(np.concatenate, zip(*edges, strict=True))
        graph = coo_array((lengths, (sources.astype(np.int32), targets.astype(np.int32))), (len(self._nodes),) * 2)
        lengths, self._previous = dijkstra(graph.tocsr(), directed=False, indices=0, return_predecessors=True)
        self._reached = np.flatnonzero(lengths < np.inf)
        self.places, self.lengths = self._nodes[self._reached], lengths[self._reached]
        self._tree = KDTree(self.places, balanced_tree=False, compact_nodes=False)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The numbers of the places that are about the nearest to `points` `[..., 3]`."""
        return self._tree.query(points, eps=0.5)[1]

    def path(self, place: int, max_length: float = np.inf) -> np.ndarray:
        """The corners `[N, 3]` of the way to a place, or of its first `max_length`. It cuts past what it can."""
        nodes = [self._reached[place]]
        while nodes[-1] != 0:
            nodes.append(self._previous[nodes[-1]])
        corners, rest = [self._nodes[0]], self._nodes[nodes[-2::-1] or [0]]
        while len(rest):
            farthest = np.flatnonzero(self._is_clear(corners[-1], rest, self._space.radius)).max(initial=0)
            corners.append(rest[farthest])
            rest = rest[farthest + 1 :]
        path = np.array(corners)
        is_within = _lengths_along(path) <= max_length
        if is_within.all():
            return path
        end = along(path, np.array([max_length - 1e-6 * max_length]))  # so that rounding cannot make it too long
        return np.vstack([path[is_within], end])

    def _lattice_edges(self, distances: np.ndarray, numbers: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        """Two neighbours are joined if they keep so much more than the clearance that the line between them does."""
        edges: list[tuple[np.ndarray, ...]] = []
        for step in _STEPS:
            here, there = zip(*(_ENDS[offset] for offset in step), strict=True)
            length = self.spacing * np.linalg.norm(step)
            is_open = np.minimum(distances[here], distances[there]) >= np.hypot(self._space.radius, length / 2)
            edges.append((numbers[here][is_open], numbers[there][is_open], np.full(is_open.sum(), length)))
        return edges

    def _legs(self, node: int) -> tuple[np.ndarray, ...]:
        """The edges from a node off the lattice to those round it."""
        space, start = self._space, self._nodes[node]
        [lengths] = cdist([start], self._nodes)
        lengths[[0, node]] = np.inf
        near = np.flatnonzero(lengths < lengths.min() + _LEG * self.spacing)
        here = space.distances(start[None])[0]
        least = max(here - space.voxel / 4, space.voxel) if node == 0 and here < space.radius else space.radius
        near = near[self._is_clear(start, self._nodes[near], least)]
        return np.full_like(near, node), near, lengths[near]

    def _is_clear(self, start: np.ndarray, ends: np.ndarray, least: float) -> np.ndarray:
        """Whether the lines from `start` to `ends` `[N, 3]` stay at least this far from all blocked voxels."""
        step = self._space.voxel / 2
        count = int(np.linalg.norm(ends - start, axis=1).max(initial=0) / step) + 2
        distances = self._space.distances(np.linspace(start, ends, count)[1:])
        return (distances >= np.hypot(least, step / 2)).all(0)


def path_length(path: np.ndarray) -> float:
    """The length of a path `[N, 3]`."""
    return float(_lengths_along(path)[-1])


def along(path: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The points `[M, 3]` that lie these lengths `[M]` along a path."""
    return np.column_stack([np.interp(lengths, _lengths_along(path), coordinates) for coordinates in path.T])


def _lengths_along(path: np.ndarray) -> np.ndarray:
    return np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
