"""A scene's oracle labels.

Completeness needs each triangle's distance to the nearest captured point, and that is the minimum over the captured
views of a distance that does not depend on the others. Accuracy is a sum over the views. So measuring each view once
gives the exact error of every state, and the RRI of every candidate from there, with no further search.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch

from lightning_coral import DistanceBreakdown, RriResult, compute_rri
from lightning_coral.geometry.surface import Surface
from lightning_coral.geometry.threads import thread_map
from lightning_coral.nbv.scenes.cameras import Capture
from lightning_coral.nbv.scenes.poses import reachable, sample_poses
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.sensor import Sensor
from lightning_coral.nbv.scenes.volumes import object_volume, room_volume

MIN_USABLE_VIEWS = 4
_MIN_POINTS = 8


@dataclass(eq=False)
class SceneLabels:
    """V views of a mesh with F faces, in coordinates that centre the working volume and make it 2 long.

    That spares float32 the mesh's units and its distance from the origin, and RRI's epsilon any dependence on them.
    """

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

    @classmethod
    def measure(cls, vertices: np.ndarray, faces: np.ndarray, rig: Rig, seed: int) -> Self:
        """Draw the rig's views of a mesh, and measure each of them."""
        rng = np.random.default_rng(seed)
        used = vertices[np.unique(faces)]
        volume = room_volume(used) if rig.layout == "room" else object_volume(used, rng)
        origin, scale = volume.mean(0), np.ptp(volume, axis=0).max() / 2
        if not scale > 0:
            raise ValueError("All of its vertices are the same point.")
        surface, volume = Surface((vertices - origin) / scale, faces), (volume - origin) / scale
        poses = sample_poses(rig, volume, rng)
        valid, noises = reachable(rig, surface, poses, volume), rng.spawn(rig.views)
        depths = np.zeros((rig.views, rig.height, rig.width), np.float32)
        n_points, sums = np.zeros(rig.views, np.int64), np.zeros(rig.views)
        face_distances = np.full((rig.views, len(faces)), np.inf, np.float32)

        def measure_view(view: int) -> None:
            capture = rig.sensor.render(surface, poses[view], rig.noise, noises[view])
            points = capture.points()
            depths[view], n_points[view], sums[view] = capture.depth, len(points), surface.point_distances(points).sum()
            face_distances[view] = surface.face_distances(points)

        thread_map(measure_view, np.flatnonzero(valid).tolist())
        views = (poses, valid, depths, n_points, sums, face_distances)
        labels = cls(origin, np.array(scale), volume, rig.sensor.intrinsics, *views, surface.areas.astype(np.float32))
        if len(labels.starts) < MIN_USABLE_VIEWS:
            raise ValueError(
                f"Only {len(labels.starts)} of {rig.views} poses are reachable and see it. Check `layout` (now "
                f"{rig.layout!r}), and look for stray triangles far from the rest."
            )
        return labels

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
        return [Capture(self.depths[view], self.intrinsics, self.poses[view]) for view in views]

    def score(self, captured: Sequence[int], candidates: np.ndarray, weighting: str = "face") -> RriResult:
        """What `RriOracle.score` gives for the candidate views, starting from the captured ones."""
        views = list(captured)
        nearest = self.face_distances[views].min(0)
        weights = self.areas if weighting == "area" else np.ones_like(self.areas)
        n_points, distance_sum = self.n_points[views].sum(), self.point_distance_sums[views].sum()
        completeness = np.einsum("f,f->", nearest, weights, dtype=np.float64) / weights.sum(dtype=np.float64)
        # Summing the gains, not what remains, keeps small RRIs accurate and that of an empty view exactly 0.
        gains = np.array([((nearest - self.face_distances[c]).clip(min=0) * weights).sum() for c in candidates])
        before = (distance_sum / n_points, completeness)
        after = (
            (distance_sum + self.point_distance_sums[candidates]) / (n_points + self.n_points[candidates]),
            completeness - gains / weights.sum(dtype=np.float64),
        )
        return compute_rri(*(DistanceBreakdown(*map(torch.tensor, parts)) for parts in (before, after)))

    def to_tensors(self) -> dict[str, torch.Tensor]:
        """The fields as the label cache stores them."""
        return {name: torch.from_numpy(array) for name, array in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Any]) -> Self:
        """The reverse of `to_tensors`, without a copy."""
        return cls(**{field.name: tensors[field.name].numpy() for field in fields(cls)})
