"""The loop that a user would write round `ViewPlanner.rank`: the baseline of `scanning.py`."""

from itertools import product

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from lightning_coral.nbv import Capture, Observation, look_at
from lightning_coral.nbv.scorer.occupancy import projection
from lightning_coral.nbv.scorer.voxel_kernels import EMPTY, UNSEEN, carve

CANDIDATES = 200


def plain_loop(planner, robot, first, views, clearance, max_step, seed):
    """Take the best of 200 random poses that can be reached through voxels whose centres were seen to be empty.

    The sensor's range is not passed on: what lies beyond it is 0.
    """
    rng, voxel, lower = np.random.default_rng(seed), clearance / 2, robot.volume[0]
    shape = np.ceil(np.ptp(robot.volume, axis=0) / voxel).astype(int)
    centres = lower + (np.moveaxis(np.indices(shape), 0, -1) + 0.5) * voxel
    seen, surface = np.full(shape, UNSEEN, np.uint8), np.zeros(shape, bool)
    seen[np.linalg.norm(centres - first.pose[:3, 3], axis=-1) <= 2.5 * clearance] = EMPTY
    captures, capture, centres = [], first, centres.reshape(-1, 3)

    def cells(points):
        return np.ravel_multi_index(((points - lower) / voxel).astype(int).T, shape, mode="clip")

    while len(captures) < views - 1:
        depth = capture.depth if capture.max_depth is None else np.nan_to_num(capture.depth, posinf=0)
        captures.append(Capture(depth, capture.intrinsics, capture.pose))
        pose = capture.pose.copy()
        pose[:3, 3] = (pose[:3, 3] - lower) / voxel
        carve(projection(capture.intrinsics, pose), depth / voxel, np.inf, seen)
        surface.flat[cells(capture.points())] = True
        free, here = distance_transform_edt((seen == EMPTY) & ~surface) >= 2, cells(capture.pose[:3, 3])
        free.flat[here] = True
        lengths, previous = dijkstra(graph(free), False, here, True, limit=max_step / voxel)
        places = rng.choice(np.flatnonzero(lengths < np.inf), CANDIDATES)
        aims = rng.normal(size=(CANDIDATES, 3))
        poses = look_at(centres[places], centres[places] + aims - 0.5 * np.outer(aims @ robot.up, robot.up), robot.up)
        best = planner(Observation(captures, poses, robot.volume)).argmax()
        path = [places[best]]
        while path[-1] != here:
            path.append(previous[path[-1]])
        capture = robot.go_and_look(np.vstack([capture.pose[:3, 3], centres[path[::-1]]]), poses[best])


def graph(free):
    """Each free voxel is joined to its 26 neighbours."""
    cells, padded, edges = np.argwhere(free), np.pad(free, 1), []
    for step in [step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)]:
        joined = cells[padded[tuple((cells + step + 1).T)]]
        ends = (np.ravel_multi_index(part.T, free.shape).astype(np.int32) for part in (joined, joined + step))
        edges.append((*ends, np.full(len(joined), np.linalg.norm(step))))
    sources, targets, lengths = map(np.concatenate, zip(*edges, strict=True))
    return coo_array((lengths, (sources, targets)), (free.size, free.size)).tocsr()
