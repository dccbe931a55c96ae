"""Watertight ray casting, after Woop, Benthin and Wald (2013): no ray slips between two triangles of a surface."""

import numpy as np

from lightning_coral.geometry.kernels.bvh import Tree, pop_node, push_children
from lightning_coral.geometry.kernels.jit import inline, kernel
from lightning_coral.geometry.kernels.simd import Lanes, load, maximum, minimum, smallest, splat, where
from lightning_coral.geometry.kernels.vectors import Vector

# Widens a box's exit by the rounding of the slab test, so that a ray through its very edge is not lost.
_WIDEN = 1 + 4 * float(np.finfo(np.float64).eps)


@inline
def _clip(boxes: np.ndarray, node: int, axis: int, start: float, inverse: float, span: tuple) -> tuple[Lanes, Lanes]:
    """Narrow the span of the ray to one axis's slab of each child. A ray in a slab's very face gives NaN, and stays."""
    flip = 3 * (inverse < 0)
    enter = (load(boxes, (node, axis + flip)) - start) * inverse
    leave = (load(boxes, (node, axis + 3 - flip)) - start) * inverse
    return maximum(enter, span[0]), minimum(leave, span[1])


@inline
def _project(corners: np.ndarray, leaf: int, row: np.int64, axes: tuple, start: Vector, shear: Vector) -> Vector:
    """One corner of each triangle, in the sheared frame where the ray runs from the origin to (0, 0, 1)."""
    depth = load(corners, (leaf, row + axes[2])) - start[2]
    x = load(corners, (leaf, row + axes[0])) - start[0] - depth * shear[0]
    y = load(corners, (leaf, row + axes[1])) - start[1] - depth * shear[1]
    return x, y, depth * shear[2]


@kernel
def first_hits(
    tree: Tree, corners: np.ndarray, origin: np.ndarray, directions: np.ndarray, hits: np.ndarray, stack: tuple
) -> None:
    """Write the least t > 0 at which `origin + t * direction` lies on either side of a triangle, or inf."""
    for ray in range(len(directions)):
        x = directions[ray, 0]
        y = directions[ray, 1]
        z = directions[ray, 2]
        inverse = 1.0 / x, 1.0 / y, 1.0 / z
        main = 0 if abs(x) > max(abs(y), abs(z)) else 1 if abs(y) > abs(z) else 2
        axes = (main + 1) % 3, (main + 2) % 3, main
        start = origin[axes[0]], origin[axes[1]], origin[main]
        step = 1.0 / directions[ray, main]
        shear = directions[ray, axes[0]] * step, directions[ray, axes[1]] * step, step

        best = np.inf
        node = 0
        top = 0
        while top >= 0:
            if node >= 0:
                span = splat(0.0), splat(best)
                for axis in range(3):
                    span = _clip(tree.boxes, node, axis, origin[axis], inverse[axis], span)
                top = push_children(tree, node, span[0], span[0] <= span[1] * _WIDEN, stack, top)
            else:
                # Plain literals would each compile the helper anew.
                a = _project(corners, ~node, np.int64(0), axes, start, shear)
                b = _project(corners, ~node, np.int64(3), axes, start, shear)
                c = _project(corners, ~node, np.int64(6), axes, start, shear)
                # Two triangles get exactly opposite values for the edge that they share.
                u = b[0] * c[1] - b[1] * c[0]
                v = c[0] * a[1] - c[1] * a[0]
                w = a[0] * b[1] - a[1] * b[0]
                inside = (minimum(minimum(u, v), w) >= 0.0) | (maximum(maximum(u, v), w) <= 0.0)
                if inside:
                    t = (u * a[2] + v * b[2] + w * c[2]) / (u + v + w)
                    best = smallest(where(inside & (t > 0.0) & (t < best), t, best))
            node, top = pop_node(stack, top, best)
        hits[ray] = best
