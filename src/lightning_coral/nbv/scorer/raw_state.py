"""An observation as tensors of fixed size, for a network that works out its own features."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_coral.nbv.scenes.observation import Observation

N_POINTS = 2048


class RawState(NamedTuple):
    """M captures and C candidates, in coordinates that centre the working volume and make it 2 long.

    In a batch every tensor has a leading axis B, and `depths`, `poses` and `captured` are padded with zeros.

    Args:
        depths: The depth images, `[M, H, W]`. They are finite: 0 stands wherever no point was measured.
        background: Which of those pixels saw empty space, `[M, H, W]`.
        poses: The captures' camera-to-world matrices, `[M, 4, 4]`.
        intrinsics: Their camera matrices, `[M, 3, 3]`.
        captured: True for the captures, and false for a batch's padding, `[M]`.
        cloud: 2,048 points drawn from the captured points in the volume, `[2048, 3]`.
        candidates: The candidates' camera-to-world matrices, `[C, 4, 4]`.
        volume: The working volume's lower and upper corners, `[2, 3]`.
    """

    depths: Tensor
    background: Tensor
    poses: Tensor
    intrinsics: Tensor
    captured: Tensor
    cloud: Tensor
    candidates: Tensor
    volume: Tensor


def raw_state(observation: Observation) -> RawState:
    """The raw state of an observation."""
    captures = observation.captures
    cloud = observation.points()
    origin = observation.volume.mean(0)
    scale = np.ptp(observation.volume, axis=0).max() / 2
    if not len(cloud):
        raise ValueError("No captured point lies in the working volume. Check that they have the same units.")
    drawn = np.resize(np.random.default_rng(0).permutation(len(cloud)), N_POINTS)

    def placed(poses: np.ndarray) -> Tensor:
        poses = poses.copy()
        poses[:, :3, 3] = (poses[:, :3, 3] - origin) / scale
        return torch.from_numpy(poses).float()

    depths = stack_padded([torch.from_numpy(capture.depth / scale).float() for capture in captures])
    return RawState(
        depths.nan_to_num(posinf=0),
        depths.isinf(),
        placed(np.array([capture.pose for capture in captures])),
        torch.from_numpy(np.array([capture.intrinsics for capture in captures])).float(),
        torch.ones(len(captures), dtype=torch.bool),
        torch.from_numpy((cloud[drawn] - origin) / scale).float(),
        placed(observation.candidates),
        torch.from_numpy((observation.volume - origin) / scale).float(),
    )


def stack_padded(tensors: list[Tensor]) -> Tensor:
    """Stack tensors, with zeros at the end of each axis on which they differ."""
    stacked = tensors[0].new_zeros(len(tensors), *map(max, zip(*(tensor.shape for tensor in tensors), strict=True)))
    for row, tensor in zip(stacked, tensors, strict=True):
        row[tuple(map(slice, tensor.shape))] = tensor
    return stacked
