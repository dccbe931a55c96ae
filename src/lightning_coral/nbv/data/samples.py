"""States as the tensors that a network trains on."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch.utils.data import Dataset, default_collate

from lightning_coral.geometry.threads import thread_map
from lightning_coral.nbv.data.cell_labels import cell_labels
from lightning_coral.nbv.data.states import States
from lightning_coral.nbv.scenes.observation import Observation
from lightning_coral.nbv.scorer.cell_inputs import cell_inputs
from lightning_coral.nbv.scorer.cells import Cells
from lightning_coral.nbv.scorer.inputs import INPUTS
from lightning_coral.nbv.scorer.occupancy import grid_of
from lightning_coral.nbv.scorer.raw_state import RawState, stack_padded


class Samples(Dataset):
    """Each state's labels, its `inputs`, and the scores of any `baselines`.

    Samples are kept for later epochs until they fill `memory` bytes, and the rest is computed anew.
    """

    def __init__(
        self, states: States, inputs: str, baselines: Mapping[str, Callable[[Observation], Any]], memory: float = 0
    ) -> None:
        self.states = states
        self._inputs = inputs
        self._baselines = baselines
        self._memory = memory
        self._cached: dict[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        missing = [index for index in indices if index not in self._cached]
        fresh = dict(zip(missing, thread_map(self._sample, missing), strict=True))
        for index, sample in fresh.items():
            apply_to_collection(sample, torch.Tensor, self._spend)
            if self._memory >= 0:
                self._cached[index] = sample
        return [fresh.get(index) or self._cached[index] for index in indices]

    def _spend(self, tensor: torch.Tensor) -> None:
        self._memory -= tensor.nbytes

    def _sample(self, index: int) -> dict[str, Any]:
        state = self.states[index]
        weighting = self.states.weighting
        result = state.labels.score(state.captured, state.candidates, weighting)
        seen = self.states.observe(state)
        sample = {
            "rri": result.rri.float(),
            "valid": torch.from_numpy(state.valid),
            "before": torch.stack([result.pm_acc_before, result.pm_comp_before], dim=-1).float(),
            "after": torch.stack([result.pm_acc_after, result.pm_comp_after], dim=-1).float(),
            "index": index,
            "scene": state.scene.digest,
            "phase": len(state.captured),
            "baselines": {name: torch.from_numpy(planner(seen)).float() for name, planner in self._baselines.items()},
        }
        if self._inputs != "cells":
            return sample | {"features": INPUTS[self._inputs](seen)}
        cells = Cells(grid_of(seen))
        return sample | cell_labels(cells, state, weighting) | {"features": cell_inputs(seen, cells)}


def collate(samples: list[dict[str, Any]]) -> dict[str, Any]:
    """A batch. Raw states differ in the number and size of their captures, and are padded."""
    features = [sample["features"] for sample in samples]
    if not isinstance(features[0], RawState):
        return default_collate(samples)
    padded = RawState(*(stack_padded(list(parts)) for parts in zip(*features, strict=True)))
    return default_collate([sample | {"features": 0} for sample in samples]) | {"features": padded}
