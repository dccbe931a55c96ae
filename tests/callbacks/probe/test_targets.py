"""The shapes and units of target that a probe takes, and those that it refuses."""

import pytest
import torch
from callbacks.harness import trainer
from callbacks.probe.plain import TEST, TRAIN, VAL, Regressor, assert_holds, batches, held
from torch import nn
from torch.utils.data import DataLoader, StackDataset

from lightning_coral import CrpsLoss, DistributionProbe
from lightning_coral.ordinal.probe import samples


def probed(model, convert, probe=None, epochs=4, size=100):
    """The prediction for the test rows after a fit on converted data, and those rows."""
    torch.manual_seed(0)
    probe, (train, val, test) = probe or DistributionProbe(), (convert(*part) for part in (TRAIN, VAL, TEST))
    trainer(probe, max_epochs=epochs).fit(model, batches(*train, size=size, shuffle=True), batches(*val, size=350))
    return probe.predict(model, batches(*test)), test


def test_a_column_of_targets_gives_a_prediction_for_each_row():
    prediction, (_, y) = probed(Regressor(), lambda x, y: (x, y[:, None]), epochs=1)
    assert_holds(prediction, y[:, 0])


def test_several_targets_in_different_units_from_a_model_that_standardises_them():
    centre, spread = torch.tensor([40.0, 3e5]), torch.tensor([0.1, 5e4])

    class Standardising(Regressor):
        def error(self, batch):
            return super().error((batch[0], (batch[1] - centre) / spread))

    def convert(x, y):
        both = centre + spread * torch.stack([y, x[:, 2] + 0.3 * torch.randn_like(y)], 1)
        return x, both

    prediction, (_, y) = probed(Standardising(2), convert)
    for column, best in enumerate([0.48, 0.24]):
        assert_holds(prediction[:, column], y[:, column])
        assert (prediction.quantile(0.5) - y)[:, column].abs().mean() < 1.3 * best * spread[column]


def test_a_model_that_predicts_a_logarithm():
    class Logarithmic(Regressor):
        def error(self, batch):
            return super().error((batch[0], batch[1].log() - 5))

    probe = DistributionProbe(loss=CrpsLoss(bounds=(0, None)))
    prediction, (_, y) = probed(Logarithmic(), lambda x, y: (x, (5 + y / 3).exp()), probe)
    assert_holds(prediction, y)
    assert (prediction.quantile(0.5) / y).log().abs().mean() < 0.22  # the noise alone makes 0.16


def test_horizons_with_a_mask_and_a_scale_for_each_series():
    class Forecaster(Regressor):
        def error(self, batch):
            x, y, mask, scale = batch
            return ((self(x) - y / scale[:, None]) * mask).square().mean()

    def convert(x, y):
        scale, mask = 10 ** (4 * torch.rand(len(y))), torch.arange(5) < torch.randint(2, 6, (len(y), 1))
        future = scale[:, None] * (x[:, :1] + 0.2 * torch.randn(len(y), 5).cumsum(1))
        return x, future.masked_fill(~mask, -1e6), mask, scale

    model, probe = Forecaster(5), DistributionProbe(mask=2, scale=3)
    prediction, (x, y, mask, scale) = probed(model, convert, probe)
    lower, upper = prediction.interval(0.9)
    for rows in (mask, mask & (scale[:, None] < 10), mask & (torch.arange(5) == 4)):
        assert 0.85 < held(prediction, y)[rows].mean() < 0.95
    widths = ((upper - lower) / scale[:, None]).mean(0)
    assert widths[4] > 1.5 * widths[0]
    torch.testing.assert_close(probe.wrap(model)(x, scale=scale).value, prediction.value, atol=0.5, rtol=1e-3)
    torch.testing.assert_close(
        probe.wrap(model)(x[:5], scale=scale[:5]).value, prediction.value[:5], atol=0.5, rtol=1e-3
    )
    with pytest.raises(ValueError, match="fitted with scale"):
        probe.wrap(model)(x)


def test_groups_and_censoring_from_a_dict():
    def rows(x, y):
        limit = 1 + 2 * torch.randn_like(y)
        return DataLoader(StackDataset(x=x, y=y.minimum(limit), cut=y > limit, city=(x[:, 1] > 0).long()), 100)

    class OnDicts(Regressor):
        def error(self, batch):
            return super().error((batch["x"], batch.pop("y")))

    model, probe = OnDicts(), DistributionProbe("y", censored="cut", group="city")
    trainer(probe, max_epochs=8).fit(model, rows(*TRAIN), rows(*VAL))
    inside = held(probe.predict(model, rows(*TEST)), TEST[1], 0.8)
    assert 0.72 < inside[TEST[0][:, 1] > 0].mean() < 0.92 and 0.72 < inside[TEST[0][:, 1] <= 0].mean() < 0.92


