"""The contenders of the accuracy benchmark. They share the backbone and the recipe, and differ in head and loss."""

import lightning as L
import numpy as np
import torch
from coral_pytorch import losses as peer_losses
from coral_pytorch.dataset import corn_label_from_logits, proba_to_label
from coral_pytorch.layers import CoralLayer
from tables import Split
from torch import Tensor, nn

from lightning_coral import BinnerWarmup, CoralHead, CoralLoss, CornLoss

WIDTH, RATE, DECAY = 128, 3e-3, 0.01


class Method(L.LightningModule):
    head: nn.Module
    boost = 1.0  # multiplies the learning rate of CORAL's biases, or of a linear head

    def __init__(self, train: Split) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Linear(train.features.shape[1], WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU()
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.backbone(features))

    def training_step(self, batch: Split, batch_idx: int) -> Tensor:
        features, target = batch
        return self.loss(self(features), target)

    def configure_optimizers(self) -> dict:
        boosted = [self.head.coral_bias] if isinstance(self.head, CoralLayer) else list(self.head.parameters())
        others = [parameter for parameter in self.parameters() if parameter not in set(boosted)]
        groups = [{"params": others}, {"params": boosted, "lr": RATE * self.boost, "weight_decay": DECAY / self.boost}]
        optimizer = torch.optim.AdamW(groups, lr=RATE, weight_decay=DECAY, fused=True)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": decay, "interval": "step"}}

    def estimate(self, features: Tensor) -> Tensor:
        """The prediction in the target's units."""
        raise NotImplementedError

    def interval(self, features: Tensor) -> Tensor | None:
        """The ends of the central 80% interval, if the method has one."""
        return None


class Ours(Method):
    """The plugin as a user writes it. On a target of K distinct values, the median is the predicted label."""

    def __init__(self, train: Split, num_classes: int, *, corn: bool = False, boost: float = 1.0) -> None:
        super().__init__(train)
        self.boost = boost
        self.head = nn.Linear(WIDTH, num_classes - 1) if corn else CoralHead(WIDTH, num_classes)
        self.loss = (CornLoss if corn else CoralLoss)(num_classes)

    def configure_callbacks(self) -> L.Callback:
        return BinnerWarmup()

    def estimate(self, features: Tensor) -> Tensor:
        return self.loss.decode(self(features)).quantile(0.5)

    def interval(self, features: Tensor) -> Tensor:
        return self.loss.decode(self(features)).quantile([0.1, 0.9])


class CoralPytorch(Method):
    """It knows only labels, so it gets quantile classes from NumPy, and predicts its class's median target."""

    def __init__(self, train: Split, num_classes: int, *, corn: bool = False, boost: float = 1.0) -> None:
        super().__init__(train)
        self.num_classes, self.corn, self.boost = num_classes, corn, boost
        self.head = nn.Linear(WIDTH, num_classes - 1) if corn else CoralLayer(WIDTH, num_classes)
        distinct, levels = train.target.unique(), np.arange(1, num_classes) / num_classes
        quantiles = torch.from_numpy(np.quantile(train.target.numpy(), levels)).float()
        self.edges = distinct[:-1] if len(distinct) == num_classes else quantiles
        labels = torch.bucketize(train.target, self.edges)
        self.medians = torch.stack([train.target[labels == k].median() for k in range(num_classes)])

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        if self.corn:
            return peer_losses.corn_loss(logits, torch.bucketize(target, self.edges), self.num_classes)
        return peer_losses.coral_loss(logits, (target[:, None] > self.edges).float())

    def estimate(self, features: Tensor) -> Tensor:
        logits = self(features)
        return self.medians[corn_label_from_logits(logits) if self.corn else proba_to_label(logits.sigmoid())]


class Regression(Method):
    """One output for the standardised target, or for its standardised logarithm."""

    def __init__(self, train: Split, criterion: type[nn.Module], *, log: bool = False) -> None:
        super().__init__(train)
        self.head, self.criterion, self.log_space = nn.Linear(WIDTH, 1), criterion(), log
        self.std, self.mean = torch.std_mean(train.target.log() if log else train.target)
        self.lowest, self.highest = train.target.aminmax()

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return self.criterion(output[:, 0], ((target.log() if self.log_space else target) - self.mean) / self.std)

    def estimate(self, features: Tensor) -> Tensor:
        value = self(features)[:, 0] * self.std + self.mean
        # Labels and prices are both whole numbers.
        return (value.exp() if self.log_space else value).round().clamp(self.lowest, self.highest)
