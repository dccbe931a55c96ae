"""The losses, against coral-pytorch and torch's own cross-entropy."""

import io
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from coral_pytorch import losses as peer
from coral_pytorch.dataset import levels_from_labelbatch
from scipy.stats import energy_distance
from sklearn.utils.class_weight import compute_class_weight
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

from lightning_coral import CoralLoss, CornLoss, CrpsLoss, OrdinalLoss, RriOrdinalBinner, coral_loss, corn_loss

K = 5
BINNER = RriOrdinalBinner(K, torch.tensor([-1, 0.1, 0.1001, 1]), bin_counts=torch.tensor([3.0, 7, 1, 5, 4]))
CLASS_WEIGHTS, THRESHOLD_WEIGHTS = [1, 2, 0, 0.5, 3], [0.5, 1, 2, 4]
both_classes = pytest.mark.parametrize("kind", [CoralLoss, CornLoss, partial(CrpsLoss, threshold_weights=None)])
both_functions = pytest.mark.parametrize("function", [coral_loss, corn_loss])


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return (3 * torch.randn(6, 7, K - 1)).requires_grad_(), torch.randn(6, 7)


def labels_of(target):
    return BINNER.transform(target).view(target.shape)


def with_gradient(value, logits):
    return value, *torch.autograd.grad(value.sum(), logits)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("importance", [None, torch.tensor(THRESHOLD_WEIGHTS)])
def test_coral_is_coral_pytorchs(batch, reduction, importance):
    logits, target = batch[0].flatten(0, 1), batch[1].flatten()
    levels = levels_from_labelbatch(labels_of(target), K)
    theirs = peer.coral_loss(logits, levels, importance, None if reduction == "none" else reduction)
    expected, settings = with_gradient(theirs, logits), {"threshold_weights": importance, "reduction": reduction}
    assert_close(with_gradient(coral_loss(logits, labels_of(target), **settings), logits), expected)
    assert_close(with_gradient(CoralLoss(K, binner=BINNER, **settings)(logits, target), logits), expected)


def test_corn_is_coral_pytorchs_but_for_the_divisor(batch):
    logits, target = batch[0].flatten(0, 1), batch[1].flatten()
    labels = labels_of(target)
    terms_per_sample = (labels + 1).clamp(max=K - 1).float().mean()
    expected = with_gradient(peer.corn_loss(logits, labels, K) * terms_per_sample, logits)
    assert_close(with_gradient(corn_loss(logits, labels), logits), expected)
    assert_close(with_gradient(CornLoss(K, binner=BINNER)(logits, target), logits), expected)


@pytest.mark.parametrize(("kind", "function"), [(CoralLoss, coral_loss), (CornLoss, corn_loss)])
def test_all_weights_at_once(batch, kind, function):
    logits, target = batch
    labels, mask, weight = labels_of(target), torch.rand(6, 7) > 0.3, torch.rand(6, 7)
    terms = binary_cross_entropy_with_logits(logits, BINNER.labels_to_levels(labels), reduction="none")
    if kind is CornLoss:
        terms = terms * (labels[..., None] >= torch.arange(K - 1))
    weights = weight * mask * torch.tensor(CLASS_WEIGHTS)[labels]
    losses = terms @ torch.tensor(THRESHOLD_WEIGHTS) * weights
    for reduction, expected in {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weights.sum()}.items():
        settings = {"class_weights": CLASS_WEIGHTS, "threshold_weights": THRESHOLD_WEIGHTS, "reduction": reduction}
        assert_close(kind(K, binner=BINNER, **settings)(logits, target, mask=mask, weight=weight), expected)
        assert_close(function(logits, labels, mask=mask, weight=weight, **settings), expected)


@both_functions
def test_first_and_second_derivatives(batch, function):
    logits, labels = batch[0][0].double(), labels_of(batch[1][0])
    inputs = (logits, torch.rand(7, dtype=torch.float64, requires_grad=True))

    def loss(logits, weight):
        return function(logits, labels, weight=weight, mask=torch.arange(7) > 1)

    assert torch.autograd.gradcheck(loss, inputs) and torch.autograd.gradgradcheck(function, (logits, labels))


