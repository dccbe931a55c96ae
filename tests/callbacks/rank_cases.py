"""Cases that two gloo ranks run together, for `test_distributed.py`. One pair runs them all: it is slow to start."""

import json
import os
import sys
import traceback
import warnings
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from callbacks import harness
from callbacks.harness import Counted, Rows, Scorer, X, Y, assert_fitted_on, assert_same_weights, fitted, loader, table
from callbacks.probe import plain
from callbacks.references import logged, ordinal_scalars
from callbacks.sharded_cases import sharded_training_is_that_of_one_process
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from processes import PATIENCE
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils import data
from torchmetrics import MeanAbsoluteError, MeanMetric, PearsonCorrCoef, SpearmanCorrCoef
from torchmetrics.classification import BinaryAUROC

import lightning_coral as coral
from lightning_coral import BinnerWarmup, JediMonitor, MetricMonitor, OrdinalMonitor

CASES = {}
RANK = int(os.environ.get("LOCAL_RANK", 0))
SOME = list(range(5, 30))
SKILL = {"val/skill": {"direction": "higher", "best": 1, "worst": -1}}

fit = partial(harness.fit, strategy="ddp", devices=2)
trainer = partial(harness.trainer, strategy="ddp", devices=2)
warm_up = partial(fit, max_epochs=0)


def case(*variants):
    def register(function):
        for variant in variants or [None]:
            name = function.__name__ if variant is None else f"{function.__name__}-{variant}"
            CASES[name] = function if variant is None else partial(function, variant)
        return function

    return register


def shard(cut):
    return slice(cut, None) if RANK else slice(cut)


def fails_on(rank, error, message):
    """The rank at fault raises its own error, and the other one names it."""
    if rank == RANK:
        return pytest.raises(error, match=message)
    return pytest.raises(RuntimeError, match=f"(?s)Rank {rank} failed with {error.__name__}: .*{message}")


