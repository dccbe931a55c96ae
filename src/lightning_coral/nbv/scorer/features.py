"""The scorer's inputs and the classic planners' scores, from the captures, the working volume and candidate poses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_coral.nbv.scenes.cameras import Capture, normalize
from lightning_coral.nbv.scenes.sensor import Sensor
from lightning_coral.nbv.scorer.occupancy import RESOLUTION, OccupancyGrid
from lightning_coral.nbv.scorer.patches import Patches
from lightning_coral.nbv.scorer.surface_priors import SurfacePriors, visible_unknown_volume

N_VIEW_FEATURES = 79


class Features(NamedTuple):
    """One row for each of C candidates, which does not depend on the other candidates."""

    views: Tensor  # [C, N_VIEW_FEATURES]
    patches: Tensor  # [C, N_PATCHES, N_PATCH_FEATURES], in half precision to spare memory
    farthest: Tensor  # [C]: the distance to the nearest earlier camera
    coverage: Tensor  # [C]: the unknown volume in sight


def compute_features(
    captures: Sequence[Capture], volume: np.ndarray, candidates: np.ndarray, sensor: Sensor
) -> Features:
    """The features of the poses `candidates` `[C, 4, 4]` of `sensor`, given what `captures` show of `volume`."""
    grid = OccupancyGrid(captures, volume)
    priors, patches, poses = SurfacePriors(grid), Patches(grid), grid.to_grid(candidates)
    rendered, placement = priors.render(poses, sensor), describe_placement(grid, poses)
    seen = rendered.reshape(len(poses), -1)
    state = np.concatenate([priors.summary, patches.summary, [np.log(len(captures))]])
    views = np.column_stack([*placement.values(), np.log(seen + 1e-3), np.sqrt(seen), np.tile(state, (len(poses), 1))])
    return Features(
        torch.from_numpy(views).float(),
        torch.from_numpy(patches.seen_from(poses, sensor)).half(),
        torch.from_numpy(placement["nearest camera"]).float(),
        torch.from_numpy(visible_unknown_volume(rendered)).float(),
    )


def describe_placement(grid: OccupancyGrid, poses: np.ndarray) -> dict[str, np.ndarray]:
    """Where candidates stand and look, beside the earlier cameras and as seen from the volume's centre."""
    eyes, earlier, cloud = (
        (points - grid.shape / 2) / (RESOLUTION / 2)
        for points in (poses[:, :3, 3], grid.poses[:, :3, 3], grid.points.mean(0))
    )
    side, heading = normalize(eyes) @ normalize(earlier).T, poses[:, :3, 2] @ grid.poses[:, :3, 2].T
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
