"""Calibrated intervals, in real Trainers and their checkpoints."""

import math

import pytest
import torch
from callbacks.harness import Scorer, X, Y, fit, fitted, loader, table, trainer
from callbacks.references import logged
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint, StochasticWeightAveraging
from torch.testing import assert_close

from lightning_coral import BinnerWarmup, CrpsLoss, IntervalCalibration, MixtureHead, OrdinalMonitor, OrdinalPrediction

VAL, TEST = table(999, seed=1), table(5000, seed=2)


def coverage(module, x, y, confidence):
    lower, upper = module.loss.decode(module(x)).interval(confidence)
    return ((lower <= y) & (y <= upper)).double().mean().item()


def calibrated(module, *columns, batch_size=100):
    trainer(IntervalCalibration()).validate(module, loader(*columns, batch_size=batch_size), verbose=False)
    return module


def is_calibrated(module):
    return module.loss.calibration is not None


def overconfident(target):
    """An untrained model, whose intervals are much too narrow and in the wrong place."""
    module = Scorer()
    module.head, module.loss = MixtureHead(8), CrpsLoss()
    module.head.init_from_binner(module.loss.fit_binner(target))
    module.head.linear.bias.data[[1, 11]] = torch.tensor([9.0, 1.5])  # one sharp component
    return module


@pytest.mark.parametrize("confidence", [0.5, 0.8, 0.9, 0.975])
def test_intervals_hold_the_conformal_share_of_validation_and_about_as_much_of_new_targets(confidence):
    module = overconfident(table(3000)[1])
    assert coverage(module, *TEST, confidence) < confidence - 0.05
    calibrated(module, *VAL)
    assert coverage(module, *VAL, confidence) * 999 == pytest.approx(math.ceil(1000 * confidence), abs=1.01)
    assert coverage(module, *TEST, confidence) == pytest.approx(confidence, abs=0.035)


def test_repeated_targets_are_covered_at_least_as_often():
    module = calibrated(overconfident(table(3000)[1].round()), VAL[0], VAL[1].round())
    for confidence in (0.5, 0.8, 0.9):
        assert coverage(module, VAL[0], VAL[1].round(), confidence) >= confidence
        assert coverage(module, TEST[0], TEST[1].round(), confidence) >= confidence - 0.03


def test_intervals_that_already_cover_repeated_targets_are_not_widened():
    counts, module = VAL[1].floor().clamp(max=3), Scorer()
    module.head.init_from_binner(module.loss.fit_binner(counts))
    before = module.loss.decode(module(X)).interval(0.8)
    lower, upper = calibrated(module, VAL[0], counts).loss.decode(module(X)).interval(0.8)
    assert (lower >= before[0]).all() and (upper <= before[1]).all()
    assert coverage(module, VAL[0], counts, 0.8) >= 0.8


def test_too_few_targets_give_the_widest_interval():
    module = calibrated(overconfident(TEST[1]), X[:5], Y[:5])
    with pytest.warns(UserWarning, match="widest there is"):
        assert coverage(module, *TEST, 0.9) == 1 > coverage(module, *TEST, 0.5)


def test_masked_targets_and_the_batch_size_change_nothing():
    mask, y = torch.arange(999) % 3 > 0, VAL[1].clone()
    y[~mask] = -1
    modules = (
        calibrated(Scorer(fitted()), VAL[0], y, mask),
        calibrated(Scorer(fitted()), VAL[0][mask], y[mask], batch_size=777),
    )
    assert_close(*(module.loss.decode(module(X)).interval(0.8) for module in modules))


@pytest.mark.parametrize("averages", [False, True])
def test_each_checkpoint_carries_the_calibration_of_its_own_weights(averages, tmp_path):
    saver, extra = ModelCheckpoint(tmp_path, save_top_k=-1), [EMAWeightAveraging(decay=0.7)] * averages
    callbacks = BinnerWarmup(), saver, IntervalCalibration(), *extra
    module = fit(loader(), *callbacks, val=loader(*VAL, batch_size=500), max_epochs=3, enable_checkpointing=True)
    stored = [Scorer.load_from_checkpoint(path, weights_only=True) for path in sorted(tmp_path.glob("*.ckpt"))]
    for one in (*stored, module):
        before = one.loss.decode(one(X)).interval(0.8)
        assert_close(before, calibrated(one, *VAL).loss.decode(one(X)).interval(0.8))
    assert len(stored) == 3 and not module.loss._forward_hooks


def test_weights_that_were_not_validated_carry_no_calibration(tmp_path):
    saver = ModelCheckpoint(tmp_path, filename="{epoch}", save_top_k=-1, save_on_train_epoch_end=True)
    settings = {"val": loader(), "max_epochs": 3, "check_val_every_n_epoch": 2, "enable_checkpointing": True}
    with pytest.warns(UserWarning, match="have not been validated") as caught:
        module = fit(loader(), BinnerWarmup(), IntervalCalibration(), saver, **settings)
    stored = map(Scorer.load_from_checkpoint, sorted(tmp_path.glob("*.ckpt")))
    assert [*map(is_calibrated, stored), is_calibrated(module)] == [False, True, False, False]
    assert {"A checkpoint", "Training has"} <= {str(warning.message)[:12] for warning in caught}


def test_stochastic_weight_averaging_ends_with_weights_that_were_not_validated():
    callbacks = BinnerWarmup(), IntervalCalibration(), StochasticWeightAveraging(0.01, 1)
    with pytest.warns(UserWarning, match="Training has ended"):
        assert not is_calibrated(fit(loader(), *callbacks, val=loader(), max_epochs=3))


def test_new_bins_drop_the_calibration():
    module = calibrated(Scorer(fitted()), *VAL)
    module.loss.binner = fitted(Y * 2)
    assert not is_calibrated(module)


def test_a_step_that_does_not_call_the_loss_is_reported():
    module = Scorer(fitted())
    module.validation_step = lambda *args: None
    with pytest.warns(UserWarning, match="Call the loss in `validation_step`"):
        calibrated(module, *VAL)


def test_the_monitor_judges_calibrated_intervals_in_the_test_alone():
    module, run = overconfident(TEST[1]), trainer(IntervalCalibration(), OrdinalMonitor())
    raw = coverage(module, *VAL, 0.8)
    run.validate(module, loader(*VAL, batch_size=500), verbose=False)
    assert logged(run, "val/")["coverage_80"] == pytest.approx(raw)
    run.test(module, loader(*TEST, batch_size=2500), verbose=False)
    assert logged(run, "test/")["coverage_80"] == pytest.approx(coverage(module, *TEST, 0.8))


def test_predict_gives_batches_that_join_with_their_calibration():
    module = calibrated(Scorer(fitted()), *VAL)
    module.predict_step = lambda batch: module.loss.decode(module(batch[0]))
    joined = OrdinalPrediction.cat(trainer().predict(module, loader()))
    assert_close(joined.interval(0.8), module.loss.decode(module(X)).interval(0.8))
