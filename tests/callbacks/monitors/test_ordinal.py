import copy
import gc
import inspect
import sys

import lightning as L
import pytest
import torch
from callbacks.harness import K, Scorer, X, Y, fit, fitted, loader, table, trainer
from callbacks.references import logged, ordinal_scalars
from lightning.pytorch.utilities import CombinedLoader
from torch import nn
from torch.utils.data import DataLoader

from lightning_coral import BinnerWarmup, CoralLoss, CornLoss, OrdinalMonitor, RriOrdinalBinner

SETS = (*table(70, 6, seed=1), torch.rand(70, 6, generator=torch.Generator().manual_seed(2)) < 0.7)
SETS[2][3] = False
SETS[1][5, 0] = torch.nan


def approx(expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-6)


def frozen(binner=None):
    """A module that predicts something, and the same in every step."""
    module = Scorer(fitted() if binner is None else binner)
    module.lr = 0.0
    return module


@pytest.mark.parametrize("batch_size", [1, 16, 100])
def test_every_stage_agrees_with_scipy_and_sklearn(batch_size):
    module, data = frozen(), loader(*SETS, batch_size=batch_size)
    expected = ordinal_scalars(module.loss.binner, module(SETS[0]), *SETS[1:], candidates=True)
    run = trainer(OrdinalMonitor(candidates=True))
    run.fit(module, data, data)
    assert logged(run, "val/") == approx(expected)
    assert logged(run, "train/") == approx({name: value for name, value in expected.items() if name != "nll"})
    run.test(module, data, verbose=False)
    assert logged(run, "test/") == approx(expected)


def test_each_validation_stands_alone():
    x, y = table(50, seed=3)
    module = fit(loader(), BinnerWarmup(), OrdinalMonitor(), val=loader(x, y), max_epochs=2, val_check_interval=2)
    assert logged(module.trainer, "val/") == approx(ordinal_scalars(module.loss.binner, module(x), y))


def test_validation_within_an_epoch_stays_out_of_the_training_values():
    module = fit(loader(), OrdinalMonitor(), module=frozen(), val=loader(X, 1.2 * Y), val_check_interval=2)
    assert logged(module.trainer, "train/") == approx(ordinal_scalars(fitted(), module(X), Y, stage="train"))


@pytest.mark.parametrize("kind", [CoralLoss, CornLoss])
def test_weights_ties_and_keyword_calls(kind):
    class Weighted(Scorer):
        def step(self, batch):
            return self.loss(target=batch[1], logits=self(batch[0]), weight=batch[2], mask=None).sum()

    x, y, weight = X.round(), Y.round().long(), X[:, 1].abs()
    module, class_weights = Weighted(), torch.tensor([1.0, 2.0, 0.5, 3.0])
    module.loss = kind(K, binner=fitted(y), class_weights=class_weights, reduction="none")
    module.head = nn.Linear(8, K - 1) if kind is CornLoss else module.head
    run = trainer(OrdinalMonitor())
    run.validate(module, loader(x, y, weight, batch_size=100), verbose=False)
    weight = weight * class_weights[fitted(y).transform(y)]
    assert logged(run, "val/") == approx(ordinal_scalars(fitted(y), module(x), y, weight=weight, corn=kind is CornLoss))


def test_sets_of_different_sizes():
    (x, y, mask), sizes = SETS, torch.arange(70) % 6 + 1
    ragged = [(x[i, :n], y[i, :n], mask[i, :n]) for i, n in enumerate(sizes)]
    module, run = frozen(), trainer(OrdinalMonitor(candidates=True))
    run.validate(module, DataLoader(ragged, batch_size=None), verbose=False)
    expected = ordinal_scalars(fitted(), module(x), y, mask & (torch.arange(6) < sizes[:, None]), candidates=True)
    assert logged(run, "val/") == approx(expected)


def test_steps_with_and_without_a_mask():
    (x, y, mask), is_masked = SETS, torch.arange(70) % 5 < 2
    batches = [(x[i], y[i], mask[i]) if is_masked[i] else (x[i], y[i]) for i in range(70)]
    module, run = frozen(), trainer(OrdinalMonitor(candidates=True))
    run.validate(module, DataLoader(batches, batch_size=None), verbose=False)
    expected = ordinal_scalars(fitted(), module(x), y, mask | ~is_masked[:, None], candidates=True)
    assert logged(run, "val/") == approx(expected)


