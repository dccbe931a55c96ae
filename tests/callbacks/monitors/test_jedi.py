import pickle
from copy import deepcopy

import lightning as L
import pytest
from callbacks.harness import QUIET, Scorer, Y, fit, fitted, loader, trainer
from callbacks.references import logged
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from scipy.stats import gmean

from lightning_coral import BinnerWarmup, JediMonitor, MetricError, OrdinalMonitor

HIGHER = {"direction": "higher", "best": 1, "worst": 0}
QUALITY = [0.1, 0.9, 0.4, 0.3, 0.2, 0.1]


class Scripted(Scorer):
    """Logs `val/step` in its steps, and `val/end` and `train/end` as late as a module can."""

    def __init__(self):
        super().__init__(fitted())

    def validation_step(self, batch):
        self.log("val/step", 0.25 * (self.current_epoch + 1))

    def on_validation_epoch_end(self):
        self.log("val/end", QUALITY[self.current_epoch])

    def on_train_epoch_end(self):
        self.log("train/end", QUALITY[self.current_epoch])


def test_checkpoint_and_early_stopping_see_this_epochs_value(tmp_path):
    best, stop = ModelCheckpoint(tmp_path, monitor="val/jedi", mode="max"), EarlyStopping("val/jedi", 0, 2, mode="max")
    monitor = JediMonitor({"val/step": HIGHER, "val/end": HIGHER})
    module = fit(
        loader(), stop, best, monitor, module=Scripted(), val=loader(), max_epochs=6, enable_checkpointing=True
    )
    assert best.best_model_path.endswith("epoch=1-step=12.ckpt")
    assert best.best_model_score.item() == pytest.approx(gmean([0.5, 0.9]))
    assert stop.stopped_epoch == 3
    assert logged(module.trainer, "val/") == pytest.approx({"step": 1, "end": 0.3, "jedi": gmean([1, 0.3])})
    assert "on_validation_epoch_end" not in vars(module)


@pytest.mark.parametrize("stage", ["train", "val", "test"])
def test_folds_what_later_callbacks_log(stage):
    specs = {f"{stage}/spearman": HIGHER, f"{stage}/value_mae": {"direction": "lower", "best": 0, "worst": 3}}
    monitor = JediMonitor(specs, name=f"{stage}/jedi", weights={f"{stage}/spearman": 3})
    module = fit(loader(), monitor, BinnerWarmup(), OrdinalMonitor(), val=loader(), max_epochs=2)
    if stage == "test":
        module.trainer.test(module, loader(), verbose=False)
    values = logged(module.trainer, f"{stage}/")
    assert values["jedi"] == pytest.approx(gmean([values["spearman"], 1 - values["value_mae"] / 3], weights=[3, 1]))


def test_two_monitors_with_their_own_settings():
    monitors = [JediMonitor({"val/end": HIGHER}, epsilon, f"val/jedi{epsilon}") for epsilon in (0, 0.5)]
    run = trainer(*monitors)
    run.validate(Scripted(), loader(), verbose=False)
    assert logged(run, "val/jedi") == pytest.approx({"0": 0.1, "0.5": 0.5})


def test_mistyped_name_stops_the_sanity_check():
    module = Scripted()
    with pytest.raises(MetricError, match=r"(?s)needs \['val/edn'\].*\['val/end', 'val/step'\]"):
        fit(loader(), JediMonitor({"val/edn": HIGHER}), module=module, val=loader())
    assert not module.seen


def test_training_value_is_not_there_in_validation():
    specs = {"val/end": HIGHER, "train/end": HIGHER}
    with pytest.raises(MetricError, match="use name='train/jedi'"):
        fit(loader(), JediMonitor(specs), module=Scripted(), val=loader())
    module = fit(loader(), JediMonitor(specs, name="train/jedi"), module=Scripted(), val=loader(), max_epochs=2)
    assert logged(module.trainer, "train/")["jedi"] == pytest.approx(0.9)


def test_nan_is_passed_on():
    class Diverged(Scripted):
        def validation_step(self, batch):
            self.log("val/step", float("nan"))

    run = trainer(JediMonitor({"val/step": HIGHER}, epsilon=0.1))
    with pytest.warns(UserWarning, match="val/jedi is NaN"):
        run.validate(Diverged(), loader(), verbose=False)
    assert run.callback_metrics["val/jedi"].isnan()