@both_classes
def test_invalid_samples_add_nothing_even_with_nan_logits(batch, kind):
    loss, (logits, target) = kind(K, binner=BINNER), batch
    value, gradient = with_gradient(loss(logits[3:], target[3:]), logits)
    spoilt, mask, weight = logits.detach().clone(), torch.ones(6, 7, dtype=torch.int64), torch.ones(6, 7)
    spoilt[:3], weight[:3], mask[0], target[1], target[2] = torch.nan, torch.nan, 0, torch.nan, -torch.inf
    spoilt.requires_grad_()
    assert_close(with_gradient(loss(spoilt, target, mask=mask, weight=weight), spoilt), (value, gradient))


@both_classes
@pytest.mark.parametrize("size", [0, 3])
def test_nothing_valid_gives_an_attached_zero(kind, size):
    logits = torch.full((size, K - 1), torch.nan, requires_grad=True)
    value = kind(K, binner=BINNER)(logits, torch.ones(size), mask=torch.zeros(size, dtype=torch.bool))
    assert_close(with_gradient(value, logits), (torch.tensor(0.0), torch.zeros(size, K - 1)))


@both_functions
def test_an_infinite_logit_on_the_correct_side_adds_nothing(function):
    logits = torch.tensor([[torch.inf, 0, -torch.inf, -torch.inf]], requires_grad=True)
    expected = torch.tensor(2.0).log(), torch.tensor([[0, -0.5, 0, 0]])
    assert_close(with_gradient(function(logits, torch.tensor([2])), logits), expected)


def test_a_nan_logit_of_a_valid_sample_is_not_hidden():
    assert CoralLoss(K, binner=BINNER)(torch.full((K - 1,), torch.nan), torch.tensor(0.0)).isnan()


