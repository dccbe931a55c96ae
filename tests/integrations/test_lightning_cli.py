"""LightningCLI builds our classes from YAML, and from the YAML that it saves."""

import runpy
import sys
from pathlib import Path

import lightning as L
import pytest
import pytorch_lightning.cli
import torch
import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

import lightning_coral

EXAMPLES = Path(__file__).parents[2] / "scripts/examples"
SPECS = "{val/x: {direction: lower, best: 0, worst: 3}}"
# For each class, arguments that the object keeps as attributes, and others.
CASES = [
    ("BinnerWarmup", "{target: 0, mask: labels.valid, loss: loss, head: net.2, max_batches: 5}", "{}"),
    ("BinnerWarmup", "{target: y, mask: 2, offset: 3, scale: 2.5, dataloader: datamodule.train_targets}", "{}"),
    ("BinnerWarmup", "{target: a.1, save_path: 'memory://b/binner.json', fit_data_path: ~/fit.pt}", "{}"),
    ("OrdinalMonitor", "{candidates: true, loss: price_loss}", "{}"),
    ("IntervalCalibration", "{loss: price_loss}", "{}"),
    ("DistributionProbe", "{target: y, layer: net.4, mask: valid, offset: 2, scale: 3.5, group: a.city}", "{}"),
    (
        "DistributionProbe",
        "{target: 1, censored: is_censored}",
        "{loss: {class_path: lightning_coral.CrpsLoss, init_args: {bounds: [0, null]}}, confidences: [0.5, 0.9]}",
    ),
    ("JediMonitor", "{name: val/score}", f"{{specs: {SPECS}, epsilon: 0.01, weights: {{val/x: 2}}}}"),
    (
        "MetricMonitor",
        "{name: jedi, inputs: {values: {val/x: outputs.mae}, scene: batch.2}}",
        f"{{metric: {{class_path: lightning_coral.JEDI, init_args: {{specs: {SPECS}}}}}, stages: [val]}}",
    ),
    ("CoralHead", "{in_features: 8, num_classes: 5}", "{}"),
    ("MixtureHead", "{in_features: 8, components: 3}", "{}"),
    ("CoralLoss", "{bins: log, reduction: sum}", "{class_weights: balanced, threshold_weights: width}"),
    ("CornLoss", "{bins: [0, 1.5]}", "{class_weights: [1, 2, 0.5], threshold_weights: [1, 2]}"),
    ("CrpsLoss", "{classes: [1, 2, 3]}", "{class_weights: balanced, threshold_weights: null}"),
    ("CrpsLoss", "{bins: [0.5, 1, 10]}", "{}"),
    ("RRI", "{sync_on_compute: false}", "{epsilon: 1e-6}"),
    ("JEDI", "{}", f"{{specs: {SPECS}, weights: {{val/x: 2}}}}"),
    ("SelectionRegret", "{}", "{}"),
    ("TopKHit", "{k: 3}", "{}"),
]


@pytest.mark.parametrize(("name", "kept", "others"), CASES)
def test_yaml_builds_it_before_and_after_saving(name, kept, others):
    kind, kept = getattr(lightning_coral, name), yaml.safe_load(kept)
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_argument("--part", type=L.Callback if issubclass(kind, L.Callback) else torch.nn.Module)
    part = {"class_path": f"lightning_coral.{name}", "init_args": kept | yaml.safe_load(others)}
    config = parser.parse_string(yaml.safe_dump({"part": part}))
    for settings in (config, parser.parse_string(parser.dump(config, skip_none=False))):
        built = parser.instantiate(settings).part
        assert type(built) is kind
        assert {key: getattr(built, key) for key in kept} == kept
        assert all(type(getattr(built, key)) is type(kept[key]) for key in kept.keys() & {"offset", "scale"})


def test_a_loss_takes_a_binner_from_its_file(tmp_path):
    path = lightning_coral.RriOrdinalBinner(3, torch.tensor([0, 1.5])).save(tmp_path / "b.json")
    binner = {"class_path": "lightning_coral.RriOrdinalBinner.load", "init_args": {"path": str(path)}}
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_class_arguments(lightning_coral.CoralLoss, "loss")
    config = parser.parse_string(yaml.safe_dump({"loss": {"num_classes": 3, "binner": binner}}))
    assert parser.instantiate(config).loss.binner.edges.tolist() == [0, 1.5]


def test_every_callback_loss_head_and_metric_has_a_case():
    classes = {name: kind for name, kind in vars(lightning_coral).items() if isinstance(kind, type)}
    parts = {name for name, kind in classes.items() if issubclass(kind, L.Callback | torch.nn.Module)}
    assert parts - {"OrdinalLoss"} == {name for name, *_ in CASES}


@pytest.mark.filterwarnings("error::UserWarning:lightning_coral")
def test_the_example_learns_and_is_tested_from_its_saved_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["lightning_cli.py"])
    example = runpy.run_path(str(EXAMPLES / "lightning_cli.py"))

    def run(*arguments):
        settings = ["--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false"]
        return LightningCLI(example["Progression"], example["Patients"], args=[*arguments, *settings])

    fit = run("fit", f"--config={EXAMPLES}/lightning_cli.yaml", "--trainer.max_epochs=8").trainer
    assert fit.callback_metrics["val/r2"] > 0.2 and fit.callback_metrics["val/jedi"] > 0.4
    test = run("test", f"--config={fit.log_dir}/config.yaml", f"--ckpt_path={fit.checkpoint_callback.best_model_path}")
    assert test.trainer.callback_metrics["test/spearman"] > 0.4
    assert test.model.loss.binner.to_dict() == fit.lightning_module.loss.binner.to_dict()


def test_the_cli_of_pytorch_lightning_takes_our_callbacks():
    parser = pytorch_lightning.cli.LightningArgumentParser(exit_on_error=False)
    parser.add_lightning_class_args(pytorch_lightning.Trainer, "trainer")
    config = parser.parse_args(["--trainer.logger=false", "--trainer.callbacks+=lightning_coral.BinnerWarmup"])
    assert isinstance(parser.instantiate(config).trainer.callbacks[0], lightning_coral.BinnerWarmup)
