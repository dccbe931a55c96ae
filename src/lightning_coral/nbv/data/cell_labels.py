"""Where a state's error lies, and where each candidate removes it: labels for every cell, not only for every view."""

import numpy as np
import torch
from torch import Tensor

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.data.states import State
from lightning_coral.nbv.scorer.cells import N_CELLS, Cells


def cell_labels(cells: Cells, state: State, weighting: str | None) -> dict[str, Tensor]:
    """Each cell's error `[N]`, up to a factor, and the share of it that each candidate removes, `[C, N]`."""
    labels = state.labels
    places = cells.holding(cells.grid.to_voxels(labels.positions))
    weights = labels.weights(weighting)
    nearest = labels.face_distances[state.captured].min(0)
    errors = np.bincount(places, nearest * weights, N_CELLS + 1)[:N_CELLS]
    gains = np.zeros((len(state.candidates), N_CELLS + 1))
    _add_gains(labels.face_distances, state.candidates, nearest, weights, places, gains)
    removed = (gains[:, :N_CELLS] / errors.clip(min=1e-30)).clip(max=1)
    return {"cell_errors": torch.from_numpy(errors).float(), "cell_gains": torch.from_numpy(removed).half()}


@kernel
def _add_gains(
    distances: np.ndarray,
    candidates: np.ndarray,
    nearest: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
    gains: np.ndarray,
) -> None:
    for face in range(len(nearest)):
        for row, view in enumerate(candidates):
            gains[row, places[face]] += weights[face] * max(nearest[face] - distances[view, face], 0)
