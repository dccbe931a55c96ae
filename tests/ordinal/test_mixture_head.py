"""The mixture head: its formula, its start, and what it can learn that one CORAL head cannot."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.testing import assert_close

from lightning_coral import CoralLoss, CrpsLoss, MixtureHead, RriOrdinalBinner


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def started(target, in_features=16, loss=None):
    loss = CrpsLoss() if loss is None else loss
    head = MixtureHead(in_features, loss.num_classes)
    head.init_from_binner(loss.fit_binner(target), learning_rate=0.02)
    return head, loss


def trained(x, y, steps=400, **options):
    head, loss = started(y, **options)
    net = nn.Sequential(nn.Linear(x.shape[1], 16), nn.SiLU(), head)
    optimizer = torch.optim.AdamW(net.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for rows in torch.randint(len(y), (steps, 128)):
        optimizer.zero_grad()
        loss(net(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return lambda x: loss.decode(net(x).detach())


@pytest.mark.parametrize(("n_targets", "damping"), [(500, 4), (3000, 3), (9000, 1)])
def test_it_is_scipys_mixture_of_logistics_at_the_standardised_edges(n_targets, damping):
    target, features = torch.rand(n_targets) + torch.rand(n_targets), torch.randn(16)
    head, loss = started(target)
    weight, location, log_sharpness = head.linear(features / damping).detach().chunk(3)
    components = stats.logistic(location + np.linspace(-0.5, 0.5, 5), 1 / (1.8 * log_sharpness.exp()))
    edges = (loss.binner.edges - target.mean()) / target.std(correction=0)
    expected = components.sf(edges[:, None]) @ weight.softmax(0).numpy()
    np.testing.assert_allclose(head(features).sigmoid().detach(), expected, atol=1e-3)


@pytest.mark.parametrize("spread", [1, 1e4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("num_classes", [2, 64])
def test_any_parameters_give_ordered_logits_and_each_gets_a_gradient(num_classes, dtype, spread):
    head = MixtureHead(8, num_classes).to(dtype)
    for parameter in head.parameters():
        nn.init.normal_(parameter, std=min(spread, 100) if dtype == torch.float16 else spread)
    logits = head(torch.randn(4, 25, 8, dtype=dtype))
    assert logits.shape == (4, 25, num_classes - 1) and logits.isfinite().all() and (logits.diff() <= 0).all()
    logits.mean().backward()
    assert not any(parameter.grad.isnan().any() for parameter in head.parameters())


@pytest.mark.parametrize("loss", [None, CoralLoss(64, bins="tails", threshold_weights="width")], ids=["crps", "coral"])
def test_the_spread_follows_the_input(loss):
    x = torch.rand(4000, 1) * 2 - 1
    predict = trained(x, x[:, 0] + (x[:, 0] - 1).exp() * torch.randn(4000), loss=loss)
    at = torch.tensor([-0.8, 0, 0.8])
    expected = stats.norm(at, (at - 1).exp()).ppf([[0.1], [0.5], [0.9]])
    np.testing.assert_allclose(predict(at[:, None]).quantile([0.1, 0.5, 0.9]), expected, atol=0.13)


def test_it_learns_two_peaks_with_a_gap_between():
    x = torch.rand(4000, 1)
    prediction = trained(x, 10 * (torch.rand(4000) < x[:, 0]) + torch.randn(4000))(torch.tensor([[0.2], [0.7]]))
    assert_close(prediction.cdf([3, 7]), torch.tensor([[0.8, 0.3]] * 2), atol=0.06, rtol=0)


@pytest.mark.parametrize("outlier", [9999, -1e6])
def test_one_wild_outlier_does_not_spoil_the_rest(outlier):
    x = torch.randn(3000, 1)
    y = 10 + x[:, 0] + 0.1 * torch.randn(3000)
    prediction = trained(x, torch.cat([torch.tensor([outlier]), y[1:]]))(x)
    assert (prediction.quantile(0.5) - y).abs().mean() < 0.1


def test_a_tail_over_many_orders_of_magnitude_leaves_the_bulk_its_precision():
    x = torch.randn(3000, 1)
    y = (3 * x[:, 0] + 0.3 * torch.randn(3000)).exp()
    prediction = trained(x, y)(x)
    lower, upper = prediction.uncalibrated().interval(0.8)
    assert (prediction.quantile(0.5) / y - 1).abs().median() < 0.3  # the noise alone makes 0.2
    assert 0.72 < ((lower <= y) & (y <= upper)).float().mean() < 0.9


def test_damping_keeps_a_few_noisy_targets_from_being_learned_by_heart(monkeypatch):
    x, errors = torch.randn(2200, 10), []
    y = x[:, 0] + torch.randn(2200)
    for most in (1, 4):
        monkeypatch.setattr("lightning_coral.ordinal.heads.mixture._MAX_DAMPING", most)
        prediction = trained(x[:200], y[:200], steps=120)(x[200:])
        errors.append((prediction.value - x[200:, 0]).abs().mean())
    assert errors[1] < 0.95 * errors[0]


def test_without_a_rate_a_damped_head_starts_as_strongly_as_an_undamped_one():
    loss, features = CrpsLoss(), torch.randn(200, 16)
    heads = loss.make_head(16), loss.make_head(16)
    heads[0].init_from_binner(loss.fit_binner(torch.randn(500)))
    heads[1].init_from_binner(loss.binner, learning_rate=1e-4)
    damped, undamped = (loss.decode(head(features)).value.std() for head in heads)
    assert damped > 0.9 * undamped


def test_training_does_not_depend_on_the_targets_units():
    x, y, values = torch.randn(300, 2), torch.randn(300).exp(), []
    for scale in (1, 2.0**30):
        torch.manual_seed(0)
        values.append(trained(x, y * scale, steps=20)(x).value / scale)
    assert_close(*values)


@pytest.mark.parametrize("values", [[1, 2, 3, 4, 5], [0, 1], [-3, -2], [1000, 1001], [0], [4]])
def test_classes_that_a_few_distinct_values_leave_over_get_no_probability(values):
    head, loss = started(torch.tensor(values).repeat(20))
    prediction = loss.decode(head(torch.randn(50, 16)))
    assert prediction.probs[:, len(values) :].sum(1).max() < 1e-5
    assert set(prediction.quantile([0.01, 0.5, 0.99]).flatten().tolist()) <= set(values)


def test_a_plain_linear_head_learns_that_they_are_empty():
    x, head, loss = torch.randn(200, 1), nn.Linear(1, 63), CrpsLoss()
    loss.fit_binner(y := (x[:, 0] > 0).long())
    optimizer = torch.optim.Adam(head.parameters(), 0.1)
    for _ in range(60):
        optimizer.zero_grad()
        loss(head(x), y).backward()
        optimizer.step()
    assert (loss.decode(head(x)).label == y).float().mean() > 0.95


def test_a_rating_that_the_warm_up_missed_can_still_be_learned():
    head, loss = started(torch.tensor([1, 2, 2, 3]), loss=CrpsLoss(classes=[1, 2, 3, 4]))
    assert loss.decode(head(torch.zeros(16))).probs[3] > 0.005


@pytest.mark.parametrize("edges", [[3.0], [3.0, 4.0, 9.0]])
def test_it_starts_from_edges_without_statistics(edges):
    head = MixtureHead(2, len(edges) + 1)
    head.init_from_binner(RriOrdinalBinner(len(edges) + 1, edges))
    assert head(torch.zeros(2)).abs().max() < 5


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="same num_classes"):
        MixtureHead(2).init_from_binner(RriOrdinalBinner(2, [0.0]))
    with pytest.raises(ValueError, match="`components`"):
        MixtureHead(2, components=0)
