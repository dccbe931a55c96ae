"""What is known about a row: its offset, scale, censoring and group, and the target's bounds."""

import numpy as np
import pytest
import torch
from ordinal.known import logistic, trained
from torch.testing import assert_close

from lightning_coral import CoralLoss, CornLoss, CrpsLoss, OrdinalLoss, OrdinalPrediction, RriOrdinalBinner

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class SquaredLoss(OrdinalLoss):
    def threshold_losses(self, logits, levels):
        return (logits.sigmoid() - levels).square()


every_loss = pytest.mark.parametrize("kind", [CrpsLoss, CoralLoss, CornLoss, SquaredLoss])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def results(prediction):
    return [prediction.value, prediction.quantile([0.1, 0.9]), prediction.quantile(0.5)]


@every_loss
def test_offsets_and_scales_over_six_orders_give_what_scaling_by_hand_gives(kind):
    offset, scale = 1e3 * torch.randn(200, 1).double(), 10 ** (6 * torch.rand(200, 1).double() - 3)
    y = offset + scale * torch.randn(200, 3).exp()
    ours, by_hand, z, row = kind(), kind(), (y - offset) / scale, {"offset": offset, "scale": scale}
    assert_close(ours.fit_binner(y, **row).edges, by_hand.fit_binner(z).edges, rtol=0, atol=0)
    logits = torch.randn(200, 3, ours.num_classes - 1)
    assert torch.equal(ours(logits, y, **row), by_hand(logits, z))
    ours.calibrate(logits, y, **row), by_hand.calibrate(logits, z)
    prediction = ours.decode(logits, **row)
    for own, theirs in zip(results(prediction), results(by_hand.decode(logits)), strict=True):
        assert_close((own - offset) / scale, theirs.double(), rtol=1e-5, atol=1e-5)
    assert_close(prediction.distribution().cdf(y), by_hand.decode(logits).distribution().cdf(z))


def test_a_prediction_carries_its_rows_through_indexing_joining_and_moving():
    loss, logits, y = CrpsLoss(8, num_groups=2), torch.randn(60, 2, 7), torch.randn(60, 2)
    row = {"offset": torch.randn(60, 1), "scale": torch.rand(2) + 1, "group": torch.arange(2)}
    loss.fit_binner(y, offset=row["offset"], scale=row["scale"])
    loss.calibrate(logits, y, **row)
    whole = loss.decode(logits, **row)
    row["offset"].zero_()
    joined = OrdinalPrediction.cat([whole[:7], whole[7:]]).to("cpu")
    assert_close(results(joined[..., 1]), [result[..., 1] for result in results(whole)])
    assert_close(results(OrdinalPrediction.cat([whole[0, 1], whole[5, 1]])), results(whole[[0, 5], 1]))
    assert whole.to("meta").calibrated().quantile(0.9).is_meta
    with pytest.raises(ValueError, match="only some have"):
        OrdinalPrediction.cat([whole, loss.decode(logits, offset=0.0, scale=1.0)])


def test_a_scale_of_zero_predicts_the_offset_and_senseless_rows_nan():
    loss, logits = CrpsLoss(8), torch.randn(6, 7, requires_grad=True)
    offset, scale = torch.tensor([0, 2.5, 0, 0, torch.nan, 0]), torch.tensor([1, 0, -1, torch.nan, 1, torch.inf])
    with pytest.warns(UserWarning, match="80 rows have a negative"):
        binner = loss.fit_binner(torch.arange(120).view(20, 6), offset=offset, scale=scale)
    assert binner.bin_counts.sum() == 20
    value = loss(logits, torch.arange(6), offset=offset, scale=scale)
    assert value == loss(logits[:1], torch.zeros(1), offset=0.0, scale=1.0)
    assert not torch.autograd.grad(value, logits)[0][1:].any()
    prediction = loss.decode(logits, offset=offset, scale=scale)
    for result in results(prediction):
        assert result[..., 0].isfinite().all() and (result[..., 1] == 2.5).all() and result[..., 2:].isnan().all()
    assert prediction[1].cdf([2.4, 2.5]).tolist() == [0, 1] and prediction[2:].cdf(1.0).isnan().all()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bfloat16])
def test_subtracting_an_offset_neither_wraps_nor_rounds(dtype):
    start = 2**40 if dtype == torch.int64 else 0
    y, offset = (torch.tensor(values).add(start).to(dtype) for values in ([1, 3, 200], [250, 2, 1]))
    assert CrpsLoss(3).fit_binner(y, offset=offset).bin_means.tolist() == [-249, 1, 199]


def test_a_large_number_as_the_offset_keeps_the_targets_digits():
    loss = CrpsLoss(3)
    assert loss.fit_binner(1_700_000_000 + torch.arange(3), offset=1.7e9).bin_means.tolist() == [0, 1, 2]
    assert loss.decode(torch.tensor([9.0, -9.0]), offset=1.7e9).quantile(0.5) == 1_700_000_001


def test_bins_in_other_units_are_refused():
    plain, relative, logits, y = CrpsLoss(8), CrpsLoss(8), torch.zeros(50, 7), torch.randn(50)
    plain.fit_binner(y), relative.fit_binner(y, scale=2.0)
    with pytest.raises(ValueError, match="gets offset, but its bins were fitted with no offset or scale"):
        torch.compile(plain, backend="eager")(logits, y, offset=y)
    restored = CrpsLoss(8)
    restored.load_state_dict(relative.state_dict())
    for loss in (restored, CrpsLoss(binner=RriOrdinalBinner.from_dict(relative.binner.to_dict()))):
        with pytest.raises(ValueError, match="gets no offset or scale, but its bins were fitted with scale"):
            loss.decode(logits)