def test_module_is_left_as_it_was_after_an_error():
    class Failing(L.Callback):
        def on_validation_epoch_end(self, *args):
            raise OSError("disk full")

    module, monitors = Scripted(), [JediMonitor({"val/end": HIGHER}, name=name) for name in ("a", "b")]
    with pytest.raises(OSError, match="disk full"):
        trainer(*monitors, Failing()).validate(module, loader())
    assert "on_validation_epoch_end" not in vars(pickle.loads(pickle.dumps(module)))


def test_bad_arguments():
    with pytest.raises(MetricError, match="no metrics"):
        JediMonitor({})
    with pytest.raises(ValueError, match="Rename one"):
        fit(loader(), JediMonitor({"val/end": HIGHER}), JediMonitor({"val/step": HIGHER}))


def test_training_score_waits_for_the_first_validation():
    monitor = JediMonitor({"val/end": HIGHER, "train/end": HIGHER}, name="train/jedi")
    module = fit(loader(), monitor, module=Scripted(), val=loader(), max_epochs=2, check_val_every_n_epoch=2)
    assert logged(module.trainer, "train/")["jedi"] == pytest.approx(0.9)


@pytest.mark.parametrize("copied", [deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_later_callback_can_copy_the_module(copied):
    class Keeper(L.Callback):
        def on_validation_epoch_end(self, trainer, module):
            self.best = copied(module)

    keeper = Keeper()
    trainer(JediMonitor({"val/end": HIGHER}), keeper).validate(Scripted(), loader(), verbose=False)
    [values] = trainer().validate(keeper.best, loader(), verbose=False)
    assert values == pytest.approx({"val/step": 0.25, "val/end": 0.1})


@pytest.mark.parametrize(
    ("stage", "names"),
    [
        ("val", ["trainer_score", "testimony", "jedi"]),
        ("train", ["train/jedi", "train_jedi", "training-jedi", "trainJedi", "train"]),
    ],
)
def test_the_first_word_of_the_name_gives_the_stage(stage, names):
    monitors = [JediMonitor({f"{stage}/end": HIGHER}, name=name) for name in names]
    run = trainer(*monitors)
    run.validate(Scripted(), loader(), verbose=False)
    assert all((name in run.callback_metrics) == (stage == "val") for name in names)
    run.fit(Scripted(), loader(), loader())
    assert [run.callback_metrics[name].item() for name in names] == pytest.approx([0.1] * len(names))


def test_the_sanity_check_does_not_take_value_for_val():
    class Critic(Scripted):
        def training_step(self, batch, batch_idx):
            self.log("value_loss", 0.5)
            return super().training_step(batch, batch_idx)

    module = fit(loader(), JediMonitor({"value_loss": HIGHER}), module=Critic(), val=loader())
    assert logged(module.trainer, "val/")["jedi"] == pytest.approx(0.5)


def test_specs_from_lightning_cli(tmp_path, monkeypatch):
    pytest.importorskip("jsonargparse")
    (tmp_path / "config.yaml").write_text("""
trainer:
  callbacks:
    - class_path: lightning_coral.JediMonitor
      init_args:
        specs: {val/end: {direction: lower, best: 0, worst: 2}}
    - class_path: lightning_coral.MetricMonitor
      init_args:
        name: cells
        inputs: {values: {y: batch.1}}
        metric:
          class_path: lightning_coral.JEDI
          init_args:
            specs: {y: {direction: lower, best: 0, worst: 100}}
            sync_on_compute: false
""")
    monkeypatch.setattr("sys.argv", ["train"])
    args, defaults = ["--config", str(tmp_path / "config.yaml")], QUIET | {"accelerator": "cpu"}
    options = {"save_config_callback": None, "seed_everything_default": False, "run": False}
    cli = LightningCLI(Scripted, args=args, trainer_defaults=defaults, **options)
    [values] = cli.trainer.validate(cli.model, loader(), verbose=False)
    assert (values["val/jedi"], values["val/cells"]) == pytest.approx((0.95, 1 - Y.mean().item() / 100))
