"""A trained scorer as a planner, for roll-outs and for a robot that has depth images and no mesh."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from lightning_coral.arrays import masked_rows, to_float64, to_numpy
from lightning_coral.checkpoints import existing_checkpoint
from lightning_coral.files import StrPath
from lightning_coral.nbv.data.settings import TRAINING_CAPTURES
from lightning_coral.nbv.planning.layout_checks import lacks_background, layout_mistake
from lightning_coral.nbv.planning.tempering import tempering
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.conventions import convention_mistake, refuse
from lightning_coral.nbv.scenes.observation import Observation, as_candidates, as_captures, as_volume
from lightning_coral.nbv.scenes.rig import check_layout
from lightning_coral.nbv.scenes.volumes import guess_volume, tightened, volume_in_sight
from lightning_coral.nbv.scorer import ViewNetwork
from lightning_coral.nbv.scorer.checkpoints import (
    read_checkpoint,
    restore_scorer,
    trained_captures,
    trained_layout,
)
from lightning_coral.nbv.scorer.inputs import INPUTS
from lightning_coral.nbv.scorer.occupancy import MappedObservation, grid_of

PRETRAINED = Path(__file__).parents[1] / "pretrained"


@dataclass(frozen=True, eq=False)
class RankedView:
    """One candidate in the result of `ViewPlanner.rank`.

    Args:
        index: Its position among the candidates that were given.
        pose: Its camera-to-world matrix, `[4, 4]`.
        rri: The share of the reconstruction error that a view from there is expected to remove.
        interval: The lower and upper bounds that should hold the true RRI with the confidence asked for.
            They are NaN where the planner cannot give any that hold.
    """

    index: int
    pose: np.ndarray
    rri: float
    interval: tuple[float, float]


class _State(NamedTuple):
    """An observation, as the scorer reads it."""

    inputs: Any  # a batch of one
    factors: np.ndarray  # [C]: of the candidates' RRIs
    is_familiar: bool  # whether it is so like the training states that intervals hold


class ViewPlanner:
    """Ranks candidate poses by the share of the reconstruction error that a view from there should remove.

    Make one with `ViewPlanner.pretrained(layout)`, with `ViewPlanner.load(checkpoint)`, or from a scorer in memory. It
    is also a planner for `roll_out`: called with an `Observation`, it returns a score for each candidate. That is
    the expected RRI, unless the scorer looks one view further ahead, as the pretrained one for objects does.

    Args:
        scorer: A trained `ViewScorer`, `CellScorer` or other `ViewNetwork`. It is put in evaluation mode.
        layout: What it was trained on, "object" or "room". That decides how a missing `volume` is guessed.
        max_captures: The most captures that it saw in training, if not the default 7. With over three times as many,
            there is no interval.
        temper: Whether to lower the RRIs of views that look where the sensor has measured nothing before, and of those
            that are like a capture after the first `max_captures`. The pretrained planners do. Once the images
            have holes, as a real sensor's do, there is then no interval.
    """

    def __init__(
        self, scorer: ViewNetwork, layout: str = "object", *, max_captures: int | None = None, temper: bool = False
    ) -> None:
        self.scorer = scorer.eval()
        self.layout = layout
        self.temper = temper
        self.max_captures = max_captures or max(TRAINING_CAPTURES)

    @classmethod
    def load(cls, checkpoint: StrPath, *, device: torch.device | str = "cpu", temper: bool = False) -> Self:
        """The planner in a checkpoint that `coral-train` wrote. If the network is your own, import its class first.

        Args:
            checkpoint: The path of the `.ckpt` file.
            device: Where the network runs. Its features are always computed on the CPU.
            temper: As for `ViewPlanner`. It is recommended for long scans and for real sensors.
        """
        stored = read_checkpoint(existing_checkpoint(checkpoint))
        scorer = restore_scorer(stored).to(device)
        return cls(scorer, trained_layout(stored), max_captures=trained_captures(stored), temper=temper)

    @classmethod
    def pretrained(cls, layout: str, *, device: torch.device | str = "cpu") -> Self:
        """A planner that comes with the package. It was trained on generated scenes alone.

        Args:
            layout: "object" for cameras all round that look in, or "room" for cameras inside that look around.
            device: Where the network runs.
        """
        return cls.load(PRETRAINED / f"{check_layout(layout)}.ckpt", device=device, temper=True)

    @torch.no_grad()
    def __call__(self, observation: Observation) -> np.ndarray:
        return self._plan(self._state(observation))

    @torch.no_grad()
    def rank(
        self,
        captures: Sequence[Capture],
        candidates: Any,
        *,
        volume: Any = None,
        confidence: float = 0.8,
        look_ahead: bool = False,
        check: bool = True,
    ) -> list[RankedView]:
        """Rank candidate views of the camera that took the last capture, the best first.

        Args:
            captures: The views so far, at least one: each a `Capture` or a `(depth, intrinsics, pose)` tuple.
            candidates: Camera-to-world poses `[C, 4, 4]`, in OpenCV's convention, that the robot can reach.
                Those that a NumPy mask hides are left out.
            volume: The lower and upper corners `[2, 3]` of a box around what is to be scanned. Points outside it are
                ignored. Without it, it is guessed from all captured points, of which an object's must
                then hold no background.
            confidence: The probability that each interval is meant to hold. A scorer trained with MSE gives NaN bounds.
            look_ahead: Order the views as a roll-out would choose them, which is better if more views will follow. A
                `CellScorer` with `look_ahead` then prefers a view that another candidate complements.
            check: Whether to refuse input that seems to have other units, another convention or another layout.

        Returns:
            A `RankedView` for each candidate, by descending expected RRI unless `look_ahead` is set.
        """
        captures = as_captures(captures)
        if not 0 < confidence < 1:
            raise ValueError(f"`confidence` must lie between 0 and 1, got {confidence!r}.")
        if not len(candidates):
            return []
        indices = np.flatnonzero(~masked_rows(given := to_numpy(candidates))).tolist()
        if not indices:
            return []
        poses = as_candidates(given[indices])
        observation = self._observe(captures, poses, None if volume is None else as_volume(volume), check)
        state = self._state(observation)
        rri, lower, upper = self._predict(state, confidence).T.tolist()
        views = [RankedView(indices[i], pose, rri[i], (lower[i], upper[i])) for i, pose in enumerate(poses)]
        scores = self._plan(state).tolist() if look_ahead else list(rri)
        for i in np.flatnonzero(_already_captured(observation)).tolist():  # training offers no view twice
            views[i] = RankedView(indices[i], poses[i], 0.0, (0.0, 0.0))
            scores[i] = 0.0
        return [views[i] for i in np.argsort(np.negative(scores), kind="stable")]

    @torch.no_grad()
    def predict(self, observation: Observation, confidence: float = 0.8) -> np.ndarray:
        """Each candidate's expected RRI and the two ends of its interval, `[C, 3]`.

        Args:
            observation: The captures, the candidates and the volume.
            confidence: The probability that each interval is meant to hold.
        """
        return self._predict(self._state(observation), confidence)

    def _observe(
        self, captures: list[Capture], poses: np.ndarray, volume: np.ndarray | None, check: bool
    ) -> Observation:
        """What `rank` was given, with a volume that fits it."""
        if check:
            refuse(convention_mistake(captures, volume=volume, candidates=poses))
        if volume is None:
            guess = guess_volume if self.scorer.inputs == "features" else volume_in_sight
            volume = guess(captures, poses, self.layout)
        else:
            volume = tightened(volume, captures, poses, self.layout)

        observation = Observation(captures, poses, volume)
        if check:
            refuse(layout_mistake(observation, self.layout))
        if check and self.layout == "object" and lacks_background(observation):
            message = "Most depths are 0 or NaN, which leaves their space unknown. Where it is empty, write inf."
            warnings.warn(message, stacklevel=4)
        return observation

    def _plan(self, state: _State) -> np.ndarray:
        return to_float64(self.scorer.plan(state.inputs)[0]) * state.factors

    def _predict(self, state: _State, confidence: float) -> np.ndarray:
        outputs = self.scorer(state.inputs)[0]
        columns = np.full((3, len(outputs)), math.nan)
        columns[0] = to_float64(self.scorer.expected_rri(outputs))
        if self.scorer.loss is not None and state.is_familiar:
            prediction = self.scorer.loss.decode(outputs)
            if self.scorer.loss.calibration is None:
                prediction = prediction.uncalibrated()
            columns[1:] = to_float64(prediction.interval(confidence)).clip(max=1)
        return (columns * state.factors).T

    def _state(self, observation: Observation) -> _State:
        factors = np.ones(len(observation.candidates))
        is_familiar = len(observation.captures) <= 3 * self.max_captures
        if self.temper:
            observation = MappedObservation(observation, grid_of(observation))
            factors = tempering(observation, self.layout, self.max_captures)
            is_familiar &= not observation.grid.blind_spots.misses.any()

        inputs = INPUTS[self.scorer.inputs](observation)
        batch = type(inputs)(*(part[None].to(self.scorer.device) for part in inputs))
        return _State(batch, factors, is_familiar)


def _already_captured(observation: Observation) -> np.ndarray:
    """Which candidates have been captured, to within 1% of the volume and about a degree."""
    gaps = np.abs(observation.candidates[:, None] - np.array([capture.pose for capture in observation.captures]))
    return (gaps[..., :3, :] < [0.02, 0.02, 0.02, 0.01 * np.ptp(observation.volume, axis=0).max()]).all((2, 3)).any(1)
