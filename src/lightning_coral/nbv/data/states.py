"""States: a few captured views of a scene, and a labelled set of candidates for the next one."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import length_hint
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.scenes.observation import Observation, inside
from lightning_coral.nbv.scenes.volumes import volume_in_sight

_labels = lru_cache(maxsize=2048)(Scene.labels)


class State(NamedTuple):
    """Views of a labelled scene by their numbers, and what a planner is told of them, in the labels' coordinates."""

    scene: Scene
    labels: SceneLabels
    captured: list[int]
    candidates: np.ndarray  # [C]
    valid: np.ndarray  # [C]: false for poses that cannot be reached, and for repeats that fill up a small scene's set
    rng: np.random.Generator


class States:
    """`count` states of each scene. A state depends on its scene, its number and the seed alone.

    Test states hold random views, as many as each entry of `captures` in turn. Training draws from `captures`, and
    adds well-planned views, which are what a planner meets. With `vary_volume`, which is a layout's name, it also
    gives some states a loose or a guessed working volume. The first `scan_length` views of each scene are those of a
    scanner, and half of the states follow it.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        count: int,
        *,
        captures: Sequence[int],
        candidates: int,
        training: bool,
        weighting: str | None,
        seed: int,
        vary_volume: str | None = None,
        scan_length: int = 0,
    ) -> None:
        self._states = [(scene, n) for scene in scenes for n in range(count)]
        self.training = training
        self.weighting = weighting
        self._captures = captures
        self._candidates = candidates
        self._seed = seed
        self._vary_volume = vary_volume
        self._scan_length = scan_length

    def __len__(self) -> int:
        return len(self._states)

    def __getitem__(self, index: int) -> State:
        scene, number = self._states[index]
        labels = _labels(scene)
        rng = scene.rng(self._seed, number, self.training)
        size = rng.choice(self._captures) if self.training else self._captures[number % len(self._captures)]
        tries = rng.choice([1, 4, 24]) if self.training else 1
        captured = [int(rng.choice(labels.starts))]
        is_whole_scan = labels.valid[: self._scan_length].all()
        if self._scan_length and rng.random() < 0.5 and labels.starts[0] == 0 and is_whole_scan:
            captured = list(range(min(size, self._scan_length, len(labels.poses) - 1)))
        for _ in range(min(size, labels.valid.sum() - 1) - len(captured)):
            options = rng.permutation(labels.remaining(captured))[:tries]
            best = labels.score(captured, options, self.weighting).rri.argmax() if len(options) > 1 else 0
            captured.append(int(options[best]))
        others = rng.permutation(np.setdiff1d(np.arange(len(labels.poses)), captured))
        candidates = np.resize(others, self._candidates)
        valid = labels.valid[candidates] & (np.arange(self._candidates) < len(others))
        return State(scene, labels, captured, candidates, valid, rng)

    def observe(self, state: State) -> Observation:
        """What a network is told of a state."""
        labels = state.labels
        rng = state.rng
        seen = Observation(labels.captures(state.captured), labels.poses[state.candidates], labels.volume, rng=rng)
        if self._vary_volume and (kind := rng.random()) < 0.35:
            if kind < 0.2:
                volume = volume_in_sight(seen.captures, labels.poses[labels.valid], self._vary_volume)
            else:
                volume = labels.volume + np.array([[-1], [1]]) * rng.uniform(-0.1, 0.6, (2, 3)) * labels.volume[1]
            if len(inside(volume, seen.captures[0].points())):
                seen.volume = volume
        return seen


class StateTargets(Iterator[Tensor]):
    """The RRIs of each state's valid candidates. Unlike a generator, it can tell a progress bar how many are left."""

    def __init__(self, states: States) -> None:
        self._states = states
        self._indices = iter(range(len(states)))

    def __next__(self) -> Tensor:
        state = self._states[next(self._indices)]
        return state.labels.score(state.captured, state.candidates[state.valid], self._states.weighting).rri.float()

    def __length_hint__(self) -> int:
        return length_hint(self._indices)