def test_a_subclass_may_broadcast_its_mask():
    class Broadcasting(CoralLoss):
        def forward(self, logits, target, mask):
            return super().forward(logits, target, mask=mask.expand_as(target))

    x, y, mask = (column[:16] for column in SETS)
    batches = [(x[i : i + 4], y[i : i + 4], mask[i]) for i in range(0, 16, 4)]
    module, run = frozen(), trainer(OrdinalMonitor())
    module.loss = Broadcasting(K, binner=fitted())
    run.validate(module, DataLoader(batches, batch_size=None), verbose=False)
    assert logged(run, "val/") == approx(ordinal_scalars(fitted(), module(x), y, mask[::4].repeat_interleave(4, 0)))


def test_one_large_set_does_not_blow_up_the_small_ones():
    batches, module = [table(8, 4)] * 50 + [table(1, 4096)] + [table(8, 4)] * 50, frozen()
    with torch.profiler.profile(profile_memory=True) as profile:
        trainer(OrdinalMonitor(True)).validate(module, DataLoader(batches, batch_size=None), verbose=False)
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 1_000_000  # all filled up: 39 MB


def test_predicting_the_priors_is_no_better_than_chance():
    x, y = table(20, 10)
    module, run = frozen(fitted(y)), trainer(OrdinalMonitor(candidates=True))
    module.head.init_from_priors(fitted(y).class_priors())
    run.validate(module, loader(x, y), verbose=False)
    expected = {"skill": 0, "spearman": 0, "kappa": 0, "top3_hit": 0.3, "selected": y.mean().item()}
    assert {name: logged(run, "val/")[name] for name in expected} == approx(expected)


def test_hand_made_edges_give_constant_predictions_no_skill():
    edges = torch.tensor([3.0, 4.0, 5.0])
    module, run = frozen(RriOrdinalBinner(K, edges)), trainer(OrdinalMonitor())
    module.head.init_from_priors(torch.bucketize(Y, edges).bincount(minlength=K))
    run.validate(module, loader(), verbose=False)
    assert logged(run, "val/")["skill"] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(("reduction", "to_mean"), [("mean", 1), ("sum", 1 / len(Y)), ("none", 1)])
def test_the_loss_is_the_one_that_a_subclass_computed(reduction, to_mean):
    class Smoothing(CoralLoss):
        def forward(self, logits, target, mask=None):
            return 0.8 * super().forward(logits, target) + 0.2 * super().forward(-logits, target)

    module, run = frozen(), trainer(OrdinalMonitor())
    module.loss = Smoothing(K, binner=fitted(), reduction=reduction)
    run.validate(module, loader(), verbose=False)
    assert logged(run, "val/")["ordinal_loss"] == approx(module.loss(module(X), Y).mean().item() * to_mean)


def test_diverged_model_does_not_look_good():
    module, run = frozen(), trainer(OrdinalMonitor(candidates=True))
    run.validate(module, loader(SETS[0] * torch.nan, *SETS[1:]), verbose=False)
    assert [name for name, value in logged(run, "val/").items() if value == value] == ["out_of_range"]


def test_several_validation_loaders():
    module = fit(loader(), OrdinalMonitor(), module=frozen(), val=[loader(), loader(X, 1.2 * Y)])
    for index, y in enumerate([Y, 1.2 * Y]):
        expected = ordinal_scalars(fitted(), module(X), y)
        assert logged(module.trainer, "val/", f"/dataloader_idx_{index}") == approx(expected)


def test_loaders_read_side_by_side_count_as_one():
    module, run = frozen(), trainer(OrdinalMonitor())
    module.unpack = lambda batch: batch["b"]
    run.validate(module, CombinedLoader({"a": loader(X, -Y), "b": loader()}, "min_size"), verbose=False)
    assert logged(run, "val/") == approx(ordinal_scalars(fitted(), module(X), Y))


