"""The view scorer that learns where the error lies, and how much of it each view removes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lightning_coral.nbv.scorer.cell_inputs import N_CANDIDATE_FEATURES, N_STATE_FEATURES, CellInputs
from lightning_coral.nbv.scorer.cells import N_CELL_FEATURES, N_PRIORS
from lightning_coral.nbv.scorer.network import ViewNetwork
from lightning_coral.nbv.scorer.sight import N_SIGHT_FEATURES


class CellScorer(ViewNetwork):
    """A scorer that cuts the working volume into cells, and follows the definition of RRI over them.

        rri = sum over cells of (the cell's share of the error) * (the share of that which the view removes)

    One network predicts each factor. The mesh gives both for every cell, so a state teaches far more than its RRIs
    alone would. An MLP turns the sum and its context into the RRI's distribution. The pretrained planners use it.

    Args:
        objective: The head and loss that fit the RRI: "coral", "corn", "mixture", or "mse" for plain regression.
        num_classes: The number of classes that the ordinal objectives cut the RRI into.
        width: The width of the network that reads each cell, and of the MLP.
        sight_width: The width of the network that reads each pair of a candidate and a cell.
        cell_weight: The weight of the cross-entropies of the two factors.
        look_ahead: Whether `plan` scores a view together with the best one to follow it. That pays for objects, whose
            errors it can place well, and not in rooms.
        ranking_weight: The weight of the loss on the order within a candidate set, as in `ViewNetwork`.
        lr: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
    """

    inputs = "cells"

    def __init__(
        self,
        objective: str = "coral",
        num_classes: int = 15,
        *,
        width: int = 64,
        sight_width: int = 32,
        cell_weight: float = 2.0,
        look_ahead: bool = False,
        ranking_weight: float = 0.3,
        lr: float = 4e-3,
        weight_decay: float = 0.05,
    ) -> None:
        super().__init__(objective, num_classes, ranking_weight=ranking_weight, lr=lr, weight_decay=weight_decay)
        self.save_hyperparameters()
        self.cell_weight = cell_weight
        self.look_ahead = look_ahead
        self.cell_net = _mlp(N_CELL_FEATURES + N_STATE_FEATURES, width)
        self.context_net = _mlp(2 * width, width)
        self.prior_weights = nn.Linear(width, N_PRIORS)
        self.from_cell = nn.Linear(width, sight_width)
        self.from_sight = nn.Linear(N_SIGHT_FEATURES, sight_width)
        self.sight_net = nn.Sequential(nn.ReLU(), nn.Linear(sight_width, sight_width), nn.ReLU())
        self.removed = nn.Linear(sight_width, 1)
        self.net = _mlp(3 + sight_width + N_CANDIDATE_FEATURES + width, width)
        self.head = self.make_head(width)

    def forward(self, features: CellInputs) -> Tensor:
        """Score the candidates.

        Args:
            features: A batch's "features", for B states with C candidates each.

        Returns:
            Logits `[B, C, K-1]` or, for plain regression, values `[B, C, 1]`.
        """
        return self._predict(features)[0]

    def plan(self, features: CellInputs) -> Tensor:
        """With `look_ahead`, score each candidate together with the best one to follow it, `[B, C]`.

        Two views that complement each other beat the best single view and what it leaves. The score is 1 less a
        geometric mean of the errors left after the first view and after both, in which the latter counts twice.

        Args:
            features: A batch's "features", for B states with C candidates each.
        """
        if not self.look_ahead:
            return super().plan(features)
        outputs, log_shares, removed = self._predict(features)
        kept = (-removed).sigmoid()
        after_one = (1 - self.expected_rri(outputs)).clamp(min=1e-3)
        pairs = (kept * log_shares.exp()[:, None]) @ kept.mT
        after_two = pairs.masked_fill(torch.eye(kept.shape[1], dtype=torch.bool, device=kept.device), 1).amin(-1)
        return 1 - (after_one * after_two**2) ** (1 / 3)

    def _predict(self, features: CellInputs) -> tuple[Tensor, Tensor, Tensor]:
        """The outputs, the log of each cell's share of the error `[B, N]`, and the logit of the share removed."""
        state, cells, counts, sight, views = features
        codes = self.cell_net(torch.cat([cells, state[:, None].expand(-1, cells.shape[1], -1)], -1))
        context = (counts > 0).to(codes.dtype)[:, None] @ codes / counts.shape[1]
        codes = codes + self.context_net(torch.cat([codes, context.expand_as(codes)], -1))
        log_errors = (5 * cells[..., :N_PRIORS] + 2 * self.prior_weights(codes)).logsumexp(-1)
        log_shares = (log_errors + counts.log()).log_softmax(-1).clamp(min=-50)
        shares = log_shares.exp()

        pairs = self.sight_net(self.from_sight(sight.to(codes.dtype)) + self.from_cell(codes)[:, None])
        removed = self.removed(pairs).squeeze(-1)
        rri = (removed.sigmoid() * shares[:, None]).sum(-1, keepdim=True)
        pooled = (shares[:, None, None] @ pairs).squeeze(-2)
        summary = shares[:, None] @ codes
        entropy = -(shares * log_shares).sum(-1)[:, None, None].expand_as(rri)
        parts = [4 * rri - 2, rri.logit(1e-4) / 2, entropy - 4, pooled, views, summary.expand(-1, rri.shape[1], -1)]
        return self.head(self.net(torch.cat(parts, -1))), log_shares, removed

    def _outputs_and_penalty(self, batch: dict[str, Any]) -> tuple[Tensor, Tensor]:
        outputs, log_shares, removed = self._predict(batch["features"])
        shares = nn.functional.normalize(batch["cell_errors"] * batch["features"].counts, p=1, dim=-1, eps=1e-30)
        weights = shares[:, None] * batch["valid"][..., None]
        misses = binary_cross_entropy_with_logits(removed, batch["cell_gains"].to(removed.dtype), reduction="none")
        where = -(shares * log_shares).sum(-1).mean()
        how_much = (weights * misses).sum() / weights.sum().clamp(min=1)
        return outputs, self.cell_weight * (where / 4 + how_much)


def _mlp(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
