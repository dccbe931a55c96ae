"""Decoding, against coral-pytorch and distributions whose quantiles are known."""

import pytest
import torch
from coral_pytorch.dataset import corn_label_from_logits, proba_to_label
from scipy import stats
from torch.testing import assert_close

from lightning_coral import CoralLoss, CornLoss, RriOrdinalBinner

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
    prediction, levels = loss.decode(loss._prior_logits()), [0.005, 0.03, 0.2, 0.5, 0.9, 0.97, 0.995]
    assert truth.cdf(prediction.quantile(levels)) == pytest.approx(levels, abs=0.006)
    assert prediction.value.item() == pytest.approx(truth.mean(), abs=0.01)


def test_a_heavy_value_is_predicted_exactly():
    loss = fitted(CoralLoss, torch.cat([torch.zeros(400), torch.rand(600) + 1]), 5)
    low, high = loss.decode(loss._prior_logits()).quantile([0.39, 0.56])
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
    assert_close(loss.decode(loss._prior_logits()).quantile(levels), values.quantile(levels), rtol=0, atol=0.7)
