"""Mistakes stop the run, before its first step where that can tell, with the cause and the remedy."""

import queue
import threading

import lightning as L
import pytest
import torch
from callbacks.harness import K, Rows, Scorer, X, Y, assert_fitted_on, fit, loader, table
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, StackDataset

from lightning_coral import BinnerWarmup, CoralHead, CoralLoss, OrdinalMonitor
from lightning_coral.callbacks.warmup import collector


def assert_stops(data, callback, message, module=None, error=ValueError):
    module = Scorer() if module is None else module
    with pytest.raises(error, match=message):
        fit(data, callback, module=module)
    assert module.trainer.global_step == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "rir"}, r"target='rir' selects nothing: no 'rir' in a dict with the keys \['x', 'rri', 'meta'\]"),
        ({}, r"target=1 selects nothing.*\['x', 'rri', 'meta'\]"),
        ({"target": "meta.nmae"}, r"no 'nmae' in a dict with the keys \['name'\]"),
        ({"target": "meta"}, r"selects a dict with the keys \['name'\]. Select a tensor"),
        ({"target": "meta.name"}, "selects a list of length 8. Select a tensor"),
        ({"target": lambda batch: None}, "selects None. Select a tensor"),
        ({"target": "rri", "mask": "valid"}, "mask='valid' selects nothing"),
        ({"target": "rri", "mask": "x"}, r"mask has shape \[8, 3\] and its target \[8\]"),
        ({"target": "rri", "mask": lambda batch: batch["rri"] < 0}, "no valid, finite target in 6 batches"),
        ({"loss": "los"}, r"no 'los' in a Scorer with the modules \['body', 'head', 'loss'\]"),
        ({"loss": "body"}, r"not an ordinal loss. The module has \['loss'\]"),
        ({"head": "body"}, r"not a CoralHead. The module has \['head'\]"),
        ({"dataloader": "datamodule.train_targets"}, "no 'train_targets' in None"),
        ({"dataloader": lambda: None}, "It needs a loader or a tensor of targets"),
        ({"dataloader": [{"x": X}], "target": "rri"}, r"keys \['x'\]"),
        ({"dataloader": (Y, Y > 1)}, "yields a mask where targets should be"),
        ({"dataloader": Y.split(8), "target": lambda batch: batch[1]}, "picks one number"),
    ],
)
def test_mistyped_argument(settings, message):
    samples = StackDataset(x=X, rri=Y, meta=[{"name": "a"}] * len(Y))
    assert_stops(DataLoader(samples, 8), BinnerWarmup(**settings), message)


def test_deepspeed_is_refused_unless_the_head_is_started_beforehand():
    class DeepSpeedStrategy(L.pytorch.strategies.SingleDeviceStrategy):
        """Only the name is DeepSpeed's, which needs a GPU."""

    with pytest.raises(ValueError, match=r"cannot start \['head'\] under DeepSpeed.*init_from_binner"):
        fit(loader(), strategy=DeepSpeedStrategy())
    module = Scorer()
    module.head.init_from_binner(module.loss.fit_binner(Y))
    assert fit(loader(), module=module, strategy=DeepSpeedStrategy()).seen


def test_a_late_warm_up_counts_as_training():
    class Late(L.pytorch.strategies.SingleDeviceStrategy):
        restore_checkpoint_after_setup = True

    class Doubling(Scorer):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0], batch[1] * (1 + self.trainer.training)

    assert_fitted_on(fit(loader(), module=Doubling(), val=loader(), strategy=Late()).loss, Y * 2)


def test_failing_function_is_told_what_it_was_given():
    assert_stops(loader(), BinnerWarmup(lambda batch: batch[2]), "given a list of length 2", error=IndexError)


@pytest.mark.parametrize("max_batches", [0, 0.5])
def test_bad_max_batches(max_batches):
    with pytest.raises(ValueError, match="integer of at least 1"):
        BinnerWarmup(max_batches=max_batches)


@pytest.mark.parametrize(
    ("name", "part", "message"),
    [
        ("head", CoralHead(8, K + 1), r"num_classes=4, but the CoralHeads found have \{'head': 5\}"),
        ("head", nn.Linear(8, K), r"takes 3 logits a sample, got shape \[8, 4\]"),
        ("loss", nn.MSELoss(), r"no ordinal loss in Scorer, whose modules are .*use DistributionProbe"),
        ("other", CoralLoss(K), r"several ordinal losses: \['loss', 'other'\]"),
    ],
)
def test_module_that_does_not_fit(name, part, message):
    module = Scorer()
    setattr(module, name, part)
    assert_stops(loader(), BinnerWarmup(), message, module)


