"""The `my.Model` and `my.Data` of the documented commands, and the commands that wrote a392d76's run folders."""

import lightning as L
import torch
from released.recipes_a392d76 import TRAINING, VALIDATION, batches
from torch import nn

from lightning_coral import JEDI, RRI, DistanceBreakdown, SelectionRegret, TopKHit

OWN_MODULE = ["experiment=custom", "model._target_=released.my.Model", "data._target_=released.my.Data"]
OWN_MODULE += ["+model.head=${ordinal.head}", "+model.loss=${ordinal.loss}", "callbacks.warmup.target=y"]
OWN_MODULE += ["trainer.enable_progress_bar=false"]
KEEP_BEST = "+callbacks.best={_target_:lightning.pytorch.callbacks.ModelCheckpoint,monitor:val/crps,save_last:true}"
RUNS = {
    "plain": OWN_MODULE,
    "recommended": [
        *OWN_MODULE,
        "ordinal=mixture",
        "+ordinal.head.max_damping=4",
        "callbacks=[ordinal,calibration,jedi_monitor]",
        KEEP_BEST,
    ],
}


class Model(L.LightningModule):
    def __init__(self, head, loss, lr=0.02):
        super().__init__()
        self.save_hyperparameters(ignore=["head", "loss"])
        self.net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), head(8))
        self.loss = loss

    def training_step(self, batch):
        return self.loss(self.net(batch["x"]), batch["y"])

    validation_step = test_step = training_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)


class Data(L.LightningDataModule):
    def train_dataloader(self):
        return batches("damped", TRAINING)

    def val_dataloader(self):
        return batches("damped", VALIDATION)

    test_dataloader = val_dataloader


def persistent_metrics():
    metrics = nn.ModuleDict({"rri": RRI(), "regret": SelectionRegret(), "hit": TopKHit(2), "jedi": JEDI()})
    for metric in metrics.values():
        metric.persistent(True)
    return metrics


def update_metrics(metrics, step):
    scores, target = (step + torch.arange(24.0)).sin().abs().view(2, 3, 4)
    before = DistanceBreakdown(torch.ones(3), torch.ones(3))
    metrics["rri"].update(before, DistanceBreakdown(scores, target))
    metrics["regret"].update(scores, target)
    metrics["hit"].update(scores, target)
    metrics["jedi"].update({"accuracy": target[:, 0]}, scene=["a", "b", f"new {step}"], phase="early")
    return {name: float(metric.compute()) for name, metric in metrics.items()}
