"""Calibrated intervals, in real Trainers and their checkpoints."""

import copy

import pytest
import torch
from callbacks.harness import Scorer, X, Y, fit, fitted, loader, table, trainer
from callbacks.references import logged
from lightning.pytorch.callbacks import (
    Callback,
    EMAWeightAveraging,
    ModelCheckpoint,
    StochasticWeightAveraging,
    WeightAveraging,
)
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

from lightning_coral import BinnerWarmup, CrpsLoss, IntervalCalibration, MixtureHead, OrdinalMonitor, OrdinalPrediction

VAL, TEST = table(999, seed=1), table(5000, seed=2)


def coverage(module, x, y, confidence):
    prediction = module.loss.decode(module(x))
    lower, upper = (prediction if is_calibrated(module) else prediction.uncalibrated()).interval(confidence)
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
    assert coverage(module, *VAL, confidence) == pytest.approx(confidence, abs=0.012)
    assert coverage(module, *TEST, confidence) == pytest.approx(confidence, abs=0.035)


def test_repeated_targets_are_covered_at_least_as_often():
    module = calibrated(overconfident(table(3000)[1].round()), VAL[0], VAL[1].round())
    for confidence in (0.5, 0.8, 0.9):
        assert coverage(module, VAL[0], VAL[1].round(), confidence) >= confidence
        assert coverage(module, TEST[0], TEST[1].round(), confidence) >= confidence - 0.03


def test_intervals_that_already_cover_repeated_targets_are_not_widened():
    counts, module = VAL[1].floor().clamp(max=3), Scorer()
    module.head.init_from_binner(module.loss.fit_binner(counts))
    before = module.loss.decode(module(X)).uncalibrated().interval(0.8)
    lower, upper = calibrated(module, VAL[0], counts).loss.decode(module(X)).interval(0.8)
    assert (lower >= before[0]).all() and (upper <= before[1]).all()
    assert coverage(module, VAL[0], counts, 0.8) >= 0.8


def test_masked_targets_and_the_batch_size_change_nothing():
    mask, y = torch.arange(999) % 3 > 0, VAL[1].clone()
    y[~mask] = -1
    modules = (
        calibrated(Scorer(fitted()), VAL[0], y, mask),
        calibrated(Scorer(fitted()), VAL[0][mask], y[mask], batch_size=777),
    )
    assert_close(*(module.loss.decode(module(X)).interval(0.8) for module in modules))


class EachEpoch(WeightAveraging):
    def should_update(self, step_idx=None, epoch_idx=None):
        return epoch_idx is not None


@pytest.mark.parametrize("averaging", [Callback, lambda: EMAWeightAveraging(decay=0.7), EachEpoch])
def test_each_checkpoint_carries_the_calibration_of_its_own_weights(averaging, tmp_path):
    callbacks = BinnerWarmup(), ModelCheckpoint(tmp_path, save_top_k=-1), IntervalCalibration(), averaging()
    module = fit(loader(), *callbacks, val=loader(*VAL, batch_size=500), max_epochs=3, enable_checkpointing=True)
    stored = [Scorer.load_from_checkpoint(path, weights_only=True) for path in sorted(tmp_path.glob("*.ckpt"))]
    for one in (*stored, module):
        before = one.loss.decode(one(X)).interval(0.8)
        assert_close(before, calibrated(one, *VAL).loss.decode(one(X)).interval(0.8))
    assert len(stored) == 3 and not module.loss._forward_hooks


def test_weights_that_were_not_validated_carry_no_calibration(tmp_path):
    saver = ModelCheckpoint(tmp_path, filename="{epoch}", save_top_k=-1, save_on_train_epoch_end=True)
    settings = {"val": loader(), "max_epochs": 3, "check_val_every_n_epoch": 2, "enable_checkpointing": True}
    module = fit(loader(), BinnerWarmup(), IntervalCalibration(), saver, **settings)
    stored = map(Scorer.load_from_checkpoint, sorted(tmp_path.glob("*.ckpt")))
    assert [*map(is_calibrated, stored), is_calibrated(module)] == [False, True, False, False]


def test_a_model_that_trains_on_without_the_callback_gives_no_interval():
    module = fit(loader(), module=calibrated(Scorer(fitted()), *VAL))
    with pytest.raises(RuntimeError, match="IntervalCalibration"):
        module.loss.decode(module(X)).interval(0.9)


def test_a_moving_average_of_the_users_own_is_started_with_the_module():
    class Follower(Callback):
        def setup(self, trainer, pl_module, stage):
            self.average = copy.deepcopy(pl_module)

        def on_train_end(self, trainer, pl_module):
            vector_to_parameters(parameters_to_vector(pl_module.parameters()), self.average.parameters())

    module = fit(loader(), BinnerWarmup(), follower := Follower())
    assert_close(follower.average.predict_step([X]), module.predict_step([X]))


def test_stochastic_weight_averaging_ends_with_weights_that_were_not_validated():
    callbacks = BinnerWarmup(), IntervalCalibration(), StochasticWeightAveraging(0.01, 1)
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


def test_a_logged_name_has_one_meaning_and_the_test_alone_judges_the_calibration():
    module, run = overconfident(TEST[1]), trainer(IntervalCalibration(), OrdinalMonitor(confidences=[0.8, 0.975]))
    own = coverage(module, *VAL, 0.8), coverage(module, *TEST, 0.8)
    run.validate(module, loader(*VAL, batch_size=500), verbose=False)
    assert logged(run, "val/")["coverage_80"] == pytest.approx(own[0]) and not logged(run, "val/calibrated")

    run.test(module, loader(*TEST, batch_size=2500), verbose=False)
    scalars, prediction = logged(run, "test/"), module.loss.decode(module(TEST[0]))
    lower, upper = prediction.interval(0.975)
    assert scalars["coverage_80"] == pytest.approx(own[1])
    assert scalars["calibrated_coverage_97.5"] == pytest.approx(coverage(module, *TEST, 0.975))
    assert scalars["calibrated_width_97.5"] == pytest.approx((upper - lower).mean().item(), rel=1e-4)
    assert scalars["calibrated_nll"] == pytest.approx(
        -prediction.distribution().log_prob(TEST[1]).mean().item(), rel=1e-3
    )
    assert scalars["calibrated_interval_score_80"] < scalars["interval_score_80"]


def test_predict_gives_batches_that_join_with_their_calibration():
    module = calibrated(Scorer(fitted()), *VAL)
    module.predict_step = lambda batch: module.loss.decode(module(batch[0]))
    joined = OrdinalPrediction.cat(trainer().predict(module, loader()))
    assert_close(joined.interval(0.8), module.loss.decode(module(X)).interval(0.8))