@pytest.mark.parametrize(("kind", "side"), [(CrpsLoss, 1), (CrpsLoss, -1), (CornLoss, 1), (SquaredLoss, 1)])
def test_with_half_of_the_rows_censored_the_cdf_is_the_true_one(kind, side):
    x = torch.randint(2, (3000, 1)).float()
    rate = 1 + x[:, 0]
    time, cut = torch.empty(3000).exponential_() / rate, torch.empty(3000).exponential_() / 1.4
    loss, y, censored = kind(20), side * time.minimum(cut), side * (time > cut)
    loss.fit_binner(y)
    net, at = trained(loss, x, y, steps=150, censored=censored), torch.tensor([0.1, 0.4, 0.8])
    predicted = loss.decode(net(torch.tensor([[0.0], [1.0]]))).cdf(side * at)
    truth = 1 - (-at[:, None] * torch.tensor([1, 2])).exp()
    assert 0.45 < (censored != 0).float().mean() < 0.55
    assert_close(predicted if side > 0 else 1 - predicted, truth, atol=0.04, rtol=0)


@every_loss
def test_rows_that_are_not_censored_cost_the_same_and_extreme_logits_stay_finite(kind):
    loss, y = kind(), torch.randn(300)
    loss.fit_binner(y)
    logits = (100 * torch.randn(300, loss.num_classes - 1)).requires_grad_()
    assert torch.equal(loss(logits, y, censored=torch.zeros(300, dtype=torch.bool)), loss(logits, y))
    assert torch.autograd.grad(loss(logits, 3 * y, censored=torch.randint(-1, 2, (300,))), logits)[0].isfinite().all()


def test_no_result_passes_a_bound():
    loss, y, offset = CrpsLoss(bounds=(0, 1)), torch.rand(500), torch.rand(500)
    loss.fit_binner(y, offset=offset)
    logits = logistic(loss, torch.randn(500), 0.5)
    loss.calibrate(logits, y, offset=offset)
    plain = loss.decode(logits, offset=offset)
    for prediction in (plain, plain.uncalibrated(), OrdinalPrediction.average([plain, plain])):
        samples = prediction[:5].distribution().sample([2000])
        assert all(result.min() >= 0 and result.max() <= 1 for result in (*results(prediction), samples))
        assert prediction.cdf([-1e-6, 1]).unique(dim=1).tolist() == [[0], [1]]
        assert_close(samples.mean(0), prediction[:5].distribution().mean, atol=0.03, rtol=0)


def test_bad_rows_get_an_error_that_names_them():
    loss, logits, y = CrpsLoss(4, num_groups=3, bounds=(0, None)), torch.zeros(5, 2, 3), torch.rand(5, 2)
    with pytest.raises(ValueError, match=r"hold -1, which lies outside the loss's bounds"):
        loss.fit_binner(torch.tensor([-1.0, 1, 2]))
    loss.fit_binner(y)
    for row, message in [
        ({"group": torch.tensor([0, 3])}, "holds 3, but num_groups=3"),
        ({"group": -1}, "holds -1"),
        ({"censored": torch.tensor(2)}, "`censored` holds 2"),
        ({"offset": torch.ones(5)}, r"offset has shape \[5\].*`offset\[:, None\]`"),
        ({"weight": torch.ones(1, 5, 2)}, "does not broadcast"),
    ]:
        for call in (loss, loss.calibrate):
            with pytest.raises(ValueError, match=message):
                call(logits, y, **row)
    with pytest.raises(ValueError, match="outside the loss's bounds"):
        loss(logits, y - 1)
    assert loss(logits, y - 1, mask=False, group=-1) == 0
    with pytest.raises(TypeError, match=r"group\.long"):
        loss.decode(logits, group=torch.zeros(2))
    with pytest.raises(ValueError, match="Build the loss with `num_groups=`"):
        CrpsLoss(binner=loss.binner).decode(logits, group=0)
    for settings in ({"bounds": (1, 0)}, {"bounds": 3}, {"num_groups": 0}, {"num_groups": 10**6}):
        with pytest.raises(ValueError, match=next(iter(settings))):
            CrpsLoss(**settings)


def test_what_a_numpy_mask_hides_is_left_out():
    loss, y = CrpsLoss(3), np.ma.masked_equal([1.5, 2.5, -9999, 4.5], -9999)
    assert loss.fit_binner(y, scale=np.ones(4)).bin_means.tolist() == [1.5, 2.5, 4.5]
    prediction = loss.decode(torch.zeros(2), scale=1.0)
    assert prediction.cdf(y).isnan().tolist() == [False, False, True, False]
    with pytest.raises(ValueError, match="between 0 and 1"):
        prediction.quantile(np.ma.masked_equal([0.5, 0], 0))


@every_loss
def test_targets_with_a_last_axis_of_one_count_as_those_without(kind):
    loss, y, scale = kind(), torch.randn(200, 1), torch.rand(200, 1) + 1
    assert loss.fit_binner(y, scale=scale).to_dict() == kind().fit_binner(y[:, 0], scale=scale[:, 0]).to_dict()
    logits = torch.randn(200, loss.num_classes - 1)
    assert torch.equal(loss(logits, y, scale=scale), loss(logits, y[:, 0], scale=scale[:, 0]))
    loss.calibrate(logits, y, scale=scale)
    assert loss.decode(logits, scale=scale).interval(0.8)[0].shape == (200,)
