"""The warm-up fits the bins that the loss asks for, starts any head from them, and says when they will not do."""

import pytest
import torch
from callbacks.harness import K, Scorer, X, Y, fit, loader, table
from torch import nn

from lightning_coral import BinnerWarmup, CoralLoss, CornLoss, CrpsLoss, MixtureHead

MANY = table(2000)


def warm_up(data, loss=None, layer=None, **settings):
    module = Scorer()
    module.loss = loss or module.loss
    module.head = layer or MixtureHead(8, module.loss.num_classes)
    return fit(data, BinnerWarmup(**settings), module=module, max_epochs=0)


@pytest.mark.parametrize("bins", ["tails", "uniform", "log", [0.5, 1, 2]])
def test_the_bins_and_the_heads_start_are_those_without_lightning(bins):
    module, head = warm_up(loader(), CrpsLoss(K, bins=bins)), MixtureHead(8, K)
    head.init_from_binner(binner := CrpsLoss(K, bins=bins).fit_binner(Y))
    assert module.loss.binner.to_dict() == binner.to_dict()
    assert torch.equal(module.head.start_thresholds, head.start_thresholds)


@pytest.mark.parametrize(("rate", "damping"), [(1e-4, 1), (5e-4, 2), (3e-3, 4)])
def test_a_head_that_is_fine_tuned_at_a_low_rate_is_not_damped(rate, damping):
    class Scheduled(Scorer):
        def configure_optimizers(self):
            optimizer = torch.optim.Adam([{"params": self.body.parameters()}, {"params": self.head.parameters()}])
            return [optimizer], [torch.optim.lr_scheduler.OneCycleLR(optimizer, [1.0, rate], total_steps=10)]

    module = Scheduled()
    module.loss, module.head = CrpsLoss(K), MixtureHead(8, K)
    assert fit(loader(), module=module, max_epochs=0).state_dict()["head._extra_state"] == 2 * damping - 1


def test_a_target_outside_the_classes_is_an_error_unless_it_is_masked():
    ratings = torch.arange(len(Y)) % 4
    with pytest.raises(ValueError, match=r"hold \[0.0\], which are not among classes"):
        warm_up(loader(X, ratings), CrpsLoss(classes=[1, 2, 3, 5]))
    module = warm_up(loader(X, ratings, ratings > 0), CrpsLoss(classes=[1, 2, 3, 5]), mask=2)
    assert module.loss.binner.bin_counts.tolist() == [11, 11, 10, 0]


@pytest.mark.parametrize(("kind", "settings"), [(CoralLoss, {}), (CornLoss, {"head": "head"})])
@pytest.mark.parametrize("is_started", [None, False, True])
def test_a_users_head_is_found_by_its_method(is_started, kind, settings):
    class Head(nn.Linear):
        started_from = None

        def init_from_binner(self, binner):
            self.started_from = binner

    head = Head(8, K - 1)
    if is_started is not None:
        head.is_started = is_started
    module = warm_up(loader(), kind(K), head, **settings)
    assert head.started_from is (None if is_started else module.loss.binner)


def test_a_head_that_a_loss_with_other_logits_leaves_unstarted_is_refused():
    with pytest.raises(ValueError, match="Name it with `head=`"):
        warm_up(loader(), CornLoss(K))


@pytest.mark.parametrize(
    ("loss", "target", "message"),
    [
        (CoralLoss(), MANY[1] ** 2, r"15 classes are too coarse.*\d+% of its variance.*bins='tails'"),
        (CoralLoss(64, bins="uniform"), MANY[1] ** 3, r"\d+% of its values share one class"),
    ],
)
def test_coarse_classes_draw_a_warning(loss, target, message):
    with pytest.warns(UserWarning, match=message):
        warm_up(loader(MANY[0], target, batch_size=500), loss)


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (CrpsLoss(), MANY[1] ** 3),
        (CrpsLoss(), MANY[1].clamp(max=3).round()),
        (CoralLoss(), MANY[1].log()),
        (CoralLoss(), MANY[1].log().clamp(min=0.5)),
        (CoralLoss(classes=[0, 1, 50]), (MANY[1] > 3).float()),
    ],
)
def test_classes_that_carry_the_target_draw_none(loss, target):
    assert warm_up(loader(MANY[0], target, batch_size=500), loss).loss.binner.is_fitted


@pytest.mark.parametrize("shape", [(43, 2), (43, 5, 2), (43, 2, 3, 3)])
def test_columns_of_unlike_scale_are_refused(shape):
    x, y = table(*shape)
    y.movedim(-1 if len(shape) == 3 else 1, 0)[1] *= 100
    with pytest.raises(ValueError, match=r"column 1 is about \d\d+.* column 0 .*its own head, loss and BinnerWarmup"):
        warm_up(loader(x, y), CrpsLoss())


def test_candidates_and_masked_placeholders_are_no_unlike_columns():
    x, y = table(43, 60)
    mask = torch.arange(60) < torch.arange(43)[:, None] + 5
    assert warm_up(loader(x, y.square().masked_fill(~mask, -9999), mask), CrpsLoss(), mask=2).loss.binner.is_fitted
