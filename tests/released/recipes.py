"""What a user of a release did with it. The samples record the results, and the tests repeat it on today's code.

Everything here uses the public interface of 06335a0 alone, and must go on doing so.
"""

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_coral import BinnerWarmup, CoralHead, CoralLoss, CornLoss, OrdinalMonitor
from lightning_coral.nbv import Capture, SceneData, ViewScorer

K = 5
# No random numbers, whose streams may change with torch.
X = (torch.arange(64.0)[:, None] * torch.tensor([0.7, 1.3, 2.9])).sin()
Y = ((X[:, 0] + X[:, 1] * X[:, 2]).exp() * 8).round() / 8
RIG = {"views": 16, "width": 16, "height": 12}
SCENES = {"train_states": 8, "val_states": 2, "test_states": 4, "batch_size": 8}
SCORER = {"patch_width": 4, "width": 8}
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class Regressor(L.LightningModule):
    def __init__(self, kind):
        super().__init__()
        self.save_hyperparameters()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
        self.head = CoralHead(4, K) if kind == "coral" else nn.Linear(4, K - 1)
        self.loss = (CoralLoss if kind == "coral" else CornLoss)(K)

    def training_step(self, batch):
        return self.loss(self.head(self.body(batch[0])), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.02)


def batches():
    return DataLoader(TensorDataset(X, Y), batch_size=16)


def train(module, data, epochs, checkpoint=None, **warmup):
    callbacks = [BinnerWarmup(**warmup), OrdinalMonitor()]
    trainer = L.Trainer(accelerator="cpu", max_epochs=epochs, callbacks=callbacks, **QUIET)
    trainer.fit(module, data, ckpt_path=checkpoint, weights_only=True)
    return trainer


@torch.no_grad()
def predictions(module):
    prediction = module.loss.decode(module.head(module.body(X[:8])))
    parts = {name: getattr(prediction, name) for name in ("probs", "label", "value")}
    return parts | {"quantiles": prediction.quantile([0.05, 0.5, 0.95])}


def scene_data(folder):
    return SceneData(folder / "meshes", rig=RIG, weighting="face", cache_dir=folder / "labels", **SCENES)


def resumed_scorer(folder):
    """One epoch is one batch here, so the order of the samples does not matter."""
    scorer = ViewScorer(**SCORER)
    train(scorer, scene_data(folder), 6, folder / "scorer.ckpt")
    return scorer


def ranking(planner, folder):
    """Each candidate's RRI and interval, from two views in a label-cache file."""
    stored = torch.load(min((folder / "labels").iterdir()), weights_only=True)
    views = stored["n_points"].argsort(descending=True, stable=True)[:2]
    captures = [Capture(stored["depths"][view], stored["intrinsics"], stored["poses"][view]) for view in views]
    ranked = planner.rank(captures, stored["poses"], volume=stored["volume"])
    return torch.tensor([(view.rri, *view.interval) for view in sorted(ranked, key=lambda view: view.index)])
