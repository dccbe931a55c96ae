"""The RRI oracle: how much each candidate view would improve a cloud, measured against the true mesh."""

import math
import numbers
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from lightning_coral.arrays import to_float64, to_numpy
from lightning_coral.geometry.crop import Corners, Crop
from lightning_coral.geometry.input_checks import Array, as_cloud, as_mesh, result_type
from lightning_coral.geometry.kernels.voxels import fuse
from lightning_coral.geometry.sampling import SurfaceSamples, sample_surface
from lightning_coral.geometry.surface import Surface
from lightning_coral.geometry.threads import thread_map
from lightning_coral.metrics import DistanceBreakdown, RriConfig, RriResult, compute_rri

_SURFACE_SAMPLES = 100_000
_MAX_SURFACE_SAMPLES = 10_000_000


class RriOracle:
    """Computes the exact RRI of candidate views against one ground-truth mesh.

        rri = (D_before - D_after) / (D_before + epsilon)

    D is accuracy plus completeness: the mean squared distances from the cloud to the mesh, and from points spread
    evenly over the mesh to the cloud. "Before" is the cloud so far, and "after" is its union with one candidate. The
    mesh's search index is built once, and all work is done on the CPU in float64. An oracle can be pickled, and used in
    `DataLoader` workers.

    Args:
        vertices: The mesh's vertex positions, as a tensor or array of shape `[V, 3]`.
        faces: The mesh's triangles, as integer indices into `vertices`, of shape `[F, 3]`. A face that a NumPy mask
            hides, or whose vertex it hides, is left out.
        weighting: Measure completeness and recall from the triangles instead, so that they depend on how the mesh is
            cut. `"face"` counts each once, as PyTorch3D and ARIA-NBV do, and `"area"` weights each by its area.
        surface_samples: The number of points from which completeness and recall are measured: 100,000 by default, and
            at most 10 million. If it is given, `weighting` has no effect. With a crop, all the points lie inside it.
        voxel_size: The edge length of a voxel. If it is given, the clouds before and after are replaced by the mean of
            their points in each voxel.
        crop: The `(lower, upper)` corners of an axis-aligned box, which may be infinite. Only the points inside it, and
            the faces that reach into it, count.
        fscore_thresholds: T distances, not squared, at which to report the F-score after each candidate in the result's
            `fscore_tau`.
        config: The settings that give epsilon.

    Raises:
        ValueError: If the mesh or a setting is invalid, or no face reaches into the crop.

    Example:
        >>> vertices = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 2], [1, 0, 2], [0, 1, 2]])
        >>> oracle = RriOracle(vertices, torch.tensor([[0, 1, 2], [3, 4, 5]]))
        >>> oracle.score(vertices[:3], [vertices[3:], vertices[:1]]).rri.round(decimals=2)
        tensor([0.9200, 0.0000])
    """

    def __init__(
        self,
        vertices: Array,
        faces: Array,
        *,
        weighting: Literal["face", "area"] | None = None,
        surface_samples: int | None = None,
        voxel_size: float | None = None,
        crop: Corners | None = None,
        fscore_thresholds: Sequence[float] = (),
        config: RriConfig = RriConfig(),  # noqa: B008 (frozen)
    ) -> None:
        if weighting not in (None, "face", "area"):
            raise ValueError(f"`weighting` must be 'face' or 'area', or None for surface samples, got {weighting!r}.")
        if surface_samples is not None and not _is_sample_count(surface_samples):
            raise ValueError(
                f"`surface_samples` must be an integer from 1 to {_MAX_SURFACE_SAMPLES:,}, such as 100_000, or None, "
                f"got {surface_samples!r}."
            )
        if voxel_size is not None and not 0 < voxel_size < math.inf:
            raise ValueError(f"`voxel_size` must be a positive length or None, got {voxel_size!r}.")
        thresholds = to_float64(fscore_thresholds)
        if thresholds.ndim != 1 or not (thresholds > 0).all():
            raise ValueError(f"`fscore_thresholds` must be a sequence of positive lengths, got {fscore_thresholds!r}.")
        self._voxel_size = voxel_size
        self._squared_taus = thresholds**2
        self._config = config

        vertices, faces = as_mesh(vertices, faces)
        self._crop = None if crop is None else Crop(crop)
        if self._crop is None:
            self._surface = Surface(vertices, faces)
            areas = self._surface.areas
        else:
            faces, areas = self._crop.faces(vertices, faces)
            self._surface = Surface(vertices, faces)
        # Completeness and recall are measured from the targets, which are the faces or the samples.
        if weighting is not None and surface_samples is None:
            self._targets = self._surface
            self._weights = self._targets.pack(areas if weighting == "area" else 1.0)
        else:
            inside = (vertices, faces) if self._crop is None else self._crop.mesh(vertices, faces)
            self._targets = SurfaceSamples(sample_surface(*inside, int(surface_samples or _SURFACE_SAMPLES)))
            self._weights = self._targets.pack(1.0)
        self._total_weight = self._weights.sum()
        if not self._total_weight:
            raise ValueError("The faces to be scored have no area. Use `weighting='face'`, or check mesh and crop.")

    def score(
        self, points: Array, candidates: Array | Sequence[Array], lengths: Array | Sequence[int] | None = None
    ) -> RriResult:
        """Compute the RRI of adding each of C candidate views, on its own, to a cloud.

        All clouds are tensors on any device or NumPy arrays, in the mesh's frame and units. Points that a NumPy mask
        hides are left out.

        Args:
            points: The cloud captured so far, of shape `[N, 3]`.
            candidates: The points that each view would add, as a list of `[n, 3]` clouds or padded to `[C, P, 3]`. An
                empty candidate scores exactly 0, and a noisy one can score below 0.
            lengths: The number of leading rows that count in each candidate, of shape `[C]`. The padding after them is
                never read. With None, all rows count.

        Returns:
            The RRI and the errors behind it, each of shape `[C]`, and `fscore_tau` of shape `[C, T]` if there are
            thresholds. They have the device and dtype of `points` (at least float32; float64 for an array), and no
            gradient.

        Raises:
            ValueError: If a shape or length is wrong, a coordinate is not finite, or `points` is empty after cropping.
        """
        base = self._cropped_cloud(points, "points")
        if not len(base):
            where = "" if self._crop is None else " inside the crop"
            raise ValueError(f"`points` is empty{where}, so there is no error to improve on. Capture one view first.")
        views = _unpad(candidates, lengths)

        fused = base if self._voxel_size is None else fuse(base, self._voxel_size)
        point_totals = self._point_totals(fused)
        to_cloud = self._target_distances(fused)
        before = self._scores(point_totals, to_cloud)

        def after(index: int) -> np.ndarray:
            view = self._cropped_cloud(views[index], f"candidates[{index}]")
            if not len(view):
                return before
            if self._voxel_size is None:
                lowered = self._targets.update_min_distances(to_cloud.copy(), view)
                return self._scores(point_totals + self._point_totals(view), lowered)
            union = fuse(np.concatenate([base, view]), self._voxel_size)
            return self._scores(self._point_totals(union), self._target_distances(union))

        scores = torch.from_numpy(np.stack([before, *thread_map(after, range(len(views)))]))
        breakdowns = DistanceBreakdown(scores[0, 0], scores[0, 1]), DistanceBreakdown(scores[1:, 0], scores[1:, 1])
        result = compute_rri(*breakdowns, config=self._config)
        if len(self._squared_taus):
            result.fscore_tau = scores[1:, 2:]
        device, dtype = result_type(points)
        return RriResult(**{name: x.to(dtype).to(device) for name, x in vars(result).items() if x is not None})

    def _cropped_cloud(self, points: Array, name: str) -> np.ndarray:
        points = as_cloud(points, name)
        return points if self._crop is None else self._crop.points(points)

    def _target_distances(self, points: np.ndarray) -> np.ndarray:
        """Each target's squared distance to the cloud, packed as the weights are."""
        return self._targets.update_min_distances(self._targets.pack(np.inf), points)

    def _point_totals(self, points: np.ndarray) -> np.ndarray:
        """What adds up over clouds: the points, their squared distances, and those within each threshold."""
        to_mesh = self._surface.point_distances(points)
        return np.array([len(to_mesh), to_mesh.sum(), *((to_mesh < tau).sum() for tau in self._squared_taus)])

    def _scores(self, point_totals: np.ndarray, to_cloud: np.ndarray) -> np.ndarray:
        """Accuracy, completeness, and the F-score at each threshold."""
        accuracy = point_totals[1] / point_totals[0]
        precision = point_totals[2:] / point_totals[0]
        recall = np.array([self._weights[to_cloud < tau].sum() / self._total_weight for tau in self._squared_taus])
        fscores = 2 * precision * recall / np.where(precision > 0, precision + recall, 1)
        completeness = np.einsum("lw,lw", to_cloud, self._weights) / self._total_weight  # `@` would start BLAS threads.
        return np.array([accuracy, completeness, *fscores])


def _is_sample_count(value: object) -> bool:
    return (
        isinstance(value, numbers.Integral) and not isinstance(value, bool) and 0 < int(value) <= _MAX_SURFACE_SAMPLES
    )


def _unpad(candidates: Array | Sequence[Array], lengths: Array | Sequence[int] | None) -> list[Array]:
    if isinstance(candidates, torch.Tensor | np.ndarray) and candidates.ndim != 3:
        raise ValueError(
            f"`candidates` must be a list of clouds or a padded [C, P, 3], but has shape {list(candidates.shape)}. "
            "Put a single cloud in a list."
        )
    views = list(candidates)
    if lengths is None:
        return views
    counts = np.ma.filled(to_numpy(lengths), 0)
    if counts.shape != (len(views),) or (views and not np.issubdtype(counts.dtype, np.integer)):
        raise ValueError(f"`lengths` must be {len(views)} integers, one per candidate, got {lengths!r}.")
    for index, (view, count) in enumerate(zip(views, counts, strict=True)):
        if not 0 <= count <= len(view):
            raise ValueError(f"`lengths[{index}]` is {count}, but must be from 0 to the {len(view)} rows it counts.")
    return [view[:count] for view, count in zip(views, counts.tolist(), strict=True)]
