"""A small point-cloud network that scores views from raw states. From this folder:

coral-train model=network model._target_=point_scorer.PointScorer hydra.run.dir=run
coral-eval model._target_=point_scorer.PointScorer ckpt_path=run/checkpoints/last.ckpt hydra.run.dir=run/eval
"""

import torch
from torch import Tensor, nn

from lightning_coral.nbv import RawState, ViewNetwork


class PointScorer(ViewNetwork):
    """Moves the cloud and the earlier cameras into each candidate's coordinates, and pools a network over each."""

    def __init__(self, objective: str = "coral", num_classes: int = 15, width: int = 48, points: int = 96) -> None:
        super().__init__(objective, num_classes)
        self.save_hyperparameters()
        self.points = points
        self.point_net, self.camera_net, self.net = (mlp(inputs, width) for inputs in (4, 6, 3 * width))
        self.head = self.make_head(width)

    def forward(self, state: RawState) -> Tensor:
        rotations, eyes = state.candidates[..., :3, :3], state.candidates[..., None, :3, 3]  # [B, C, ...]
        cloud = (state.cloud[:, None, : self.points] - eyes) @ rotations  # [B, C, N, 3]
        in_image = (cloud[..., :2].abs().amax(-1, keepdim=True) < 0.5 * cloud[..., 2:]).to(cloud.dtype)
        points = self.point_net(torch.cat([cloud, in_image], -1))

        positions, headings = state.poses[:, None, :, :3, 3], state.poses[:, None, :, :3, 2]  # [B, 1, M, 3]
        cameras = self.camera_net(torch.cat([(positions - eyes) @ rotations, headings @ rotations], -1))
        cameras = cameras.masked_fill(~state.captured[:, None, :, None], -torch.inf)
        return self.head(self.net(torch.cat([points.mean(2), points.amax(2), cameras.amax(2)], -1)))


def mlp(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
