"""The scorer's samples: a few captured views of a scene, and a labelled set of candidates for the next one."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import length_hint
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from lightning_coral.geometry.threads import thread_map
from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.scorer.features import compute_features

MAX_CAPTURED = 7
_TRAINING_SIZES = (1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, MAX_CAPTURED)
_TEST_SIZES = (1, 2, 3, 4)
_labels = lru_cache(maxsize=128)(Scene.labels)


class States(Dataset):
    """`count` states of each scene. A state depends on its scene, its number and the seed alone.

    Test states hold one to four random views. Training adds longer captures and well-planned ones, which are what a
    planner meets. Samples are kept for later epochs until they fill `memory` bytes, and the rest is computed anew.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        count: int,
        *,
        candidates: int,
        training: bool,
        weighting: str,
        seed: int,
        memory: float = 0,
    ) -> None:
        self._states = [(scene, n) for scene in scenes for n in range(count)]
        self._candidates, self._training, self._weighting, self._seed = candidates, training, weighting, seed
        self._cached: dict[int, dict[str, Any]] = {}
        self._memory = memory

    def __len__(self) -> int:
        return len(self._states)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        missing = [index for index in indices if index not in self._cached]
        fresh = dict(zip(missing, thread_map(self._sample, missing), strict=True))
        for index, sample in fresh.items():
            self._memory -= sum(features.nbytes for features in sample["features"])
            if self._memory >= 0:
                self._cached[index] = sample
        return [fresh.get(index) or self._cached[index] for index in indices]

    def targets(self, index: int) -> Tensor:
        """The RRI of a state's valid candidates, without the cost of its features."""
        labels, captured, candidates = self._draw(index)
        return labels.score(captured, candidates[labels.valid[candidates]], self._weighting).rri.float()

    def _sample(self, index: int) -> dict[str, Any]:
        labels, captured, candidates = self._draw(index)
        result = labels.score(captured, candidates, self._weighting)
        return {
            "features": compute_features(
                labels.captures(captured), labels.volume, labels.poses[candidates], labels.sensor
            ),
            "rri": result.rri.float(),
            "valid": torch.from_numpy(labels.valid[candidates]),
            "before": torch.stack([result.pm_acc_before, result.pm_comp_before], dim=-1).float(),
            "after": torch.stack([result.pm_acc_after, result.pm_comp_after], dim=-1).float(),
            "scene": self._states[index][0].digest,
            "phase": len(captured),
        }

    def _draw(self, index: int) -> tuple[SceneLabels, list[int], np.ndarray]:
        """A state's scene, its captured views and its candidates."""
        scene, number = self._states[index]
        labels, rng = _labels(scene), scene.rng(self._seed, number, self._training)
        size = rng.choice(_TRAINING_SIZES) if self._training else _TEST_SIZES[number % len(_TEST_SIZES)]
        tries = rng.choice([1, 4, 24]) if self._training else 1
        captured = [int(rng.choice(labels.starts))]
        for _ in range(min(size, labels.valid.sum() - 1) - 1):
            options = rng.permutation(labels.remaining(captured))[:tries]
            best = labels.score(captured, options, self._weighting).rri.argmax() if len(options) > 1 else 0
            captured.append(int(options[best]))
        others = rng.permutation(np.setdiff1d(np.arange(len(labels.poses)), captured))
        return labels, captured, others[: min(self._candidates, len(labels.poses) - MAX_CAPTURED)]


class StateTargets(Iterator[Tensor]):
    """The targets of one state after another. Unlike a generator, it can tell a progress bar how many are left."""

    def __init__(self, states: States) -> None:
        self._states, self._indices = states, iter(range(len(states)))

    def __next__(self) -> Tensor:
        return self._states.targets(next(self._indices))

    def __length_hint__(self) -> int:
        return length_hint(self._indices)
