"""Decoding, against coral-pytorch and distributions whose quantiles are known."""

import pytest
import torch
from coral_pytorch.dataset import corn_label_from_logits, proba_to_label
from scipy import stats
from torch.testing import assert_close

from lightning_coral import CoralLoss, CornLoss, OrdinalPrediction, RriOrdinalBinner

both_classes = pytest.mark.parametrize("kind", [CoralLoss, CornLoss])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def fitted(kind, values, num_classes):
    binner = RriOrdinalBinner.fit_from_iterable([torch.as_tensor(values)], num_classes=num_classes)
    return kind(num_classes, binner=binner)


def test_the_label_is_the_median_and_not_the_mode():
    prediction = fitted(CoralLoss, torch.arange(6) * 10, 6).decode(torch.tensor([0.9, 0.7, 0.6, 0.4, 0.05]).logit())
    assert_close(prediction.probs, torch.tensor([0.1, 0.2, 0.1, 0.2, 0.35, 0.05]))
    assert prediction.label == 3
    assert prediction.value.item() == pytest.approx(26.5)


def test_labels_are_coral_pytorchs():
    values, logits = torch.randn(100), 2 * torch.randn(500, 7) + 1
    assert_close(fitted(CoralLoss, values, 8).decode(logits).label, proba_to_label(logits.sigmoid()))
    assert_close(fitted(CornLoss, values, 8).decode(logits).label, corn_label_from_logits(logits))


def test_corns_loss_is_the_log_likelihood_of_its_probabilities():
    target, logits = torch.randn(100), torch.randn(100, 4, dtype=torch.float64)
    loss = fitted(CornLoss, target, 5)
    expected = torch.nn.functional.nll_loss(loss.decode(logits).probs.log(), loss.binner.transform(target))
    assert_close(loss(logits, target), expected)


@both_classes
@pytest.mark.parametrize("num_classes", [2, 3, 15])
@pytest.mark.parametrize("spread", [1, 100, torch.inf])
def test_any_logits_give_a_distribution(kind, num_classes, spread):
    loss = fitted(kind, torch.randn(1000).exp(), num_classes)
    prediction = loss.decode((spread * torch.randn(4, 50, num_classes - 1)).bfloat16())
    assert prediction.probs.min() >= 0
    assert_close(prediction.probs.sum(-1), torch.ones(4, 50))
    quantiles = prediction.quantile(torch.linspace(0, 1, 51))
    assert quantiles.shape == (51, 4, 50) and quantiles.isfinite().all() and (quantiles.diff(dim=0) >= 0).all()
    assert_close(prediction.quantile(0.5), quantiles[25])


@both_classes
def test_quantiles_pass_through_the_edges_without_a_jump(kind):
    loss = fitted(kind, torch.randn(1000).exp(), 6)
    prediction = loss.decode(torch.randn(5, dtype=torch.float64))
    for shift in (-1e-9, 1e-9):
        assert_close(prediction.quantile(prediction.probs.cumsum(0)[:-1] + shift).float(), loss.binner.edges)


def test_logistic_quantiles_are_exact_between_the_edges():
    loss, truth = fitted(CoralLoss, torch.linspace(-9, 9, 100), 8), stats.logistic(loc=1, scale=0.7)
    levels = [0.01, 0.1, 0.5, 0.75, 0.99]
    assert_close(loss.decode((1 - loss.binner.edges) / 0.7).quantile(levels), torch.tensor(truth.ppf(levels)).float())


@both_classes
@pytest.mark.parametrize("truth", [stats.uniform(), stats.expon(), stats.norm(), stats.lognorm(0.8)])
def test_predicting_the_priors_gives_the_targets_own_distribution(kind, truth):
    loss = fitted(kind, truth.rvs(200_000, random_state=0), 15)
    prediction, levels = (
        loss.decode(loss.prior_logits(loss.binner.threshold_priors())),
        [0.005, 0.03, 0.2, 0.5, 0.9, 0.97, 0.995],
    )
    assert truth.cdf(prediction.quantile(levels)) == pytest.approx(levels, abs=0.006)
    assert prediction.value.item() == pytest.approx(truth.mean(), abs=0.01)


def test_a_heavy_value_is_predicted_exactly():
    loss = fitted(CoralLoss, torch.cat([torch.zeros(400), torch.rand(600) + 1]), 5)
    low, high = loss.decode(loss.prior_logits(loss.binner.threshold_priors())).quantile([0.39, 0.56])
    assert low == 0 and high > 1


@both_classes
def test_nan_logits_give_nan_for_that_sample_only(kind):
    prediction = fitted(kind, torch.randn(100), 3).decode(torch.tensor([[torch.nan, 0], [1, 0]]))
    assert prediction.value.isnan().tolist() == prediction.quantile(0.3).isnan().tolist() == [True, False]