@case()
def padding_stays_out_and_the_ranks_share_the_reading():
    rows = Counted()
    assert_fitted_on(warm_up(data.DataLoader(rows, 8, shuffle=True)).loss, Y)
    assert sorted(set(rows.reads) - set(range(8))) == [i for i in range(8, len(Y)) if i // 8 % 2 == RANK]


@case()
def rank_without_a_batch():
    assert_fitted_on(warm_up(loader(X[:5], Y[:5])).loss, Y[:5])


@case("plain", "subset", "limited")
def after_lightning_has_injected_its_sampler(variant):
    class Scheduled(Scorer):
        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches
            return super().configure_optimizers()

    settings = {"sampler": data.SubsetRandomSampler(SOME)} if variant == "subset" else {"shuffle": True}
    limit = {"limit_train_batches": 0.5} if variant == "limited" else {}
    binner = fit(loader(**settings), module=Scheduled(), **limit).loss.binner
    assert binner.to_dict() == harness.fit(loader(**settings), **limit).loss.binner.to_dict()


@case("sampler", "batch_sampler")
def users_own_distributed_sampler(place):
    class Batches(data.BatchSampler):
        pass

    sampler = data.DistributedSampler(Y, 2, RANK)
    settings = {"sampler": sampler} if place == "sampler" else {"batch_size": 1, place: Batches(sampler, 8, False)}
    assert_fitted_on(warm_up(loader(**settings), use_distributed_sampler=False).loss, Y)


@case(0, 4, 21, 42)
def each_rank_holds_its_own_rows(cut):
    own = loader(X[:42][shard(cut)], Y[:42][shard(cut)])
    module = Scorer()
    module.allow_zero_length_dataloader_with_multiple_devices = True
    assert_fitted_on(warm_up(own, module=module, use_distributed_sampler=False).loss, Y[:42])
    assert_fitted_on(warm_up(loader(), BinnerWarmup(dataloader=own)).loss, Y[:42])
    assert_fitted_on(warm_up(loader(), BinnerWarmup(dataloader=Y[:42][shard(cut)])).loss, Y[:42])


@case(0, 4, 43)
def stream_that_shards_itself(cut):
    assert_fitted_on(warm_up(data.DataLoader(Rows(X[shard(cut)], Y[shard(cut)]), 8)).loss, Y)


@case()
def data_that_every_rank_reads_whole():
    assert_fitted_on(warm_up(data.DataLoader(Rows(X.roll(RANK, 0), Y.roll(RANK)), 8)).loss, Y)
    assert_fitted_on(warm_up(loader(), use_distributed_sampler=False).loss, Y)
    assert_fitted_on(warm_up(loader(), BinnerWarmup(dataloader=Y)).loss, Y)


@case()
def random_targets():
    noisy = data.DataLoader(Counted(noise=0.1), 8)
    assert warm_up(noisy).loss.binner.to_dict() == harness.fit(noisy, max_epochs=0).loss.binner.to_dict()


@case()
def training_is_untouched():
    ours = fit(loader(shuffle=True), BinnerWarmup(), OrdinalMonitor(), module=Scorer(dropout=0.3), max_epochs=2)
    theirs = Scorer(fitted(), dropout=0.3)
    theirs.head.init_from_priors(fitted().class_priors())
    trainer(max_epochs=2).fit(theirs, loader(shuffle=True))
    assert ours.seen == theirs.seen
    assert_same_weights(ours, theirs)


@case()
def one_rank_writes():
    folder = Path(f"rank{RANK}")
    warmup = BinnerWarmup(fit_data_path=folder / "fit.pt", save_path=folder / "binner.json")
    fit(loader(), warmup, OrdinalMonitor(), logger=TensorBoardLogger(folder, "board", 0))
    dist.barrier()
    assert not Path("rank1").exists()
    assert sorted(path.name for path in Path("rank0").iterdir()) == ["binner.json", "board", "fit.pt"]
    assert torch.equal(coral.RriOrdinalBinner.load_fit_data("rank0/fit.pt"), Y)
    events = EventAccumulator("rank0/board/version_0").Reload()
    assert len(events.Scalars("train/skill")) == len(events.Images("warmup/targets")) == 1


@case()
def error_in_the_data_is_shared_and_the_pass_resumes():
    with fails_on(1, OSError, "offline"):
        warm_up(data.DataLoader(Counted(fails_at=27), 8), BinnerWarmup(fit_data_path="shared.pt"))
    rows = Counted()
    assert_fitted_on(warm_up(data.DataLoader(rows, 8), BinnerWarmup(fit_data_path="shared.pt")).loss, Y)
    assert rows.reads.count(8) <= 1  # in a spot check at most


@case()
def uneven_shards_resume():
    def own(**settings):
        return data.DataLoader(data.Subset(Counted(**settings), range(len(Y))[shard(6)]), 4)

    warmup = BinnerWarmup(fit_data_path="shards.pt")
    with fails_on(1, OSError, "offline"):
        warm_up(own(fails_at=30), warmup, use_distributed_sampler=False)
    assert_fitted_on(warm_up(own(), warmup, use_distributed_sampler=False).loss, Y)


@case("save_path", "fit_data_path")
def error_in_writing_is_shared(argument):
    Path("notes.txt").touch()
    with pytest.raises((OSError, RuntimeError)[RANK], match=r"notes\.txt"):
        warm_up(loader(), BinnerWarmup(**{argument: "notes.txt/file"}))


@case()
def ranks_that_are_set_up_differently():
    with fails_on(1, ValueError, "selects nothing"):
        warm_up(loader(), BinnerWarmup(target=1 + RANK))
    with fails_on(0, ValueError, "needs a loader"):
        warm_up(loader(), BinnerWarmup(dataloader=lambda: Y if RANK else None))
    with pytest.raises(ValueError, match="Only some ranks have a fitted binner"):
        warm_up(loader(), module=Scorer(fitted() if RANK else None))


@case()
def wholly_masked_rank_trains_on():
    x, y = X[:32][shard(16)], Y[:32][shard(16)]
    own = loader(x, y, torch.full((16,), RANK == 0))
    module = fit(own, BinnerWarmup(1, 2), OrdinalMonitor(), use_distributed_sampler=False, max_epochs=3)
    assert_fitted_on(module.loss, Y[:16])
    assert module.trainer.global_step == 6
    assert logged(module.trainer, "train/")["skill"] > 0


def all_monitors():
    scores, picks = "outputs.scores", {"scores": "outputs.scores", "target": "batch.1", "mask": "batch.2"}
    flat = {"preds": lambda s: s["outputs"]["scores"].flatten(), "target": lambda s: s["batch"][1].flatten()}
    cells = {"values": {"y": lambda s: s["batch"][1][:, 0]}, "scene": "batch.3", "phase": "batch.4"}
    return [
        OrdinalMonitor(candidates=True),
        MetricMonitor("rri", coral.RRI(), {"before": "batch.5", "after": "batch.1", "scores": scores}),
        MetricMonitor("cells", coral.JEDI({"y": {"direction": "lower", "best": 0, "worst": 9}}), cells),
        MetricMonitor("miss", coral.SelectionRegret(), picks),
        MetricMonitor("hit", coral.TopKHit(2), picks),
        MetricMonitor("mae", MeanAbsoluteError(), flat),
        MetricMonitor("rho", SpearmanCorrCoef(), flat),
        MetricMonitor("pearson", PearsonCorrCoef(), flat),
        MetricMonitor("auc", BinaryAUROC(), {"preds": lambda s: s["batch"][0][..., 0].sigmoid(), "target": "batch.6"}),
        JediMonitor(SKILL),
    ]


@case(0, 1, 13, 30)
def metrics_are_those_of_one_process(cut):
    x, y = table(30, 5)
    row = torch.arange(30)
    columns = (x, y, x[..., 1] > -0.5, row // 4, row // 12, torch.full((30,), 3.0), (y > 1).long())
    own = data.DataLoader(Stream(list(loader(*(c[shard(cut)] for c in columns), batch_size=4 + RANK))), None)
    module, single, both = Scorer(fitted()), harness.trainer(*all_monitors()), trainer(*all_monitors())
    single.validate(module, loader(*columns, batch_size=30), verbose=False)
    both.validate(module, own, verbose=False)
    assert "val/cells_phase_2" in both.callback_metrics
    assert logged(both, "val/") == pytest.approx(logged(single, "val/"), rel=1e-5)


class Stream(data.IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


@case()
def lightnings_padding_counts_a_validation_row_twice():
    module = Scorer(fitted())
    module.lr = 0.0
    fit(loader(X[:42], Y[:42]), OrdinalMonitor(), module=module, val=loader())
    padded = [*range(len(Y)), 0]
    for stage, rows in (("train/", range(42)), ("val/", padded)):
        expected = ordinal_scalars(fitted(), module(X[rows]), Y[rows], stage=stage[:-1])
        assert logged(module.trainer, stage) == pytest.approx(expected, rel=1e-5)


@case(1, 41, 42, 43)
def calibration_is_that_of_one_process_without_the_padding(size):
    modules = Scorer(fitted()), Scorer(fitted())
    for make_trainer, module in zip((trainer, harness.trainer), modules, strict=True):
        make_trainer(coral.IntervalCalibration()).validate(
            module, loader(X[:size], Y[:size], batch_size=7), verbose=False
        )
    torch.testing.assert_close(*(asdict(module.loss.calibration) for module in modules), rtol=0, atol=1e-4)


@case()
def rows_give_the_bins_the_calibration_and_the_metrics_of_one_process():
    modules, data = (harness.RowModel(), harness.RowModel()), harness.series(100)
    data |= {"y": data["y"].round().index_fill(0, torch.tensor([30]), 0.5), "weight": data["x"][..., 2].abs()}
    for make_trainer, module in zip((trainer, harness.trainer), modules, strict=True):
        module.configure_optimizers = lambda module=module: torch.optim.SGD(module.parameters(), lr=0)
        callbacks = coral.BinnerWarmup("y", offset="offset", scale="scale"), coral.IntervalCalibration()
        make_trainer(*callbacks, coral.OrdinalMonitor()).fit(module, *[harness.row_loader(data, 25)] * 2)
    assert modules[0].loss.binner.to_dict() == modules[1].loss.binner.to_dict() and not modules[0].loss.binner.whole
    torch.testing.assert_close(*(asdict(module.loss.calibration) for module in modules), rtol=1e-4, atol=1e-4)
    assert logged(modules[0].trainer, "val/") == pytest.approx(logged(modules[1].trainer, "val/"), rel=1e-4)


@case()
def fused_call_trains_the_ranks_alike_and_as_the_plain_one():
    fused, plain = (
        harness.fit_pixels(harness.PixelModel(is_fused), 8, strategy="ddp", devices=2) for is_fused in (True, False)
    )
    own = torch.cat([value.flatten().double() for value in fused.state_dict().values()])
    both = [torch.empty_like(own), torch.empty_like(own)]
    dist.all_gather(both, own)
    torch.testing.assert_close(*both, rtol=0, atol=0, equal_nan=True)
    assert fused.loss.calibration is not None and fused.head.log_gaps.any()
    assert fused.loss.binner.to_dict() == plain.loss.binner.to_dict()
    assert logged(fused.trainer, "val/") == pytest.approx(logged(plain.trainer, "val/"), rel=0.03, abs=0.02)


@case()
def steps_that_return_none_on_one_rank():
    class Skipping(Scorer):
        def validation_step(self, batch):
            return None if RANK else {"y": batch[1]}

    run = trainer(MetricMonitor("mean", MeanMetric(), {"value": "outputs.y"}))
    run.validate(Skipping(), loader(), verbose=False)
    assert logged(run, "val/") == pytest.approx({"mean": Y[::2].mean().item()})


@case()
def error_in_a_metric_is_shared():
    y = Y.clone()
    y[1] = torch.nan
    jedi = coral.JEDI({"y": {"direction": "lower", "best": 0, "worst": 9}})
    with fails_on(1, coral.MetricError, "y"):
        trainer(MetricMonitor("cells", jedi, {"values": {"y": "batch.1"}})).validate(Scorer(fitted()), loader(X, y))


@case()
def ranks_agree_on_jedi_and_stop_together():
    class Unsynced(Scorer):
        def on_validation_epoch_end(self):
            self.log("val/skill", [-0.4, 0.2][RANK] * self.current_epoch)

    stop = EarlyStopping("val/jedi", patience=1, mode="max")
    module = fit(loader(), JediMonitor(SKILL), stop, module=Unsynced(fitted()), val=loader(), max_epochs=5)
    assert stop.stopped_epoch == 1
    assert logged(module.trainer, "val/")["jedi"] == pytest.approx(0.45)


@case(45, 50)
def a_probe_leaves_the_training_alone_and_is_the_same_on_both_ranks(max_steps):
    """With 50 steps, training ends between two validations."""

    def train(*callbacks):
        loaders = plain.batches(*plain.TRAIN, size=50, shuffle=True), plain.batches(*plain.VAL)
        trainer(*callbacks, max_epochs=9, max_steps=max_steps).fit(model := plain.Regressor(dropout=0.1), *loaders)
        return model

    model = train(probe := coral.DistributionProbe())
    assert_same_weights(model, train())
    assert rank_zero_only.rank == RANK
    prediction = probe.predict(model, plain.batches(*plain.TEST))
    plain.assert_holds(prediction, plain.TEST[1])
    states = [None, None]
    dist.all_gather_object(states, probe.state_dict()["state_dict"])
    torch.testing.assert_close(*states, rtol=0, atol=0)


case("mixture", "coral", "mixture_file", "fsdp_mixture", "fsdp_coral")(sharded_training_is_that_of_one_process)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    warnings.filterwarnings("ignore")
    warnings.filterwarnings("error", category=UserWarning, module="lightning_coral")
    store = Path("rendezvous").resolve().as_uri()
    dist.init_process_group("gloo", store, timedelta(seconds=PATIENCE / 4), world_size=2, rank=RANK)
    failures = {}
    for name, run_case in CASES.items():
        try:
            run_case()
            failures[name] = None
        except (Exception, pytest.fail.Exception):
            failures[name] = traceback.format_exc()
        Path(f"failures{RANK}.json").write_text(json.dumps(failures))
        dist.barrier()
