"""The callbacks see `loss(features, y, head=head)` as they see `loss(head(features), y)`."""

from dataclasses import asdict

import pytest
from callbacks.harness import PixelModel, assert_same_weights, fit, fit_pixels, images
from callbacks.references import logged
from torch.testing import assert_close

from lightning_coral import BinnerWarmup


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_the_start_the_metrics_and_the_calibration_are_the_same(precision):
    fused, plain = (fit_pixels(PixelModel(is_fused, lr=0), precision=precision) for is_fused in (True, False))
    assert fused.loss.binner.to_dict() == plain.loss.binner.to_dict()
    assert_same_weights(fused.head, plain.head)
    assert_close(asdict(fused.loss.calibration), asdict(plain.loss.calibration))
    assert logged(fused.trainer, "val/") == pytest.approx(logged(plain.trainer, "val/"), rel=1e-4)

    ours = logged(fused.trainer, "train/")
    expected = logged(plain.trainer, "train/")
    for name in ("ordinal_loss", "skill"):  # these come from the drawn thresholds
        assert ours.pop(name) == pytest.approx(expected.pop(name), abs=0.03)
    assert ours and ours == pytest.approx(expected, rel=1e-4)


def test_a_large_training_call_is_judged_on_a_fair_sample():
    fused, plain = (fit_pixels(PixelModel(is_fused, lr=0), size=80) for is_fused in (True, False))
    ours = logged(fused.trainer, "train/")
    expected = logged(plain.trainer, "train/")
    assert ours["value_mae"] != expected["value_mae"]
    assert ours == pytest.approx(expected, rel=0.05, abs=0.02)


def test_the_callbacks_leave_the_draws_alone():
    watched = fit_pixels(PixelModel(is_fused=True), size=80, num_sanity_val_steps=0)
    alone = fit(images(4, size=80), BinnerWarmup("y", offset="offset"), module=PixelModel(is_fused=True))
    assert_same_weights(watched.body, alone.body)
    assert_same_weights(watched.head, alone.head)


def test_targets_that_the_warm_up_did_not_read_are_refused():
    module = PixelModel(is_fused=True)
    step = module.training_step
    module.training_step = lambda batch: step(batch | {"y": batch["y"] + 500})
    with pytest.raises(ValueError, match="target"):
        fit_pixels(module)
