"""Train on scikit-learn's diabetes data with LightningCLI, which builds the head, loss and callbacks from YAML.

From this folder: python lightning_cli.py fit --config lightning_cli.yaml
"""

import lightning as L
import torch
from diabetes import Patients
from lightning.pytorch.cli import LightningCLI
from torch import nn

from lightning_coral import OrdinalLoss


class Progression(L.LightningModule):
    """Predicts how far the disease progresses within a year. The annotations tell LightningCLI what to build."""

    def __init__(self, head: nn.Module, loss: OrdinalLoss, lr: float = 3e-3) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(10, head.in_features), nn.SiLU(), head)
        self.loss, self.lr = loss, lr

    def training_step(self, batch):
        return self.loss(self.net(batch["x"]), batch["y"])

    def validation_step(self, batch):
        logits = self.net(batch["x"])
        self.loss(logits, batch["y"])  # OrdinalMonitor watches this call
        return {"value": self.loss.decode(logits).value}

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.lr)


if __name__ == "__main__":
    LightningCLI(Progression, Patients)
