"""Offsets, scales, censoring and groups through the warm-up, the monitor and calibration, in real Trainers."""

from dataclasses import asdict

import pytest
import torch
from callbacks.harness import RowModel, fit, row_loader, series, trainer
from callbacks.references import logged
from ordinal.known import inside, logistic, logistic_noise
from torch.testing import assert_close

from lightning_coral import BinnerWarmup, CrpsLoss, IntervalCalibration, OrdinalMonitor

UNITS = {"offset": "offset", "scale": "scale"}
ROWS = series(600)


def warmed_up(data, **settings):
    return fit(row_loader(data), BinnerWarmup("y", **UNITS | settings), module=RowModel(), limit_val_batches=0)


def known(**settings):
    """A model that predicts a logistic distribution round its first input, of which the second is the spread."""
    module = RowModel(**settings)
    module.loss.fit_binner(torch.linspace(-6, 6, 2000))
    module.forward = lambda x: logistic(module.loss, x[..., 0], x[..., 1])
    return module


def validated(module, data):
    (run := trainer(OrdinalMonitor())).validate(module, row_loader(data), verbose=False)
    return logged(run, "val/")


@pytest.mark.parametrize("precision", ["32", "bf16-mixed"])
def test_a_run_with_offsets_and_scales_is_the_run_on_targets_that_were_scaled_by_hand(precision):
    by_hand = {"x": ROWS["x"], "y": (ROWS["y"] - ROWS["offset"]) / ROWS["scale"], "group": ROWS["group"]}
    modules = [
        fit(
            row_loader(data),
            BinnerWarmup("y", **units),
            IntervalCalibration(),
            OrdinalMonitor(),
            module=RowModel(),
            val=row_loader(data),
            precision=precision,
        )
        for data, units in ((ROWS, UNITS), (by_hand, {}))
    ]
    ours, theirs = modules[0].predict_step(ROWS), modules[1].predict_step(by_hand)
    assert_close(
        ours.interval(0.8), [ROWS["offset"] + ROWS["scale"] * end for end in theirs.interval(0.8)], rtol=1e-4, atol=1e-4
    )
    scalars, scaled = (logged(module.trainer, "val/") for module in modules)
    for name in ("ordinal_loss", "skill", "label_mae", "out_of_range"):
        assert scalars[name] == pytest.approx(scaled[name]), name
    assert scalars["value_mae"] == pytest.approx((ours.value - ROWS["y"]).abs().mean().item(), rel=0.02)


def test_the_callback_calibrates_as_the_loss_does_and_the_test_shows_the_worst_group():
    data = ROWS | {"weight": torch.rand(600, 2), "censored": torch.rand(600, 2) < 0.1, "mask": ROWS["x"][..., 0] < 2}
    module, run = warmed_up(ROWS), trainer(IntervalCalibration(), OrdinalMonitor())
    run.validate(module, row_loader(data), verbose=False)
    by_callback = module.loss.calibration
    module.loss.calibrate(module(data["x"]), data["y"], **{k: v for k, v in data.items() if k not in "xy"})
    assert_close(asdict(by_callback), asdict(module.loss.calibration), rtol=1e-4, atol=1e-4)
    run.test(module, row_loader(ROWS), verbose=False)
    by_group = inside(module.predict_step(ROWS).interval(0.8), ROWS["y"]).mean(0)
    assert logged(run, "test/")["calibrated_worst_coverage_80"] == pytest.approx(by_group.min().item())


def test_the_warm_up_counts_senseless_rows_and_remembers_what_it_read(tmp_path):
    data = ROWS | {"y": ROWS["y"].round(), "scale": ROWS["scale"].index_fill(0, torch.arange(3), -1)}
    data["scale"][3] = 0
    for _ in range(2):
        with pytest.warns(UserWarning, match="^6 rows have a negative"):
            binner = warmed_up(data, fit_data_path=tmp_path / "fit.pt").loss.binner
        assert (binner.whole, binner.relative_to, binner.bin_counts.sum()) == (True, ("offset", "scale"), 1192)
    with pytest.raises(ValueError, match="holds other targets"):
        warmed_up(data, fit_data_path=tmp_path / "fit.pt", scale=None)


