"""A small module, its data and a quiet Trainer, as a user might write them."""

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, StackDataset, TensorDataset

from lightning_coral import (
    BinnerWarmup,
    CoralHead,
    CoralLoss,
    CrpsLoss,
    IntervalCalibration,
    OrdinalMonitor,
    RriOrdinalBinner,
)

K = 4
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def table(*shape, seed=0):
    """Features `[*shape, 3]` and skewed, distinct targets that depend on them."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(*shape, 3, generator=generator)
    return x, (x[..., 0] + 0.5 * torch.randn(shape, generator=generator)).exp()


X, Y = table(43)


def loader(*columns, batch_size=8, **settings):
    return DataLoader(TensorDataset(*(columns or (X, Y))), batch_size=batch_size, **settings)


def fitted(targets=Y, num_classes=K):
    return RriOrdinalBinner.fit_from_iterable([targets], num_classes=num_classes)


def assert_fitted_on(loss, targets):
    """The edges, means, deviations and counts are those of exactly `targets`, bit for bit."""
    assert loss.binner.to_dict() == fitted(targets, loss.num_classes).to_dict()


def assert_same_weights(one, other):
    for (name, ours), theirs in zip(one.state_dict().items(), other.state_dict().values(), strict=True):
        assert torch.equal(ours, theirs) if isinstance(ours, torch.Tensor) else ours == theirs, name


class Scorer(L.LightningModule):
    """Trains on `(x, y)` or `(x, y, mask)`, and notes the targets of each training step in `seen`."""

    def __init__(self, binner=None, num_classes=K, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(dropout))
        self.head = CoralHead(8, num_classes)
        self.loss = CoralLoss(num_classes, binner=binner)
        self.lr, self.seen = 0.01, []

    def forward(self, x):
        return self.head(self.body(x))

    def unpack(self, batch):
        return batch

    def step(self, batch):
        x, y, *mask = self.unpack(batch)
        return self.loss(self(x), y, mask=mask[0] if mask else None)

    def training_step(self, batch, batch_idx):
        self.seen.append(self.unpack(batch)[1].tolist())
        return self.step(batch)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.step(batch)
        return {"scores": self.loss.decode(self(self.unpack(batch)[0])).value}

    test_step = validation_step

    def predict_step(self, batch):
        return self.loss.decode(self(batch[0])).value

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=self.lr)


def series(n):
    """Two steps ahead for each of `n` series, whose scales span six orders of magnitude."""
    x, z = table(n, 2)
    offset, scale = 100 * x[:, :1, 1], 10 ** torch.linspace(-3, 3, n)[:, None]
    return {"x": x, "y": offset + scale * z, "offset": offset, "scale": scale, "group": torch.arange(2).expand(n, 2)}


def row_loader(columns, batch_size=200):
    return DataLoader(StackDataset(**columns), batch_size=batch_size)


class RowModel(L.LightningModule):
    """Trains on dicts, and gives the loss whatever they hold besides `x` and `y`."""

    def __init__(self, **settings):
        super().__init__()
        torch.manual_seed(0)
        self.loss = CrpsLoss(num_groups=2, **settings)
        self.head = self.loss.make_head(3)

    def forward(self, x):
        return self.head(x)

    def step(self, batch):
        return self.loss(self(batch["x"]), batch["y"], **{k: v for k, v in batch.items() if k not in ("x", "y")})

    def training_step(self, batch):
        return self.step(batch)

    validation_step = test_step = training_step

    def predict_step(self, batch):
        return self.loss.decode(self(batch["x"]), **{k: batch[k] for k in ("offset", "scale", "group") if k in batch})

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


def images(n_batches, size=40, seed=0):
    """Batches of two images with a target for each pixel, of which some are missing, and an offset for each image."""
    x, z = table(2 * n_batches, size, size, seed=seed)
    offset = 10 * x[:, :1, :1, 1]
    y = torch.where(x[..., 2] > 1.5, torch.nan, offset + z)
    return row_loader({"image": x.movedim(-1, 1), "y": y, "offset": offset}, batch_size=2)


class PixelModel(L.LightningModule):
    """Trains on `images`, with a loss that applies the head if it `is_fused`."""

    def __init__(self, is_fused, lr=0.03):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Conv2d(3, 8, 1)
        self.loss = CrpsLoss()
        self.head = self.loss.make_head(8)
        self.is_fused = is_fused
        self.lr = lr

    def training_step(self, batch):
        features = self.body(batch["image"]).movedim(1, -1)
        if self.is_fused:
            return self.loss(features, batch["y"], head=self.head, offset=batch["offset"])
        return self.loss(self.head(features), batch["y"], offset=batch["offset"])

    validation_step = test_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.lr)


def fit_pixels(module, n_batches=4, size=40, **settings):
    """A `PixelModel` after a fit with all three callbacks."""
    callbacks = BinnerWarmup("y", offset="offset"), OrdinalMonitor(), IntervalCalibration()
    return fit(images(n_batches, size), *callbacks, module=module, val=images(2, size, seed=1), **settings)


class Rows(IterableDataset):
    """A stream of samples that restarts whenever it is iterated."""

    def __init__(self, x=X, y=Y):
        self.x, self.y = x, y

    def __iter__(self):
        return zip(self.x, self.y, strict=True)


class Counted(Dataset):
    """Notes the rows that are read, and can fail at one or add noise to the targets."""

    def __init__(self, y=Y, fails_at=None, noise=0.0):
        self.y, self.fails_at, self.noise, self.reads = y, fails_at, noise, []

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        if index == self.fails_at:
            raise OSError("the share is offline")
        self.reads.append(index)
        return X[index], self.y[index] + self.noise * torch.rand(())


def trainer(*callbacks, **settings):
    defaults = QUIET | {"accelerator": "cpu", "max_epochs": 1}
    return L.Trainer(callbacks=list(callbacks), **defaults | settings)


def fit(data, *callbacks, module=None, val=None, **settings):
    """The module after a fit, with a default `BinnerWarmup` if no callback is given."""
    module = Scorer() if module is None else module
    trainer(*(callbacks or [BinnerWarmup()]), **settings).fit(module, data, val)
    return module
