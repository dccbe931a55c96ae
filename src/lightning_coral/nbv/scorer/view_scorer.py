"""The default view scorer, which trains in a minute."""

import torch
from torch import Tensor, nn

from lightning_coral.nbv.scorer.features import N_VIEW_FEATURES, Features
from lightning_coral.nbv.scorer.network import ViewNetwork
from lightning_coral.nbv.scorer.sight import N_PATCH_FEATURES


class ViewScorer(ViewNetwork):
    """A point network over the cloud's patches as a candidate sees them, and an MLP on that and the view's features.

    It trains on the batches of `SceneData`. To rank views with a trained one, use `ViewPlanner`.

    Args:
        objective: The head and loss that fit the RRI: "coral", "corn", "mixture", or "mse" for plain regression.
        num_classes: The number of classes that the ordinal objectives cut the RRI into.
        patch_width: The width of the network that reads each patch.
        width: The width of the MLP.
        ranking_weight: The weight of a second loss, the cross-entropy between the softmaxes of the expected and the
            true RRIs of a candidate set. It buys better picks with slightly worse estimates.
        lr: AdamW's peak learning rate. The rate rises for a tenth of the steps, and falls along a cosine.
        weight_decay: AdamW's weight decay.
    """

    inputs = "features"

    def __init__(
        self,
        objective: str = "coral",
        num_classes: int = 15,
        *,
        patch_width: int = 32,
        width: int = 96,
        ranking_weight: float = 0.3,
        lr: float = 4e-3,
        weight_decay: float = 0.05,
    ) -> None:
        super().__init__(objective, num_classes, ranking_weight=ranking_weight, lr=lr, weight_decay=weight_decay)
        self.save_hyperparameters()
        self.patch_net = nn.Sequential(
            nn.Linear(N_PATCH_FEATURES, patch_width), nn.ReLU(), nn.Linear(patch_width, patch_width), nn.ReLU()
        )
        inputs = N_VIEW_FEATURES + patch_width
        self.net = nn.Sequential(
            nn.BatchNorm1d(inputs), nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.head = self.make_head(width)

    def forward(self, features: Features) -> Tensor:
        """Score the candidates.

        Args:
            features: A batch's "features", with a row for each of the `[..., C]` candidates.

        Returns:
            Logits `[..., C, K-1]` or, for plain regression, values `[..., C, 1]`.
        """
        patches = features.patches.to(features.views.dtype)
        in_image = patches[..., None, :, 0] / patches.shape[-2]
        pooled = ((in_image @ self.patch_net(patches)).squeeze(-2) + 0.01).sqrt()
        inputs = torch.cat([features.views, pooled], dim=-1)
        return self.head(self.net(inputs.flatten(0, -2))).unflatten(0, inputs.shape[:-1])
