"""What `ViewScorer` is given."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_coral.nbv.scenes.cameras.pinhole import normalize
from lightning_coral.nbv.scenes.observation import Observation
from lightning_coral.nbv.scorer.occupancy import RESOLUTION, OccupancyGrid, grid_of
from lightning_coral.nbv.scorer.sight import patch_features
from lightning_coral.nbv.scorer.surface_priors import SurfacePriors

N_VIEW_FEATURES = 79


class Features(NamedTuple):
    """One row for each of C candidates, which does not depend on the other candidates."""

    views: Tensor  # [C, N_VIEW_FEATURES]
    patches: Tensor  # [C, N_PATCHES, N_PATCH_FEATURES], in half precision to spare memory


def view_features(observation: Observation) -> Features:
    """The features of an observation's candidates."""
    grid = grid_of(observation)
    sensor = observation.sensor
    priors = grid.derived(SurfacePriors)
    poses = grid.to_grid(observation.candidates)
    seen = priors.render(poses, sensor).reshape(len(poses), -1)
    patches, summary = patch_features(grid, poses, sensor)
    state = np.tile([*priors.summary, *summary, np.log(len(observation.captures))], (len(poses), 1))
    views = np.column_stack([*describe_placement(grid, poses).values(), np.log(seen + 1e-3), np.sqrt(seen), state])
    return Features(torch.from_numpy(views).float(), torch.from_numpy(patches).half())


def describe_placement(grid: OccupancyGrid, poses: np.ndarray) -> dict[str, np.ndarray]:
    """Where candidates stand and look, beside the earlier cameras and as seen from the volume's centre."""
    eyes, earlier, cloud = (
        (points - grid.shape / 2) / (RESOLUTION / 2)
        for points in (poses[:, :3, 3], grid.poses[:, :3, 3], grid.points.mean(0))
    )
    side = normalize(eyes) @ normalize(earlier).T
    heading = poses[:, :3, 2] @ grid.poses[:, :3, 2].T
    return {
        "nearest camera": np.linalg.norm(eyes[:, None] - earlier, axis=-1).min(1),
        "nearest side": side.max(1),
        "mean side": side.mean(1),
        "farthest side": side.min(1),
        "cloud's side": normalize(eyes) @ cloud,
        "nearest heading": heading.max(1),
        "mean heading": heading.mean(1),
        "aim": (normalize(eyes) * poses[:, :3, 2]).sum(1),
        "range": np.linalg.norm(eyes, axis=1),
    }
