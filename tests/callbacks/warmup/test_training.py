"""Training after a warm-up is the training of a module whose binner was fitted beforehand."""

import random
from functools import partial

import lightning as L
import numpy as np
import pytest
import torch
from callbacks.harness import (
    K,
    Rows,
    Scorer,
    X,
    Y,
    assert_fitted_on,
    assert_same_weights,
    fit,
    fitted,
    loader,
    trainer,
)
from lightning.pytorch import callbacks
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from torch import nn
from torch.utils import data

from lightning_coral import BinnerWarmup, CoralHead, CoralLoss, CornLoss, OrdinalMonitor

TIED = torch.where(torch.arange(len(Y)) < 25, 0, Y)


def assert_untouched(make_data, make_module=Scorer, target=1, extra=list, **settings):
    """Two epochs with the callbacks end with the batches, weights and random state of two epochs without."""
    runs = []
    for is_reference in (False, True):
        module = make_module(dropout=0.3)
        if is_reference:
            module.loss.binner = fitted()
            module.head.init_from_priors(fitted().class_priors())
        L.seed_everything(1, verbose=False)
        ours = [] if is_reference else [BinnerWarmup(target), OrdinalMonitor()]
        run = trainer(*ours, *extra(), max_epochs=2, **settings)
        run.fit(module, make_data(), loader())
        rates = [group["lr"] for group in run.optimizers[0].param_groups]
        runs.append((module, module.seen, run.global_step, rates, torch.rand(1), np.random.rand(), random.random()))
    (ours, *traces), (theirs, *expected) = runs
    assert traces == expected
    assert ours.seen
    assert_same_weights(ours, theirs)
    return ours


class Jitter:
    """An augmentation with generators of its own, and the global ones."""

    def __init__(self):
        self.generators = (torch.Generator().manual_seed(0), np.random.default_rng(0), np.random.RandomState(0))
        self.python = random.Random(0)

    def __call__(self, x):
        tensors, modern, legacy = self.generators
        noise = modern.random() + legacy.rand() + self.python.random() + np.random.rand() + random.random()
        return x + noise + torch.rand(1, generator=tensors) + torch.rand(1)


class Augmented(data.Dataset):
    def __init__(self):
        self.transforms = [partial(Jitter().__call__)]

    def __len__(self):
        return len(Y)

    def __getitem__(self, index):
        return self.transforms[0](X[index]), Y[index]


class Reshuffling(data.Sampler):
    def __init__(self):
        self.epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(np.random.default_rng(self.epoch).permutation(len(Y)).tolist())


class RollingRows(Rows):
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        return zip(X.roll(self.epoch, 0), Y.roll(self.epoch), strict=True)


class SeededData(L.LightningDataModule):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def train_dataloader(self):
        order = torch.randperm(len(Y), generator=self.generator)
        return loader(X[order], Y[order])


@pytest.mark.parametrize(
    "make_data",
    [
        pytest.param(lambda: loader(shuffle=True, drop_last=True), id="global generator"),
        pytest.param(lambda: loader(shuffle=True, generator=torch.Generator().manual_seed(3)), id="own generator"),
        pytest.param(lambda: data.DataLoader(data.Subset(Augmented(), range(43)), 8), id="dataset's generators"),
        pytest.param(lambda: loader(sampler=Reshuffling()), id="sampler with a counter"),
        pytest.param(lambda: data.DataLoader(RollingRows(), 8), id="stream with a counter"),
    ],
)
def test_random_state_is_untouched(make_data):
    assert_untouched(make_data)


def test_datamodules_generator_is_untouched():
    reference = fit(SeededData(), L.Callback(), module=Scorer(fitted()))
    assert fit(SeededData()).seen == reference.seen


def test_schedule_with_persistent_workers():
    class Scheduled(Scorer):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def make_data():
        return loader(shuffle=True, num_workers=1, persistent_workers=True)

    assert len(assert_untouched(make_data, Scheduled, accumulate_grad_batches=2).seen) == 12


def test_combined_loader_loses_no_batch():
    class FirstOfTwo(Scorer):
        def unpack(self, batch):
            return batch["a"] if isinstance(batch, dict) else batch

    def make_data():
        return CombinedLoader({"a": loader(shuffle=True), "b": loader(X[:9], Y[:9], shuffle=True)}, "max_size_cycle")

    assert len(assert_untouched(make_data, FirstOfTwo, "a.1").seen) == 12


def test_manual_optimization():
    class Manual(Scorer):
        automatic_optimization = False

        def training_step(self, batch, batch_idx):
            self.optimizers().zero_grad()
            self.manual_backward(super().training_step(batch, batch_idx))
            self.optimizers().step()

    assert_untouched(loader, Manual)


