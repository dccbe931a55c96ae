"""The two nearest-neighbour searches: from points to triangles, and from triangles to points."""

import numpy as np

from lightning_coral.geometry.kernels.bvh import Tree, push_children
from lightning_coral.geometry.kernels.jit import inline, kernel
from lightning_coral.geometry.kernels.lanes import (
    first_lane,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    store,
    where,
)
from lightning_coral.geometry.kernels.triangles import load_triangles, triangle_distance
from lightning_coral.geometry.kernels.vectors import Vector, box_distance, load_vector


@kernel
def nearest_faces(
    tree: Tree, frames: np.ndarray, points: np.ndarray, distances: np.ndarray, nearest: np.ndarray, stack: tuple
) -> None:
    """Write each point's squared distance to the mesh, and the face at that distance."""
    stacked_nodes, stacked_keys = stack
    best_leaf = 0
    for p in range(len(points)):
        point = splat(points[p, 0]), splat(points[p, 1]), splat(points[p, 2])
        # Neighbouring pixels see neighbouring faces, so the last answer is a tight first bound.
        first_leaf = best_leaf
        best_lanes = triangle_distance(load_triangles(frames, first_leaf), point)
        best = smallest(best_lanes)
        stacked_nodes[0], stacked_keys[0], top = 0, 0.0, 1
        while top:
            top -= 1
            node = np.int64(stacked_nodes[np.uint64(top)])
            if stacked_keys[np.uint64(top)] >= best:
                continue
            if node >= 0:
                gaps = box_distance(load_vector(tree.boxes, node, 0), load_vector(tree.boxes, node, 3), point, point)
                top = push_children(tree, node, gaps, gaps < best, stack, top)
            elif ~node != first_leaf:
                found = triangle_distance(load_triangles(frames, ~node), point)
                if found < best:
                    best, best_lanes, best_leaf = smallest(found), found, ~node
        distances[p], nearest[p] = best, tree.members[best_leaf, first_lane(best_lanes <= best)]


@inline
def _column(array: np.ndarray, block: int, row: int, i: int) -> Vector:
    b, j = np.uint64(block), np.uint64(i)
    return splat(array[b, row, j]), splat(array[b, row + 1, j]), splat(array[b, row + 2, j])


@kernel
def nearest_points(
    corners: np.ndarray,
    frames: np.ndarray,
    tree: Tree,
    points: np.ndarray,
    distances: np.ndarray,
    nearest: np.ndarray,
    stack: tuple,
) -> None:
    """Lower `distances [leaves, WIDTH]` to each triangle's squared distance to the cloud, where that is less."""
    stacked_nodes, stacked_keys = stack
    hint = 0
    for leaf in range(len(frames)):
        a, b, c = load_vector(corners, leaf, 0), load_vector(corners, leaf, 3), load_vector(corners, leaf, 6)
        lower = (
            minimum(minimum(a[0], b[0]), c[0]),
            minimum(minimum(a[1], b[1]), c[1]),
            minimum(minimum(a[2], b[2]), c[2]),
        )
        upper = (
            maximum(maximum(a[0], b[0]), c[0]),
            maximum(maximum(a[1], b[1]), c[1]),
            maximum(maximum(a[2], b[2]), c[2]),
        )
        all_lower = splat(smallest(lower[0])), splat(smallest(lower[1])), splat(smallest(lower[2]))
        all_upper = splat(largest(upper[0])), splat(largest(upper[1])), splat(largest(upper[2]))
        best = load(distances, leaf)
        reach, best_slots = largest(best), splat(-1.0)
        triangles = load_triangles(frames, leaf)
        stacked_nodes[0], stacked_keys[0], top = 0, 0.0, 1
        stacked_nodes[1], stacked_keys[1], top = ~hint, 0.0, 2
        while top:
            top -= 1
            node = np.int64(stacked_nodes[np.uint64(top)])
            if stacked_keys[np.uint64(top)] >= reach:
                continue
            if node >= 0:
                gaps = box_distance(
                    load_vector(tree.boxes, node, 0), load_vector(tree.boxes, node, 3), all_lower, all_upper
                )
                mask = todo = gaps < reach
                while todo:
                    i = first_lane(todo)
                    todo &= todo - 1
                    each = box_distance(lower, upper, _column(tree.boxes, node, 0, i), _column(tree.boxes, node, 3, i))
                    mask ^= np.int64((each < best) == 0) << i
                top = push_children(tree, node, gaps, mask, stack, top)
            else:
                block = load_vector(points, ~node, 0)
                todo = box_distance(all_lower, all_upper, block, block) < reach
                before = best
                while todo:
                    i = first_lane(todo)
                    todo &= todo - 1
                    found = triangle_distance(triangles, _column(points, ~node, 0, i))
                    best, best_slots = minimum(found, best), where(found < best, tree.members[~node, i], best_slots)
                if best < before:
                    reach, hint = largest(best), ~node
        store(distances, leaf, best)
        store(nearest, leaf, best_slots)
