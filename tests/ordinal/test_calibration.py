"""Calibration keeps its word, for models that are wrong in known ways."""

import numpy as np
import pytest
import torch
from ordinal.known import inside, logistic, logistic_noise, sampling_error, trained
from scipy import stats
from torch.testing import assert_close

from lightning_coral import CoralLoss, CrpsLoss, OrdinalPrediction

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
N = 4000
CONFIDENCES = (0.5, 0.8, 0.9, 0.99)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def fitted(**settings):
    loss = CrpsLoss(**settings)
    loss.fit_binner(torch.randn(N) + 0.3 * logistic_noise(N))
    return loss


def assert_holds(prediction, y, n, *, exactly=True):
    """Intervals and one-sided bounds, calibrated on `n` rows. Repeated targets may be held more often."""
    for share in CONFIDENCES:
        held = [inside(prediction.interval(share), y), y <= prediction.quantile(share)]
        held.append(y >= prediction.quantile(0.99999 - share))
        for gap in (one.double().mean().item() - share for one in held):
            assert (abs(gap) if exactly else -gap) < sampling_error(share, n, y.numel()), share


@pytest.mark.parametrize("case", range(24))
def test_intervals_and_bounds_hold_for_any_shift_scale_ties_and_dtype(case):
    random = np.random.default_rng(case)
    dtype, is_relative = (torch.float32, torch.float64, torch.int64)[case % 3], case % 2 == 1
    step, drift = random.choice([0, 0.1, 0.7]), random.choice([1, 1, 1.3, -4])
    scale = 10.0 ** random.integers(1 if dtype == torch.int64 else -6, 7) * 1.1
    shift = scale * random.choice([0, 7.3, -300])
    centre = torch.randn(3, N)
    z = (centre + 0.3 * logistic_noise(3, N)).double() * torch.tensor([[1], [drift], [drift]])
    scales = scale * (10 ** torch.rand(3, N, dtype=torch.float64) if is_relative else torch.ones(3, N).double())
    y = (shift + scales * ((z / step).round() * step if step else z)).to(dtype)
    row_dtype = torch.float64 if case % 12 == 1 else torch.float32
    rows = [{"offset": shift, "scale": part.to(row_dtype)} if is_relative else {} for part in scales]
    loss = CrpsLoss()
    loss.fit_binner(y[0], **rows[0])
    logits = logistic(loss, centre, 0.1) if is_relative else logistic(loss, shift + scale * centre, 0.1 * scale)
    loss.calibrate(logits[1], y[1], **rows[1])
    prediction = loss.decode(logits[2], **rows[2])
    assert_holds(prediction, y[2], N, exactly=not step and dtype != torch.int64)
    assert torch.stack(prediction.interval(0.99)).isfinite().all()


@pytest.mark.parametrize("settings", [{}, {"classes": [0.1, 0.3, 0.7, 1.1]}, {"bounds": (0.1, 1.1)}])
def test_float64_ties_are_held_although_float32_misses_them(settings):
    loss, y = CrpsLoss(**settings), torch.tensor([0.1, 0.3, 0.7, 1.1], dtype=torch.float64)[torch.randint(4, (N,))]
    loss.fit_binner(y)
    logits = logistic(loss, y, 0.001).clamp(-12, 12)
    loss.calibrate(logits, y)
    lower, upper = loss.decode(logits).interval(0.9)
    assert inside((lower, upper), y).all() and (upper - lower).max() < 1e-3


def test_weights_count():
    loss, heavy = fitted(), torch.rand(2, 5 * N) < 0.2
    y, weight = torch.where(heavy, 0.05, 0.5) * logistic_noise(2, 5 * N), torch.where(heavy, 10, 1)
    logits = logistic(loss, torch.zeros(5 * N), 0.3)
    loss.calibrate(logits, y[0], weight=weight[0])
    for held in (
        inside(loss.decode(logits).interval(0.5), y[1]),
        y[1] <= loss.decode(logits).calibrated().quantile(0.5),
    ):
        assert np.average(held, weights=weight[1]) == pytest.approx(0.5, abs=0.025)


def test_confidences_go_past_a_thousandth():
    loss, y = fitted(), 0.3 * logistic_noise(100_000)
    loss.calibrate(logistic(loss, torch.zeros_like(y), 0.2), y)
    prediction = loss.decode(logistic(loss, 0, 0.2))
    for confidence in (0.999, 0.9995, 0.9999):
        assert (1 - inside(prediction.interval(confidence), y)).sum() == pytest.approx(1e5 * (1 - confidence), abs=5)


