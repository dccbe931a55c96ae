"""An eight-wide bounding volume hierarchy over boxes, split by the surface area heuristic (SAH)."""

import math
from typing import NamedTuple

import numpy as np

from lightning_coral.geometry.kernels.jit import inline, kernel
from lightning_coral.geometry.kernels.simd import WIDTH, Lanes, first_lane, lane, load, minimum, splat, store

_BINS = 16

# While building, a box is one vector, (lower xyz, item, -upper xyz, unused), so that `minimum` is the union.
_ITEM = 3
_UPPER = 4


class Tree(NamedTuple):
    """Node 0 is the root. Leaves are numbered depth first, so that neighbours in number are neighbours in space."""

    boxes: np.ndarray
    """float64 `[nodes, 6, WIDTH]`: lower xyz and upper xyz of each child. An unused child's box is inside out."""
    children: np.ndarray
    """int32 `[nodes, WIDTH]`: a node's number, or `~number` of a leaf."""
    members: np.ndarray
    """int32 `[leaves, WIDTH]`: the items of each leaf, then -1."""
    stack_size: int
    """The most entries that a depth-first search can have pending."""

    def new_stack(self) -> tuple[np.ndarray, np.ndarray]:
        """Room for one search's pending nodes, and for their keys."""
        return np.empty(self.stack_size, np.int64), np.empty(self.stack_size)

    def leaf_boxes(self) -> np.ndarray:
        """float64 `[leaves, 6]`: lower xyz and upper xyz."""
        is_leaf = (self.children < 0) & (self.boxes[:, 0] < np.inf)
        return self.boxes.transpose(0, 2, 1)[is_leaf][np.argsort(~self.children[is_leaf])]


def aligned_empty(*shape: int) -> np.ndarray:
    """A float64 array that starts on a cache line, so that no row of `WIDTH` values straddles two."""
    size = math.prod(shape)
    spare = np.empty(size + WIDTH)
    start = -spare.ctypes.data // spare.itemsize % WIDTH
    return spare[start : start + size].reshape(shape)


