"""A module and a datamodule that know nothing of Hydra or of the callbacks, on scikit-learn's diabetes data.

From this folder: coral-train --config-dir conf experiment=diabetes
"""

import lightning as L
import torch
from sklearn.datasets import load_diabetes
from torch import nn
from torch.utils.data import DataLoader, StackDataset, random_split


class Progression(L.LightningModule):
    """Predicts how far the disease progresses within a year."""

    def __init__(self, head, loss, width=32, lr=3e-3):
        super().__init__()
        self.save_hyperparameters(ignore=["head", "loss"])
        self.net = nn.Sequential(nn.Linear(10, width), nn.SiLU(), head(width))
        self.loss = loss

    def training_step(self, batch, batch_idx):
        return self.loss(self.net(batch["x"]), batch["y"])

    def validation_step(self, batch, batch_idx):
        logits, target = self.net(batch["x"]), batch["y"]
        self.loss(logits, target)  # OrdinalMonitor watches this call
        error = self.loss.decode(logits).value - target
        # RRI is the share of an error that something removes: here, of a constant guess's squared error.
        return {"error": error.abs(), "before": target.var(correction=0), "after": error.square().mean()}

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.hparams.lr)


class Patients(L.LightningDataModule):
    def __init__(self, batch_size=32):
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage):
        x, y = (torch.tensor(values).float() for values in load_diabetes(return_X_y=True))
        patients = StackDataset(x=x / x.std(0), y=y, group=(x[:, 0] > 0).long())
        self.train, self.val, self.test = random_split(patients, [0.6, 0.2, 0.2], torch.Generator().manual_seed(0))

    def train_dataloader(self):
        return DataLoader(self.train, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, len(self.val))

    def test_dataloader(self):
        return DataLoader(self.test, len(self.test))
