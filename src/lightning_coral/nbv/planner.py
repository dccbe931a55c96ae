"""The trained scorer as a planner for a robot that has depth images and no mesh."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from lightning_coral.files import StrPath
from lightning_coral.nbv.cameras import Capture, Sensor, as_array, as_poses
from lightning_coral.nbv.checkpoints import existing_checkpoint, read_checkpoint
from lightning_coral.nbv.doubts import doubts
from lightning_coral.nbv.features import Features, describe
from lightning_coral.nbv.scorer import ViewScorer


@dataclass(frozen=True, eq=False)
class RankedView:
    """Candidate number `index`, with its pose, its expected RRI and an interval for the true one."""

    index: int
    pose: np.ndarray
    rri: float
    interval: tuple[float, float]


class ViewPlanner:
    """Ranks candidate poses by the share of the reconstruction error that a view from there should remove."""

    def __init__(self, scorer: ViewScorer, layout: str = "object") -> None:
        self.scorer, self.layout = scorer.eval(), layout

    @classmethod
    def load(cls, checkpoint: StrPath, *, device: torch.device | str = "cpu") -> Self:
        """Load a checkpoint that `coral-train` wrote."""
        path = existing_checkpoint(checkpoint)
        rig = read_checkpoint(path).get("datamodule_hyper_parameters", {}).get("rig", {})
        scorer = ViewScorer.load_from_checkpoint(path, map_location=device, weights_only=True)
        return cls(scorer, rig.get("layout", "object"))

    @torch.no_grad()
    def rank(
        self, captures: Sequence[Capture], candidates: Any, *, volume: Any = None, confidence: float = 0.8
    ) -> list[RankedView]:
        """Rank candidate views of the camera that took the last capture, the best first.

        Args:
            captures: The views so far, at least one: each a `Capture` or a `(depth, intrinsics, pose)` tuple.
            candidates: Camera-to-world poses `[C, 4, 4]`, in OpenCV's convention, that the robot can reach.
            volume: The lower and upper corners `[2, 3]` of a box around what is to be scanned. Points outside it are
                ignored. Without it, it is guessed from all captured points, which must then hold no background.
            confidence: The probability that each interval is meant to hold. A scorer trained with MSE gives NaN bounds.
        """
        if isinstance(captures, Capture) or not len(captures) or not isinstance(captures[0], Capture | tuple | list):
            raise ValueError("`captures` must be a list of at least one Capture: [Capture(depth, intrinsics, pose)].")
        if not 0 < confidence < 1:
            raise ValueError(f"`confidence` must lie between 0 and 1, got {confidence!r}.")
        if not len(candidates):
            return []
        captures = [capture if isinstance(capture, Capture) else Capture(*capture) for capture in captures]
        poses = as_poses(candidates, "candidates")
        if poses.ndim != 3:
            raise ValueError(f"`candidates` must have the shape [C, 4, 4], got {list(poses.shape)}.")
        volume = self._guess_volume(captures, poses) if volume is None else _as_volume(volume)
        features = describe(captures, volume, poses, Sensor(captures[-1].intrinsics, *captures[-1].depth.shape))
        for doubt in doubts(captures, features, self.layout):
            warnings.warn(doubt, stacklevel=3)
        outputs = self.scorer(Features(*(part.to(self.scorer.device) for part in features)))
        rri = self.scorer.expected_rri(outputs).tolist()
        lower = upper = [math.nan] * len(poses)
        if self.scorer.loss is not None:
            levels = torch.tensor([1 - confidence, 1 + confidence]) / 2
            lower, upper = self.scorer.loss.decode(outputs).quantile(levels).clamp(max=1).tolist()
        views = [RankedView(i, pose, rri[i], (lower[i], upper[i])) for i, pose in enumerate(poses)]
        for i in np.flatnonzero(_repeats(poses, captures, volume)).tolist():  # training offers no view twice
            views[i] = RankedView(i, poses[i], 0.0, (0.0, 0.0))
        return sorted(views, key=lambda view: -view.rri)

    def _guess_volume(self, captures: Sequence[Capture], poses: np.ndarray) -> np.ndarray:
        """A room holds the cloud and the cameras. An object gets a loose cube, as in training."""
        points = np.concatenate([capture.points() for capture in captures])
        if len(points) < 2:
            raise ValueError("The captures hold no points: every depth is 0, NaN or inf. Aim a view at the scene.")
        if self.layout == "room":
            points = np.concatenate([points, poses[:, :3, 3]])
        centre, size = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0)
        half = size / 2 + 0.02 * size.max() if self.layout == "room" else 0.65 * size.max()
        return np.stack([centre - half, centre + half])


def _repeats(poses: np.ndarray, captures: Sequence[Capture], volume: np.ndarray) -> np.ndarray:
    """Which poses have been captured, to within 1% of the volume and about a degree."""
    gaps = np.abs(poses[:, None] - np.array([capture.pose for capture in captures]))[..., :3, :]
    return (gaps < [0.02, 0.02, 0.02, 0.01 * np.ptp(volume, axis=0).max()]).all((2, 3)).any(1)


def _as_volume(corners: Any) -> np.ndarray:
    volume = as_array(corners)
    if volume.shape != (2, 3) or not (np.isfinite(volume).all() and (volume[0] < volume[1]).all()):
        raise ValueError(f"`volume` must be a box's (lower, upper) corners in 3-D, got {volume.tolist()}.")
    return volume
