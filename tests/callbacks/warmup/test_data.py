"""Which targets reach the edges: the training targets, each once."""

from collections import namedtuple
from dataclasses import dataclass
from itertools import cycle

import lightning as L
import numpy as np
import pytest
import torch
from callbacks.harness import K, Rows, Scorer, X, Y, assert_fitted_on, fit, loader, table, trainer
from lightning.pytorch.utilities import CombinedLoader
from torch.utils import data

from lightning_coral import BinnerWarmup

VALID = torch.arange(len(Y)) % 3 > 0
Pair = namedtuple("Pair", "x y")


@dataclass
class Sample:
    x: torch.Tensor
    y: torch.Tensor


class Data(L.LightningDataModule):
    def train_dataloader(self):
        return loader(shuffle=True)

    def val_dataloader(self):
        return loader(X, Y + 100)


def test_edges_are_numpys_quantiles():
    binner = fit(loader(shuffle=True), val=loader(X, Y + 100)).loss.binner
    np.testing.assert_allclose(binner.edges, np.quantile(Y.double(), np.arange(1, K) / K), rtol=1e-6)
    assert binner.bin_counts.sum() == len(Y)


def test_datamodule():
    assert_fitted_on(fit(Data()).loss, Y)


def test_modules_own_loader():
    class Own(Scorer):
        def train_dataloader(self):
            return loader()

    assert_fitted_on(fit(None, module=Own()).loss, Y)


@pytest.mark.parametrize(
    ("pack", "unpack", "selector"),
    [
        (lambda x, y: {"x": x, "y": y}, lambda b: (b["x"], b["y"]), "y"),
        (lambda x, y: {"x": x, "a.b": y}, lambda b: (b["x"], b["a.b"]), "a.b"),
        (lambda x, y: {0: x, 7: y}, lambda b: (b[0], b[7]), 7),
        (Sample, lambda b: (b.x, b.y), "y"),
        (Pair, lambda b: b, "y"),
        (Pair, lambda b: b, -1),
        (lambda x, y: {"all": [Sample(x, y)]}, lambda b: (b["all"][0].x, b["all"][0].y), "all.0.y"),
        (lambda x, y: torch.cat([x, y[:, None]], 1), lambda b: (b[:, :3], b[:, 3]), lambda b: b[:, 3]),
    ],
    ids=["dict", "dotted key", "integer key", "dataclass", "named tuple", "from the end", "nested", "function"],
)
def test_batch_layouts(pack, unpack, selector):
    module = Scorer()
    module.unpack = unpack
    fit(loader(collate_fn=lambda rows: pack(*data.default_collate(rows))), BinnerWarmup(selector), module=module)
    assert_fitted_on(module.loss, Y)


def test_masked_and_non_finite_targets_stay_out():
    y = Y.clone()
    y[1], y[2] = torch.nan, torch.inf
    assert_fitted_on(fit(loader(X, y, VALID), BinnerWarmup(1, 2)).loss, y[VALID & y.isfinite()])


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_mask_of_whole_rows(shape):
    x, y = table(len(VALID), 8)  # as many candidates as rows in a batch
    module = Scorer()
    module.unpack = lambda b: (b[0], b[1], b[2].reshape(-1, 1).expand_as(b[1]))
    fit(loader(x, y, VALID.reshape(shape)), BinnerWarmup(1, 2), module=module)
    assert_fitted_on(module.loss, y[VALID])


class Buckets:
    def __iter__(self):
        return iter([[0, 1, 2], [2, 3], [9, 8, 0]])

    def __len__(self):
        return 3


class EvenTwice(data.Sampler):
    def __iter__(self):
        return iter([*range(0, len(Y), 2)] * 2)


class OwnBatches(data.BatchSampler):
    pass


SOME = list(range(5, 30))


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({"drop_last": True}, ...),
        ({"num_workers": 2, "shuffle": True}, ...),
        ({"sampler": data.SubsetRandomSampler(SOME)}, SOME),
        ({"sampler": SOME}, SOME),
        ({"sampler": data.RandomSampler(Y, replacement=True, num_samples=100)}, ...),
        ({"sampler": data.WeightedRandomSampler(Y * VALID, 20)}, VALID),
        ({"sampler": data.DistributedSampler(Y, num_replicas=4, rank=1)}, ...),
        ({"sampler": EvenTwice()}, slice(None, None, 2)),
        ({"batch_size": 1, "batch_sampler": data.BatchSampler(data.SubsetRandomSampler(SOME), 4, True)}, SOME),
        ({"batch_size": 1, "batch_sampler": OwnBatches(data.SubsetRandomSampler(SOME), 4, True)}, SOME),
        ({"batch_size": 1, "batch_sampler": Buckets()}, [0, 1, 2, 3, 8, 9]),
        ({"batch_size": None, "sampler": data.BatchSampler(data.SubsetRandomSampler(SOME), 4, True)}, SOME),
        ({"batch_size": None}, ...),
    ],
)
def test_samplers(settings, rows):
    assert_fitted_on(fit(loader(**settings)).loss, Y[rows])


