"""In this process, because a new one for each mistake would take minutes."""

import sys
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from hydra.core.hydra_config import HydraConfig
from tiny_module import TINY_MODULE

from lightning_coral.cli import compare, train
from lightning_coral.cli.instantiate import build, build_trainer
from lightning_coral.cli.planner import evaluate, label
from lightning_coral.nbv.planning.view_planner import PRETRAINED

ROOT = Path(__file__).parents[2]
DIABETES = ["--config-dir", str(ROOT / "scripts/examples/conf"), "experiment=diabetes"]
OPTIONS = sorted(path for path in (ROOT / "conf").glob("*/*.yaml") if path.parent.name != "extensions")
VIEW_SCORER = "lightning_coral.nbv.ViewScorer"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "scripts/examples")
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):  # restored afterwards
        monkeypatch.setenv(name, "0")
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)


@pytest.mark.parametrize(
    ("command", "arguments", "words"),
    [
        (train, [*DIABETES, "callbacks.warmup.target=why"], ["'why'", "['x', 'y', 'group']"]),
        (train, [*DIABETES, "callbacks.jedi.inputs.scene=batch.grop"], ["'grop'", "'group'"]),
        (train, [*DIABETES, "callbacks.warmup=null"], ["BinnerWarmup"]),
        (train, [*DIABETES, "ordinal.head.num_classes=5"], ["same num_classes"]),
        (train, [*DIABETES, "+model.widht=3"], ["'widht'", "'width'"]),
        (train, [*DIABETES, "model._target_=diabetes.Progresion"], ["'Progression'"]),
        (train, [*DIABETES, "model._target_=diabets.Progression"], ["PYTHONPATH"]),
        (train, [*DIABETES, "target=why"], ["'why'", "['x', 'y', 'group']"]),
        (train, [*DIABETES, "+ordinal.head.komponents=3"], ["'komponents'", "'components'"]),
        (train, [*TINY_MODULE, "ordinal=corn"], ["['ordinal'] has no effect", "`head` and `loss`"]),
        (train, [*TINY_MODULE, "ordinal.num_classes=9"], ["['ordinal.num_classes'] has no effect"]),
        (train, ["experiment=custom"], ["model._target_"]),
        (train, ["model._target_=diabetes.Progression"], ["experiment=custom"]),
        (train, [*DIABETES, "+model.lr=${ordinal.head}"], ["ignore=['lr']"]),
        (train, ["lightning_package=pytorch_lightning"], ["lightning_package=lightning.pytorch"]),
        (train, ["callbacks=[ordinal,jedi]"], ["value for callbacks.jedi.inputs.values"]),
        (train, ["data.rig.width=96.0"], ["an integer"]),
        (label, ["data.cache_dir=/dev/null/cache"], ["another data.cache_dir"]),
        (train, ["data.mehses=x"], ["mehses", "'meshes'"]),
        (train, ["model.lr=1e-3x"], ["model.lr", "a number"]),
        (train, ["data.rig.up=w"], ["`up`"]),
        (train, ["ordinal.num_classes=1"], ["num_classes"]),
        (train, ["ordinal.num_classes=100000"], ["ordinal.num_classes", "10,000"]),
        (train, ["ordinal=mixture", "ordinal.loss.threshold_weights=null"], ["ordinal.loss.threshold_weights"]),
        (train, ["+ordinal.loss.class_weights=balanced"], ["would ignore", "ordinal.loss.class_weights"]),
        (train, [*DIABETES, "+model.lr=1e9"], ["diverged", "model.lr"]),
        (train, ["hydra.run.dir=/dev/null/run"], ["/dev/null", "another hydra.run.dir"]),
        (train, ["objective=[a,b]"], ["objective=val/jedi"]),
        (compare, [], ["runs="]),
        (compare, ["runs=nowhere"], ["no run under", "nowhere"]),
        (compare, ["runs=.", "confidence=95"], ["between 0 and 1"]),
        (train, ["callbacks.jedi.metric.epsilon=2"], ["epsilon"]),
        (train, ["ckpt_path=nowhere.ckpt"], ["nowhere.ckpt"]),
        (label, ["data.meshes=nowhere"], ["no mesh or folder", "nowhere"]),
        (train, ["model=network"], ["value for model._target_"]),
        (evaluate, ["ckpt_path=nowhere.ckpt"], ["no checkpoint"]),
        (evaluate, [f"ckpt_path={PRETRAINED}/room.ckpt", "+model.width=3"], ["model.width", "from the checkpoint"]),
        (evaluate, [f"ckpt_path={PRETRAINED}/room.ckpt", "model._target_=torch.nn.Linear"], ["no ViewNetwork"]),
        (evaluate, [f"ckpt_path={PRETRAINED}/room.ckpt", f"model._target_={VIEW_SCORER}"], ["do not fit"]),
        (train, [*DIABETES, f"ckpt_path={__file__}"], ["damaged"]),
    ],
)
def test_a_mistake_ends_with_a_short_message(command, arguments, words, monkeypatch, capsys, tmp_path):
    quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none"]
    monkeypatch.setattr(sys, "argv", ["coral", *arguments, *quiet])
    with pytest.raises(SystemExit) as stop:
        command.main()
    message = f"{stop.value.code} {capsys.readouterr().err}"
    assert all(word in message for word in words), message
    assert "Traceback" not in message
    assert not list(tmp_path.rglob("*.ckpt")) and not (tmp_path / ".label-cache").exists()


@pytest.mark.parametrize(
    "text", ["seed: 1", "# Mine.\n# @package _global_\nseed: 1", "defaults: [override /data: custom]"]
)
def test_an_experiment_needs_its_header_first(text, monkeypatch, tmp_path):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text(text)
    monkeypatch.setattr(sys, "argv", ["coral", "--config-dir", "conf", "experiment=mine", "hydra/job_logging=none"])
    with pytest.raises(SystemExit, match="`# @package _global_` as its first line"):
        train.main()


@pytest.mark.parametrize("command", [train, label, evaluate])
def test_help_lists_the_settings(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["coral", "--help"])
    with pytest.raises(SystemExit) as stop:
        command.main()
    assert not stop.value.code and "test_meshes" in capsys.readouterr().out


@pytest.mark.parametrize("path", OPTIONS, ids=lambda p: f"{p.parent.name}={p.stem}")
def test_every_config_builds(path, tmp_path):
    choice = [f"{path.parent.name}={path.stem}", f"hydra.runtime.output_dir={tmp_path}"]
    choice += ["callbacks.jedi.inputs.values=outputs.errors"] * (path.stem == "jedi")
    choice += ["model._target_=point_scorer.PointScorer"] * (path.stem == "network")
    with initialize_config_module("lightning_coral.conf", version_base="1.3"):
        config = compose("train", choice, return_hydra_config=True)
    HydraConfig.instance().set_config(config)
    assert build_trainer(config).max_epochs == config.trainer.max_epochs
    if path.stem not in ("custom", "probe"):
        assert build(config, "model").hparams.num_classes == config.ordinal.num_classes and build(config, "data").pool
