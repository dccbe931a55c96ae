"""`loss(features, y, head=head)`, against `loss(head(features), y)`."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lightning_coral import CoralLoss, CornLoss, CrpsLoss, MixtureHead
from lightning_coral.ordinal import pieces
from lightning_coral.ordinal.losses.fused import draw_thresholds

SHAPE = (3, 40, 50)


class CumulativeLoss(CrpsLoss):
    """Its terms need all thresholds."""

    def threshold_losses(self, logits, levels):
        return (logits.sigmoid() - levels).cumsum(-1).square()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def case(loss, head=None, **more):
    features = torch.randn(SHAPE[0], 6, *SHAPE[1:]).movedim(1, -1)  # as a convolution gives them
    row = {"offset": torch.randn(3, 1, 1), "scale": torch.rand(SHAPE) + 1}
    y = row["offset"] + row["scale"] * (features[..., 0] + torch.randn(SHAPE) / 2).exp()
    y[0, :5] = torch.nan
    loss.fit_binner(y, **row)
    row |= {"mask": torch.rand(SHAPE) < 0.8, "weight": torch.rand(SHAPE), "group": torch.arange(50) % 2} | more
    return head or loss.make_head(6), features.requires_grad_(), y, row


def with_gradients(value, head, features):
    return value, *torch.autograd.grad(value.sum(), [features, *head.parameters()])


@pytest.mark.parametrize(
    ("kind", "settings", "head", "more"),
    [
        (CoralLoss, {}, None, {}),
        (CornLoss, {"num_classes": 64, "reduction": "sum"}, None, {}),
        (CumulativeLoss, {}, None, {}),
        (CrpsLoss, {"reduction": "none"}, None, {}),
        (CrpsLoss, {}, nn.Linear(6, 63), {}),
        (CrpsLoss, {}, None, {"censored": torch.arange(50) % 3 - 1}),
    ],
)
def test_where_no_threshold_can_be_left_out_it_is_exact(kind, settings, head, more):
    loss = kind(num_groups=2, class_weights="balanced", **settings)
    head, features, y, row = case(loss, head, **more)
    fused = with_gradients(loss(features, y, head=head, **row), head, features)
    assert_close(fused, with_gradients(loss(head(features), y, **row), head, features), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("kind", "num_classes"), [(CrpsLoss, 64), (CrpsLoss, 20), (CoralLoss, 64)])
def test_drawn_thresholds_give_the_same_loss_and_gradient_on_average(kind, num_classes):
    loss = kind(num_classes, num_groups=2)
    head, features, y, row = case(loss, MixtureHead(6, num_classes))
    draws = [with_gradients(loss(features, y, head=head, **row), head, features) for _ in range(80)]
    value, *gradients = (torch.stack(parts).mean(0) for parts in zip(*draws, strict=True))
    exact, *exact_gradients = with_gradients(loss(head(features), y, **row), head, features)

    assert draws[0][0] != draws[1][0] and value.item() == pytest.approx(exact.item(), rel=0.005)
    errors = [(ours - plain).norm() / plain.norm() for ours, plain in zip(gradients, exact_gradients, strict=True)]
    assert errors[0] < 0.25 and max(errors[1:]) < 0.08  # a row's own gradient has only its 80 draws
    assert not gradients[0][~row["mask"]].any()


@pytest.mark.parametrize("n_thresholds", [16, 63, 255])
@pytest.mark.parametrize("n_rows", [300, 1100, 6000])
def test_each_threshold_counts_once_on_average_wherever_the_target_lies(n_rows, n_thresholds):
    for label in (0, n_thresholds // 3, n_thresholds):
        draws = [draw_thresholds(torch.full((n_rows,), label), n_thresholds) for _ in range(30_000 // n_rows)]
        drawn = torch.cat([draw.pick(torch.arange(n_thresholds)) for draw in draws])
        weights = torch.cat([draw.weights(None, torch.ones(n_rows)) for draw in draws])
        assert_close(
            drawn.flatten().bincount(weights.flatten()) / len(drawn), torch.ones(n_thresholds), rtol=0.25, atol=0
        )
        assert (weights.sum(1) == n_thresholds).all()


@pytest.mark.parametrize(("shape", "components", "n_targets"), [((3, 70), 5, 20_000), ((9,), 1, 100), ((), 2, 2000)])
def test_the_handwritten_gradient_is_that_of_the_plain_formula(shape, components, n_targets, monkeypatch):
    monkeypatch.setattr(pieces, "_NUMBERS_ON_CPU", 40_000)
    head = MixtureHead(6, 16, components=components).double()
    head.init_from_binner(CrpsLoss(16).fit_binner(torch.randn(n_targets)))  # damped, if they are few
    features = torch.randn(*shape, 6, dtype=torch.float64)
    features.view(-1, 6)[1::5] *= 40  # so that some sharpnesses reach their limit
    features.requires_grad_()
    upstream = torch.randn(*shape, 15)

    fused = head(features, head.thresholds().expand(*shape, -1))
    assert_close(*(with_gradients(upstream * logits, head, features) for logits in (fused, head(features))))


def test_validation_and_small_batches_are_exact():
    loss = CrpsLoss(num_groups=2)
    head, features, y, row = case(loss)
    with torch.no_grad():
        assert_close(loss(features, y, head=head, **row), loss(head(features), y, **row))
    few = {"offset": 0.0, "scale": 1.0}
    assert_close(loss(features[1, :5], y[1, :5], head=head, **few), loss(head(features[1, :5]), y[1, :5], **few))


@pytest.mark.parametrize("kind", [CrpsLoss, CornLoss])
def test_no_tensor_as_large_as_the_logits_is_kept_for_the_backward_pass(kind):
    loss, sizes = kind(64, num_groups=2), []
    head, features, y, row = case(loss)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()) or tensor, lambda x: x):
        loss(features, y, head=head, **row)
    assert 0 < max(sizes) < y.numel() * 63 / 3


def test_it_compiles_to_one_graph_runs_in_mixed_precision_and_drops_the_calibration():
    loss = CrpsLoss(num_groups=2)
    head, features, y, row = case(loss)
    loss.calibrate(head(features), y, **row)
    with torch.autocast("cpu", torch.bfloat16):
        value = torch.compile(loss, fullgraph=True, backend="aot_eager")(features, y, head=head, **row)
    value.backward()
    assert value.dtype == torch.float32 and loss.calibration is None
    assert value.item() == pytest.approx(loss(head(features), y, **row).item(), rel=0.05)


def test_one_graph_serves_large_batches_of_any_size():
    loss, graphs = CrpsLoss(), []
    loss.fit_binner(torch.randn(500))
    head = loss.make_head(6)
    compiled = torch.compile(
        lambda features, y: loss(features, y, head=head),
        fullgraph=True,
        dynamic=True,
        backend=lambda graph, inputs: graphs.append(graph) or graph,
    )
    for n_rows in (6000, 7000, 20_000):
        features, y = torch.randn(n_rows, 6), torch.randn(n_rows)
        assert compiled(features, y).item() == pytest.approx(loss(head(features), y).item(), rel=0.05)
    assert len(graphs) == 1