def test_endless_sampler():
    class Endless(data.Sampler):
        def __iter__(self):
            return cycle(SOME)

    class Stopping(Scorer):
        def on_train_batch_start(self, batch, batch_idx):
            return -1 if batch_idx == 2 else None

    assert_fitted_on(fit(loader(sampler=Endless()), module=Stopping()).loss, Y[SOME])


def test_loader_subclass_keeps_its_behaviour():
    class Scaling(data.DataLoader):
        def __init__(self, factor):
            super().__init__(data.TensorDataset(X, Y), batch_size=8)
            self.factor = factor

        def __iter__(self):
            return ((x, y * self.factor) for x, y in super().__iter__())

    assert_fitted_on(fit(Scaling(3)).loss, Y * 3)


@pytest.mark.parametrize("mode", ["max_size_cycle", "min_size", "max_size", None])
def test_several_loaders_count_each_sample_once(mode):
    loaders = {"long": loader(), "short": loader(X[:10], Y[:10] + 5)}
    module = Scorer()
    module.unpack = lambda b: [torch.cat(column) for column in zip(*filter(None, b.values()), strict=True)]
    warmup = BinnerWarmup(lambda batch: torch.cat([batch["long"][1], batch["short"][1]]))
    fit(CombinedLoader(loaders, mode) if mode else loaders, warmup, module=module)
    assert_fitted_on(module.loss, torch.cat([Y, Y[:10] + 5]))
    assert len(module.seen) == (2 if mode == "min_size" else 6)


def test_cycled_loader_without_batching():
    module = Scorer()
    module.unpack = lambda batch: batch[1]
    fit([loader(), loader(X[:5], Y[:5], batch_size=None)], BinnerWarmup("1.1"), module=module)
    assert_fitted_on(module.loss, Y[:5])


def test_iterable_dataset_with_workers_and_drop_last():
    class Sharded(Rows):
        def __iter__(self):
            worker = data.get_worker_info()
            return iter(list(super().__iter__())[worker.id :: worker.num_workers])

    assert_fitted_on(fit(data.DataLoader(Sharded(), batch_size=8, num_workers=2, drop_last=True)).loss, Y)


def test_endless_stream_is_read_as_far_as_training_goes():
    class Endless(Rows):
        def __iter__(self):
            return cycle(super().__iter__())

    stream = data.DataLoader(Endless(), batch_size=4)
    assert_fitted_on(fit(stream, max_steps=3, accumulate_grad_batches=2).loss, Y[:24])
    assert_fitted_on(fit(stream, BinnerWarmup(max_batches=2), max_steps=3).loss, Y[:8])


@pytest.mark.parametrize(
    ("settings", "n_rows"),
    [
        ({"limit_train_batches": 2}, 16),
        ({"limit_train_batches": 0.5}, 24),
        ({"fast_dev_run": True}, 8),
        ({"fast_dev_run": 3}, 24),
        ({"overfit_batches": 2}, 16),
    ],
)
def test_trainer_limits_bound_the_pass(settings, n_rows):
    module = fit(loader(shuffle="overfit_batches" in settings), **settings)
    assert_fitted_on(module.loss, Y[:n_rows])
    assert [y for step in module.seen for y in step] == Y[:n_rows].tolist()


def test_overfitting_keeps_to_a_batch_sampler():
    held_in = loader(batch_size=1, batch_sampler=data.BatchSampler(SOME, 8, False))
    assert_fitted_on(fit(held_in, overfit_batches=1).loss, Y[SOME[:8]])


def test_limited_pass_over_shuffled_data_is_a_fair_sample():
    x, y = table(2000)
    binner = fit(loader(x, y.sort().values, batch_size=100, shuffle=True), BinnerWarmup(max_batches=4)).loss.binner
    assert binner.bin_counts.sum() == 400
    np.testing.assert_allclose(binner.transform(y).bincount() / len(y), 1 / K, atol=0.06)


