"""A training step is one graph that never asks the device for a value."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lightning_coral import (
    CoralHead,
    CoralLoss,
    CornLoss,
    CrpsLoss,
    MixtureHead,
    RriOrdinalBinner,
    coral_loss,
    corn_loss,
)

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Step(nn.Module):
    def __init__(self, kind, function):
        super().__init__()
        binner = RriOrdinalBinner.fit_from_iterable([torch.randn(100)], num_classes=4)
        self.head, self.function = (MixtureHead if kind is CrpsLoss else CoralHead)(8, 4), function
        weights = ("balanced", "width") if kind is CrpsLoss else ([1, 2, 3, 4], [1, 2, 3])
        self.loss = kind(4, binner=binner, class_weights=weights[0], threshold_weights=weights[1])
        self.row_loss = kind(32, num_groups=2, bounds=(-9, None))
        self.row_loss.fit_binner(torch.randn(500), offset=0.0, scale=2.0)

    def forward(self, features, target):
        logits = self.head(features)
        on_targets = self.loss(logits, target, mask=target < 1, weight=target.abs())
        row = {"offset": features[:, 0], "scale": 2.0, "censored": target > 0, "group": (target > 1).long()}
        on_rows = self.row_loss(logits.repeat(1, 11)[:, :31], target, **row)
        return on_targets + on_rows + self.function(logits, (target > 0).long())


@pytest.fixture(
    params=[(CoralLoss, coral_loss), (CornLoss, corn_loss), (CrpsLoss, coral_loss)], ids=["coral", "corn", "mixture"]
)
def step(request):
    torch.manual_seed(0)
    return Step(*request.param)


@pytest.fixture
def batch(step):
    return torch.randn(16, 8), torch.randn(16)


@pytest.fixture(autouse=True)
def forget_compilations():
    torch.compiler.reset()


def run(step, batch, device="cpu"):
    value = step(*(tensor.to(device) for tensor in batch))
    return value, *torch.autograd.grad(value, list(step.parameters()))


def test_a_step_runs_on_a_device_that_holds_no_values(step, batch):
    assert all(tensor.is_meta for tensor in run(step.to("meta"), batch, "meta"))
    assert step.loss.binner.edges.is_cpu


def test_a_step_compiles_to_one_graph_that_follows_a_new_binner(step, batch):
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    assert_close(run(compiled, batch), run(step, batch))
    step.loss.binner = RriOrdinalBinner(4, torch.tensor([5.0, 6, 7]), bin_counts=[1, 2, 3, 4])
    assert_close(run(compiled, batch), run(step, batch))


def test_a_device_that_was_first_used_for_inference_can_train(step, batch):
    with torch.inference_mode():
        step.loss(torch.zeros(2, 3, device="meta"), torch.zeros(2, device="meta"))
    assert all(tensor.is_meta for tensor in run(step.to("meta"), batch, "meta"))


def test_a_step_compiles_to_one_graph_on_a_device_that_the_bins_must_move_to(step, batch):
    assert run(torch.compile(step.to("meta"), fullgraph=True, backend="eager"), batch, "meta")[0].is_meta


def test_autocast_keeps_the_loss_in_float32(step, batch):
    with torch.autocast("cpu", torch.bfloat16):
        value = step(*batch)
    assert_close(value, step(*batch), rtol=0.01, atol=0)


@needs_cuda
def test_cuda_agrees_with_the_cpu_and_never_synchronises(step, batch):
    on_gpu, gpu_batch = deepcopy(step).cuda(), [tensor.cuda() for tensor in batch]
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = run(on_gpu, gpu_batch, "cuda")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(result, run(step, batch), check_device=False, rtol=1e-4, atol=1e-5)


@needs_cuda
def test_decoding_and_binning_stay_on_the_gpu(step, batch):
    def outputs(device):
        prediction = step.loss.decode(batch[0][:, :3].to(device))
        labels = step.loss.binner.transform(batch[1].to(device))
        return (
            prediction.probs,
            prediction.label,
            prediction.value,
            prediction.quantile([0.1, 0.9]),
            prediction.cdf(0.3),
            *prediction.interval(0.5),
            labels,
        )

    assert_close(outputs("cuda"), [tensor.cuda() for tensor in outputs("cpu")])
