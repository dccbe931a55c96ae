"""A scene's oracle labels.

Completeness needs each triangle's distance to the nearest captured point, and that is the minimum over the captured
views of a distance that does not depend on the others. Accuracy is a sum over the views. So measuring each view once
gives the exact error of every state, and the RRI of every candidate from there, with no further search.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch

from lightning_coral import DistanceBreakdown, RriResult, compute_rri
from lightning_coral.geometry.sampling import SurfaceSamples, sample_surface
from lightning_coral.geometry.threads import thread_map
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.sensor import Sensor
from lightning_coral.nbv.scenes.observation import Observation, inside
from lightning_coral.nbv.scenes.scans import Scan, check_size

MIN_USABLE_VIEWS = 4
_MIN_POINTS = 8


@dataclass(eq=False)
class SceneLabels:
    """V views of a mesh with F faces, in the coordinates of its `Stage`. Surface samples may stand for the faces."""

    origin: np.ndarray  # [3] and
    scale: np.ndarray  # []: the mesh's coordinates are `origin + scale * ours`
    volume: np.ndarray  # [2, 3]
    intrinsics: np.ndarray  # [3, 3]
    poses: np.ndarray  # [V, 4, 4]
    valid: np.ndarray  # [V]: the robot can take this pose
    depths: np.ndarray  # [V, H, W]
    n_points: np.ndarray  # [V]
    point_distance_sums: np.ndarray  # [V]: squared, from the view's points to the mesh
    face_distances: np.ndarray  # [V, F]: squared, from each face to the view's nearest point
    areas: np.ndarray  # [F]
    positions: np.ndarray  # [F, 3]: the faces' centres
    max_depth: np.ndarray | None = None  # []: the sensor's range, if it has one

    @classmethod
    def measure(cls, scan: Scan, surface_samples: int | None = None, least_views: int = MIN_USABLE_VIEWS) -> Self:
        """Measure each view of a scan against the mesh's faces, or against that many points on it."""
        stage = scan.stage
        views = len(scan.poses)
        distances_to: Callable[[np.ndarray], np.ndarray]
        if surface_samples is None:
            positions = stage.vertices[stage.faces].mean(1)
            areas = stage.surface.areas
            check_size(views, len(areas), "faces", "Set data.surface_samples=100000, or take fewer views.")
            distances_to = stage.surface.face_distances
        else:
            check_size(views, surface_samples, "samples", "Lower data.surface_samples, or take fewer views.")
            positions = sample_surface(stage.vertices, stage.faces, surface_samples)
            areas = np.full(surface_samples, stage.surface.areas.sum() / surface_samples)
            distances_to = SurfaceSamples(positions).face_distances
        n_points = np.zeros(views, np.int64)
        sums = np.zeros(views)
        distances = np.full((views, len(areas)), np.inf, np.float32)

        def measure_view(view: int) -> None:
            points = Capture(scan.depths[view], scan.intrinsics, scan.poses[view]).points()
            points = inside(stage.volume, points) if scan.has_background else points
            n_points[view] = len(points)
            sums[view] = stage.surface.point_distances(points).sum()
            distances[view] = distances_to(points)

        thread_map(measure_view, np.flatnonzero(scan.valid).tolist())
        if (usable := (n_points >= _MIN_POINTS).sum()) < least_views:
            raise ValueError(
                f"Only {usable} of {views} poses are reachable and see it. Check data.rig.layout and the sensor's "
                "range, and look for stray triangles far from the rest. Your own poses and depths must be in the "
                "mesh's units (see data.rig.depth_scale), and poses go from camera to world."
            )
        if scan.fused_within is not None:
            kept = np.flatnonzero(distances.min(0) < scan.fused_within**2)
            distances = distances.take(kept, axis=1)
            areas = areas[kept]
            positions = positions[kept]
        frame = (stage.origin, np.array(stage.scale), stage.volume)
        cameras = (scan.intrinsics, scan.poses, scan.valid, scan.depths)
        faces = (distances, areas.astype(np.float32), positions.astype(np.float32))
        max_depth = None if scan.max_depth is None else np.array(scan.max_depth)
        return cls(*frame, *cameras, n_points, sums, *faces, max_depth)

    @property
    def starts(self) -> np.ndarray:
        """The views that a capture can begin with: those that see something."""
        return np.flatnonzero(self.n_points >= _MIN_POINTS)

    @property
    def sensor(self) -> Sensor:
        """The camera that took the views."""
        return Sensor(self.intrinsics, *self.depths.shape[1:])

    def remaining(self, captured: Sequence[int]) -> np.ndarray:
        """The valid views that have not been captured."""
        return np.setdiff1d(np.flatnonzero(self.valid), captured)

    def captures(self, views: Sequence[int]) -> list[Capture]:
        """The depth images of `views`, as a robot would have them."""
        return [Capture(self.depths[view], self.intrinsics, self.poses[view], self._range()) for view in views]

    def observe(
        self, captured: Sequence[int], candidates: np.ndarray, rng: np.random.Generator | None = None
    ) -> Observation:
        """What a robot would know after the views `captured`, in the mesh's own coordinates."""
        poses = self.poses.copy()
        poses[:, :3, 3] = self.origin + self.scale * poses[:, :3, 3]
        reach = self._range(float(self.scale))
        captures = [Capture(self.depths[view] * self.scale, self.intrinsics, poses[view], reach) for view in captured]
        return Observation(captures, poses[candidates], self.origin + self.scale * self.volume, rng=rng)

    def weights(self, weighting: str | None) -> np.ndarray:
        """How much each face counts in completeness, up to a factor."""
        return self.areas if weighting == "area" else np.ones_like(self.areas)

    def score(self, captured: Sequence[int], candidates: np.ndarray, weighting: str | None = None) -> RriResult:
        """What `RriOracle.score` gives for the candidate views, starting from the captured ones."""
        views = list(captured)
        nearest = self.face_distances[views].min(0)
        weights = self.weights(weighting)
        n_points = self.n_points[views].sum()
        distance_sum = self.point_distance_sums[views].sum()
        completeness = np.einsum("f,f->", nearest, weights, dtype=np.float64) / weights.sum(dtype=np.float64)
        # Summing the gains, not what remains, keeps small RRIs accurate and that of an empty view exactly 0.
        gains = np.array([((nearest - self.face_distances[c]).clip(min=0) * weights).sum() for c in candidates])
        before = (distance_sum / n_points, completeness)
        after = (
            (distance_sum + self.point_distance_sums[candidates]) / (n_points + self.n_points[candidates]),
            completeness - gains / weights.sum(dtype=np.float64),
        )
        return compute_rri(*(DistanceBreakdown(*map(torch.tensor, parts)) for parts in (before, after)))

    def _range(self, unit: float = 1.0) -> float | None:
        return None if self.max_depth is None else float(self.max_depth) * unit

    def to_tensors(self) -> dict[str, torch.Tensor]:
        """The fields as the label cache stores them."""
        return {name: torch.from_numpy(array) for name, array in vars(self).items() if array is not None}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Any]) -> Self:
        """The reverse of `to_tensors`, without a copy."""
        return cls(**{field.name: tensors[field.name].numpy() for field in fields(cls) if field.name in tensors})