def test_buffers_that_a_transfer_hook_updates():
    class Normalising(Scorer):
        def __init__(self, dropout):
            super().__init__(dropout=dropout)
            self.norm = nn.BatchNorm1d(3)
            self.register_buffer("total", torch.zeros(()))

        def on_after_batch_transfer(self, batch, dataloader_idx):
            self.total = self.total + 1
            return self.norm(batch[0]), batch[1]

    assert_untouched(loader, Normalising)


def test_step_that_takes_the_iterator():
    class Pulling(Scorer):
        def training_step(self, dataloader_iter):
            return super().training_step(*next(dataloader_iter)[:2])

    assert_untouched(loader, Pulling)


@pytest.mark.parametrize(
    "averaging",
    [callbacks.WeightAveraging, callbacks.EMAWeightAveraging, lambda: callbacks.StochasticWeightAveraging(0.01, 1)],
)
def test_weight_averaging(averaging, tmp_path):
    module = assert_untouched(loader, extra=lambda: [averaging()])
    module.trainer.save_checkpoint(tmp_path / "averaged.ckpt")
    restored = Scorer.load_from_checkpoint(tmp_path / "averaged.ckpt")
    assert_fitted_on(restored.loss, Y)
    assert_same_weights(restored, module)


def test_fit_precedes_the_sanity_check_and_the_head_starts_from_the_priors():
    class Peeking(Scorer):
        def on_validation_start(self):
            if self.trainer.sanity_checking:
                self.first = self.global_step, self.loss.decode(self(X)).probs

    module = fit(loader(X, TIED), module=Peeking(), val=loader())
    step, probs = module.first
    assert step == 0
    torch.testing.assert_close(probs, torch.tensor([25, 6, 6, 6]).expand(len(X), K) / 43)


def test_given_binner_leaves_data_and_head_alone():
    module = Scorer(fitted(Y * 2))
    module.lr = 0.0
    fit(loader(), BinnerWarmup(dataloader="no.such.data"), module=module)
    assert torch.equal(module(X), Scorer(fitted(Y * 2))(X))
    assert_fitted_on(module.loss, Y * 2)


def test_trained_head_is_kept_when_the_binner_is_fitted_anew():
    module = fit(loader())
    module.loss, module.lr, before = CoralLoss(K), 0.0, module(X)
    fit(loader(X, TIED), module=module)
    assert_fitted_on(module.loss, TIED)
    assert torch.equal(module(X), before)


def test_real_fit_after_a_fast_dev_run_does_not_keep_its_edges(tmp_path):
    warmup = BinnerWarmup(fit_data_path=tmp_path / "fit.pt", save_path=tmp_path / "binner.json")
    module = fit(loader(X, TIED.flip(0)), warmup, fast_dev_run=True)
    assert not list(tmp_path.iterdir())
    module.lr = 0.0
    fit(loader(X, TIED), warmup, module=module)
    assert_fitted_on(module.loss, TIED)
    torch.testing.assert_close(module(X[0]).sigmoid(), fitted(TIED).threshold_priors())


def test_a_binner_given_after_a_fast_dev_run_is_kept():
    module = fit(loader(), fast_dev_run=True)
    module.loss.binner = module.loss.binner.fit_from_iterable([Y * 2], num_classes=K)
    assert_fitted_on(fit(loader(), BinnerWarmup(dataloader=Y), module=module).loss, Y * 2)


class Tunable(Scorer):
    batch_size = 4

    def train_dataloader(self):
        return loader(batch_size=self.batch_size, shuffle=True)

    def val_dataloader(self):
        return loader()


@pytest.mark.parametrize(
    "tune",
    [
        lambda tuner, module: tuner.lr_find(module, num_training=25, max_lr=0.1),
        lambda tuner, module: tuner.scale_batch_size(module, max_trials=2, steps_per_trial=1),
    ],
    ids=["lr_find", "scale_batch_size"],
)
def test_tuner(tune):
    module, run = Tunable(), trainer(BinnerWarmup(), OrdinalMonitor(), max_epochs=5)
    tune(Tuner(run), module)
    assert module.seen
    assert_fitted_on(module.loss, Y)
    torch.testing.assert_close(module(X[0]).sigmoid(), fitted().threshold_priors())
    run.fit(module)
    assert run.global_step == 5 * len(module.train_dataloader())
    assert run.callback_metrics["train/ordinal_loss"].isfinite()


def test_tuner_as_a_callback_leaves_no_mark_on_the_metrics():
    finder = callbacks.LearningRateFinder(num_training_steps=4, update_attr=False)
    tuned = fit(loader(), OrdinalMonitor(), finder, BinnerWarmup())
    plain = fit(loader(), OrdinalMonitor(), BinnerWarmup())
    assert tuned.trainer.callback_metrics == plain.trainer.callback_metrics


def test_callbacks_from_the_module():
    class SelfContained(Scorer):
        def configure_callbacks(self):
            return [BinnerWarmup(), OrdinalMonitor()]

    assert_fitted_on(fit(loader(), L.Callback(), module=SelfContained()).loss, Y)


