"""From points to their nearest triangles."""

import numpy as np

from lightning_coral.geometry.kernels.bvh import Tree, pop_node, push_children
from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.geometry.kernels.simd import first_lane, smallest, splat
from lightning_coral.geometry.kernels.triangles import load_triangles, triangle_distance
from lightning_coral.geometry.kernels.vectors import box_distance, load_vector


@kernel
def nearest_faces(
    tree: Tree, frames: np.ndarray, points: np.ndarray, distances: np.ndarray, nearest: np.ndarray, stack: tuple
) -> None:
    """Write each point's squared distance to the mesh, and the face at that distance."""
    best_leaf = 0
    for p in range(len(points)):
        point = splat(points[p, 0]), splat(points[p, 1]), splat(points[p, 2])
        # Neighbouring pixels see neighbouring faces, so the last answer is a tight first bound.
        first_leaf = best_leaf
        best_lanes = triangle_distance(load_triangles(frames, first_leaf), point)
        best = smallest(best_lanes)
        node = 0
        top = 0
        while top >= 0:
            if node >= 0:
                gaps = box_distance(load_vector(tree.boxes, node, 0), load_vector(tree.boxes, node, 3), point, point)
                top = push_children(tree, node, gaps, gaps < best, stack, top)
            elif ~node != first_leaf:
                found = triangle_distance(load_triangles(frames, ~node), point)
                if found < best:
                    best = smallest(found)
                    best_lanes = found
                    best_leaf = ~node
            node, top = pop_node(stack, top, best)
        distances[p] = best
        nearest[p] = tree.members[best_leaf, first_lane(best_lanes <= best)]
