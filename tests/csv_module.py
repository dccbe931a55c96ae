"""A user's modules, with and without our loss, and a datamodule that reads the new rows from a CSV file."""

import lightning as L
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, StackDataset


class Plain(L.LightningModule):
    """Knows nothing of this library, and logs a name that the probe has too."""

    def __init__(self, n_targets=1):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 16), nn.SiLU(), nn.Linear(16, n_targets))

    def forward(self, x):
        return self.net(x).squeeze(-1)

    def training_step(self, batch):
        return nn.functional.mse_loss(self(batch["x"]), batch["y"])

    def validation_step(self, batch):
        self.log("val/loss", self.training_step(batch))

    test_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03)


class Predicting(Plain):
    def predict_step(self, batch):
        return self(batch["x"])


class WithOwnLoss(Plain):
    def __init__(self, loss):
        super().__init__()


class Ordinal(L.LightningModule):
    def __init__(self, head, loss):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 16), nn.SiLU(), head(16))
        self.loss = loss

    def training_step(self, batch):
        return self.loss(self.net(batch["x"]), batch["y"])

    validation_step = test_step = training_step

    def predict_step(self, batch):
        return self.loss.decode(self.net(batch["x"]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03)


class Undecoded(Ordinal):
    def predict_step(self, batch):
        return self.net(batch["x"])


class Data(L.LightningDataModule):
    """The inputs' unit is learned in training, and known afterwards only from the checkpoint."""

    def __init__(self, path=None, n_targets=1):
        super().__init__()
        self.path = path
        self.n_targets = n_targets
        self.unit = None

    def setup(self, stage):
        if stage == "fit":
            self.unit = rows(1000, seed=0)[0].std().item()

    def state_dict(self):
        return {"unit": self.unit}

    def load_state_dict(self, state):
        self.unit = state["unit"]

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch | {"x": batch["x"] / self.unit}

    def train_dataloader(self):
        return self._loader(1000, seed=0)

    def val_dataloader(self):
        return self._loader(600, seed=1)

    def test_dataloader(self):
        return self._loader(600, seed=2)

    def predict_dataloader(self):
        x = torch.from_numpy(np.loadtxt(self.path, delimiter=",", dtype="float32"))
        return DataLoader(StackDataset(x=x), 400)

    def _loader(self, count, seed):
        x, y = rows(count, seed, self.n_targets)
        return DataLoader(StackDataset(x=x, y=y), 100)


class WithoutNewRows(Data):
    predict_dataloader = L.LightningDataModule.predict_dataloader


def rows(count, seed, n_targets=1):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(count, 2, generator=generator)
    y = x[:, :1] + 0.3 * torch.randn(count, n_targets, generator=generator) + 5 * torch.arange(n_targets)
    return 100 * x, y.squeeze(-1)
