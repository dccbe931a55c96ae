"""Targets that one set of bins finds hard: outliers, almost no noise, and whole numbers."""

import pytest
import torch
from ordinal.known import logistic, trained
from scipy import stats
from torch.testing import assert_close

from lightning_coral import CoralLoss, CrpsLoss

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_one_placeholder_spoils_no_mean():
    x, loss = torch.randn(4000, 1), CrpsLoss()
    y = (x[:, 0] + 0.3 * torch.randn(4000)).exp().index_fill(0, torch.tensor([0]), 1e9)
    with pytest.warns(UserWarning, match=r"1 of 4,000 targets, such as 1e\+09"):
        loss.fit_binner(y)
    at = torch.linspace(-1.5, 2, 8)
    assert_close(loss.decode(trained(loss, x, y, steps=200)(at[:, None])).value, (at + 0.045).exp(), rtol=0.1, atol=0)


@pytest.mark.parametrize("wild", [[-9999.0], [1e9, 1e6, -1e7], [1e9] * 4])
@pytest.mark.parametrize("bins", ["tails", "quantile", "uniform", [0.2, 0.7]])
def test_wild_targets_count_as_the_nearest_ordinary_ones(wild, bins):
    with pytest.warns(UserWarning, match=f"{len(wild)} of "):
        binner = CoralLoss(bins=bins).fit_binner(torch.cat([torch.rand(4000), torch.tensor(wild)]))
    assert binner.bin_means.min() >= 0 and binner.bin_means.max() <= 1 and binner.bin_counts.sum() == 4000 + len(wild)


@pytest.mark.parametrize("placeholders", [[-9999.0] * 30, [1e9] * 100])
def test_a_placeholder_that_repeats_is_refused(placeholders):
    with pytest.raises(ValueError, match="as a placeholder is"):
        CrpsLoss().fit_binner(torch.cat([torch.rand(4000), torch.tensor(placeholders)]))


def test_a_few_far_targets_that_an_input_explains_are_learned():
    flag = (torch.arange(4000) < 22).float()
    x, y = torch.stack([flag, torch.randn(4000)], 1), 40 + 5 * torch.randn(4000) + flag * (20_000 + torch.randn(4000))
    loss = CrpsLoss()
    with pytest.warns(UserWarning, match="learned as real"):
        loss.fit_binner(y)
    median = loss.decode(trained(loss, x, y, steps=150)(x)).quantile(0.5)
    assert_close(median, 40 + 20_000 * flag, rtol=0.1, atol=0)


def test_columns_of_different_quantities_are_refused_and_growing_horizons_are_not():
    ages_and_prices = torch.stack([40 + 10 * torch.randn(500), (12 + torch.randn(500) / 2).exp()], 1)
    with pytest.raises(ValueError, match="`offset=`"):
        CrpsLoss().fit_binner(ages_and_prices)
    assert CrpsLoss().fit_binner(ages_and_prices, scale=ages_and_prices.std(0)).is_fitted
    assert CrpsLoss().fit_binner(torch.randn(500, 200).cumsum(1)).is_fitted


def test_the_horizons_of_intermittent_sales_are_no_unlike_columns():
    sales = (torch.rand(500, 3) < 0.3) * (1 + torch.tensor([0.001, 0.01, 0.3]) * torch.randn(500, 3))
    assert CrpsLoss().fit_binner(sales).is_fitted


def test_timestamps_that_float32_cannot_tell_apart_are_refused():
    seconds = 1.7e9 + 300 * torch.rand(500, dtype=torch.float64)
    with pytest.raises(ValueError, match="`offset=`"):
        CrpsLoss().fit_binner(seconds)
    assert CrpsLoss().fit_binner(seconds, offset=1.7e9).edges.diff().min() > 0


def test_training_on_targets_far_beyond_the_bins_is_refused():
    loss, y = CrpsLoss(), 1 + torch.rand(100)
    loss.fit_binner(y)
    with pytest.raises(ValueError, match="refit=True"):
        loss(torch.zeros(100, 63), 100 * y)


@pytest.mark.parametrize("truth", [stats.lognorm(2), stats.t(3), stats.bernoulli(0.0005), stats.poisson(0.01)])
def test_a_long_tail_or_a_rare_event_is_no_outlier(truth):
    y = torch.from_numpy(truth.rvs(10_000, random_state=0)).float()
    assert CrpsLoss().fit_binner(y).span == (y.min(), y.max())


def test_the_mean_is_finer_than_a_class():
    x, loss = torch.randn(1000, 2), CrpsLoss(32)
    y = x[:, 0] + 0.5 * x[:, 1]
    loss.fit_binner(y)
    error = (loss.decode(trained(loss, x, y, steps=600)(x)).value - y).abs().median()
    assert error < (loss.binner.bin_means[loss.binner.transform(y)] - y).abs().median() / 2


def test_a_repeated_value_keeps_its_own_probability():
    loss, y = CrpsLoss(reduction="none"), torch.cat([torch.zeros(1000), torch.rand(1000)])
    loss.fit_binner(y)
    logits = torch.tensor([50.0] + [-50.0] * 62)  # sure of the first class above the zeros
    assert loss(logits, y[y > 0].min()) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("kind", [CrpsLoss, CoralLoss])
def test_counts_have_whole_quantiles_that_invert_the_cdf(kind):
    loss, y, levels = kind(), torch.poisson(50 * (0.5 * torch.randn(20_000)).exp()), torch.linspace(0.01, 0.99, 50)
    loss.fit_binner(y)
    prediction = loss.decode(loss.prior_logits(loss.binner.threshold_priors()))
    quantiles = prediction.quantile(levels)
    assert not quantiles.frac().any()
    assert (prediction.cdf(quantiles - 0.01) < levels).all() and (prediction.cdf(quantiles) >= levels).all()
    assert_close(prediction.cdf(quantiles), (y <= quantiles[:, None]).float().mean(1), atol=0.012, rtol=0)


def test_counts_with_an_exposure_are_whole_in_their_own_units():
    loss, exposure = CrpsLoss(), 100 * torch.rand(500) + 1
    loss.fit_binner(torch.poisson(exposure), scale=exposure)
    assert not loss.decode(logistic(loss, torch.ones(500), 0.1), scale=exposure).quantile([0.2, 0.5]).frac().any()
