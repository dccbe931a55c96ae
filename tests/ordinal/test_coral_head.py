"""The head: its start, its order, and training under settings that nobody tuned it for."""

from functools import partial

import pytest
import torch
from coral_pytorch.layers import CoralLayer
from torch import nn
from torch.optim import SGD, Adam, AdamW
from torch.testing import assert_close

from lightning_coral import CoralHead, CoralLoss, RriOrdinalBinner

K = 10


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def sample(size, noise=0.1):
    x = torch.randn(size, 4)
    return x, (x[:, 0] + x[:, 1].abs() + noise * torch.randn(size)).exp()


def train(head, optimizer, x, y, steps):
    """The network and its loss, after steps that must each keep the logits finite and in order."""
    loss = CoralLoss(K, binner=RriOrdinalBinner.fit_from_iterable([y], num_classes=K))
    if isinstance(head, CoralHead):
        head.init_from_priors(loss.binner.class_priors())
    net = nn.Sequential(nn.Linear(4, 16), nn.SiLU(), head)
    optimizer = optimizer(net.parameters())
    for rows in torch.randint(len(y), (steps, 64)):
        logits = net(x[rows])
        assert logits.isfinite().all() and (isinstance(head, CoralLayer) or (logits.diff() <= 0).all())
        optimizer.zero_grad()
        loss(logits, y[rows]).backward()
        optimizer.step()
    return net, loss


def label_error(net, loss, x, y):
    return (loss.decode(net(x)).label - loss.binner.transform(y)).abs().float().mean()


@pytest.mark.parametrize("counts", [[1, 3], [5, 1, 1, 20], [0, 2, 0, 1, 0]])
def test_a_head_starts_at_the_priors(counts):
    head, priors = CoralHead(3, len(counts)), torch.tensor(counts) / sum(counts)
    head.init_from_priors(priors)
    logits = head(100 * torch.randn(2, 6, 3))
    assert logits.isfinite().all()
    assert_close(logits.sigmoid(), (1 - priors.cumsum(0)[:-1]).expand(2, 6, -1))


@pytest.mark.parametrize("priors", [[1, 1], [1, -1, 1], [0, 0, 0], [1, torch.nan, 1]])
def test_bad_priors_are_refused(priors):
    with pytest.raises(ValueError, match="3 non-negative shares"):
        CoralHead(3, 3).init_from_priors(torch.tensor(priors))


@pytest.mark.parametrize("spread", [1, 1e4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_any_parameters_give_ordered_logits(spread, dtype):
    head = CoralHead(8, 30).to(dtype)
    for parameter in head.parameters():
        nn.init.normal_(parameter, std=spread)
    logits = head(torch.randn(100, 8, dtype=dtype))
    assert logits.dtype == dtype and logits.isfinite().all() and (logits.diff() <= 0).all()


def test_all_thresholds_share_one_score():
    gaps = CoralHead(8, K)(torch.randn(100, 8)).diff()
    assert_close(gaps, gaps[:1].expand_as(gaps))


@pytest.mark.parametrize("num_classes", [2, 3])
def test_every_parameter_gets_a_gradient_as_ddp_requires(num_classes):
    head = CoralHead(3, num_classes)
    head(torch.randn(5, 3)).sum().backward()
    assert all(parameter.grad is not None for parameter in head.parameters())


def test_the_state_dict_restores_a_trained_head():
    head, restored, features = CoralHead(16, K), CoralHead(16, K), torch.randn(5, 16)
    train(head, Adam, *sample(35), steps=1)
    assert not restored.is_started
    restored.load_state_dict(head.state_dict())
    assert restored.is_started
    assert torch.equal(restored(features), head(features))


@pytest.mark.parametrize(
    "optimizer",
    [
        partial(SGD, lr=0.1),
        partial(SGD, lr=0.01, momentum=0.9, weight_decay=5e-4),
        partial(SGD, lr=0.1, momentum=0.9, nesterov=True),
        partial(Adam, lr=3e-3),
        partial(Adam, lr=0.1, weight_decay=1e-3),
        partial(AdamW, lr=0.01, weight_decay=1),
    ],
    ids=lambda optimizer: f"{optimizer.func.__name__}{optimizer.keywords}",
)
def test_it_learns_under_any_optimizer(optimizer):
    assert label_error(*train(CoralHead(16, K), optimizer, *sample(2000), steps=300), *sample(2000)) < 0.5


def test_it_learns_much_faster_than_free_biases():
    data, held_out, optimizer = sample(2000), sample(2000), partial(Adam, lr=3e-3)
    ours, theirs = (train(kind(16, K), optimizer, *data, steps=300) for kind in (CoralHead, CoralLayer))
    assert label_error(*ours, *held_out) < label_error(*theirs, *held_out) / 2


def test_weight_decay_pulls_towards_the_priors():
    x, y = sample(500)
    net, loss = train(CoralHead(16, K), partial(AdamW, lr=1e-4, weight_decay=5000), x, y.floor() * (y > 2), steps=30)
    assert_close(loss.decode(net(x)).probs, loss.binner.class_priors().expand(500, K), atol=0.01, rtol=0)


@pytest.mark.parametrize("optimizer", [partial(Adam, lr=0.03), partial(SGD, lr=0.03, momentum=0.9)])
def test_a_long_run_on_a_few_separable_samples_stays_finite(optimizer):
    data = sample(20, noise=0)
    net, loss = train(CoralHead(16, K), optimizer, *data, steps=2000)
    assert label_error(net, loss, *data) == 0
    assert label_error(net, loss, *sample(2000)) < 1.5  # always guessing the middle class gives 2.5