def test_integer_targets_are_raw_values(batch):
    loss, logits = CoralLoss(K, binner=BINNER), batch[0][0, :3]
    assert loss(logits, torch.tensor([0, 1, 2])) == coral_loss(logits, torch.tensor([1, 3, 4]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_casts_leave_the_edges_alone_and_sum_in_at_least_float32(dtype):
    loss = CoralLoss(K, binner=BINNER, reduction="sum").to(dtype)
    value = loss(torch.full((50_000, K - 1), 4, dtype=dtype), torch.full((50_000,), 0.10005))
    assert value.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
    assert value.item() == pytest.approx(50_000 * coral_loss(torch.full((K - 1,), 4.0), torch.tensor(2)).item(), 1e-5)


@both_classes
def test_the_binner_travels_in_the_state_dict(kind):
    file, restored = io.BytesIO(), kind(K)
    torch.save(deepcopy(kind(K, binner=BINNER)).bfloat16().state_dict(), file)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert restored.binner.to_dict() == BINNER.to_dict()
    with pytest.raises(ValueError, match="num_classes=5"):
        kind(K + 1).load_state_dict(restored.state_dict())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: CoralLoss(K)(torch.ones(2, 4), torch.ones(2)), RuntimeError, "BinnerWarmup"),
        (lambda: CoralLoss(K, binner=BINNER)(torch.ones(2, 5), torch.ones(2)), ValueError, "takes 4 logits"),
        (lambda: CoralLoss(K, binner=BINNER)(torch.ones(2, 4), torch.ones(2, 2)), ValueError, "one entry per sample"),
        (lambda: CoralLoss(3, binner=BINNER), ValueError, "num_classes=5"),
        (lambda: CoralLoss(binner="binner.json"), TypeError, "RriOrdinalBinner.load"),
        (lambda: CoralLoss(K, class_weights=THRESHOLD_WEIGHTS), ValueError, "must have 5 values"),
        (lambda: CoralLoss(K, threshold_weights=[1, 1, -1, 1]), ValueError, "not negative"),
        (lambda: CoralLoss(K, reduction="batchmean"), ValueError, "reduction"),
        (lambda: coral_loss(torch.ones(2, 4), torch.ones(2)), TypeError, "use CoralLoss"),
        (lambda: corn_loss(torch.ones(2, 4), torch.tensor([0, 5])), ValueError, "0 to 4, got 0 to 5"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


@both_functions
def test_a_masked_label_may_be_anything(batch, function):
    logits, labels = batch[0][0, :3], torch.tensor([-100, 3, 99])
    masked = function(logits, labels, mask=labels == 3, class_weights=CLASS_WEIGHTS)
    assert_close(masked, function(logits[1], labels[1]))


@pytest.mark.parametrize("weights", [dict.fromkeys(range(K), 2.0), "width"])
def test_class_weights_of_another_kind_are_refused(weights):
    with pytest.raises(TypeError, match=f"list or tensor of {K} numbers"):
        CoralLoss(K, class_weights=weights)


@pytest.mark.parametrize("loss", [CoralLoss(K, binner=BINNER), coral_loss])
def test_a_target_that_is_no_tensor_is_named(loss):
    with pytest.raises(TypeError, match="target is a list"):
        loss(torch.zeros(2, K - 1), [0, 1])


def test_crps_is_half_the_squared_energy_distance_over_the_mean_width():
    classes, logits = [0.0, 1, 3, 10], torch.tensor([2.0, 0.5, -1])
    loss = CrpsLoss(classes=classes)
    loss.fit_binner(torch.tensor(classes))
    for target in classes:
        crps = energy_distance(classes, [target], loss.decode(logits).probs) ** 2 / 2
        assert loss(logits, torch.tensor(target)).item() == pytest.approx(crps / np.diff(classes).mean(), rel=1e-5)


def test_balanced_weights_are_scikit_learns_and_follow_a_checkpoint():
    ratings, loss = torch.tensor([1] * 7 + [2] * 2 + [4] * 3), CoralLoss(classes=[1, 2, 3, 4], class_weights="balanced")
    loss.fit_binner(ratings)
    one, two, four = compute_class_weight("balanced", classes=np.array([1, 2, 4]), y=ratings.numpy())
    restored = CoralLoss(classes=[1, 2, 3, 4], class_weights="balanced")
    restored.load_state_dict(loss.state_dict())
    assert loss.class_weights.tolist() == restored.class_weights.tolist() == pytest.approx([one, two, two, four])


def test_width_weights_do_not_depend_on_the_targets_units():
    target = torch.randn(500, generator=torch.Generator().manual_seed(0)).exp()
    losses = [CoralLoss(K, threshold_weights="width") for _ in range(2)]
    widths = losses[0].fit_binner(target).bin_means.diff()
    losses[1].fit_binner(target * 1e6)
    assert_close([loss.threshold_weights for loss in losses], [widths / widths.mean()] * 2)


def test_a_subclass_may_smooth_the_levels_of_a_built_in_loss(batch):
    class Smoothed(CoralLoss):
        def threshold_losses(self, logits, levels):
            return super().threshold_losses(logits, 0.05 + 0.9 * levels)

    logits, target = batch
    levels = 0.05 + 0.9 * BINNER.labels_to_levels(labels_of(target))
    expected = binary_cross_entropy_with_logits(logits, levels) * (K - 1)
    assert_close(Smoothed(K, binner=BINNER)(logits, target), expected)


def test_mistakes_in_a_subclass_are_explained(batch):
    class Averaging(OrdinalLoss):
        def threshold_losses(self, logits, levels):
            return binary_cross_entropy_with_logits(logits, levels)

    with pytest.raises(ValueError, match="one loss for each logit"):
        Averaging(K, binner=BINNER)(*batch)
    with pytest.raises(NotImplementedError, match="must override `threshold_losses"):
        OrdinalLoss(K, binner=BINNER)(*batch)