@pytest.mark.parametrize(
    ("selectors", "prefixes"),
    [([None], ["val/loss/", "val/aux/"]), (["loss", "aux"], ["val/loss/", "val/aux/"]), (["loss"], ["val/"])],
)
def test_several_losses(selectors, prefixes):
    class Both(Scorer):
        def step(self, batch):
            return super().step(batch) + self.aux(self(batch[0]), -batch[1])

    module, run = Both(fitted()), trainer(*(OrdinalMonitor(loss=selector) for selector in selectors))
    module.aux = CoralLoss(K, binner=fitted(-Y))
    run.validate(module, loader(), verbose=False)
    for prefix, y in zip(prefixes, [Y, -Y], strict=False):
        assert logged(run, prefix) == approx(ordinal_scalars(fitted(y), module(X), y))


def test_calls_outside_a_step_and_later_changes_to_the_arguments_do_not_count():
    class Untidy(Scorer):
        def on_validation_epoch_start(self):
            self.loss(self(X), Y + 7)

        def validation_step(self, batch):
            self.step(batch)
            batch[1].zero_()

    module, run = Untidy(fitted()), trainer(OrdinalMonitor())
    run.validate(module, loader(), verbose=False)
    assert logged(run, "val/") == approx(ordinal_scalars(fitted(), module(X), Y))


def test_loss_that_no_step_calls_is_reported():
    module = frozen()
    module.step = lambda batch: module.loss.forward(module(batch[0]), batch[1])
    with pytest.warns(UserWarning, match=r"no step called \['loss'\]"):
        fit(loader(), OrdinalMonitor(), module=module)


def test_copy_of_the_module_records_nothing():
    class Copying(Scorer):
        def training_step(self, batch, batch_idx):
            self.seen = [copy.deepcopy(self.loss)]
            return self.step(batch)

    [twin] = fit(loader(), OrdinalMonitor(), module=Copying(fitted())).seen
    twin(torch.zeros(len(Y), K - 1), Y)
    assert [hook.watcher for hook in twin._forward_hooks.values()] == [None]


def test_no_hook_outlives_a_run():
    module = fit(loader(), BinnerWarmup(), OrdinalMonitor())
    assert not module.loss._forward_hooks
    module = Scorer()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        fit(loader(X[:, :2], Y), BinnerWarmup(), OrdinalMonitor(), module=module)
    assert not module.loss._forward_hooks


def bytes_held(root):
    """The size of all that `root` reaches, but for the module."""
    seen, waiting, total = set(), [root], 0
    while waiting:
        part = waiting.pop()
        if id(part) not in seen and not (isinstance(part, nn.Module | type) or inspect.isroutine(part)):
            seen.add(id(part))
            total += part.nbytes if hasattr(part, "nbytes") else sys.getsizeof(part)
            waiting += gc.get_referents(part)
    return total


@pytest.mark.parametrize(("max_epochs", "n_batches"), [(1, 384), (6, 64)])
def test_memory_does_not_grow_with_training_steps(max_epochs, n_batches):
    monitor, sizes = OrdinalMonitor(candidates=True), []

    class Scale(L.Callback):
        def on_train_batch_end(self, *args):
            sizes.append(bytes_held(vars(monitor)))

    class Forgetful(Scorer):
        def training_step(self, batch, batch_idx):
            return self.step(batch)

    data = DataLoader([table(32, 16)] * n_batches, batch_size=None)
    fit(data, monitor, Scale(), module=Forgetful(fitted()), val=loader(*SETS), max_epochs=max_epochs)
    assert len(sizes) == 384
    assert 100_000 < max(sizes[-128:]) <= max(sizes[64:192]) + 1000


def test_training_spearman_covers_the_latest_rows():
    x, y = table(80_000)
    y[:10_000] = -y[:10_000]
    module = fit(
        DataLoader(list(zip(x.split(9000), y.split(9000), strict=True)), None), OrdinalMonitor(), module=frozen()
    )
    latest = ordinal_scalars(fitted(), module(x[-65_536:]), y[-65_536:])["spearman"]
    assert logged(module.trainer, "train/") == approx(
        ordinal_scalars(fitted(), module(x), y, stage="train") | {"spearman": latest}
    )
