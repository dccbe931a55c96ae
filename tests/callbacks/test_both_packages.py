"""The callbacks in `pytorch_lightning`, which has its own copy of each of Lightning's classes."""

import pytorch_lightning as pl
from callbacks.harness import QUIET, K, Scorer, Y, assert_fitted_on, loader

from lightning_coral import BinnerWarmup, CoralLoss


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.loss = CoralLoss(K)
        self.head, self.lr = self.loss.make_head(3), 0.01

    def training_step(self, batch):
        return self.loss(self.head(batch[0]), batch[1])

    def train_dataloader(self):
        return loader()

    configure_optimizers = Scorer.configure_optimizers


def test_a_callback_needs_no_list():
    pl.Trainer(callbacks=BinnerWarmup(), max_epochs=1, accelerator="cpu", **QUIET).fit(module := Module())
    assert_fitted_on(module.loss, Y)
