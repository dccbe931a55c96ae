"""From triangles to their nearest points.

Most faces lie far from a single view. From there thousands of its points are about equally near, and a bound on
distance alone passes them all. So the search also keeps a *pivot*, the point nearest to the middle of the faces' box,
and drops whatever is nearer than the pivot to no place in that box. From afar, only the pivot's neighbours remain.
This is the test of Kanungo et al.'s filtering algorithm for k-means. It holds for a triangle as for each of its points.
"""

import numpy as np

from lightning_coral.geometry.kernels.bvh import Tree, pop_node, push_children
from lightning_coral.geometry.kernels.jit import inline, kernel
from lightning_coral.geometry.kernels.simd import (
    Lanes,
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
from lightning_coral.geometry.kernels.vectors import Vector, box_distance, dot, load_vector, scale, subtract


@inline
def _point(points: np.ndarray, block: int, i: int) -> Vector:
    b = np.uint64(block)
    j = np.uint64(i)
    return splat(points[b, 0, j]), splat(points[b, 1, j]), splat(points[b, 2, j])


@inline
def _axis_margin(lower: Lanes, upper: Lanes, pivot: Lanes, other_lower: Lanes, other_upper: Lanes) -> Lanes:
    """The least `(q - x)^2 - (pivot - x)^2` for x in one interval and q in the other. It is found at an end of x's."""
    # Factored, because from the far corner of a huge face the two squares would agree to the last bit.
    a = minimum(maximum(lower, other_lower), other_upper) - pivot
    b = minimum(maximum(upper, other_lower), other_upper) - pivot
    return minimum(a * (a + (pivot - lower) * 2.0), b * (b + (pivot - upper) * 2.0))


@inline
def _may_beat_pivot(lower: Vector, upper: Vector, pivot: Vector, other_lower: Vector, other_upper: Vector) -> int:
    """The mask of the other boxes that are nearer than the pivot to some place in the first."""
    x = _axis_margin(lower[0], upper[0], pivot[0], other_lower[0], other_upper[0])
    y = _axis_margin(lower[1], upper[1], pivot[1], other_lower[1], other_upper[1])
    z = _axis_margin(lower[2], upper[2], pivot[2], other_lower[2], other_upper[2])
    return x + y + z < 0.0


@kernel
def nearest_points(
    boxes: np.ndarray,
    frames: np.ndarray,
    tree: Tree,
    points: np.ndarray,
    distances: np.ndarray,
    nearest: np.ndarray,
    stack: tuple,
) -> None:
    """Lower `distances [leaves, WIDTH]` to each triangle's squared distance to the cloud, where that is less.

    `boxes` and `frames` are the mesh's leaves; `tree` and `points [blocks, 3, WIDTH]` are the cloud's. Unless it is
    empty, `nearest` is like `distances` and takes the index of the point that lowered each.
    """
    pivot_block = 0
    for leaf in range(len(frames)):
        lower = splat(boxes[leaf, 0]), splat(boxes[leaf, 1]), splat(boxes[leaf, 2])
        upper = splat(boxes[leaf, 3]), splat(boxes[leaf, 4]), splat(boxes[leaf, 5])
        best = load(distances, leaf)
        reach = largest(best)
        # Where the cloud is out of reach, this spares fetching the triangles from memory.
        if not box_distance(load_vector(tree.boxes, 0, 0), load_vector(tree.boxes, 0, 3), lower, upper) < reach:
            continue
        triangles = load_triangles(frames, leaf)
        middle = subtract(upper, scale(subtract(upper, lower), 0.5))

        # Neighbouring leaves have neighbouring answers, so the last pivot's block holds a good first one.
        offsets = subtract(load_vector(points, pivot_block, 0), middle)
        pivot_distance = smallest(dot(offsets, offsets))
        i = first_lane(dot(offsets, offsets) <= pivot_distance)
        pivot = _point(points, pivot_block, i)
        found = triangle_distance(triangles, pivot)
        best, winners = minimum(found, best), where(found < best, tree.members[pivot_block, i], -1.0)
        reach = largest(best)

        node = 0
        top = 0
        while top >= 0:
            if node >= 0:
                child_lower = load_vector(tree.boxes, node, 0)
                child_upper = load_vector(tree.boxes, node, 3)
                gaps = box_distance(child_lower, child_upper, lower, upper)
                open_children = (gaps < reach) & _may_beat_pivot(lower, upper, pivot, child_lower, child_upper)
                node, top = pop_node(stack, push_children(tree, node, gaps, open_children, stack, top), reach)
                continue
            block = load_vector(points, ~node, 0)
            todo = 0
            offsets = subtract(block, middle)
            to_middle = dot(offsets, offsets)
            if to_middle < pivot_distance:
                pivot_distance = smallest(to_middle)
                i = first_lane(to_middle <= pivot_distance)
                pivot = _point(points, ~node, i)
                pivot_block = ~node
                todo = 1 << i
            todo |= _may_beat_pivot(lower, upper, pivot, block, block)
            todo &= box_distance(lower, upper, block, block) < reach
            while todo:
                i = first_lane(todo)
                todo &= todo - 1
                found = triangle_distance(triangles, _point(points, ~node, i))
                member = tree.members[np.uint64(~node), np.uint64(i)]
                best, winners = minimum(found, best), where(found < best, member, winners)
            reach = largest(best)
            node, top = pop_node(stack, top, reach)
        store(distances, leaf, best)
        if len(nearest):
            store(nearest, leaf, winners)
