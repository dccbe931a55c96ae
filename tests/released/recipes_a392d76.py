"""What a user of a392d76 did with the heads, losses and predictions that were new in it."""

import pickle

import lightning as L
import torch
from released.recipes import QUIET
from torch import nn
from torch.utils.data import DataLoader, StackDataset

from lightning_coral import BinnerWarmup, CrpsLoss, IntervalCalibration

# No random numbers, whose streams may change with torch: each row is a point on waves that never repeat.
ROWS = torch.arange(500, dtype=torch.float64)
X = (ROWS[:, None] * torch.tensor([0.7, 1.3, 2.9])).sin().float()
NOISE = torch.special.ndtri((0.3 + ROWS * 0.6180339887) % 1).float()
Y = (X[:, 0] + 0.5 * X[:, 1] + 0.3 * NOISE).exp()
GROUP = torch.arange(500) % 2
OFFSET = 10 + 5 * (1.7 * ROWS).sin().float()
SCALE = 10 ** (1 + (0.37 * ROWS).sin().float())
END_OF_STUDY = 2.0
TRAINING = slice(200, None)
VALIDATION = slice(200)
SHOWN = slice(8)

# Each kind of model: its loss's arguments, its target, what the loss is told of each row, and where to read the cdf.
LOSSES = {"damped": {}, "grouped": {"num_groups": 2, "bounds": (0, None)}, "censored": {}}
TARGETS = {"damped": Y, "grouped": OFFSET + SCALE * Y ** (1 + GROUP / 2), "censored": Y.clamp(max=END_OF_STUDY)}
FACTS = {
    "damped": {},
    "grouped": {"offset": OFFSET, "scale": SCALE, "group": GROUP},
    "censored": {"censored": Y > END_OF_STUDY},
}
THRESHOLDS = {"damped": [0.3, 1.0, 2.5], "grouped": [15.0, 30.0, 100.0], "censored": [0.3, 1.0, 1.9]}
KINDS = list(LOSSES)
LEVELS = [0.05, 0.5, 0.95]
CONFIDENCES = [0.5, 0.8, 0.9]


class Recipe(L.LightningModule):
    """The README's model. Its 300 training rows make that release damp the head by 4."""

    def __init__(self, kind):
        super().__init__()
        self.save_hyperparameters()
        self.loss = CrpsLoss(**LOSSES[kind])
        self.net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), self.loss.make_head(8))

    def training_step(self, batch):
        facts = {name: batch[name] for name in FACTS[self.hparams.kind]}
        return self.loss(self.net(batch["x"]), batch["y"], **facts)

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.02)


def batches(kind, rows):
    columns = {"x": X, "y": TARGETS[kind], **FACTS[kind]}
    return DataLoader(StackDataset(**{name: column[rows] for name, column in columns.items()}), batch_size=50)


def train(module, epochs, checkpoint=None):
    kind = module.hparams.kind
    selectors = {name: name for name in ("offset", "scale") if name in FACTS[kind]}
    callbacks = [BinnerWarmup("y", **selectors), IntervalCalibration()]
    trainer = L.Trainer(accelerator="cpu", max_epochs=epochs, callbacks=callbacks, **QUIET)
    trainer.fit(module, batches(kind, TRAINING), batches(kind, VALIDATION), ckpt_path=checkpoint, weights_only=True)
    return trainer


@torch.no_grad()
def decode(module, kind, rows=SHOWN):
    facts = {name: column[rows] for name, column in FACTS[kind].items() if name != "censored"}
    return module.loss.decode(module.net(X[rows]), **facts)


def predictions(module, kind):
    prediction = decode(module, kind)
    own = prediction.uncalibrated()
    calibrated = prediction.calibrated()
    return {
        "value": prediction.value,
        "probs": prediction.probs,
        "label": prediction.label,
        "own_quantiles": own.quantile(LEVELS),
        "own_cdf": own.cdf(THRESHOLDS[kind]),
        "intervals": torch.stack([torch.stack(prediction.interval(confidence)) for confidence in CONFIDENCES]),
        "calibrated_quantiles": calibrated.quantile(LEVELS),
        "calibrated_cdf": calibrated.cdf(THRESHOLDS[kind]),
    }


def pickled_parts(module):
    """What `save_hyperparameters` would put into a checkpoint, if these were arguments of the module."""
    return pickle.dumps({"net": module.net, "loss": module.loss})
