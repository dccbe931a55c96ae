"""The quality of a scan after each of its views, in the measures that papers report."""

from collections.abc import Sequence

import numpy as np

from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.scenes.observation import inside

HIGHER_IS_BETTER = {"error": False, "chamfer": False, "fscore": True, "coverage": True, "path": False, "rri": True}
HIGHER_IS_BETTER["gap"] = True  # of a closed loop
_DEFAULT_THRESHOLD = 0.02  # in the labels' coordinates, so 1% of the working volume's length


class ScanMeter:
    """Measures sequences of views of one scene. `threshold` and all results are in the mesh's units."""

    def __init__(self, surface: Surface, labels: SceneLabels, weighting: str | None, threshold: float | None) -> None:
        self._labels = labels
        self._surface = surface
        self._weights = labels.weights(weighting) / labels.weights(weighting).sum(dtype=np.float64)
        self._threshold = _DEFAULT_THRESHOLD if threshold is None else threshold / labels.scale
        self._totals: dict[int, list[float]] = {}

    def __call__(self, views: Sequence[int]) -> dict[str, np.ndarray]:
        """Each measure after each of `views`, `[len(views)]`."""
        labels = self._labels
        views = list(views)
        to_cloud = np.minimum.accumulate(labels.face_distances[views]).astype(np.float64)
        count, to_mesh, near = np.cumsum([self._point_totals(view) for view in views], axis=0).T
        precision = near / count
        recall = self._mean(to_cloud < self._threshold**2)
        error = labels.point_distance_sums[views].cumsum() / labels.n_points[views].cumsum() + self._mean(to_cloud)
        steps = np.linalg.norm(np.diff(labels.poses[views, :3, 3], axis=0), axis=1)
        return {
            "error": error / error[0],
            "chamfer": (to_mesh / count + self._mean(np.sqrt(to_cloud))) / 2 * labels.scale,
            "fscore": 2 * precision * recall / (precision + recall).clip(min=1e-30),
            "coverage": recall,
            "path": np.append(0, steps.cumsum()) * labels.scale,
            "rri": np.append(0, 1 - error[1:] / error[:-1]),
        }

    def _mean(self, per_face: np.ndarray) -> np.ndarray:
        return (per_face * self._weights).sum(1)

    def _point_totals(self, view: int) -> list[float]:
        """A view's number of points in the volume, their summed distance to the mesh, and how many lie near it."""
        if view not in self._totals:
            [capture] = self._labels.captures([view])
            distances = np.sqrt(self._surface.point_distances(inside(self._labels.volume, capture.points())))
            self._totals[view] = [len(distances), distances.sum(), (distances < self._threshold).sum()]
        return self._totals[view]