@pytest.mark.parametrize("shape", [(-1, 8, 8), (-1, 1, 8, 8), (-1, 2, 8, 8)])
def test_a_target_for_each_pixel_in_bounded_memory(shape, monkeypatch):
    def convert(x, y):
        images = torch.randn(40, 3, 8, 8)
        depth = images[:, :n_channels] + 0.3 * torch.randn(40, n_channels, 8, 8)
        return images, depth.view(shape)

    n_channels, model = shape[1] if len(shape) == 4 else 1, Regressor()
    model.net = nn.Sequential(nn.Conv2d(3, 8, 1), nn.SiLU(), nn.Conv2d(8, n_channels, 3, padding=1))
    monkeypatch.setattr(samples, "_MAX_ROWS", 1000)
    prediction, (_, y) = probed(model, convert, probe := DistributionProbe(), size=4)
    assert_holds(prediction, y.squeeze(1))
    assert probe._fitted.probe.loss.binner.bin_counts.sum() <= 1000 * n_channels


@pytest.mark.parametrize("afterwards", [False, True])
def test_a_forward_that_adds_a_baseline_to_the_last_layer(afterwards):
    class Residual(Regressor):
        def forward(self, x):
            return x[:, 3] + self.net(x[:, :3])[:, 0]

    def convert(x, y):
        baseline = 30 * torch.randn_like(y)
        return torch.cat([x, baseline[:, None]], 1), baseline + y

    model, probe = Residual(), DistributionProbe()
    prediction, (x, y) = probed(model, convert, probe)
    if afterwards:
        prediction = probe.fit(model, batches(*convert(*TRAIN)), batches(*convert(*VAL))).wrap(model)(x)
    assert_holds(prediction, y)
    assert (prediction.quantile(0.5) - y).abs().mean() < 1.2  # the noise alone makes 0.48, and the baseline 24


class Flattening(Regressor):
    def error(self, batch):
        return (self(batch[0]).mean() + self.extra(batch[0].flatten()[:, None])).mean()


class Twice(Regressor):
    def error(self, batch):
        return super().error(batch) + self(batch[0].flip(0)).mean()


class Sorting(Regressor):
    def error(self, batch):
        order = batch[0][:, 2].argsort()
        return super().error((batch[0][order], batch[1][order]))


class Idle(Regressor):
    def validation_step(self, batch):
        pass


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (Regressor, {"layer": "net.9"}, r"layer='net.9' is no submodule.*\['net.0', 'net.4', 'extra'\]"),
        (Regressor, {"target": "y"}, "target='y' selects nothing"),
        (Regressor, {"target": lambda batch: batch[0][:, :2]}, r"target of shape \[\d+, 2\].*fit: \['net.0'\]"),
        (Flattening, {}, r"layer 'extra', which took \[\d+, 1\].*would fit: \['net.0', 'net.4'\].*fit_probe"),
        (Twice, {}, "ran 2 times in one step, on different inputs"),
        (Sorting, {}, "seems to reorder its rows"),
        (Idle, {}, "saw no layer run in the validation"),
    ],
)
def test_rows_that_cannot_be_paired_are_refused(kind, settings, message):
    model = kind()
    model.extra = nn.Linear(1, 1)
    with pytest.raises(ValueError, match=message):
        trainer(DistributionProbe(**settings), max_epochs=2).fit(
            model, batches(*TRAIN, size=20, shuffle=True), batches(*VAL, size=16)
        )
    assert not any(part._forward_hooks for part in model.modules())


def test_a_layer_that_runs_twice_on_the_same_rows_is_fine():
    class Again(Regressor):
        def validation_step(self, batch):
            self.error(batch), self.error(batch)

    prediction, (_, y) = probed(Again(), lambda x, y: (x, y), epochs=1)
    assert_holds(prediction, y)


def test_it_needs_validation_rows():
    with pytest.raises(ValueError, match="needs validation rows"):
        trainer(DistributionProbe()).fit(Regressor(), batches(*TRAIN))
    with pytest.raises(ValueError, match="validation rows that the model was not trained on"):
        DistributionProbe().fit(Regressor(), batches(*TRAIN))