def test_loss_made_in_configure_model():
    class Late(Scorer):
        def configure_model(self):
            self.loss = CoralLoss(K)

    module = fit(loader(), BinnerWarmup(), OrdinalMonitor(), module=Late())
    assert_fitted_on(module.loss, Y)
    assert module.trainer.callback_metrics["train/ordinal_loss"] > 0


@pytest.mark.parametrize("precision", ["64-true", "bf16-mixed", "bf16-true", "16-true"])
def test_precision_does_not_reach_the_edges(precision, tmp_path):
    class Plain(Scorer):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)  # Adam's epsilon underflows in float16

    module = fit(loader(), BinnerWarmup(), OrdinalMonitor(), module=Plain(), val=loader(), precision=precision)
    assert module.trainer.callback_metrics["val/spearman"] > 0.3
    module.trainer.save_checkpoint(tmp_path / "last.ckpt")
    for loss in (module.loss, Scorer.load_from_checkpoint(tmp_path / "last.ckpt").half().loss):
        assert_fitted_on(loss, Y)


@pytest.mark.parametrize("precision", ["bf16-true", "16-true"])
def test_targets_that_half_precision_would_round_away_are_refused(precision):
    with pytest.raises(ValueError, match="Keep them in float32"):
        fit(loader(X, 2000 + Y), precision=precision)


def test_compiled_whole_graph():
    class Traceable(Scorer):
        def training_step(self, batch, batch_idx):
            return self.step(batch)

    graphs = []
    module = Traceable()
    compiled = torch.compile(module, fullgraph=True, backend=lambda graph, inputs: graphs.append(graph) or graph)
    data = loader(X[:40], Y[:40])
    fit(data, BinnerWarmup(), OrdinalMonitor(), module=compiled, val=data, max_epochs=3)
    plain = fit(data, BinnerWarmup(), OrdinalMonitor(), val=data, max_epochs=3)
    assert_same_weights(module, plain)
    assert module.trainer.callback_metrics == plain.trainer.callback_metrics
    assert len(graphs) == 2  # one for each kind of step


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
def test_cuda_agrees_with_the_cpu(precision):
    on_cpu = fit(loader(), BinnerWarmup(), OrdinalMonitor(), val=loader())
    settings = {"accelerator": "cuda", "devices": 1, "precision": precision}
    on_gpu = fit(loader(), BinnerWarmup(), OrdinalMonitor(), val=loader(), **settings)
    assert_fitted_on(on_gpu.loss, Y)
    ours, theirs = (module.trainer.callback_metrics["val/ordinal_loss"].item() for module in (on_gpu, on_cpu))
    assert ours == pytest.approx(theirs, rel=1e-4 if precision == "32-true" else 0.3)  # the scaler skips steps


class TwoTasks(L.LightningModule):
    def __init__(self, head_names=("age", "price"), price_loss=CoralLoss):
        super().__init__()
        self.heads = nn.ModuleDict({name: CoralHead(3, K) for name in head_names})
        self.age_loss, self.price_loss = CoralLoss(K), price_loss(K)

    def training_step(self, batch):
        (x, age, price), (first, second) = batch, self.heads.values()
        return self.age_loss(first(x), age) + self.price_loss(second(x), price)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)


def fit_two_tasks(module, *heads):
    names = zip(("age_loss", "price_loss"), heads or (None, None), strict=True)
    warmups = [BinnerWarmup(i + 1, loss=loss, head=head) for i, (loss, head) in enumerate(names)]
    fit(loader(X, TIED, -TIED), *warmups, OrdinalMonitor(), module=module)
    assert_fitted_on(module.age_loss, TIED)
    assert_fitted_on(module.price_loss, -TIED)
    return [head(X[0]).sigmoid() for head in module.heads.values()]


@pytest.mark.parametrize(("names", "heads"), [(("age", "price"), ()), (("a", "b"), ("heads.a", "heads.b"))])
def test_each_head_starts_from_the_priors_of_its_loss(names, heads):
    module = TwoTasks(names)
    expected = [fitted(TIED).threshold_priors(), fitted(-TIED).threshold_priors()]
    torch.testing.assert_close(fit_two_tasks(module, *heads), expected)
    assert {"train/age_loss/skill", "train/price_loss/skill"} <= set(module.trainer.callback_metrics)


def test_heads_that_cannot_be_told_apart_are_refused():
    with pytest.raises(ValueError, match=r"which of \['heads.a', 'heads.b'\] feeds .*`head=`"):
        fit_two_tasks(TwoTasks(("a", "b")))


def test_corn_beside_coral():
    module = TwoTasks(price_loss=CornLoss)
    module.heads["price"] = nn.Linear(3, K - 1)
    torch.testing.assert_close(fit_two_tasks(module)[0], fitted(TIED).threshold_priors())
