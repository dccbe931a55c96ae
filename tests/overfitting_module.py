"""A user's modules, and data with so few training rows that they are learned by heart."""

import os
import signal

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, StackDataset

from lightning_coral import CrpsLoss


class Model(L.LightningModule):
    """$KILL names the epoch in which the job is killed."""

    def __init__(self, head, loss, diverge_in=None):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), head(128))
        self.loss = loss
        self.diverge_in = diverge_in

    def on_train_epoch_start(self):
        if os.environ.get("KILL") == str(self.current_epoch):
            os.killpg(0, signal.SIGKILL)  # `processes.running` gives each job a process group of its own
        if self.current_epoch == self.diverge_in:
            self.net[0].weight.data.fill_(torch.nan)

    def training_step(self, batch):
        return self.loss(self.net(batch["x"]), batch["y"])

    validation_step = test_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)


class Unscored(Model):
    def validation_step(self, batch):
        pass


class TwoTargets(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.y_loss = CrpsLoss()
        self.y_head = self.y_loss.make_head(8)
        self.price_loss = CrpsLoss()
        self.price_head = self.price_loss.make_head(8)

    def setup(self, stage):
        loader = self.trainer.datamodule.val_dataloader()
        self.trainer.datamodule.val_dataloader = lambda: [loader, loader]

    def training_step(self, batch, batch_idx, dataloader_idx=0):
        y_loss = self.y_loss(self.y_head(batch["x"]), batch["y"])
        return y_loss + self.price_loss(self.price_head(batch["x"]), batch["price"])

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)


class Data(L.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(_rows(128, seed=0), 32, shuffle=True)

    def val_dataloader(self):
        return DataLoader(_rows(600, seed=1), 600)

    def test_dataloader(self):
        return DataLoader(_rows(1500, seed=2), 1500)


def _rows(count, seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(count, 8, generator=generator)
    y = x[:, 0] + 0.6 * torch.randn(count, generator=generator)
    return StackDataset(x=x, y=y, price=1000 * y)
