"""What reaches real loggers."""

import csv
import io

import lightning as L
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from callbacks.harness import QUIET, Scorer, X, Y, assert_fitted_on, fit, fitted, loader
from callbacks.references import logged, ordinal_scalars
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from matplotlib.image import imread
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchmetrics import MeanMetric

from lightning_coral import JEDI, BinnerWarmup, JediMonitor, MetricMonitor, OrdinalMonitor, RriOrdinalBinner
from lightning_coral.callbacks import plots

NAMES = ("ordinal_loss", "skill", "label_mae", "value_mae", "spearman", "kappa")
NAMES += ("crps", "value_rmse", "coverage_80", "accuracy", "macro_mae", "out_of_range")
NAMES += ("width_80", "interval_score_80")
SKILL = {"val/skill": {"direction": "higher", "best": 1, "worst": -1}}


def test_event_file_and_csv(tmp_path):
    board, sheet = TensorBoardLogger(tmp_path, "board"), CSVLogger(tmp_path, "sheet")
    phase = "früh $5 {x} 100%"
    inputs = {"values": {"y": "batch.1"}, "phase": lambda step: phase}
    jedi = MetricMonitor("cells", JEDI({"y": {"direction": "lower", "best": 0, "worst": 50}}), inputs)
    monitors = OrdinalMonitor(), jedi, JediMonitor(SKILL)
    module = fit(loader(), BinnerWarmup(), *monitors, val=loader(), max_epochs=3, logger=[board, sheet])

    events = EventAccumulator(board.log_dir, {"images": 0}).Reload()
    for name in (f"{stage}/{name}" for stage in ("train", "val") for name in NAMES):
        assert [event.step for event in events.Scalars(name)] == [5, 11, 17]  # and none from the sanity check
    expected = ordinal_scalars(fitted(), module(X), Y, stage="train")
    assert {name: events.Scalars(f"val/{name}")[-1].value for name in NAMES} == pytest.approx(expected, rel=1e-4)
    assert events.Scalars("val/jedi")[-1].value == pytest.approx((expected["skill"] + 1) / 2)
    assert events.Scalars(f"val/cells_phase_{phase}")[-1].value == pytest.approx(1 - Y.mean() / 50)
    [counts] = events.Histograms("warmup/class_counts")
    assert counts.histogram_value.bucket == fitted().bin_counts.tolist()

    pictures = {f"{stage}/{name}" for stage in ("train", "val") for name in ("confusion", "calibration", "coverage")}
    assert set(events.Tags()["images"]) == pictures | {"warmup/targets"}
    for name in pictures:
        assert {6, 18} <= {event.step for event in events.Images(name)}
    assert imread(io.BytesIO(events.Images("warmup/targets")[0].encoded_image_string)).std() > 0.1

    with (tmp_path / "sheet/version_0/metrics.csv").open(newline="") as file:
        skills = [float(row["val/skill"]) for row in csv.DictReader(file) if row["val/skill"]]
    assert skills == pytest.approx([event.value for event in events.Scalars("val/skill")])


