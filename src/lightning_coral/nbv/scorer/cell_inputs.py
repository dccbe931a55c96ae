"""What `CellScorer` is given."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_coral.nbv.scenes.observation import Observation
from lightning_coral.nbv.scorer.cells import N_CELLS, N_PRIORS, Cells
from lightning_coral.nbv.scorer.features import describe_placement
from lightning_coral.nbv.scorer.occupancy import FOCAL, grid_of
from lightning_coral.nbv.scorer.sight import cell_features
from lightning_coral.nbv.scorer.surface_priors import SurfacePriors

N_STATE_FEATURES = N_PRIORS + 12
N_CANDIDATE_FEATURES = 33


class CellInputs(NamedTuple):
    """A state's N cells, and rows for its C candidates that do not depend on each other."""

    state: Tensor  # [N_STATE_FEATURES]
    cells: Tensor  # [N, N_CELL_FEATURES]
    counts: Tensor  # [N]: how many of the volume's cells each stands for
    sight: Tensor  # [C, N, N_SIGHT_FEATURES], in half precision to spare memory
    views: Tensor  # [C, N_CANDIDATE_FEATURES]


def cell_inputs(observation: Observation, cells: Cells | None = None) -> CellInputs:
    """The inputs for an observation, whose cells may have been made already."""
    cells = cells or grid_of(observation).derived(Cells)
    grid = cells.grid
    sensor = observation.sensor
    poses = grid.to_grid(observation.candidates)
    depths = np.concatenate([capture.depth[::4, ::4].ravel() for capture in observation.captures])
    state = [
        *np.log(cells.totals + 1) / 4 - 2,
        *2 * np.sqrt(np.bincount(grid.occupancy.ravel(), minlength=4) / grid.occupancy.size),
        np.log(len(observation.captures)) - 1,
        np.log(grid.weights.sum()) / 2 - 4,
        np.log((grid.sightlines[::8] ** 2).sum(1).mean() + 1) - 7,  # sensor noise grows with it
        np.log(min(sensor.intrinsics[0, 0] / FOCAL, 2)),
        2 * np.log(sensor.width / sensor.intrinsics[0, 0]),
        2 * np.isinf(depths).mean(),
        2 * np.sqrt(1 - (depths > 0).mean()),
        grid.shape.min() / grid.shape.max(),
    ]
    rendered, seen = grid.derived(SurfacePriors).render_groups(poses, sensor, cells.of_voxels(), N_CELLS + 1)
    in_sight = np.log(rendered.reshape(len(poses), -1) + 1e-3) / 2 + 1
    views = np.column_stack([*describe_placement(grid, poses).values(), in_sight]).clip(-4, 4)
    sight = cell_features(cells, poses, sensor, seen[:, :N_CELLS])
    parts = (np.array(state), cells.features(), cells.counts, sight, views)
    inputs = CellInputs(*(torch.from_numpy(part).float() for part in parts))
    return inputs._replace(sight=inputs.sight.half())
