import io
from dataclasses import FrozenInstanceError, fields

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lightning_coral import RRI, DistanceBreakdown, RriConfig, RriResult, compute_rri


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def breakdown(*shape):
    return DistanceBreakdown(*torch.rand(2, *shape, dtype=torch.float64) + 0.1)


@pytest.mark.parametrize(("before_shape", "shape"), [((), (4,)), ((4,), (4,)), ((3,), (3, 3)), ((2, 3), (2, 3, 1))])
def test_the_formula_with_one_row_per_candidate(before_shape, shape):
    before, after = breakdown(*before_shape), breakdown(*shape)
    result = compute_rri(before, after, config=RriConfig(0.5))
    for index in np.ndindex(shape):
        was, now = (
            [part.accuracy[at].item(), part.completeness[at].item()]
            for part, at in ((before, index[: len(before_shape)]), (after, index))
        )
        expected = [(sum(was) - sum(now)) / (sum(was) + 0.5), sum(was), sum(now), *was, *now]
        assert [getattr(result, field.name)[index].item() for field in fields(result)[:-1]] == pytest.approx(expected)


def test_a_given_total_is_used_and_a_worse_view_is_negative():
    before, after = (DistanceBreakdown(torch.ones(1), torch.ones(1), torch.tensor([total])) for total in (1.0, 4.0))
    assert compute_rri(before, after).rri.tolist() == [-3]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_perfect_reconstruction_has_nothing_to_gain(dtype):
    perfect = DistanceBreakdown(*torch.zeros(2, 1, dtype=dtype))
    assert compute_rri(perfect, perfect).rri.tolist() == [0]


def test_it_is_differentiable():
    parts = [(torch.rand(2, *shape, dtype=torch.float64) + 0.1).requires_grad_() for shape in ((2,), (2, 3))]
    assert torch.autograd.gradcheck(lambda a, b: compute_rri(DistanceBreakdown(*a), DistanceBreakdown(*b)).rri, parts)


def test_before_is_never_broadcast_over_sets():
    with pytest.raises(ValueError, match="lack the last axis"):
        compute_rri(breakdown(3), breakdown(2, 3))


@pytest.mark.parametrize("epsilon", [0, -1, torch.inf, torch.nan])
@pytest.mark.parametrize("owner", [RriConfig, RRI])
def test_epsilon_is_finite_and_positive(owner, epsilon):
    with pytest.raises(ValueError, match="finite and positive"):
        owner(epsilon)


def test_the_config_is_frozen():
    with pytest.raises(FrozenInstanceError):
        RriConfig().epsilon = 1


@pytest.mark.parametrize("fscore", [None, torch.ones(3, 2)])
def test_a_result_survives_a_file(fscore):
    result, file = compute_rri(breakdown(), DistanceBreakdown(*torch.rand(2, 3, requires_grad=True))), io.BytesIO()
    result.fscore_tau = fscore
    torch.save(result.to_serializable(), file)
    restored = RriResult.from_serializable(torch.load(io.BytesIO(file.getvalue()), weights_only=True), device="cpu")
    assert_close(vars(restored), vars(result))
    assert not restored.rri.requires_grad
    with pytest.raises(ValueError, match=r"lacks.*pm_dist_before"):
        RriResult.from_serializable({"rri": result.rri}, device="cpu")


def test_moving_a_result_copies_it():
    result = compute_rri(breakdown(), breakdown(3))
    assert result.to("meta").pm_acc_before.is_meta
    result.to("cpu").rri.zero_()
    assert result.rri.all()


def test_the_metric_averages_valid_candidates_and_splits_the_gain():
    before = DistanceBreakdown(torch.tensor([1.0, 1]), torch.tensor([3.0, 1]))
    after = DistanceBreakdown(torch.tensor([[2, 1, 9], [2, torch.nan, 0]]), torch.tensor([[0.0, 2, 9], [1, 1, 0]]))
    metric = RRI()
    metric.update(before, after, mask=torch.tensor([[1, 1, 0], [1, 1, 0]]))
    expected = {"rri": 0.25 / 3, "accuracy": -0.75 / 3, "completeness": 1 / 3, "negative_share": 1 / 3}
    assert metric.summary() == pytest.approx(expected)
    assert metric.compute().item() == pytest.approx(expected["rri"])


def test_plain_errors_have_no_parts():
    metric = RRI(epsilon=1)
    metric.update(torch.tensor(3), torch.tensor([1, 2]))
    assert metric.summary() == {"rri": 0.375, "negative_share": 0}


def test_scores_pick_one_valid_candidate_a_set_and_ties_share_the_pick():
    after = torch.tensor([[0.0, 2, 4], [1, 5, 0], [0, 0, 0]])
    scores = torch.tensor([[9, 5, 1], [7, 7, 0], [1, 2, 3]])
    metric = RRI()
    metric.update(torch.full((3,), 4), after, torch.tensor([[0, 1, 1], [1, 1, 1], [0, 0, 0]]), scores)
    assert metric.summary() == pytest.approx({"rri": (0.5 + (0.75 - 0.25) / 2) / 2, "negative_share": 0.25})
