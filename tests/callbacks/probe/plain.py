"""A module that knows nothing of this library, and data whose noise depends on an input."""

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def noisy(n, seed=0):
    """The spread is five times as large where the second input is positive."""
    random = torch.Generator().manual_seed(seed)
    x = torch.randn(n, 3, generator=random)
    return x, 2 * x[:, 0] + x[:, 1] + torch.where(x[:, 1] > 0, 1.0, 0.2) * torch.randn(n, generator=random)


TRAIN, VAL, TEST = noisy(1500), noisy(700, seed=1), noisy(3000, seed=2)


def batches(*columns, size=100, **settings):
    return DataLoader(TensorDataset(*columns), size, **settings)


class Regressor(L.LightningModule):
    def __init__(self, n_outputs=1, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Linear(3, 16), nn.BatchNorm1d(16), nn.SiLU(), nn.Dropout(dropout), nn.Linear(16, n_outputs)
        self.net = nn.Sequential(*layers)

    def forward(self, x):
        return self.net(x)

    def error(self, batch):
        x, y, *_ = batch
        return nn.functional.mse_loss(self(x).view_as(y), y)

    def training_step(self, batch):
        self.log("train/mse", error := self.error(batch))
        return error

    def validation_step(self, batch):
        self.log("val/mse", self.error(batch))

    def test_step(self, batch, batch_idx):
        self.log("test/mse", self.error(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


def held(prediction, y, confidence=0.9):
    lower, upper = prediction.interval(confidence)
    return ((lower <= y) & (y <= upper)).float()


def assert_holds(prediction, y):
    share = held(prediction, y).mean().item()
    assert 0.865 < share < 0.94, share