@pytest.mark.parametrize(("n", "confidence"), [(5, 0.8), (12, 0.9), (30, 0.9), (30, 0.99), (80, 0.8)])
def test_few_rows_of_an_overconfident_model_still_give_finite_intervals_that_hold(n, confidence):
    loss, held = fitted(), []
    for _ in range(150):
        loss.calibrate(logistic(loss, torch.zeros(n), 0.15), 0.3 * logistic_noise(n))
        ends = torch.stack(loss.decode(logistic(loss, 0, 0.15)).interval(confidence))
        assert ends.isfinite().all()
        held.append((ends / 0.3).sigmoid().diff().item())
    assert confidence - 0.02 < np.mean(held) < confidence + 0.1


def test_each_group_is_calibrated_by_itself_and_a_small_one_with_all():
    loss, group = fitted(num_groups=5), torch.arange(3).repeat_interleave(2000)
    y = torch.tensor([0.05, 0.3, 2.0])[group] * logistic_noise(2, 6000) + group
    logits = logistic(loss, torch.zeros(6000), 0.3)
    loss.calibrate(logits, y[0], group=group.index_fill(0, torch.arange(5), 3))
    restored = CrpsLoss(num_groups=5)
    restored.load_state_dict(loss.state_dict())
    prediction = restored.decode(logits, group=group)
    for one in range(3):
        assert_holds(prediction[group == one], y[1, group == one], 2000)
    pooled = CrpsLoss(binner=loss.binner)
    pooled.calibrate(logits, y[0])
    for small in (3, 4):
        assert_close(loss.decode(logits, group=small).interval(0.8), pooled.decode(logits).interval(0.8))


def test_groups_are_given_to_both_the_calibration_and_decode_or_to_neither():
    loss = fitted(num_groups=2)
    logits = logistic(loss, torch.zeros(100), 0.3)
    loss.calibrate(logits, torch.randn(100), group=torch.arange(100) % 2)
    with pytest.raises(ValueError, match="calibration is by group"):
        loss.decode(logits).interval(0.9)
    loss.calibrate(logits, torch.randn(100))
    with pytest.raises(ValueError, match="made without groups"):
        loss.decode(logits, group=1).interval(0.9)


@pytest.mark.parametrize("sides", [[1], [-1], [1, -1]])
def test_censored_targets_calibrate_for_the_real_ones(sides):
    loss, centre = fitted(), torch.randn(2, 3 * N)
    y, side = centre + 0.3 * logistic_noise(2, 3 * N), torch.tensor(sides)[torch.randint(len(sides), (3 * N,))]
    cut = centre[0] + torch.randn(3 * N)
    censored = side * (side * (y[0] - cut) > 0)
    loss.calibrate(logistic(loss, centre[0], 0.15), torch.where(censored != 0, cut, y[0]), censored=censored)
    assert 0.45 < censored.abs().float().mean() < 0.55
    assert_holds(loss.decode(logistic(loss, centre[1], 0.15)), y[1], N / 2)


def test_censored_scores_give_scipys_kaplan_meier_estimate():
    loss, y, cut = fitted(), torch.randn(N), torch.randn(N) + 0.5
    loss.calibrate(logistic(loss, torch.zeros(N), 0.3), y.minimum(cut), censored=y > cut)
    at, seen = [-1.0, 0.0, 0.5, 1.0], stats.CensoredData.right_censored(y.minimum(cut), y > cut)
    predicted = loss.decode(logistic(loss, 0, 0.3)).calibrated().cdf(at)
    assert predicted.tolist() == pytest.approx(stats.ecdf(seen).cdf.evaluate(at).tolist(), abs=0.008)


def test_beyond_a_cap_an_interval_has_no_end():
    loss, centre = CrpsLoss(), torch.randn(3, N)
    y = centre + 0.3 * logistic_noise(3, N)
    loss.fit_binner(y[0].clamp(max=1))
    loss.calibrate(logistic(loss, centre[1], 0.3), y[1].clamp(max=1), censored=y[1] >= 1)
    lower, upper = loss.decode(logistic(loss, centre[2], 0.3)).interval(0.8)
    assert inside((lower, upper), y[2]).mean() > 0.78 and lower.isfinite().all()
    assert upper[centre[2] > 1].isinf().all() and upper[centre[2] < 0].isfinite().all()