def test_pictures_show_the_right_numbers(tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(
        "lightning_coral.callbacks.monitors.pictures.log_figure",
        lambda trainer, name, draw: drawn.update({name: draw().axes[0]}),
    )
    module = fit(loader(), BinnerWarmup(), OrdinalMonitor(), val=loader(), max_epochs=2)
    truth, above = fitted().transform(Y), module(X).sigmoid().detach()
    shares = confusion_matrix(truth, (above > 0.5).sum(1), normalize="true")
    np.testing.assert_allclose(drawn["val/confusion"].images[0].get_array(), shares)
    observed, predicted = calibration_curve(fitted().rri_to_levels(Y).flatten(), above.flatten(), n_bins=10)
    np.testing.assert_allclose(drawn["val/calibration"].lines[1].get_data(), [predicted, observed], atol=1e-5)
    confidences, shares = drawn["val/coverage"].lines[1].get_data()
    intervals = map(module.loss.decode(module(X)).uncalibrated().interval, confidences)
    np.testing.assert_allclose(shares, [((low <= Y) & (high >= Y)).double().mean() for low, high in intervals])


@pytest.mark.filterwarnings("ignore:.*distinct")
@pytest.mark.parametrize("targets", [Y, torch.zeros(9), 1e8 + torch.arange(9.0) * 8, Y * 1e-30, Y**20])
def test_histogram_draws_each_edge(targets):
    binner = fitted(targets)
    axes = plots.plot_targets(targets.numpy(), binner).axes[0]
    assert [line[0, 0] for line in axes.collections[0].get_segments()] == binner.edges.tolist()
    assert axes.patches[0].get_data().values.sum() >= len(targets) - 2


def test_logger_with_log_image_gets_pixels(tmp_path):
    class Gallery(CSVLogger):
        def log_image(self, key, images):
            shapes[key] = images[0].shape

    shapes = {}
    fit(loader(), logger=Gallery(tmp_path))
    assert shapes == {"warmup/targets": (340, 900, 3)}


def test_log_image_gets_the_step_if_it_takes_one(tmp_path):
    class Gallery(CSVLogger):
        def log_image(self, key, images, step=None):
            steps[key] = step

    steps = {}
    fit(loader(), BinnerWarmup(), OrdinalMonitor(), logger=Gallery(tmp_path))
    assert (steps["warmup/targets"], steps["train/confusion"]) == (0, 6)


@pytest.mark.parametrize("shown", [False, True])
def test_progress_bar_follows_the_trainers(shown, capsys):
    fit(loader(), enable_progress_bar=shown)
    assert ("Binner warm-up: 100%" in capsys.readouterr().err) == shown


def test_binner_file_replaces_nothing(tmp_path):
    path = tmp_path / "läufe [1] {x}" / "binner.json"
    for y in (Y, Y * 2):
        fit(loader(X, y), BinnerWarmup(save_path=path))
    assert RriOrdinalBinner.load(path).to_dict() == fitted().to_dict()
    assert RriOrdinalBinner.load(path.with_name("binner-1.json")).to_dict() == fitted(Y * 2).to_dict()


def test_module_written_with_import_pytorch_lightning(tmp_path):
    class OldStyle(pl.LightningModule):
        def __init__(self):
            super().__init__()
            parts = Scorer()
            self.net, self.loss = torch.nn.Sequential(parts.body, parts.head), parts.loss

        def training_step(self, batch):
            return self.loss(self.net(batch["a"][0]), batch["a"][1])

        def validation_step(self, batch):
            self.loss(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=0.01)

    class OldData(pl.LightningDataModule):
        def train_dataloader(self):
            return pl.utilities.CombinedLoader({"a": loader()})

        def val_dataloader(self):
            return loader()

    def monitors():
        means = [MetricMonitor(f"mean{i}", MeanMetric(), {"value": f"batch.{i}"}) for i in (0, 1)]
        return [OrdinalMonitor(), *means, JediMonitor(SKILL), JediMonitor(SKILL, 0.9, "val/floored")]

    best = pl.callbacks.ModelCheckpoint(tmp_path, monitor="val/jedi", mode="max")
    settings = QUIET | {"enable_checkpointing": True, "logger": pl.loggers.CSVLogger(tmp_path)}
    run = pl.Trainer(callbacks=[BinnerWarmup("a.1"), *monitors(), best], accelerator="cpu", max_epochs=2, **settings)
    run.fit(OldStyle(), OldData())
    assert not isinstance(run, L.Trainer)
    assert_fitted_on(OldStyle.load_from_checkpoint(best.best_model_path, weights_only=True).loss, Y)
    new_style = fit(loader(), BinnerWarmup(), *monitors(), val=loader(), max_epochs=2)
    assert logged(run, "") == logged(new_style.trainer, "")
