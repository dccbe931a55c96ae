"""A user's module that trains in a moment, and the settings that run it with `coral-train`."""

import os
import signal
import time
from pathlib import Path

import lightning as L
import torch
from torch.utils.data import DataLoader, StackDataset

TINY_MODULE = ["experiment=custom", "model._target_=tiny_module.Line", "callbacks=jedi", "trainer.max_epochs=2"]
TINY_MODULE += ["++callbacks.jedi.metric.specs={mae:{direction:lower,best:0,worst:4}}"]
TINY_MODULE += ["callbacks.jedi.inputs.values={mae:outputs.error}", "callbacks.jedi.inputs.scene=batch.scene"]
TINY_MODULE += ["trainer.enable_progress_bar=false"]


class Line(L.LightningModule):
    """Fits y = 2x. It can send itself SIGTERM in a given stage, or pause until the file `gate` is gone."""

    def __init__(self, lr=0.1, terminate=None, gate=None):
        super().__init__()
        self.save_hyperparameters()
        self.slope = torch.nn.Parameter(0.1 * torch.randn(()))

    def training_step(self, batch, batch_idx):
        self._interrupt("train")
        return (self.slope * batch["x"] - 2 * batch["x"]).square().mean()

    def validation_step(self, batch, batch_idx):
        self._interrupt("test" if self.trainer.testing else "val")
        return {"error": (self.slope * batch["x"] - 2 * batch["x"]).abs()}

    test_step = validation_step

    def on_train_start(self):
        if self.hparams.gate:
            Path(self.hparams.gate).touch()
            while Path(self.hparams.gate).exists():
                time.sleep(0.01)

    def train_dataloader(self):
        return DataLoader(StackDataset(x=torch.linspace(0.5, 1.5, 24), scene=torch.arange(24) // 2), 24)

    val_dataloader = test_dataloader = train_dataloader

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)

    def _interrupt(self, stage):
        if stage == self.hparams.terminate:
            os.kill(os.getpid(), signal.SIGTERM)
