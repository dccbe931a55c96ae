"""A user's module whose every result depends on its random numbers, and which can have its whole job killed."""

import os
import signal

import lightning as L
import torch
from torch.utils.data import DataLoader, StackDataset

NOISY_MODULE = ["experiment=custom", "model._target_=noisy_module.Noisy", "callbacks=jedi", "trainer.max_epochs=6"]
NOISY_MODULE += ["++callbacks.jedi.metric.specs={mae:{direction:lower,best:0,worst:4}}", "objective=val/jedi"]
NOISY_MODULE += ["callbacks.jedi.inputs.values={mae:outputs.error}", "callbacks.jedi.inputs.scene=batch.scene"]
NOISY_MODULE += ["trainer.enable_progress_bar=false"]


class Noisy(L.LightningModule):
    """Fits y = 2x, and validates worse the farther the epoch is from `best`. $KILL names an epoch, or "test"."""

    def __init__(self, best=1, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.slope = torch.nn.Parameter(1.9 + 0.1 * torch.randn(()))
        self.register_buffer("handicap", torch.zeros(()))

    def training_step(self, batch, batch_idx):
        self._kill_if(str(self.current_epoch))
        self.handicap.fill_(0.4 * abs(self.current_epoch - self.hparams.best))
        return (self.slope * batch["x"] - 2 * batch["x"] + 0.1 * torch.randn_like(batch["x"])).square().mean()

    def validation_step(self, batch, batch_idx):
        return {"error": (self.slope * batch["x"] - 2 * batch["x"]).abs() + self.handicap}

    def test_step(self, batch, batch_idx):
        self._kill_if("test")
        return self.validation_step(batch, batch_idx)

    def train_dataloader(self):
        return self._loader(shuffle=True)

    def val_dataloader(self):
        return self._loader(shuffle=False)

    test_dataloader = val_dataloader

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.5)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=0)
        every = self.trainer.check_val_every_n_epoch
        return [optimizer], [{"scheduler": plateau, "monitor": "val/jedi", "frequency": every}]

    def _loader(self, shuffle):
        return DataLoader(StackDataset(x=torch.linspace(0.5, 1.5, 24), scene=torch.arange(24) // 2), 6, shuffle=shuffle)

    def _kill_if(self, moment):
        if os.environ.get("KILL") == moment:
            os.killpg(0, signal.SIGKILL)  # `processes.running` gives each job a process group of its own