@pytest.mark.parametrize("kind", ["follow-up", "scaled cap", "one exception", "one group"])
def test_intervals_hold_wherever_censoring_ends_the_observed_targets(kind):
    loss, centre, group = CrpsLoss(num_groups=2), torch.randn(3, N), torch.arange(N) % 2
    z, scale = centre + 0.3 * logistic_noise(3, N), 10 ** (3 * torch.rand(N) * (kind == "scaled cap"))
    cap = {"follow-up": 3 * torch.rand(N) - 2, "one group": 0.5 + 9 * group}.get(kind, torch.full((N,), 0.5))
    cap[z[1].argmax()] = torch.inf if kind == "one exception" else cap[z[1].argmax()]
    loss.fit_binner(scale * z[0].minimum(cap), scale=scale)
    logits = logistic(loss, centre, 0.3).masked_fill(loss.binner.edges > cap.median() + 9 * (kind == "follow-up"), -12)
    loss.calibrate(logits[1], scale * z[1].minimum(cap), censored=z[1] > cap, scale=scale, group=group)
    assert_holds(loss.decode(logits[2], scale=scale, group=group)[::2], (scale * z[2])[::2], N / 4, exactly=False)


def test_a_placeholder_among_the_calibration_targets_spoils_no_mean():
    loss, y = fitted(), (0.3 * logistic_noise(N)).index_fill(0, torch.tensor([7]), 1e9)
    loss.calibrate(logistic(loss, torch.zeros(N), 0.3), y)
    assert loss.decode(logistic(loss, 1, 0.3)).distribution().mean.item() == pytest.approx(1, abs=0.03)


def test_a_compiled_interval_takes_any_confidence_and_a_new_calibration():
    loss, logits = fitted(), torch.randn(100, 63)
    interval = torch.compile(
        lambda confidence: loss.decode(logits).interval(confidence), fullgraph=True, backend="eager"
    )
    for confidence in (0.5, 0.9):
        loss.calibrate(logits, torch.randn(100))
        assert_close(interval(confidence), loss.decode(logits).interval(confidence))


def test_a_calibrated_prediction_is_one_distribution_that_mends_a_bias():
    loss, centre = fitted(), torch.randn(N) / 2
    loss.calibrate(logistic(loss, centre, 0.2), centre + 0.5 + 0.3 * logistic_noise(N))
    prediction, levels = loss.decode(logistic(loss, 0, 0.2)), torch.tensor([0.05, 0.3, 0.5, 0.9])
    assert_close(prediction.quantile(levels), 0.5 + 0.3 * levels.logit(), atol=0.06, rtol=0)
    assert_close(prediction.cdf(prediction.quantile(levels)), levels, atol=1e-3, rtol=0)
    assert_close(torch.stack(prediction.interval(0.9)), prediction.quantile([0.05, 0.95]))
    assert_close(prediction.distribution().icdf(levels), prediction.quantile(levels))
    assert_close(prediction.probs, prediction.uncalibrated().probs)
    assert prediction.value.item() == pytest.approx(0, abs=0.01)
    assert prediction.distribution().mean.item() == pytest.approx(0.5, abs=0.03)
    assert prediction.distribution().sample([5000]).mean().item() == pytest.approx(0.5, abs=0.04)


def test_the_calibrated_cdf_of_counts_is_their_share():
    loss, y = CrpsLoss(), torch.poisson(torch.full((3 * N,), 3.0))
    loss.fit_binner(y)
    loss.calibrate(logistic(loss, torch.full_like(y, 2.5), 0.5), y)
    at = torch.arange(7.0)
    assert_close(
        loss.decode(logistic(loss, 2.5, 0.5)).calibrated().cdf(at),
        (y <= at[:, None]).float().mean(1),
        atol=0.012,
        rtol=0,
    )


def test_an_average_is_calibrated_on_held_out_rows_or_like_its_members():
    losses, centre = (fitted(), fitted(num_classes=20)), torch.randn(2, N)
    y = centre + 0.3 * logistic_noise(2, N)
    logits = [logistic(loss, centre + bias, 0.1) for loss, bias in zip(losses, (0.2, -0.1), strict=True)]
    average = OrdinalPrediction.average(map(CrpsLoss.decode, losses, logits))
    calibrated = average[1].calibrated(average[0], y[0])
    assert inside(calibrated.interval(0.9), y[1]).mean().item() == pytest.approx(0.9, abs=0.02)
    losses[0].calibrate(logits[0][0], y[0])
    with pytest.raises(RuntimeError, match="no calibration"):
        OrdinalPrediction.average(map(CrpsLoss.decode, losses, logits)).interval(0.9)
    losses[1].calibrate(logits[1][0], y[0])
    assert_holds(OrdinalPrediction.average(map(CrpsLoss.decode, losses, logits))[1], y[1], N)


