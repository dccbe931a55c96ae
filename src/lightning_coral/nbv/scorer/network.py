"""The network that predicts each candidate view's RRI. It uses the plugin as any user's module would."""

import math
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_coral import CoralHead, CoralLoss, CornLoss, CrpsLoss, DistanceBreakdown, MixtureHead, SelectionRegret
from lightning_coral.nbv.scorer.features import N_VIEW_FEATURES, Features
from lightning_coral.nbv.scorer.patches import N_PATCH_FEATURES

FORMAT_VERSION = 1  # of the features and the network: a checkpoint's weights fit no others
_LOSSES = {"coral": CoralLoss, "corn": CornLoss, "mixture": CrpsLoss, "mse": None}
_HEADS = {"coral": CoralHead, "mixture": MixtureHead}  # the other objectives take a linear layer
_RANKING_SCALE = 20  # of the ranking loss's softmax: a lead of 0.05 in RRI is one unit of log-odds


class ViewScorer(LightningModule):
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
        super().__init__()
        if objective not in _LOSSES:
            raise ValueError(f"`objective` must be one of {list(_LOSSES)}, got {objective!r}.")
        self.save_hyperparameters()
        self.ranking_weight, self.lr, self.weight_decay = ranking_weight, lr, weight_decay
        self.patch_net = nn.Sequential(
            nn.Linear(N_PATCH_FEATURES, patch_width), nn.ReLU(), nn.Linear(patch_width, patch_width), nn.ReLU()
        )
        inputs = N_VIEW_FEATURES + patch_width
        self.net = nn.Sequential(
            nn.BatchNorm1d(inputs), nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        loss = _LOSSES[objective]
        self.loss = loss(num_classes) if loss else None
        outputs = num_classes - 1 if loss else 1
        self.head = _HEADS[objective](width, num_classes) if objective in _HEADS else nn.Linear(width, outputs)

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

    def expected_rri(self, outputs: Tensor) -> Tensor:
        """Each candidate's expected RRI, `[..., C]`.

        Args:
            outputs: What the scorer returned for the candidates.
        """
        return outputs.squeeze(-1) if self.loss is None else self.loss.decode(outputs).value

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        return self._step(batch, "train")[0]

    def validation_step(self, batch: dict[str, Any], batch_idx: int) -> dict[str, Any]:
        scores = self._step(batch, "test" if self.trainer.testing else "val")[1]
        before, after = (DistanceBreakdown(*batch[key].unbind(-1)) for key in ("before", "after"))
        outputs = {"scores": scores, "constant": torch.zeros_like(scores), "before": before, "after": after}
        return outputs | _jedi_rows(scores, batch)

    test_step = validation_step

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), self.lr, weight_decay=self.weight_decay)
        steps = max(self.trainer.estimated_stepping_batches, 1)

        def warm_cosine(step: int) -> float:  # holds no state, so a run can resume with more epochs
            return min((step + 1) / min(0.1 * steps, 500), (1 + math.cos(math.pi * step / steps)) / 2)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_cosine)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["view_scorer_format"] = FORMAT_VERSION

    def _step(self, batch: dict[str, Any], stage: str) -> tuple[Tensor, Tensor]:
        outputs, target, valid = self(batch["features"]), batch["rri"], batch["valid"]
        scores = self.expected_rri(outputs)
        # These scales put the objective near 0.5 for a scorer that has learned nothing.
        if self.loss is None:
            fit = 5 * ((scores - target).square() * valid).sum() / valid.sum().clamp(min=1)
        else:
            scale = 3 if isinstance(self.loss, CrpsLoss) else 1
            fit = scale * self.loss(outputs, target, mask=valid) / outputs.shape[-1]
        predicted, true = ((_RANKING_SCALE * rri).masked_fill(~valid, -1e4) for rri in (scores, target))
        loss = fit + self.ranking_weight * nn.functional.cross_entropy(predicted, true.softmax(-1))
        self.log(f"{stage}/loss", loss, prog_bar=True, batch_size=len(target), sync_dist=stage != "train")
        return loss, scores.detach()


def _jedi_rows(scores: Tensor, batch: dict[str, Any]) -> dict[str, Any]:
    """JEDI's rows: how well each set with a valid candidate was picked from, estimated and ordered."""
    sets = batch["valid"].any(-1)
    scores, target, valid = scores[sets].float(), batch["rri"][sets], batch["valid"][sets]
    true_order, order = ((values[:, None] - values[..., None]).sign() for values in (target, scores))
    pairs = true_order * (valid[:, None] & valid[..., None])
    quality = {
        "regret": torch.tensor(list(map(SelectionRegret(), scores, target, valid))),  # of each set by itself
        "mae": ((scores - target).abs() * valid).sum(-1) / valid.sum(-1),
        "concordance": (pairs * order).sum((1, 2)) / pairs.abs().sum((1, 2)).clamp(min=1),
    }
    scenes = [scene for scene, kept in zip(batch["scene"], sets.tolist(), strict=True) if kept]
    return {"quality": quality, "scene": scenes, "phase": batch["phase"][sets]}
