"""Targets by the million, as in depth estimation. Most tests lower the limits, so that thousands count as many."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from callbacks.harness import K, Scorer, X, fit, fitted, loader, table, trainer
from callbacks.references import logged, ordinal_scalars
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, IterableDataset

from lightning_coral import BinnerWarmup, CoralLoss, IntervalCalibration, OrdinalMonitor
from lightning_coral.callbacks import calibration, loss_calls, sampling
from lightning_coral.callbacks.host_queue import HostQueue
from lightning_coral.callbacks.warmup import memory_check, target_check
from lightning_coral.callbacks.watching import Call
from lightning_coral.ordinal import rows

pytestmark = pytest.mark.filterwarnings("ignore:The .* classes are too coarse")


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(loss_calls, "_EXACT_PER_CALL", 8192)
    monkeypatch.setattr(sampling, "EXACT_PER_EPOCH", 20_000)
    monkeypatch.setattr(loss_calls, "EXACT_PER_EPOCH", 20_000)


class Quiet(Scorer):
    def training_step(self, batch):
        return self.step(batch)

    def validation_step(self, batch):
        self.step(batch)


def validate(module, batches, *callbacks):
    validation = trainer(*callbacks)
    validation.validate(module, DataLoader(batches, batch_size=None), verbose=False)
    return logged(validation, "val/")


def unlike_batches():
    """The larger a batch and the fuller its mask, the larger its targets, so any wrong weighting shows."""
    batches = []
    for seed, (n_sets, share) in enumerate([(300, 1.0), (3000, 0.3), (9000, 0.9), (3000, 0.01), (1200, 0.5)] * 2):
        x, y = table(n_sets, 8, seed=seed)
        mask = torch.rand(y.shape, generator=torch.Generator().manual_seed(seed)) < share
        batches.append((x + share, y.log() + n_sets * share / 2000, mask))
    return batches, [torch.cat(column) for column in zip(*batches, strict=True)]


@pytest.mark.parametrize("candidates", [False, True])
def test_samples_agree_with_all_targets_and_the_loss_is_exact(candidates, low_limits):
    batches, (x, y, mask) = unlike_batches()
    module = Quiet(fitted(y[mask]))
    ours = validate(module, batches, OrdinalMonitor(candidates))
    expected = ordinal_scalars(module.loss.binner, module(x), y, mask, candidates=candidates)
    assert ours["ordinal_loss"] == pytest.approx(expected["ordinal_loss"], rel=1e-5)
    assert ours["value_mae"] != pytest.approx(expected["value_mae"], rel=1e-5)
    assert ours == pytest.approx(expected, rel=0.04, abs=0.03)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_loss_is_exact_with_weights(reduction, low_limits):
    batches, (x, y, mask) = unlike_batches()
    module, settings = Quiet(), {"binner": fitted(y), "class_weights": [1, 5, 2, 0.5]}
    module.loss = CoralLoss(K, reduction=reduction, **settings)
    module.step = lambda batch: module.loss(module(batch[0]), batch[1], mask=batch[2], weight=batch[1].abs())
    expected = CoralLoss(K, **settings)(module(x), y, mask=mask, weight=y.abs()).item()
    assert validate(module, batches, OrdinalMonitor())["ordinal_loss"] == pytest.approx(expected, rel=1e-5)


def test_intervals_are_calibrated_on_a_fair_sample(low_limits):
    batches, (x, y, mask) = unlike_batches()
    module = Quiet(fitted(y[mask]))
    validate(module, batches, IntervalCalibration())
    lower, upper = module.loss.decode(module(x)).interval(0.5)
    assert ((lower <= y) & (y <= upper))[mask].float().mean().item() == pytest.approx(0.5, abs=0.02)


def test_padding_stays_out_of_a_sampled_calibration(low_limits, monkeypatch):
    (x, y), modules = table(2, 100, 100), (Quiet(fitted()), Quiet(fitted()))
    y[1] += 50
    validate(modules[0], [(x[:1], y[:1])], IntervalCalibration())
    monkeypatch.setattr(calibration, "_padded_batch_size", lambda *args: 2)
    validate(modules[1], [(x, y)], IntervalCalibration())
    torch.testing.assert_close(*(module.loss.calibration.levels[0, 57:377] for module in modules), rtol=0, atol=0.15)


@pytest.mark.parametrize("n_valid", [0, 1, 500])
def test_a_sparse_mask_loses_no_target(n_valid, low_limits):
    (x, y), module = table(100, 200), Quiet(fitted())
    mask = (torch.arange(20_000).flip(0) * 7 % 20_000 < n_valid).view(100, 200)
    expected = validate(module, [(x[mask], y[mask])], OrdinalMonitor())
    assert validate(module, [(x, y, mask)], OrdinalMonitor()) == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("width", [64, 128, 640])
def test_every_column_is_drawn_equally_often(width):
    valid = torch.ones(128, width, dtype=torch.bool)
    columns = torch.cat([sampling.draw(valid, 128, seed)[0] % width for seed in range(-200, 200)])
    expected = len(columns) / width
    assert ((columns.bincount(minlength=width) - expected) ** 2 / expected).mean() == pytest.approx(1, abs=0.5)
    assert len(columns[:128].unique()) > 45


def test_a_reservoir_stays_small_and_fair(low_limits):
    reservoir = sampling.Reservoir(1)
    for step in range(200):
        reservoir.add(np.full(3000, step), counts=np.full(3000, step + 1))
        assert reservoir.columns().shape[1] <= 20_000
    assert reservoir.columns()[-1].sum() == pytest.approx(3000 * 200 * 201 / 2, rel=0.03)
    steps, counts = reservoir.columns()
    assert np.average(steps, weights=counts) == pytest.approx(np.average(range(200), weights=range(1, 201)), rel=0.02)


def test_sampling_repeats_and_leaves_the_random_state_alone(low_limits):
    batches, module = [table(100, 100)] * 4, Quiet(fitted())
    states, results = [], []
    for callbacks in ([], [OrdinalMonitor(), IntervalCalibration()], [OrdinalMonitor()]):
        torch.manual_seed(0), np.random.seed(0)
        results.append(validate(module, batches, *callbacks))
        states.append((torch.rand(()).item(), np.random.rand()))
    assert len(set(states)) == 1 and results[1] == results[2]


def test_dense_logits_are_not_copied():
    loss = CoralLoss(64, binner=fitted(table(500)[1], 64))
    logits, target = torch.zeros(2, 63, 240, 320).permute(0, 2, 3, 1), torch.ones(2, 240, 320)
    with torch.profiler.profile(profile_memory=True) as profile:
        loss_calls.CallRecorder(loss).see(Call(logits, target, rows.Rows(), None, torch.ones(())))
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < logits.nbytes / 10


def test_a_sampling_step_compiles_once(low_limits):
    graphs, module, data = [], Quiet(fitted()), DataLoader([table(100, 100)] * 4, batch_size=None)
    module.head.init_from_binner(fitted())
    compiled = torch.compile(module, fullgraph=True, backend=lambda graph, inputs: graphs.append(graph) or graph)
    fit(data, OrdinalMonitor(), module=compiled)
    plain = Quiet(fitted())
    plain.head.init_from_binner(fitted())
    assert module.trainer.callback_metrics == fit(data, OrdinalMonitor(), module=plain).trainer.callback_metrics
    assert len(graphs) == 1


@pytest.mark.parametrize("candidates", [False, True])
def test_recording_asks_the_device_for_no_value(candidates, monkeypatch):
    sent = []
    monkeypatch.setattr(HostQueue, "put", lambda self, values, device: sent.append(device.type))
    loss = CoralLoss(K, binner=fitted(), class_weights="balanced").to("meta")
    monitor, module = OrdinalMonitor(candidates), torch.nn.ModuleDict({"loss": loss})
    monitor.on_fit_start(None, module)
    target_check.TargetCheck("loss", loss, torch.device("meta"), has_fitted_all=True)
    monkeypatch.setattr(loss_calls, "EXACT_PER_EPOCH", 5000)
    for step, shape in enumerate([(8, 4), (8, 6), (2, 480, 640), (2, 480, 640), (1000, 8)]):
        target = torch.empty(shape, device="meta")
        monitor.on_train_batch_start(None, module, None, step)
        loss(torch.empty(*shape, K - 1, device="meta"), target, mask=target > 0, weight=target)
        monitor.on_train_batch_end(None, module, None, None, step)
    assert len(sent) > 3 and set(sent) == {"meta"}


def test_a_copy_from_cuda_is_handed_over_once_it_has_arrived(monkeypatch):
    waits, arrivals = [], iter([True, False])

    def record_event():
        has_arrived = next(arrivals)
        return SimpleNamespace(query=lambda: has_arrived, synchronize=lambda: waits.append(1))

    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(record_event=record_event))
    queue, value = HostQueue(), SimpleNamespace(to=lambda device, non_blocking: non_blocking)
    for device in ("cuda", "cuda", "mps"):
        queue.put([value], torch.device(device))
    assert (list(queue.get(wait=False)), waits) == ([[True]], [])
    assert (list(queue.get(wait=True)), waits) == ([[True], [False]], [1])


@pytest.mark.parametrize("shape", [(300,), (100, 100)])
def test_uint16_targets(shape, low_limits):
    x, y = table(2, *shape)
    runs = [
        fit(data, BinnerWarmup(), OrdinalMonitor(), IntervalCalibration(), val=data, module=Quiet()).trainer
        for data in (loader(x, (y * 500).clamp(max=60_000).int().to(dtype)) for dtype in (torch.uint16, torch.float32))
    ]
    assert runs[0].callback_metrics == runs[1].callback_metrics


def test_a_thousand_classes(tmp_path):
    x, y = table(3000)
    data, callbacks = loader(x, y, batch_size=1500), (BinnerWarmup(), OrdinalMonitor())
    module = fit(data, *callbacks, module=Quiet(num_classes=1000), logger=TensorBoardLogger(tmp_path, "", ""))
    assert all(np.isfinite(list(logged(module.trainer, "train/").values())))
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()
    assert tags["histograms"] == ["warmup/class_counts"]
    assert {"warmup/targets", "train/confusion", "train/calibration"} <= set(tags["images"])


class Images(torch.utils.data.Dataset):
    def __init__(self, length, size=1000):
        self.length, self.depth, self.reads = length, torch.linspace(1, 2, size), 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.reads += 1
        return X[0], self.depth


class Stream(IterableDataset):
    def __iter__(self):
        return iter([(X[0], torch.arange(1000.0))] * 40)


def test_a_warm_up_that_cannot_fit_stops_at_once(monkeypatch):
    monkeypatch.setattr(memory_check, "_can_allocate", lambda n_bytes: n_bytes < 1e6)
    images = Images(500)
    with pytest.raises(MemoryError, match=r"expects 500,000 targets.*cannot get.*`max_batches=50`"):
        fit(DataLoader(images), max_epochs=0)
    assert images.reads < 10
    assert fit(DataLoader(images), BinnerWarmup(max_batches=50), max_epochs=0).loss.binner.is_fitted


@pytest.mark.parametrize("data", [Images(100), Stream()], ids=["close", "stream"])
def test_a_warm_up_that_may_not_fit_warns_once(data, monkeypatch):
    monkeypatch.setattr(memory_check, "_can_allocate", lambda n_bytes: n_bytes < 1e6)
    with pytest.warns(UserWarning, match="may not get.*max_batches") as caught:
        assert fit(DataLoader(data), max_epochs=0).loss.binner.is_fitted
    assert sum("max_batches" in str(warning.message) for warning in caught) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces `ulimit -v`")
def test_the_limit_is_that_of_the_process():
    import resource

    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 300_000_000, limits[1]))
    try:
        answers = [memory_check._can_allocate(n_bytes) for n_bytes in (1e8, 5e8)]
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert answers == [True, False]