@pytest.mark.parametrize("callback", [L.Callback, OrdinalMonitor])
def test_missing_warmup(callback):
    assert_stops(loader(), callback(), "not fitted. Add BinnerWarmup", error=RuntimeError)


class Draining(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        yield from self.rows


def one_shot():
    yield from zip(X, Y, strict=True)


def test_generator_is_refused_unread():
    batches = (batch for batch in loader())
    assert_stops(batches, BinnerWarmup(), "can be read only once")
    assert len(list(batches)) == 6


def test_dataset_around_a_generator_is_refused_unread():
    rows = one_shot()
    assert_stops(DataLoader(Draining(rows), 8), BinnerWarmup(), "can be read only once")
    assert len(list(rows)) == len(Y)


def test_iterator_that_can_be_copied_is_read_twice():
    module = fit(DataLoader(Draining(iter(list(one_shot()))), 8))
    assert_fitted_on(module.loss, Y)
    assert len(module.seen) == 6


def test_stream_that_cannot_be_copied_but_restarts():
    rows = Rows()
    rows.lock = threading.Lock()
    assert len(fit(DataLoader(rows, 8)).seen) == 6


def queued(y=Y):
    waiting = queue.Queue()
    for row in zip(X, y, strict=True):
        waiting.put(row)

    class Fed(IterableDataset):
        def __iter__(self):
            while not waiting.empty():
                yield waiting.get()

    return DataLoader(Fed(), 8)


@pytest.mark.parametrize("y", [Y, torch.where(torch.arange(len(Y)) < 8, torch.nan, Y)])
def test_stream_fed_from_elsewhere(y):
    assert_stops(queued(y), BinnerWarmup(), "it was empty when read again")


def test_stream_that_is_partly_used_up():
    with pytest.warns(UserWarning, match="training misses the batches that the warm-up read"):
        fit(queued(), BinnerWarmup(max_batches=2))


def test_own_dataloader_that_drains_the_training_stream():
    rows = one_shot()
    warmup = BinnerWarmup(dataloader=(y for _, y in rows))
    assert_stops(DataLoader(Draining(rows), 8), warmup, "the first epoch had no batches")


def test_stream_that_may_be_endless(monkeypatch):
    monkeypatch.setattr(collector, "_WARN_AFTER_BATCHES", 3)
    fit(loader())
    with pytest.warns(UserWarning, match="If the data is endless, give it `max_batches=`"):
        fit(DataLoader(Rows(), 8))


def test_forgotten_mask():
    with pytest.raises(ValueError, match="BinnerWarmup has no `mask=`"):
        fit(loader(X, torch.where(Y > 1, Y, -1), Y > 1))


@pytest.mark.filterwarnings("ignore:The 4 classes are too coarse")
def test_masking_at_random_needs_no_mask_in_the_warm_up():
    x, y = table(2000)
    assert_fitted_on(fit(loader(x, y, x[:, 2] > 0, batch_size=500)).loss, y)


def test_forgotten_scale():
    module = Scorer()
    module.step = lambda batch: module.loss(module(batch[0]), batch[1], scale=1000.0)
    assert_stops(loader(), BinnerWarmup(), "gets scale, but its bins were fitted with no offset", module)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("change", [torch.log, lambda y: y * 30])
def test_step_that_changes_the_targets(change, given):
    x, y = table(400)
    module = Scorer()
    module.unpack = lambda batch: (batch[0], change(batch[1]))
    with pytest.raises(ValueError, match="`target=` function that does the same"):
        fit(loader(x, y, batch_size=64), BinnerWarmup(dataloader=y if given else None), module=module)
    assert not module.loss._forward_hooks


@pytest.mark.parametrize("is_noisy", [False, True])
def test_noisy_or_sorted_targets_raise_no_alarm(is_noisy, recwarn):
    x, y = table(1000)
    module = Scorer()
    module.unpack = lambda batch: (batch[0], batch[1] + is_noisy * 0.05 * torch.randn_like(batch[1]))
    fit(loader(x, y.sort().values, batch_size=128, shuffle=is_noisy), module=module)
    assert not [warning for warning in recwarn if "BinnerWarmup" in str(warning.message)]
