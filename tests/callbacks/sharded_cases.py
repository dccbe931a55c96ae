"""Cases on a sharded model, which `rank_cases.py` runs on its two ranks."""

import pytest
import torch
from callbacks import harness
from callbacks.harness import K, Scorer, X, Y, loader
from callbacks.references import logged
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import FSDPStrategy, ModelParallelStrategy

from lightning_coral import BinnerWarmup, CoralHead, CrpsLoss, IntervalCalibration, MixtureHead, OrdinalMonitor

TIED = torch.where(torch.arange(len(Y)) % 2 == 0, 0, Y)[:40]


class Mixture(Scorer):
    def __init__(self, head=MixtureHead):
        super().__init__()
        self.head, self.loss = head(8, K), CrpsLoss(K)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.lr, eps=1e-3)  # so that rounding decides no step's sign


class FullySharded(Mixture):
    def configure_model(self):
        from torch.distributed.fsdp import fully_shard

        for part in (self.body, self.head):
            fully_shard(part, mesh=self.device_mesh["data_parallel"])


class FsdpOnCpu(FSDPStrategy):
    """FSDP runs on CPUs, but Lightning's strategy takes its device's index for granted."""

    def _setup_model(self, model):
        from torch.distributed.fsdp import FullyShardedDataParallel

        return FullyShardedDataParallel(model, device_id=self.root_device, **self.kwargs)


def sharded_trainer(variant, *callbacks, **settings):
    if variant.startswith("fsdp"):
        policy = {torch.nn.Linear, CoralHead}
        strategy = FsdpOnCpu(auto_wrap_policy=policy, state_dict_type="sharded")
    else:
        strategy = ModelParallelStrategy(2, 1, save_distributed_checkpoint="file" not in variant)
    return harness.trainer(*callbacks, strategy=strategy, devices=2, accelerator=CPUAccelerator(), **settings)


def sharded_training_is_that_of_one_process(variant):
    """Warm up, train, resume without a second warm-up, then validate and test from the checkpoint."""
    head = CoralHead if "coral" in variant else MixtureHead
    kind, path = Mixture if variant.startswith("fsdp") else FullySharded, f"{variant}.ckpt"
    own = slice(torch.distributed.get_rank(), 40, 2)
    halves, whole = loader(X[own], TIED[own], batch_size=4), loader(X[:40], TIED)
    unsampled = {"use_distributed_sampler": False}

    def callbacks(**warmup):
        return BinnerWarmup(**warmup), OrdinalMonitor(), IntervalCalibration()

    first = sharded_trainer(variant, *callbacks(), **unsampled)
    first.fit(kind(head), halves, halves)
    first.save_checkpoint(path)
    resumed, second = (
        kind(head),
        sharded_trainer(variant, *callbacks(dataloader="no.such.data"), max_epochs=2, **unsampled),
    )
    second.fit(resumed, halves, halves, ckpt_path=path)
    second.save_checkpoint(path, weights_only="file" in variant)
    assert resumed.loss.binner.to_dict() == CrpsLoss(K).fit_binner(TIED).to_dict()
    assert resumed.head.is_started

    single = harness.trainer(*callbacks(), max_epochs=2)
    single.fit(Mixture(head), whole, whole)
    assert logged(second, "val/") == pytest.approx(logged(single, "val/"), rel=1e-3)
    single.test(single.lightning_module, whole, verbose=False)
    for stage in ("validate", "test"):
        evaluation = sharded_trainer(variant, BinnerWarmup(), OrdinalMonitor(), **unsampled)
        getattr(evaluation, stage)(kind(head), halves, ckpt_path=path, verbose=False)
        [found] = [value for name, value in evaluation.callback_metrics.items() if name.endswith("/crps")]
        assert found.item() == pytest.approx(single.callback_metrics["test/crps"].item(), rel=1e-3)
    assert evaluation.callback_metrics["test/calibrated_coverage_80"] >= 0.75
