from itertools import permutations

import numpy as np
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score

from lightning_coral import SelectionRegret, TopKHit


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def over_every_tie_break(scores, target, k):
    """Regret and hit, averaged over all orders that agree with the scores."""
    orders = [list(order) for order in permutations(range(len(scores))) if (np.diff(scores[list(order)]) <= 0).all()]
    return np.mean([(target.max() - target[order[0]], target.max() in target[order[:k]]) for order in orders], axis=0)


@pytest.mark.parametrize("k", [1, 2, 3, 9])
def test_ties_count_by_their_expectation(k):
    scores, target, mask = torch.randint(3, (40, 5)), torch.randint(-2, 2, (40, 5)), torch.rand(40, 5) > 0.3
    mask[0] = False
    sets = [(s[m].numpy(), t[m].numpy()) for s, t, m in zip(scores, target, mask, strict=True) if m.any()]
    expected = np.mean([over_every_tie_break(*candidates, k) for candidates in sets], axis=0)
    arguments = [tensor.view(4, 10, 5) for tensor in (scores, target, mask)]
    assert [metric(*arguments).item() for metric in (SelectionRegret(), TopKHit(k))] == pytest.approx(expected)


def test_without_ties_it_is_scikit_learns_top_k_accuracy():
    scores, target = torch.randn(2, 200, 6)
    assert TopKHit(2)(scores, target).item() == pytest.approx(top_k_accuracy_score(target.argmax(1), scores, k=2))


@pytest.mark.parametrize("constant", [0, -torch.inf, torch.inf])
def test_a_constant_scorer_does_no_better_than_chance(constant):
    scores, target = torch.full((10,), constant), torch.arange(10.0).flip(0)
    assert TopKHit(3)(scores, target).item() == pytest.approx(0.3)
    assert SelectionRegret()(scores, target).item() == pytest.approx(4.5)


@pytest.mark.parametrize(("metric", "perfect"), [(SelectionRegret(), 0), (TopKHit(1), 1)])
def test_a_nan_score_shows_unless_its_candidate_is_invalid(metric, perfect):
    scores, target = torch.tensor([torch.nan, 2, 1]), torch.tensor([9.0, 5, 4])
    assert metric(scores, target).isnan()
    assert metric(scores, target, torch.tensor([False, True, True])) == perfect
    assert metric(scores, torch.tensor([torch.nan, 5, 4])) == perfect


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="at least 1"):
        TopKHit(0)
    with pytest.raises(ValueError, match="one entry per candidate"):
        SelectionRegret().update(torch.ones(4, 3, 1), torch.ones(4, 3))
