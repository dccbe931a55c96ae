"""The shortest ways from the camera to every waypoint that it can reach."""

import heapq
import itertools
import math

import numpy as np

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.scanning.collisions import lattice_distances
from lightning_coral.nbv.scanning.evidence_map import GLIMPSED, UNSEEN
from lightning_coral.nbv.scanning.obstacles import HOPEFUL, STRICT, Obstacles
from lightning_coral.nbv.scanning.space import Space

_MOVES = np.array([move for move in itertools.product((-1, 0, 1), repeat=3) if any(move)])
_FIRST_LEG = 6.0  # how many voxels farther than the nearest waypoint the camera looks for others
_MARGIN = 1.5  # voxels. Nearer to a surface than this, space is hard to see through.
_TOLLS = {GLIMPSED: 0.15, UNSEEN: 1.0}  # what a way through such voxels costs more, as a share of its length
_TOLL_NEAR_SURFACES = 0.5


class Routes:
    """Ways on a lattice of waypoints, in the world's coordinates.

    Args:
        space: The map and the camera's bounds.
        obstacles: What is in the way.
        level: With `HOPEFUL`, ways may also lead through space that has yet to be looked at.
        heights: The least and the greatest height of a waypoint.

    Attributes:
        places: The positions `[N, 3]` that can be reached and have been seen. The first is the camera's own.
        lengths: For each, about the length `[N]` of the way there. A stretch that must first be looked at counts more.
    """

    def __init__(self, space: Space, obstacles: Obstacles, level: int, heights: tuple[float, float]) -> None:
        self.obstacles = obstacles
        self._level = level
        self._stride = obstacles.body.stride
        self._first = obstacles.to_grid(space.start).astype(int) % self._stride
        self.spacing = self._stride * space.map.voxel

        states = obstacles.grid[tuple(slice(first, None, self._stride) for first in self._first)]
        reach = obstacles.radius + max(_MARGIN, self._stride)
        gaps = lattice_distances(obstacles.grid, level, self._first, self._stride, reach)
        self._shape = gaps.shape

        nodes = np.flatnonzero(gaps >= obstacles.radius)
        positions = obstacles.to_world(self._centres(nodes))
        rises = positions @ space.map.frame[:, 2]
        is_allowed = space.holds(positions) & (heights[0] <= rises) & (rises <= heights[1])
        gaps.flat[nodes[~is_allowed]] = 0
        nodes = nodes[is_allowed]

        tolls = self._tolls(states, gaps)
        costs = self._first_legs(nodes, tolls)
        self._previous = _dijkstra(costs, gaps, tolls, obstacles.radius, self._stride, _MOVES)

        is_place = (costs.flat[nodes] < np.inf) & (states.flat[nodes] <= GLIMPSED)
        self._nodes = nodes[is_place]
        self.places = np.vstack([space.camera, positions[is_allowed][is_place]])
        self.lengths = np.append(0, costs.flat[self._nodes] * space.map.voxel)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The numbers of the places at the waypoints nearest to `points` `[N, 3]`, or -1 where those are none."""
        indices = np.round((self.obstacles.to_grid(points) - 0.5 - self._first) / self._stride).astype(int)
        nodes = np.ravel_multi_index(tuple(indices.T), self._shape, mode="clip")
        numbers = np.full(self._shape, -1)
        numbers.flat[self._nodes] = np.arange(1, len(self.places))
        return numbers.flat[nodes]

    def path(self, place: int) -> np.ndarray:
        """The way to a place, in the coordinates of the obstacles. It cuts past the waypoints that it can."""
        corners = [self.obstacles.camera]
        if place == 0:
            return np.array(corners * 2)

        nodes = [self._nodes[place - 1]]
        while self._previous[nodes[-1]] >= 0:
            nodes.append(self._previous[nodes[-1]])
        rest = self._centres(np.array(nodes[::-1]))
        while len(rest):
            farthest = self._farthest_in_sight(corners[-1], rest)
            corners.append(rest[farthest])
            rest = rest[farthest + 1 :]
        return np.array(corners)

    def _centres(self, nodes: np.ndarray) -> np.ndarray:
        return self._first + self._stride * np.column_stack(np.unravel_index(nodes, self._shape)) + 0.5

    def _tolls(self, states: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """The cost of a unit of length at each waypoint."""
        tolls = np.ones(self._shape)
        if self._level == HOPEFUL:
            for state, toll in _TOLLS.items():
                tolls += toll * (states == state)
            tolls += _TOLL_NEAR_SURFACES * (gaps < self.obstacles.radius + _MARGIN)
        return tolls

    def _first_legs(self, nodes: np.ndarray, tolls: np.ndarray) -> np.ndarray:
        """The cost of going straight from the camera to each waypoint round it, and inf for all others."""
        camera = self.obstacles.camera
        centres = self._centres(nodes)
        lengths = np.linalg.norm(centres - camera, axis=1)
        costs = np.full(self._shape, np.inf)
        for near in np.flatnonzero(lengths < lengths.min(initial=np.inf) + _FIRST_LEG):
            if self.obstacles.is_open(np.array([camera, centres[near]]), self._level):
                costs.flat[nodes[near]] = lengths[near] * tolls.flat[nodes[near]]
        return costs

    def _farthest_in_sight(self, start: np.ndarray, waypoints: np.ndarray) -> int:
        """The number of a late waypoint to which the way is straight. To the first it always is."""
        last = len(waypoints) - 1
        while last > 0:
            line = np.array([start, waypoints[last]])
            if self.obstacles.is_open(line, STRICT):
                break
            if self._level == HOPEFUL and self.obstacles.is_open(line, HOPEFUL, _MARGIN):
                break
            last = 2 * last // 3
        return last


@kernel
def _dijkstra(
    costs: np.ndarray, gaps: np.ndarray, tolls: np.ndarray, radius: float, stride: int, moves: np.ndarray
) -> np.ndarray:
    """Lower the lattice's `costs` to those of the cheapest ways, and return each node's predecessor on them.

    Two neighbours are joined if their `gaps` to the obstacles are so wide that the line between them keeps the radius.
    """
    nx, ny, nz = costs.shape
    flat_costs = costs.reshape(-1)
    previous = np.full(costs.size, -1)
    lengths = stride * np.sqrt((moves**2).sum(1))
    least_gaps = np.sqrt(radius**2 + lengths**2 / 4)
    queue = [(flat_costs[node], node) for node in range(costs.size) if flat_costs[node] < math.inf]
    heapq.heapify(queue)

    while queue:
        cost, node = heapq.heappop(queue)
        if cost > flat_costs[node]:
            continue
        i = node // (ny * nz)
        j = node // nz % ny
        k = node % nz
        for move in range(len(moves)):
            x = i + moves[move, 0]
            y = j + moves[move, 1]
            z = k + moves[move, 2]
            if not (0 <= x < nx and 0 <= y < ny and 0 <= z < nz):
                continue
            total = cost + lengths[move] * tolls[x, y, z]
            if total < costs[x, y, z] - 1e-6 and min(gaps[i, j, k], gaps[x, y, z]) >= least_gaps[move]:
                neighbour = (x * ny + y) * nz + z
                costs[x, y, z] = total
                previous[neighbour] = node
                heapq.heappush(queue, (total, neighbour))
    return previous
