"""Slow, plainly right twins of the geometry kernels. They share neither code nor formulas with them."""

import numpy as np


def _dot(a, b):
    return (a * b).sum(-1)


def _ratio(a, b):
    return a / np.where(b == 0, 1, b)


def pair_distances(points, vertices, faces):
    """`[N, F]` squared distances. Arrays of `Fraction` give them exactly."""
    a, b, c = (vertices[faces[:, i]][None] - points[:, None] for i in range(3))
    to_edges = []
    for start, end in ((a, b), (b, c), (c, a)):
        along = np.clip(_ratio(-_dot(start, end - start), _dot(end - start, end - start)), 0, 1)
        nearest = start + along[..., None] * (end - start)
        to_edges.append(_dot(nearest, nearest))
    normal = np.cross(b - a, c - a)
    inside = np.all([_dot(np.cross(start, end - start), normal) > 0 for start, end in ((a, b), (b, c), (c, a))], 0)
    return np.where(inside, _ratio(_dot(a, normal) ** 2, _dot(normal, normal)), np.min(to_edges, 0))


def areas(vertices, faces):
    a, b, c = vertices[faces].transpose(1, 0, 2)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2


def scores(points, vertices, faces, weights=None, thresholds=()):
    """Accuracy, completeness and the F-scores."""
    pairs = pair_distances(points, vertices, faces)
    to_mesh, to_cloud = pairs.min(1), pairs.min(0)
    fscores = []
    for tau in thresholds:
        precision, recall = np.mean(np.sqrt(to_mesh) < tau), np.average(np.sqrt(to_cloud) < tau, weights=weights)
        fscores.append(2 / (1 / precision + 1 / recall) if precision and recall else 0.0)
    return to_mesh.mean(), np.average(to_cloud, weights=weights), fscores


def fuse(points, size):
    voxels = {}
    for point in points:
        voxels.setdefault(tuple(np.floor(point / size)), []).append(point)
    return np.array([np.mean(members, 0) for members in voxels.values()])


def first_hits(origin, directions, vertices, faces):
    """Solve origin + t * direction = a + u * (b - a) + v * (c - a) for every ray and face."""
    a, b, c = vertices[faces].transpose(1, 0, 2)
    matrices = np.stack(np.broadcast_arrays(-directions[:, None], b - a, c - a), -1)
    t, u, v = np.moveaxis(np.linalg.solve(matrices, (origin - a)[None, :, :, None])[..., 0], -1, 0)
    return np.where((t > 0) & (u >= 0) & (v >= 0) & (u + v <= 1), t, np.inf).min(1)
