"""What a user of 326ba75 did with the parts that were new in it. It must go on using that release's interface alone."""

import pickle

import lightning as L
import torch
from processes import QUIET as NO_PROGRESS_BAR
from processes import run
from released.recipes import QUIET, RIG, SCENES, X, batches
from torch import nn

from lightning_coral import BinnerWarmup, CrpsLoss, IntervalCalibration, MixtureHead

CELL_SCORER = ["model=cell_scorer", "ordinal=mixture", "ordinal.num_classes=8", "model.width=8", "model.sight_width=4"]
SCENE_SETTINGS = [f"data.rig.{name}={value}" for name, value in RIG.items()]
SCENE_SETTINGS += [f"data.{name}={value}" for name, value in SCENES.items()]
SCENE_SETTINGS += ["data.meshes=meshes", "data.cache_dir=labels"]


class Mixture(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), MixtureHead(4, 12))
        self.loss = CrpsLoss(12)

    def training_step(self, batch):
        return self.loss(self.net(batch[0]), batch[1])

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.02)


def train_calibrated(module, epochs, checkpoint=None):
    callbacks = [BinnerWarmup(), IntervalCalibration()]
    trainer = L.Trainer(accelerator="cpu", max_epochs=epochs, callbacks=callbacks, **QUIET)
    trainer.fit(module, batches(), batches(), ckpt_path=checkpoint, weights_only=True)
    return trainer


@torch.no_grad()
def mixture_predictions(module):
    prediction = module.loss.decode(module.net(X[:8]))
    parts = {name: getattr(prediction, name) for name in ("probs", "label", "value")}
    own = prediction.uncalibrated()  # what `quantile` and `cdf` gave up to a392d76
    parts |= {"quantiles": own.quantile([0.05, 0.5, 0.95]), "cdf": own.cdf([0.3, 1.0, 2.5])}
    return parts | {"intervals": torch.stack([torch.stack(prediction.interval(level)) for level in (0.5, 0.8, 0.9)])}


def train_cell_scorer(folder, name, *settings):
    """One epoch is one batch here, so the order of the samples does not matter."""
    run("coral-train", *CELL_SCORER, *SCENE_SETTINGS, NO_PROGRESS_BAR, *settings, f"hydra.run.dir={name}", cwd=folder)
    return folder / name / "checkpoints/last.ckpt"


def leaderboard(folder):
    run("coral-compare", "runs=sweep", "hydra.run.dir=board", cwd=folder)
    return (folder / "board/leaderboard.csv").read_text()


def pickled_parts(samples):
    """What `save_hyperparameters` would put into a checkpoint, if these were arguments of the module."""
    module = Mixture.load_from_checkpoint(samples / "mixture.ckpt", weights_only=True)
    return pickle.dumps({"net": module.net, "loss": module.loss})
