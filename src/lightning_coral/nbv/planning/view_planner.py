"""The trained scorer as a planner for a robot that has depth images and no mesh."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from lightning_coral.files import StrPath
from lightning_coral.nbv.planning.input_checks import convention_warnings
from lightning_coral.nbv.scenes.cameras import Capture, as_array, as_poses
from lightning_coral.nbv.scenes.sensor import Sensor
from lightning_coral.nbv.scenes.volumes import object_volume, room_volume
from lightning_coral.nbv.scorer.checkpoints import existing_checkpoint, read_checkpoint, restore_scorer, trained_layout
from lightning_coral.nbv.scorer.features import Features, compute_features
from lightning_coral.nbv.scorer.network import ViewScorer


@dataclass(frozen=True, eq=False)
class RankedView:
    """One candidate in the result of `ViewPlanner.rank`.

    Args:
        index: Its position among the candidates that were given.
        pose: Its camera-to-world matrix, `[4, 4]`.
        rri: The share of the reconstruction error that a view from there is expected to remove.
        interval: The lower and upper bounds that should hold the true RRI with the confidence asked for.
    """

    index: int
    pose: np.ndarray
    rri: float
    interval: tuple[float, float]


class ViewPlanner:
    """Ranks candidate poses by the share of the reconstruction error that a view from there should remove.

    Make one with `ViewPlanner.load(checkpoint)`, or from a scorer in memory.

    Args:
        scorer: A trained `ViewScorer`. It is put in evaluation mode.
        layout: What it was trained on, "object" or "room". That decides how a missing `volume` is guessed.
    """

    def __init__(self, scorer: ViewScorer, layout: str = "object") -> None:
        self.scorer, self.layout = scorer.eval(), layout

    @classmethod
    def load(cls, checkpoint: StrPath, *, device: torch.device | str = "cpu") -> Self:
        """The planner in a checkpoint that `coral-train` wrote.

        Args:
            checkpoint: The path of the `.ckpt` file.
            device: Where the network runs. Its features are always computed on the CPU.
        """
        stored = read_checkpoint(existing_checkpoint(checkpoint))
        return cls(restore_scorer(stored).to(device), trained_layout(stored))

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

        Returns:
            A `RankedView` for each candidate, by descending expected RRI.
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
        features = compute_features(captures, volume, poses, Sensor(captures[-1].intrinsics, *captures[-1].depth.shape))
        for message in convention_warnings(captures, features, self.layout):
            warnings.warn(message, stacklevel=3)
        outputs = self.scorer(Features(*(part.to(self.scorer.device) for part in features)))
        rri = self.scorer.expected_rri(outputs).tolist()
        lower = upper = [math.nan] * len(poses)
        if self.scorer.loss is not None:
            lower, upper = torch.stack(self.scorer.loss.decode(outputs).interval(confidence)).clamp(max=1).tolist()
        views = [RankedView(i, pose, rri[i], (lower[i], upper[i])) for i, pose in enumerate(poses)]
        for i in np.flatnonzero(_already_captured(poses, captures, volume)).tolist():  # training offers no view twice
            views[i] = RankedView(i, poses[i], 0.0, (0.0, 0.0))
        return sorted(views, key=lambda view: -view.rri)

    def _guess_volume(self, captures: Sequence[Capture], poses: np.ndarray) -> np.ndarray:
        """A room holds the cloud and the cameras. An object gets a loose cube, as in training."""
        points = np.concatenate([capture.points() for capture in captures])
        if len(points) < 2:
            raise ValueError("The captures hold no points: every depth is 0, NaN or inf. Aim a view at the scene.")
        return (
            room_volume(np.concatenate([points, poses[:, :3, 3]])) if self.layout == "room" else object_volume(points)
        )


def _already_captured(poses: np.ndarray, captures: Sequence[Capture], volume: np.ndarray) -> np.ndarray:
    """Which poses have been captured, to within 1% of the volume and about a degree."""
    gaps = np.abs(poses[:, None] - np.array([capture.pose for capture in captures]))[..., :3, :]
    return (gaps < [0.02, 0.02, 0.02, 0.01 * np.ptp(volume, axis=0).max()]).all((2, 3)).any(1)


def _as_volume(corners: Any) -> np.ndarray:
    volume = as_array(corners)
    if volume.shape != (2, 3) or not (np.isfinite(volume).all() and (volume[0] < volume[1]).all()):
        raise ValueError(f"`volume` must be a box's (lower, upper) corners in 3-D, got {volume.tolist()}.")
    return volume