def build_tree(vertices: np.ndarray, items: np.ndarray) -> Tree:
    """Index at least one item. Each is a row of indices into `vertices`: three for a triangle, one for a point."""
    # Worst cases; the pages that stay unused are never touched.
    count = len(items)
    boxes = aligned_empty(count // 7 + 1, 6, WIDTH)
    children = np.empty((len(boxes), WIDTH), np.int32)
    members = np.empty((count, WIDTH), np.int32)
    records = aligned_empty(count, WIDTH)
    _bound_items(vertices, items, records)
    scratch = aligned_empty(_BINS, WIDTH), np.empty(_BINS, np.int64), np.empty(_BINS)
    parts = aligned_empty(WIDTH, WIDTH), np.empty((WIDTH, 2), np.int64)
    nodes, leaves, depth = _build(records, boxes, children, members, np.empty((count, 5), np.int64), *parts, scratch)
    return Tree(boxes[:nodes], children[:nodes], members[:leaves], WIDTH * (depth + 1))


@kernel
def _bound_items(vertices: np.ndarray, items: np.ndarray, records: np.ndarray) -> None:
    for item in range(len(items)):
        for axis in range(3):
            lower = np.inf
            upper = -np.inf
            for corner in range(items.shape[1]):
                value = vertices[items[item, corner], axis]
                lower = min(lower, value)
                upper = max(upper, value)
            records[item, axis] = lower
            records[item, _UPPER + axis] = -upper
        records[item, _ITEM] = item
        records[item, WIDTH - 1] = 0.0


@inline
def _cost(box: Lanes, count: int) -> float:
    """Half the box's area, times the leaves that `count` items need."""
    x = lane(box, 0) + lane(box, 4)
    y = lane(box, 1) + lane(box, 5)
    z = lane(box, 2) + lane(box, 6)
    return (x * y + y * z + z * x) * ((count + WIDTH - 1) // WIDTH)


@inline
def _union(records: np.ndarray, begin: int, end: int) -> Lanes:
    box = splat(np.inf)
    for i in range(begin, end):
        box = minimum(load(records, i), box)
    return box


@inline
def _centre(records: np.ndarray, i: int, axis: int) -> float:
    return records[np.uint64(i), np.uint64(axis)] - records[np.uint64(i), np.uint64(_UPPER + axis)]


@inline
def _split(records: np.ndarray, begin: int, end: int, scratch: tuple[np.ndarray, ...]) -> tuple[int, Lanes, Lanes]:
    """Reorder `records[begin:end]` into two parts. Return where the second starts, and the box of each."""
    bin_boxes, bin_counts, right_costs = scratch
    x0 = y0 = z0 = np.inf
    x1 = y1 = z1 = -np.inf
    for i in range(begin, end):
        x = _centre(records, i, 0)
        y = _centre(records, i, 1)
        z = _centre(records, i, 2)
        x0 = x if x < x0 else x0
        y0 = y if y < y0 else y0
        z0 = z if z < z0 else z0
        x1 = x if x > x1 else x1
        y1 = y if y > y1 else y1
        z1 = z if z > z1 else z1
    axis = 0
    start = x0
    extent = x1 - x0
    if y1 - y0 > extent:
        axis = 1
        start = y0
        extent = y1 - y0
    if z1 - z0 > extent:
        axis = 2
        start = z0
        extent = z1 - z0
    scale = (_BINS - 0.01) / extent
    if not 0 < scale < np.inf:  # The centres coincide, so any split is as good.
        middle = (begin + end) // 2
        return middle, _union(records, begin, middle), _union(records, middle, end)

    for b in range(_BINS):
        store(bin_boxes, b, np.inf)
        bin_counts[b] = 0
    for i in range(begin, end):
        k = np.uint64(np.int64((_centre(records, i, axis) - start) * scale))
        store(bin_boxes, k, minimum(load(records, i), load(bin_boxes, k)))
        bin_counts[k] += 1

    box = splat(np.inf)
    count = 0
    for b in range(_BINS - 1, 0, -1):
        box = minimum(load(bin_boxes, b), box)
        count = count + bin_counts[b]
        right_costs[b] = _cost(box, count)
    box = splat(np.inf)
    count = 0
    best = np.inf
    cut = _BINS // 2
    for b in range(1, _BINS):
        box = minimum(load(bin_boxes, b - 1), box)
        count = count + bin_counts[b - 1]
        cost = _cost(box, count) + right_costs[b]
        if cost < best:
            best = cost
            cut = b

    # Swapping every record costs less than a branch that cannot be predicted.
    middle = begin
    for i in range(begin, end):
        goes_left = (_centre(records, i, axis) - start) * scale < cut
        record = load(records, i)
        store(records, i, load(records, middle))
        store(records, middle, record)
        middle += goes_left
    return middle, _union(bin_boxes, 0, cut), _union(bin_boxes, cut, _BINS)


@kernel
def _build(
    records: np.ndarray,
    boxes: np.ndarray,
    children: np.ndarray,
    members: np.ndarray,
    pending: np.ndarray,
    part_boxes: np.ndarray,
    parts: np.ndarray,
    scratch: tuple[np.ndarray, ...],
) -> tuple[int, int, int]:
    """Fill the tree's arrays depth first, and return how many nodes and leaves it has, and its depth."""
    nodes = leaves = deepest = 0
    pending[0, 0] = 0
    pending[0, 1] = len(records)
    pending[0, 2] = 0
    pending[0, 3] = 0
    pending[0, 4] = 0
    top = 1
    while top:
        top -= 1
        begin = pending[top, 0]
        end = pending[top, 1]
        depth = pending[top, 2]
        parent = pending[top, 3]
        slot = pending[top, 4]
        if end - begin <= WIDTH and depth:
            for i in range(WIDTH):
                members[leaves, i] = records[begin + i, _ITEM] if begin + i < end else -1
            children[parent, slot] = ~leaves
            leaves += 1
            continue
        children[parent, slot] = node = nodes
        nodes = nodes + 1
        deepest = max(deepest, depth)

        # Split the costliest part until there is one for each child, or each fits a leaf.
        parts[0, 0] = begin
        parts[0, 1] = end
        count = 1
        if end - begin <= WIDTH:
            store(part_boxes, 0, _union(records, begin, end))
        while count < WIDTH:
            chosen = -1
            highest = -1.0
            for i in range(count):
                size = parts[i, 1] - parts[i, 0]
                if size > WIDTH:
                    cost = _cost(load(part_boxes, i), size) if count > 1 else 0.0
                    if chosen < 0 or cost > highest:
                        chosen = i
                        highest = cost
            if chosen < 0:
                break
            middle, left, right = _split(records, parts[chosen, 0], parts[chosen, 1], scratch)
            for i in range(count, chosen, -1):
                parts[i, 0], parts[i, 1] = parts[i - 1, 0], parts[i - 1, 1]
                store(part_boxes, i, load(part_boxes, i - 1))
            parts[chosen, 1] = parts[chosen + 1, 0] = middle
            store(part_boxes, chosen, left)
            store(part_boxes, chosen + 1, right)
            count += 1

        for i in range(WIDTH - 1, -1, -1):
            for axis in range(3):
                boxes[node, axis, i] = part_boxes[i, axis] if i < count else np.inf
                boxes[node, 3 + axis, i] = -part_boxes[i, _UPPER + axis] if i < count else -np.inf
            if i < count:
                pending[top, 0] = parts[i, 0]
                pending[top, 1] = parts[i, 1]
                pending[top, 2] = depth + 1
                pending[top, 3] = node
                pending[top, 4] = i
                top += 1
    return nodes, leaves, deepest


@inline
def push_children(tree: Tree, node: int, keys: Lanes, mask: int, stack: tuple[np.ndarray, np.ndarray], top: int) -> int:
    """Stack the children in `mask` with their keys, the one with the least key on top. Return the new top."""
    stacked_nodes, stacked_keys = stack
    if not mask:
        return top
    i = first_lane(mask)
    near = tree.children[np.uint64(node), np.uint64(i)]
    near_key = lane(keys, i)
    mask &= mask - 1
    while mask:
        i = first_lane(mask)
        mask &= mask - 1
        child = tree.children[np.uint64(node), np.uint64(i)]
        key = lane(keys, i)
        if key < near_key:
            child, key, near, near_key = near, near_key, child, key
        stacked_nodes[np.uint64(top)] = child
        stacked_keys[np.uint64(top)] = key
        top += 1
    stacked_nodes[np.uint64(top)] = near
    stacked_keys[np.uint64(top)] = near_key
    return top + 1


@inline
def pop_node(stack: tuple[np.ndarray, np.ndarray], top: int, bound: float) -> tuple[int, int]:
    """The topmost node whose key is below `bound`, and the new top, which is -1 if there is no such node."""
    stacked_nodes, stacked_keys = stack
    top -= 1
    while top >= 0 and stacked_keys[np.uint64(top)] >= bound:
        top -= 1
    return stacked_nodes[np.uint64(max(top, 0))], top
