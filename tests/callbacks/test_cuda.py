"""The plugin in a real Trainer on a GPU. Where the CPU can run a test too, it does, which keeps the test in order.

The distributed tests run this file as a script.
"""

import os
import sys

import lightning as L
import pytest
import torch
from callbacks.harness import PixelModel, assert_fitted_on, fit_pixels, images, loader, table, trainer
from callbacks.references import logged
from lightning.pytorch.strategies import ModelParallelStrategy
from processes import running
from torch import nn
from torch.utils.data import DataLoader

import lightning_coral as coral

# Deterministic cuBLAS needs this before the process's first product, and the Trainer sets it only when it is built.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

pytestmark = pytest.mark.filterwarnings("ignore:The .* classes are too coarse")

K = 8
RECIPES = {"mixture": (coral.MixtureHead, coral.CrpsLoss), "coral": (coral.CoralHead, coral.CoralLoss)}
PRECISIONS = ["64-true", "32-true", "bf16-mixed", "16-mixed", "bf16-true", "16-true"]
TRAIN, VAL = table(448), table(400, seed=1)


def on_cuda(*values):
    return pytest.param("cuda", *values, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))


each_device = pytest.mark.parametrize("device", ["cpu", on_cuda()])
each_recipe = pytest.mark.parametrize("recipe", RECIPES)


class Model(L.LightningModule):
    def __init__(self, recipe):
        super().__init__()
        torch.manual_seed(0)
        head, loss = RECIPES[recipe]
        self.body, self.head, self.loss = nn.Linear(3, 8), head(8, K), loss(K, bins="quantile", class_weights=[1] * K)

    def training_step(self, batch):
        x, y = batch
        return self.loss(self.head(self.body(x)), y, mask=y > 0, weight=torch.ones_like(y))

    def validation_step(self, batch):
        return self.training_step(batch)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03, eps=1e-3)  # the default `eps` is 0 in float16


class Sharded(Model):
    def configure_model(self):
        from torch.distributed.fsdp import fully_shard

        for part in (self.body, self.head):
            fully_shard(part, mesh=self.device_mesh["data_parallel"])


def plugin_trainer(device, *others, **settings):
    callbacks = coral.BinnerWarmup(), coral.OrdinalMonitor(), coral.IntervalCalibration(), *others
    return trainer(*callbacks, **{"accelerator": device, "devices": 1, "num_sanity_val_steps": 1} | settings)


def train(module, device, **settings):
    """Fit, and check what every fit must achieve. A GPU gets more epochs, because its loss scaler skips steps."""
    run = plugin_trainer(device, **{"max_epochs": 1 if device == "cpu" else 4} | settings)
    run.fit(module, loader(*TRAIN, batch_size=64), loader(*VAL, batch_size=200))
    values = {name: value.item() for name, value in run.callback_metrics.items()}
    assert_fitted_on(module.loss, TRAIN[1])
    assert torch.tensor(list(values.values())).isfinite().all(), values
    assert values["val/skill"] > 0.05 and values["val/spearman"] > 0.7 and "train/skill" in values, values
    assert module.loss.calibration is not None
    return values


@each_recipe
@pytest.mark.parametrize(
    ("device", "precision"), [*(("cpu", p) for p in PRECISIONS if p != "16-mixed"), *map(on_cuda, PRECISIONS)]
)
def test_each_precision_learns_and_calibrates(device, precision, recipe):
    module, run = Model(recipe), plugin_trainer(device, precision=precision)
    train(module, device, precision=precision)
    [values] = run.test(module, loader(*VAL, batch_size=200), verbose=False)
    assert values["test/calibrated_coverage_80"] == pytest.approx(0.8, abs=0.03)


@each_recipe
@pytest.mark.parametrize("device", [on_cuda()])
def test_the_values_are_those_of_the_cpu_and_training_may_follow_a_validation(device, recipe):
    def values(device):
        module, run = Model(recipe), plugin_trainer(device)
        module.head.init_from_binner(module.loss.fit_binner(TRAIN[1]))
        dense = DataLoader([table(2, 260, 260)], batch_size=None)  # large enough to be sampled
        [before] = run.validate(module, dense, verbose=False)
        return before, train(module, device, max_epochs=1)  # with whatever was cached in inference mode

    for ours, expected in zip(values(device), values("cpu"), strict=True):
        assert ours == pytest.approx(expected, rel=0.01, abs=0.01)


@pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "32-true"), ("cpu", "bf16-mixed"), *map(on_cuda, PRECISIONS[1:4])]
)
def test_the_fused_call_learns_and_calibrates_as_the_plain_one(device, precision):
    settings = {"accelerator": device, "devices": 1, "precision": precision}
    n_batches = 16 if device == "cpu" else 64
    fused, plain = (fit_pixels(PixelModel(is_fused), n_batches, **settings).trainer for is_fused in (True, False))
    assert logged(fused, "val/")["skill"] > 0.3
    assert logged(fused, "val/")["crps"] == pytest.approx(logged(plain, "val/")["crps"], rel=0.02)
    [values] = fused.test(fused.lightning_module, images(2, seed=2), verbose=False)
    assert values["test/calibrated_coverage_80"] == pytest.approx(0.8, abs=0.03)


@pytest.fixture
def restores_determinism(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
    yield
    torch.use_deterministic_algorithms(False)


@each_recipe
@each_device
def test_deterministic_runs_are_equal(device, recipe, restores_determinism):
    first, second = (train(Model(recipe), device, deterministic=True) for _ in range(2))
    assert first == second


@pytest.mark.parametrize(("device", "recipe"), [("cpu", "mixture"), *map(on_cuda, RECIPES)])
def test_compiled_training_agrees(device, recipe):
    torch.compiler.reset()
    compiled = torch.compile(Model(recipe), fullgraph=True, backend="inductor" if device == "cuda" else "eager")
    ours, expected = (train(module, device, max_epochs=1) for module in (compiled, Model(recipe)))
    assert ours == pytest.approx(expected, rel=0.01, abs=0.01)


class NoWaiting(L.Callback):
    """Makes it an error to wait for the GPU in a training step, or in the callbacks before this one."""

    def on_train_epoch_start(self, trainer, module):
        torch.cuda.set_sync_debug_mode("error")

    def on_train_batch_end(self, trainer, module, *args):
        if trainer.is_last_batch:
            with pytest.raises(RuntimeError, match="synchroniz"):
                next(module.parameters()).sum().item()  # the check is still on
            torch.cuda.set_sync_debug_mode("default")

    def on_exception(self, trainer, module, exception):
        torch.cuda.set_sync_debug_mode("default")


@each_recipe
@pytest.mark.parametrize(
    ("device", "precision", "shape", "steps"),
    [
        on_cuda("32-true", (8,), 300),  # the monitor holds 64 calls
        on_cuda("bf16-mixed", (8,), 300),  # under "16-mixed", torch's own loss scaler waits
        on_cuda("32-true", (2, 260, 260), 150),  # sampled, and more thinly after 8 calls
    ],
)
def test_training_steps_never_wait(device, precision, shape, steps, recipe):
    data = DataLoader([table(*shape)] * steps, batch_size=None, pin_memory=True)
    callbacks = coral.BinnerWarmup(max_batches=4), coral.OrdinalMonitor(), coral.IntervalCalibration(), NoWaiting()
    run = trainer(*callbacks, accelerator=device, devices=1, precision=precision)
    run.fit(Model(recipe), data, loader())
    assert run.global_step == steps and run.callback_metrics["train/skill"].isfinite()


@pytest.mark.parametrize("device", [on_cuda()])
def test_fused_training_steps_never_wait(device):
    data = DataLoader(list(images(20, size=100)), batch_size=None, pin_memory=True)
    callbacks = coral.BinnerWarmup("y", offset="offset"), coral.OrdinalMonitor(), NoWaiting()
    run = trainer(*callbacks, accelerator=device, devices=1)
    run.fit(PixelModel(is_fused=True), data)
    assert run.callback_metrics["train/skill"] > 0


@pytest.mark.parametrize(("device", "strategy"), [("cpu", "ddp"), *map(on_cuda, ["ddp", "fsdp", "fully_shard"])])
def test_distributed_training(device, strategy):
    """On CUDA the ranks talk through NCCL. There are two of them if there are two GPUs."""
    n_gpus = min(torch.cuda.device_count(), 2) if device == "cuda" else 0
    visible = ",".join(os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[:n_gpus])
    arguments = __file__, device, strategy, max(n_gpus, 1)
    # `running` hides the GPUs by default, and CUDA does not survive a fork.
    with running(*arguments, fresh=device == "cuda", CUDA_VISIBLE_DEVICES=visible) as process:
        output = process.stdout.read()
        process.join()
    assert process.exitcode == 0, output


def train_distributed(device, strategy, n_ranks):
    for recipe in RECIPES:
        if strategy == "fully_shard":
            train(Sharded(recipe), device, devices=n_ranks, strategy=ModelParallelStrategy(n_ranks, 1))
        else:
            train(Model(recipe), device, devices=n_ranks, strategy=strategy)
        assert torch.distributed.get_backend() == {"cpu": "gloo", "cuda": "nccl"}[device]


if __name__ == "__main__":
    train_distributed(sys.argv[1], sys.argv[2], int(sys.argv[3]))
