"""The differentiable distance between a cloud and a mesh."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_coral.arrays import to_numpy, to_tensor
from lightning_coral.geometry.input_checks import as_cloud, as_mesh, result_type
from lightning_coral.geometry.surface import Surface
from lightning_coral.metrics import DistanceBreakdown


def point_mesh_distance(points: Tensor, vertices: Tensor, faces: Tensor) -> DistanceBreakdown:
    """Compute the exact, differentiable distance between one point cloud and one triangle mesh.

        accuracy = mean over points of the squared distance to the nearest triangle
        completeness = mean over triangles of the squared distance to the nearest point

    Their sum, `bidirectional`, is what PyTorch3D's `point_mesh_face_distance` defines. The work is done on the CPU in
    float64, and the search index is built on each call. To score many clouds against one mesh, use `RriOracle`.
    What a NumPy mask hides is left out: points, faces, and the faces of masked vertices.

    Args:
        points: The cloud, of shape `[N, 3]`, with at least one point.
        vertices: The mesh's vertex positions, of shape `[V, 3]`.
        faces: The mesh's triangles, as integer indices into `vertices`, of shape `[F, 3]`.

    Returns:
        A breakdown of scalars with the device and dtype of `points` (at least float32). They have first-order gradients
        for `points` and `vertices`.

    Raises:
        ValueError: If an input is empty or has the wrong shape, a coordinate is not finite, or an index is out of
            range.

    Example:
        >>> vertices, faces = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]]), torch.tensor([[0, 1, 2]])
        >>> distance = point_mesh_distance(torch.tensor([[0.0, 0, 1], [0, 0, 3]]), vertices, faces)
        >>> distance.accuracy, distance.completeness
        (tensor(5.), tensor(1.))
    """
    cloud = as_cloud(points, "points")
    positions, triples = as_mesh(vertices, faces)
    if not len(cloud):
        raise ValueError("`points` is empty or all masked, and a face has no distance to nothing. Pass at least one.")
    inputs = _as_tensor(points, cloud), _as_tensor(vertices, positions), torch.tensor(triples)
    return DistanceBreakdown(*_PointMeshDistance.apply(*inputs))


def _as_tensor(given: Any, checked: np.ndarray) -> Tensor:
    """A tensor itself, which may need a gradient, or else the checked coordinates in the dtype that was given."""
    return given if isinstance(given, Tensor) else to_tensor(checked.astype(to_numpy(given).dtype))


class _PointMeshDistance(torch.autograd.Function):
    """Each distance is a minimum, so its gradient is that of the winning pair of points, held fixed."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
        cloud, positions = (np.ascontiguousarray(to_numpy(x, np.float64)) for x in (points, vertices))
        surface = Surface(positions, to_numpy(faces))
        to_mesh = surface.nearest_faces(cloud)
        to_cloud = surface.nearest_points(cloud)
        ctx.save_for_backward(points, vertices, faces)
        ctx.nearest_faces = to_mesh.indices
        ctx.nearest_points = to_cloud.indices
        device, dtype = result_type(points)
        accuracy, completeness = (torch.tensor(x.distances.mean(), dtype=dtype).to(device) for x in (to_mesh, to_cloud))
        return accuracy, completeness

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_accuracy: Tensor, grad_completeness: Tensor) -> tuple[Tensor, Tensor, None]:
        points, vertices, faces = ctx.saved_tensors
        cloud, positions = (to_numpy(x, np.float64) for x in (points, vertices))
        grad_points = np.zeros_like(cloud)
        grad_vertices = np.zeros_like(positions)
        triples = to_numpy(faces)
        for upstream, point_ids, corner_ids in (
            (grad_accuracy, np.arange(len(cloud)), triples[ctx.nearest_faces]),
            (grad_completeness, ctx.nearest_points, triples),
        ):
            corners = positions[corner_ids] - cloud[point_ids, None]
            weights = _nearest_to_origin(corners)
            gradient = np.einsum("nc,ncx->nx", weights, corners) * (2 * upstream.item() / len(corners))
            np.add.at(grad_points, point_ids, -gradient)
            np.add.at(grad_vertices, corner_ids, weights[..., None] * gradient[:, None])
        return torch.from_numpy(grad_points).to(points), torch.from_numpy(grad_vertices).to(vertices), None


def _nearest_to_origin(corners: np.ndarray) -> np.ndarray:
    """The barycentric weights `[N, 3]` of the point of each triangle `[N, 3, 3]` that is nearest to the origin.

    Each edge and the interior propose a point of the triangle, and the nearest wins. So the interior's formula, which
    breaks down on a sliver, needs no tolerance: there an edge is as near.
    """
    edges = np.roll(corners, -1, 1) - corners
    normal = np.cross(edges[:, 0], edges[:, 1])
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        along = np.nan_to_num(-np.vecdot(corners, edges) / np.vecdot(edges, edges)).clip(0, 1)[..., None]
        opposite_areas = np.roll(np.vecdot(np.cross(corners, edges), normal[:, None]), -1, 1).clip(min=0)
        interior = opposite_areas / opposite_areas.sum(1, keepdims=True)
    proposals = np.concatenate([interior[:, None], (1 - along) * np.eye(3) + along * np.roll(np.eye(3), -1, 0)], 1)
    offsets = proposals @ corners
    return proposals[np.arange(len(corners)), np.nanargmin(np.vecdot(offsets, offsets), 1)]