@pytest.mark.parametrize("asks_for_steps", [False, True])
def test_random_split_in_train_dataloader(asks_for_steps):
    class Splitting(Scorer):
        def train_dataloader(self):
            return data.DataLoader(data.random_split(data.TensorDataset(X, Y), [30, 13])[0], batch_size=8)

        def configure_optimizers(self):
            assert not asks_for_steps or self.trainer.estimated_stepping_batches == 4
            return super().configure_optimizers()

    module = fit(None, module=Splitting())
    assert_fitted_on(module.loss, torch.tensor([y for step in module.seen for y in step]))


@pytest.mark.parametrize("hook", ["on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"])
@pytest.mark.parametrize("on_datamodule", [False, True])
def test_targets_made_in_a_transfer_hook(hook, on_datamodule):
    def logarithm(self, batch, *args, **kwargs):
        return batch[0], batch[1].double().log()

    module = type("Module", (Scorer,), {} if on_datamodule else {hook: logarithm})()
    fit(type("Data", (Data,), {hook: logarithm} if on_datamodule else {})(), module=module, limit_val_batches=0)
    assert_fitted_on(module.loss, Y.double().log())


class Augmenting(Scorer):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[0] * 2, batch[1]


@pytest.mark.parametrize(
    ("given", "selectors"),
    [
        (Y, {}),
        (Y.double().numpy(), {}),
        (Y.tolist(), {}),
        (Y.split(5), {}),
        ([Y[:2].tolist(), Y[2:].tolist()], {}),
        (lambda: iter(Y.split(5)), {}),
        (data.TensorDataset(Y), {}),
        (data.DataLoader(Y, batch_size=5, drop_last=True), {}),
        (loader(Y), {}),
        (loader(Y), {"target": 0}),
        (loader(Y / 2), {"target": lambda batch: batch[0] * 2}),
        (data.DataLoader(data.StackDataset(y=Y), batch_size=5), {"target": "y"}),
        ([{"y": torch.cat([Y, -Y]), "ok": torch.arange(2 * len(Y)) < len(Y)}], {"target": "y", "mask": "ok"}),
        ([(torch.cat([Y, -Y]), torch.arange(2 * len(Y)) < len(Y))], {"target": 0, "mask": 1}),
        (loader(), {}),
    ],
)
def test_targets_alone(given, selectors):
    reads = []
    costly = loader(collate_fn=lambda rows: reads.append(1) or data.default_collate(rows))
    module = fit(costly, BinnerWarmup(dataloader=given, **selectors), module=Augmenting())
    assert_fitted_on(module.loss, Y)
    assert len(reads) == len(module.seen) == 6


def test_targets_by_a_path_from_the_trainer():
    class WithTargets(Data):
        def train_targets(self):
            return Y[:20]

    assert_fitted_on(fit(WithTargets(), BinnerWarmup(dataloader="datamodule.train_targets")).loss, Y[:20])


def test_second_fit_of_a_trainer_reads_the_new_data():
    first, second, shared = Scorer(), Scorer(), trainer(BinnerWarmup())
    shared.fit(first, loader())
    shared.fit(second, loader(X, Y * 2))
    assert_fitted_on(first.loss, Y)
    assert_fitted_on(second.loss, Y * 2)


MASKED = np.ma.masked_equal([*range(1, 10), *[-9999] * 6], -9999)


@pytest.mark.parametrize(
    "settings",
    [
        {"dataloader": MASKED},
        {"dataloader": lambda: list(MASKED)},
        {"dataloader": [MASKED[:10], MASKED[10:]]},
        {"dataloader": [{"y": list(MASKED.reshape(3, 5))}], "target": "y"},
        {"dataloader": [(MASKED, np.ones(15, bool))], "target": 0, "mask": 1},
        {"dataloader": [(MASKED.data, np.ma.array(np.ones(15, bool), mask=MASKED.mask))], "target": 0, "mask": 1},
    ],
)
def test_masked_arrays_as_the_dataloader(settings):
    assert fit(loader(), BinnerWarmup(**settings), max_epochs=0).loss.binner.edges.tolist() == [3, 5, 7]


def test_masked_arrays_in_training_batches():
    batches = data.DataLoader(range(15), 4, collate_fn=lambda rows: (X[rows], MASKED[rows]))
    assert fit(batches, max_epochs=0).loss.binner.edges.tolist() == [3, 5, 7]