@both_classes
def test_values_and_quantiles_have_gradients(kind):
    loss, logits = fitted(kind, torch.randn(100), 4), torch.randn(20, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda z: (loss.decode(z).value, loss.decode(z).quantile(0.4)), logits)


@pytest.mark.parametrize("q", [-0.1, 80, torch.nan])
def test_a_level_outside_the_unit_interval_is_refused(q):
    with pytest.raises(ValueError, match="between 0 and 1"):
        fitted(CoralLoss, torch.randn(100), 3).decode(torch.zeros(2)).quantile(q)


@pytest.mark.parametrize("num_classes", [2, 15])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_gap_beside_a_heavy_value_stays_empty(num_classes, sign):
    values = sign * torch.cat([torch.zeros(3000), torch.rand(2000) + 100])
    loss, levels = fitted(CoralLoss, values, num_classes), torch.linspace(0.005, 0.995, 100)
    assert_close(
        loss.decode(loss.prior_logits(loss.binner.threshold_priors())).quantile(levels),
        values.quantile(levels),
        rtol=0,
        atol=0.7,
    )


def test_the_cdf_of_a_logistic_is_exact_between_the_edges():
    loss, at = fitted(CoralLoss, torch.linspace(-9, 9, 100), 8), [-3, 0.2, 1, 5.5]
    expected = torch.tensor(stats.logistic(loc=1, scale=0.7).cdf(at)).float()
    assert_close(loss.decode((1 - loss.binner.edges) / 0.7).cdf(at), expected)


@both_classes
@pytest.mark.parametrize("num_classes", [2, 3, 15])
@pytest.mark.parametrize("truth", [stats.uniform(), stats.norm(), stats.lognorm(1.5), stats.t(3)])
def test_the_cdf_inverts_the_quantiles_into_the_tails(kind, num_classes, truth):
    loss, levels = fitted(kind, truth.rvs(5000, random_state=0), num_classes), torch.linspace(0.001, 0.999, 37)
    prediction = loss.decode(2 * torch.randn(10, num_classes - 1))
    for one in prediction:
        assert_close(one.cdf(one.quantile(levels)), levels, atol=2e-3, rtol=0)
    assert prediction.cdf([-torch.inf, torch.inf]).tolist() == [[0] * 10, [1] * 10]


@pytest.mark.parametrize("heavy", [0.0, 0.3, 1.0])
def test_the_cdf_jumps_at_a_repeated_value(heavy):
    values = torch.cat([torch.full((3000,), heavy), torch.rand(3000)])
    loss = fitted(CoralLoss, values, 9)
    prediction = loss.decode(loss.prior_logits(loss.binner.threshold_priors()))
    at = torch.tensor([heavy - 1e-6, heavy, heavy + 1e-6])
    assert_close(prediction.cdf(at), (values <= at[:, None]).float().mean(1), atol=0.002, rtol=0)
    assert (prediction.cdf(torch.linspace(-1, 2, 500)).diff() >= 0).all()


def test_an_uncalibrated_interval_lies_between_two_quantiles():
    prediction = fitted(CoralLoss, torch.randn(100), 5).decode(torch.randn(3, 2, 4))
    assert_close(torch.stack(prediction.uncalibrated().interval(0.9)), prediction.quantile([0.05, 0.95]))
    assert prediction.cdf(0).shape == (3, 2) and prediction.cdf([0, 1, 2, 3]).shape == (4, 3, 2)
    with pytest.raises(ValueError, match=r"such as 0\.8"):
        prediction.interval(80)


@pytest.mark.parametrize("index", [1, slice(1, None), (..., 0), (0, 1), [2, 0], torch.eye(3, 2).bool(), None])
def test_a_prediction_is_indexed_as_its_values_are(index):
    prediction = fitted(CoralLoss, torch.randn(100), 5).decode(torch.randn(3, 2, 4))
    assert_close(prediction[index].value, prediction.value[index])
    with pytest.raises(IndexError):
        prediction[0, 0, 0]


def test_predictions_move_and_join():
    loss, logits = fitted(CoralLoss, torch.randn(100), 5), torch.randn(7, 4)
    joined = OrdinalPrediction.cat([*map(loss.decode, logits[:6].split(4)), loss.decode(logits[6])])
    assert len(joined) == 7 and joined.to("meta").value.is_meta
    assert_close(joined.quantile(0.3), loss.decode(logits).quantile(0.3))
    with pytest.raises(ValueError, match="different bins"):
        OrdinalPrediction.cat([joined, fitted(CoralLoss, torch.randn(100), 5).decode(logits)])
    with pytest.raises(ValueError, match="no predictions"):
        OrdinalPrediction.cat([])
