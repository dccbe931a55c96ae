"""A trained scorer as a planner, for roll-outs and for a robot that has depth images and no mesh."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from lightning_coral.checkpoints import existing_checkpoint
from lightning_coral.files import StrPath
from lightning_coral.nbv.data.states import TRAINING_CAPTURES
from lightning_coral.nbv.planning.input_checks import input_warnings
from lightning_coral.nbv.scenes.cameras import Capture
from lightning_coral.nbv.scenes.observation import Observation, as_candidates, as_captures
from lightning_coral.nbv.scenes.rig import check_layout
from lightning_coral.nbv.scenes.volumes import guess_volume, volume_in_sight
from lightning_coral.nbv.scorer import ViewNetwork
from lightning_coral.nbv.scorer.checkpoints import (
    read_checkpoint,
    restore_scorer,
    trained_captures,
    trained_layout,
)
from lightning_coral.nbv.scorer.inputs import INPUTS

PRETRAINED = Path(__file__).parents[1] / "pretrained"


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

    Make one with `ViewPlanner.pretrained(layout)`, with `ViewPlanner.load(checkpoint)`, or from a scorer in memory. It
    is also a planner for `roll_out`: called with an `Observation`, it returns a score for each candidate. That is
    the expected RRI, unless the scorer looks one view further ahead, as the pretrained one for objects does.

    Args:
        scorer: A trained `ViewScorer`, `CellScorer` or other `ViewNetwork`. It is put in evaluation mode.
        layout: What it was trained on, "object" or "room". That decides how a missing `volume` is guessed.
        max_captures: The most captures that it saw in training, if not the default 7. `rank` warns of far more.
    """

    def __init__(self, scorer: ViewNetwork, layout: str = "object", *, max_captures: int | None = None) -> None:
        self.scorer, self.layout = scorer.eval(), layout
        self.max_captures = max_captures or max(TRAINING_CAPTURES)

    @classmethod
    def load(cls, checkpoint: StrPath, *, device: torch.device | str = "cpu") -> Self:
        """The planner in a checkpoint that `coral-train` wrote. If the network is your own, import its class first.

        Args:
            checkpoint: The path of the `.ckpt` file.
            device: Where the network runs. Its features are always computed on the CPU.
        """
        stored = read_checkpoint(existing_checkpoint(checkpoint))
        return cls(restore_scorer(stored).to(device), trained_layout(stored), max_captures=trained_captures(stored))

    @classmethod
    def pretrained(cls, layout: str, *, device: torch.device | str = "cpu") -> Self:
        """A planner that comes with the package. It was trained on generated scenes alone.

        Args:
            layout: "object" for cameras all round that look in, or "room" for cameras inside that look around.
            device: Where the network runs.
        """
        return cls.load(PRETRAINED / f"{check_layout(layout)}.ckpt", device=device)

    @torch.no_grad()
    def __call__(self, observation: Observation) -> np.ndarray:
        return self.scorer.plan(self._inputs(observation))[0].double().numpy(force=True)

    @torch.no_grad()
    def rank(
        self,
        captures: Sequence[Capture],
        candidates: Any,
        *,
        volume: Any = None,
        confidence: float = 0.8,
        look_ahead: bool = False,
    ) -> list[RankedView]:
        """Rank candidate views of the camera that took the last capture, the best first.

        Args:
            captures: The views so far, at least one: each a `Capture` or a `(depth, intrinsics, pose)` tuple.
            candidates: Camera-to-world poses `[C, 4, 4]`, in OpenCV's convention, that the robot can reach.
            volume: The lower and upper corners `[2, 3]` of a box around what is to be scanned. Points outside it are
                ignored. Without it, it is guessed from all captured points, of which an object's must
                then hold no background.
            confidence: The probability that each interval is meant to hold. A scorer trained with MSE gives NaN bounds.
            look_ahead: Order the views as a roll-out would choose them, which is better if more views will follow. A
                `CellScorer` with `look_ahead` then prefers a view that another candidate complements.

        Returns:
            A `RankedView` for each candidate, by descending expected RRI unless `look_ahead` is set.
        """
        captures = as_captures(captures)
        if not 0 < confidence < 1:
            raise ValueError(f"`confidence` must lie between 0 and 1, got {confidence!r}.")
        if not len(candidates):
            return []
        poses = as_candidates(candidates)
        guess = guess_volume if self.scorer.inputs == "features" else volume_in_sight
        observation = Observation(captures, poses, guess(captures, poses, self.layout) if volume is None else volume)
        for message in input_warnings(observation, self.layout, self.max_captures, has_volume=volume is not None):
            warnings.warn(message, stacklevel=3)
        inputs = self._inputs(observation)
        outputs = self.scorer(inputs)[0]
        rri = self.scorer.expected_rri(outputs).tolist()
        lower = upper = [math.nan] * len(poses)
        if self.scorer.loss is not None:
            lower, upper = torch.stack(self.scorer.loss.decode(outputs).interval(confidence)).clamp(max=1).tolist()
        views = [RankedView(i, pose, rri[i], (lower[i], upper[i])) for i, pose in enumerate(poses)]
        scores = self.scorer.plan(inputs)[0].tolist() if look_ahead else list(rri)
        for i in np.flatnonzero(_already_captured(observation)).tolist():  # training offers no view twice
            views[i], scores[i] = RankedView(i, poses[i], 0.0, (0.0, 0.0)), 0.0
        return sorted(views, key=lambda view: -scores[view.index])

    def _inputs(self, observation: Observation) -> Any:
        """A batch of one state."""
        inputs = INPUTS[self.scorer.inputs](observation)
        return type(inputs)(*(part[None].to(self.scorer.device) for part in inputs))


def _already_captured(observation: Observation) -> np.ndarray:
    """Which candidates have been captured, to within 1% of the volume and about a degree."""
    gaps = np.abs(observation.candidates[:, None] - np.array([capture.pose for capture in observation.captures]))
    return (gaps[..., :3, :] < [0.02, 0.02, 0.02, 0.01 * np.ptp(observation.volume, axis=0).max()]).all((2, 3)).any(1)