def test_rows_that_no_interval_can_hold_are_refused():
    loss, scale = CoralLoss(), torch.ones(100).index_fill(0, torch.arange(5), 0)
    loss.fit_binner(y := torch.randn(100), scale=scale)
    with pytest.raises(ValueError, match="scale of 0, and yet differ"):
        loss.calibrate(torch.zeros(100, 14), y, scale=scale)


def test_calibrating_needs_targets_and_calibrated_needs_a_calibration():
    loss, logits = fitted(), torch.zeros(3, 63)
    with pytest.raises(ValueError, match="no valid target"):
        loss.calibrate(logits, torch.ones(3), weight=0)
    with pytest.raises(TypeError, match="say nothing about a row"):
        loss.calibrate(logits, torch.ones(3), weights=1)
    with pytest.raises(RuntimeError, match=r"loss\.calibrate"):
        loss.decode(logits).calibrated()
    with pytest.raises(RuntimeError, match=r"IntervalCalibration.*uncalibrated\(\)"):
        loss.decode(logits).interval(0.9)
    with pytest.raises(ValueError, match="Every calibration target is censored"):
        loss.calibrate(logits, torch.ones(3), censored=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_training_on_drops_the_calibration_and_looking_does_not(compiled):
    loss, y = fitted(), torch.randn(100)
    logits = logistic(loss, torch.zeros(100), 0.3).requires_grad_()
    step = torch.compile(loss, fullgraph=True, backend="aot_eager") if compiled else loss
    loss.calibrate(logits, y)
    with torch.no_grad():
        step(logits, y)
    assert loss.calibration is not None

    step(logits, y).backward()
    restored = CrpsLoss()
    restored.load_state_dict(loss.state_dict())
    for trained_on in (loss, restored):
        with pytest.raises(RuntimeError, match="trains on"):
            trained_on.decode(logits).interval(0.9)


def test_a_calibration_on_80_rows_keeps_the_density():
    loss, y, losses = fitted(), 0.3 * logistic_noise(N), []
    logits = logistic(loss, 0, 0.3)
    for _ in range(20):
        loss.calibrate(logits.expand(80, -1), 0.3 * logistic_noise(80))
        calibrated, own = loss.decode(logits), loss.decode(logits).uncalibrated()
        losses.append((own.distribution().log_prob(y) - calibrated.distribution().log_prob(y)).mean())
    assert np.mean(losses) < 0.08


def test_a_study_that_ends_with_most_rows_censored_gives_a_lower_end():
    x = torch.randn(3, N)
    weeks = (4.5 + 0.6 * x + 0.3 * logistic_noise(3, N)).exp()
    loss = CrpsLoss(bounds=(0, None))
    loss.fit_binner(weeks[0].clamp(max=52))
    logits = (4.5 + 0.6 * x[..., None] - loss.binner.edges.log()) / 0.3
    loss.calibrate(logits[1], weeks[1].clamp(max=52), censored=weeks[1] > 52)

    prediction = loss.decode(logits[2])
    lower, upper = prediction.interval(0.8)
    assert (weeks[1] > 52).float().mean() > 0.7
    assert lower.isfinite().all() and lower.median() > 30 and inside((lower, upper), weeks[2]).mean() > 0.78
    assert_close(prediction.distribution().icdf(torch.tensor([[0.1], [0.9]])), torch.stack([lower, upper]))


@pytest.mark.parametrize("kind", [CoralLoss, CrpsLoss])
def test_intervals_hold_where_the_time_of_censoring_depends_on_an_input(kind):
    x = torch.randn(3, 3000, 2)
    time = (x[..., 0] + 0.5 * torch.randn(3, 3000)).exp()
    cut = (0.5 + x[..., 0] - x[..., 1] + 0.3 * torch.randn(3, 3000)).exp()
    y, censored, loss = time.minimum(cut), time > cut, kind()
    loss.fit_binner(y[0])
    net = trained(loss, x[0], y[0], steps=150, censored=censored[0])
    loss.calibrate(net(x[1]), y[1], censored=censored[1])
    assert 0.875 < inside(loss.decode(net(x[2])).interval(0.9), time[2]).mean() < 0.95