@pytest.mark.parametrize("units", [{}, UNITS])
def test_the_warm_up_refuses_targets_outside_the_bounds(units):
    with pytest.raises(ValueError, match="outside the loss's bounds"):
        fit(row_loader(ROWS), BinnerWarmup("y", **units), module=RowModel(bounds=(0, None)))


def test_columns_in_different_places_are_pointed_to_offsets(recwarn):
    centres = torch.tensor([37.7, -122.4])
    data = {"x": ROWS["x"], "y": centres + 0.05 * ROWS["x"][..., 0]}
    with pytest.raises(ValueError, match="`offset=` and `scale=`"):
        warmed_up(data, offset=None, scale=None)
    with pytest.raises(ValueError, match="`offset=` and `scale=`"):
        warmed_up(data | {"y": 100 + torch.tensor([0.01, 10]) * ROWS["x"][..., 0]}, offset=None, scale=None)
    data |= {"offset": centres.expand(600, 2), "scale": torch.full((600, 2), 0.05)}
    assert warmed_up(data, offset=centres, scale=0.05).loss.binner.span[1] < 5
    assert not [caught for caught in recwarn if caught.category is UserWarning]


def test_a_constant_series_counts_in_the_logged_errors():
    module = warmed_up(ROWS)
    scalars = validated(module, ROWS | {"scale": torch.zeros(600, 1)})
    error = (ROWS["y"] - ROWS["offset"]).abs().mean().item()
    assert (scalars["value_mae"], scalars["crps"]) == pytest.approx((error, error), rel=1e-4)


def test_the_logged_crps_is_the_predictions():
    torch.manual_seed(0)
    x = torch.stack([torch.randn(3000), torch.full((3000,), 0.3)], dim=1)
    z = logistic_noise(3000)
    exact = 0.3 * (z - 2 * torch.nn.functional.logsigmoid(z) - 1).mean().item()  # of a logistic distribution
    assert validated(known(), {"x": x, "y": x[:, 0] + 0.3 * z})["crps"] == pytest.approx(exact, rel=0.005)


@pytest.mark.parametrize("side", [1, -1])
def test_logged_errors_on_censored_targets_estimate_those_on_the_real_ones(side):
    torch.manual_seed(0)
    x = torch.stack([torch.randn(8000), torch.full((8000,), 0.3)], dim=1)
    y, cut = x[:, 0] + 0.3 * logistic_noise(8000), torch.randn(8000)
    censored = side * (side * (y - cut) > 0)
    scalars = validated(known(), {"x": x, "y": torch.where(censored != 0, cut, y), "censored": censored})
    real = validated(known(), {"x": x, "y": y})
    assert scalars["censored"] == pytest.approx(censored.abs().float().mean().item()) and "censored" not in real
    for name in ("crps", "value_mae", "coverage_80", "spearman"):
        assert scalars[name] == pytest.approx(real[name], rel=0.03), name


def test_predicting_the_priors_has_no_skill():
    module = RowModel()
    module.loss = CrpsLoss(num_groups=2)
    binner = module.loss.fit_binner(ROWS["y"], offset=ROWS["offset"], scale=ROWS["scale"])
    module.forward = lambda x: module.loss.prior_logits(binner.threshold_priors()).expand(*x.shape[:-1], -1)
    assert validated(module, ROWS | {"censored": ROWS["x"][..., 1] > 1})["skill"] == pytest.approx(0, abs=1e-6)


def test_a_compiled_step_takes_every_keyword_in_one_graph():
    data, scalars = ROWS | {"weight": ROWS["x"][..., 2].abs(), "censored": ROWS["x"][..., 1] > 1}, []
    for compiles in (False, True):
        module = RowModel()
        if compiles:
            module.step = torch.compile(module.step, fullgraph=True, backend="eager")
        callbacks = BinnerWarmup("y", **UNITS), OrdinalMonitor(), IntervalCalibration()
        fit(row_loader(data), *callbacks, module=module, val=row_loader(data), num_sanity_val_steps=0)
        scalars.append(logged(module.trainer, ""))
    assert scalars[0] == pytest.approx(scalars[1], rel=1e-4)

    def serve(batch):
        prediction = module.predict_step(batch)
        return prediction.value, prediction.cdf([1.0]), prediction.interval(0.8), prediction.calibrated().quantile(0.9)

    assert_close(torch.compile(serve, fullgraph=True, backend="eager")(ROWS), serve(ROWS))
