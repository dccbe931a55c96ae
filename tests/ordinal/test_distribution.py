"""`distribution()` and `average`, against SciPy."""

import copy

import pytest
import torch
from ordinal.known import logistic, trained
from scipy import stats
from torch.testing import assert_close

from lightning_coral import CrpsLoss, OrdinalPrediction


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def fitted(y, **settings):
    loss = CrpsLoss(**settings)
    loss.fit_binner(y)
    return loss


def test_a_distribution_is_scipys_row_by_row():
    loss, centre = fitted(torch.linspace(-12, 12, 2000)), torch.randn(3, 1)
    ours, truth = loss.decode(logistic(loss, centre, 0.7)).distribution(), stats.logistic(centre, 0.7)
    values, shares = 2 * torch.randn(4, 3, 2), torch.rand(3, 1)
    assert isinstance(ours, torch.distributions.Distribution) and ours.batch_shape == (3, 1)
    for own, expected in [
        (ours.cdf(values), truth.cdf(values)),
        (ours.cdf(0.5), truth.cdf(0.5)),
        (ours.log_prob(values), truth.logpdf(values)),
        (ours.icdf(shares), truth.ppf(shares)),
        (ours.mean, truth.mean()),
        (ours.stddev, truth.std()),
    ]:
        assert_close(own, torch.from_numpy(expected).float(), atol=0.005, rtol=0)
    assert ours.sample().shape == (3, 1)
    assert stats.kstest(truth.cdf(ours.sample([2000])).ravel(), "uniform").pvalue > 0.01


def test_whole_and_repeated_values_have_probabilities_and_others_densities():
    counts, at = fitted(torch.poisson(50 * torch.randn(5000).mul(0.5).exp())), torch.arange(0.0, 400)
    distribution = counts.decode(logistic(counts, 60, 8)).distribution()
    assert_close(distribution.log_prob(at).exp(), distribution.cdf(at) - distribution.cdf(at - 1), atol=1e-5, rtol=0)
    assert -50 < distribution.log_prob(60.3) < -12
    inflated = fitted(torch.cat([torch.zeros(30_000), 2 * torch.rand(70_000)]))
    distribution = inflated.decode(inflated.prior_logits(inflated.binner.threshold_priors())).distribution()
    assert_close(
        distribution.log_prob(torch.tensor([0, 1.0, 9])).exp(), torch.tensor([0.3, 0.35, 0]), atol=0.02, rtol=0
    )


def test_an_average_is_the_even_mixture_whatever_the_bins():
    one, other = fitted(torch.linspace(-12, 12, 2000)), fitted(torch.linspace(-15, 19, 2000), num_classes=40)
    centre, levels = torch.randn(6), torch.tensor([0.02, 0.4, 0.9])
    parts = one.decode(logistic(one, centre, 0.5)), other.decode(logistic(other, centre + 4, 1))
    average = OrdinalPrediction.average(parts)
    average = OrdinalPrediction.cat([average[:2], average[2:]]).to("cpu")
    quantiles = average.quantile(levels)
    truth = (stats.logistic(centre, 0.5).cdf(quantiles) + stats.logistic(centre + 4).cdf(quantiles)) / 2
    assert_close(torch.from_numpy(truth).float(), levels[:, None].expand(3, 6), atol=3e-4, rtol=0)
    assert_close(average.value, (parts[0].value + parts[1].value) / 2)
    assert_close(average.cdf(1.0), (parts[0].cdf(1.0) + parts[1].cdf(1.0)) / 2)
    assert_close(average.probs.cumsum(-1)[:, :-1], average.cdf(one.binner.edges).T)
    with pytest.raises(ValueError, match="same rows"):
        OrdinalPrediction.average([parts[0], parts[1][:3]])


@pytest.mark.parametrize("rows", [0, slice(None)])
def test_an_average_is_the_same_from_one_loss_as_from_its_copies(rows):
    y = 3 * torch.randn(2000)
    loss, row = fitted(y, num_groups=2), {"group": torch.arange(6) % 2}
    loss.calibrate(logistic(loss, torch.zeros(2000), 1), y, group=torch.arange(2000) % 2)
    logits = logistic(loss, torch.randn(3, 6), 1)
    shared = OrdinalPrediction.average(loss.decode(member, **row) for member in logits)[rows]
    copied = OrdinalPrediction.average(copy.deepcopy(loss).decode(member, **row) for member in logits)[rows]
    assert_close(shared.quantile([0.1, 0.5]), copied.quantile([0.1, 0.5]))
    assert_close(shared.interval(0.8), copied.interval(0.8))
    assert_close(shared.cdf([0.0, 1.0]), copied.cdf([0.0, 1.0]))


@pytest.mark.parametrize("values", [[0, 1, 1000], [0.0, 0.1, 0.7]])
def test_an_average_of_repeated_values_gives_them_exactly(values):
    loss = CrpsLoss(classes=values)
    loss.fit_binner(torch.tensor(values))
    parts = map(loss.decode, torch.tensor([[0.1, 0.05], [0.9, 0.8], [0.8, 0.1]]).logit())
    assert torch.equal(OrdinalPrediction.average(parts).quantile([0.3, 0.5, 0.8]), torch.tensor(values).float())


def test_a_distribution_expands_as_torchs_do():
    loss = fitted(torch.randn(500))
    distribution = loss.decode(torch.randn(3, 1, 63)).distribution()
    expanded = distribution.expand((2, 3, 4))
    assert expanded.sample().shape == expanded.batch_shape == (2, 3, 4)
    assert_close(expanded.log_prob(0.3), distribution.log_prob(0.3).expand(2, 3, 4))


def test_the_density_after_300_rows_is_near_the_truth_and_nowhere_zero():
    x = torch.randn(4300, 1)
    y = x[:, 0] + torch.randn(4300)
    loss = fitted(y[:300])
    prediction = loss.decode(trained(loss, x[:300], y[:300], steps=60)(x[300:]))
    log_prob = prediction.distribution().log_prob(y[300:])
    assert log_prob.mean() > -1.5 and log_prob.min() > -20  # the truth has a mean of -1.42
    assert prediction[0].distribution().log_prob(torch.tensor([-1e30, -50, 50, 1e30])).isfinite().all()


@pytest.mark.parametrize(("method", "remedy"), [("cdf", "cdf"), ("quantile", "icdf")])
@pytest.mark.parametrize("shape", [(5,), (5, 1)])
def test_a_tensor_that_could_hold_one_value_for_each_row_is_not_guessed(method, remedy, shape):
    prediction, values = fitted(torch.randn(500)).decode(torch.randn(5, 63)), torch.rand(shape)
    with pytest.raises(ValueError, match=rf"distribution\(\)\.{remedy}"):
        getattr(prediction, method)(values)
    assert getattr(prediction, method)(values.flatten().tolist()).shape == (5, 5)


def test_many_rows_are_predicted_in_pieces_as_they_would_be_at_once(monkeypatch):
    loss, logits, y = fitted(torch.randn(500)), torch.randn(30, 7, 63), torch.randn(30, 7)
    loss.calibrate(logits, y)

    def results():
        alone = loss.decode(logits)
        return [
            [p.value, p.probs, p.quantile([0.1, 0.7]), p.cdf(0.2), p.distribution().log_prob(y), p.distribution().mean]
            for p in (alone, OrdinalPrediction.average([alone, loss.decode(logits + 1)]))
        ]

    at_once = results()
    monkeypatch.setattr("lightning_coral.ordinal.pieces._NUMBERS_ON_CPU", 15_000)
    assert_close(results(), at_once, atol=1e-3, rtol=1e-3)
