import numpy as np
import pytest
import torch
from callbacks.harness import Scorer, X, Y, fit, fitted, loader, table, trainer
from callbacks.references import logged
from scipy.stats import gmean, spearmanr
from sklearn.metrics import mean_absolute_error, recall_score
from torch.utils.data import DataLoader, StackDataset
from torchmetrics import MeanAbsoluteError, MeanMetric, MetricCollection, SpearmanCorrCoef
from torchmetrics.classification import MulticlassRecall
from torchmetrics.wrappers import MinMaxMetric, Running

from lightning_coral import JEDI, RRI, BinnerWarmup, DistanceBreakdown, MetricMonitor, TopKHit

PAIR = {"preds": "outputs.scores", "target": "batch.1"}
SPECS = {"mae": {"direction": "lower", "best": 0, "worst": 4}, "x": {"direction": "higher", "best": 5, "worst": -5}}


def scores(module, x):
    return module.loss.decode(module(x)).value.detach()


def validate(monitor, data, module=None, **settings):
    run = trainer(monitor, **settings)
    run.validate(Scorer(fitted()) if module is None else module, data, verbose=False)
    return logged(run, "val/")


def test_stock_metrics_are_fresh_in_each_stage_and_epoch():
    (x, y), module = table(30, seed=1), Scorer()
    monitors = [MetricMonitor("mae", MeanAbsoluteError(), PAIR), MetricMonitor("rho", SpearmanCorrCoef(), PAIR)]
    run = trainer(BinnerWarmup(), *monitors, max_epochs=2)

    def expected(x, y):
        predicted = scores(module, x)
        return pytest.approx({"mae": mean_absolute_error(y, predicted), "rho": spearmanr(y, predicted)[0]}, rel=1e-4)

    run.fit(module, loader(), loader(x, y))
    assert logged(run, "val/") == expected(x, y)
    run.test(module, loader(), verbose=False)
    assert logged(run, "test/") == expected(X, Y)


def test_rri_with_its_summary():
    x, y = table(20, 5)
    before, after, mask = torch.full((20,), 2.0), y, x[..., 1] > -1
    inputs = {
        "before": lambda step: DistanceBreakdown(step["batch"][3] / 4, step["batch"][3] * 3 / 4),
        "after": lambda step: DistanceBreakdown(step["batch"][1] / 2, step["batch"][1] / 2),
        "mask": "batch.2",
        "scores": "outputs.scores",
    }
    module = Scorer(fitted())
    picked = after.gather(1, scores(module, x).masked_fill(~mask, -torch.inf).argmax(1, keepdim=True)).numpy()
    assert validate(MetricMonitor("rri", RRI(), inputs), loader(x, y, mask, before), module) == pytest.approx(
        {
            "rri": np.mean((2 - picked) / 2),
            "rri_negative_share": np.mean(picked > 2),
            "rri_accuracy": np.mean((0.5 - picked / 2) / 2),
            "rri_completeness": np.mean((1.5 - picked / 2) / 2),
        },
        abs=1e-6,
    )


@pytest.mark.parametrize("batch_size", [1, 7])
def test_jedi_over_cells_that_span_batches(batch_size):
    scene, phase = np.arange(len(Y)) % 5, np.array(["early", "late"])[np.arange(len(Y)) // 30]
    rows = StackDataset(x=X, y=Y, scene=scene, phase=phase.tolist())
    values = {"mae": "batch.y", "x": lambda step: step["batch"]["x"][:, 0]}
    monitor = MetricMonitor("jedi", JEDI(SPECS), {"values": values, "scene": "batch.scene", "phase": "batch.phase"})
    module = Scorer(fitted())
    module.unpack = lambda batch: (batch["x"], batch["y"])

    def score(cell):
        return gmean(np.clip([1 - Y[cell].mean() / 4, (X[cell, 0].mean() + 5) / 10], 0, 1))

    early, late = ([score((scene == s) & (phase == p)) for s in range(5)] for p in ("early", "late"))
    assert validate(monitor, DataLoader(rows, batch_size), module) == pytest.approx(
        {
            "jedi": np.mean(early + late),
            "jedi_phase_early": np.mean(early),
            "jedi_phase_late": np.mean(late),
            "jedi_worst_phase": min(np.mean(early), np.mean(late)),
            "jedi_n_cells": 10,
            "jedi_n_out_of_bounds": 0,
        },
        rel=1e-5,
    )


def test_vector_is_logged_entry_by_entry():
    labels, guesses = torch.arange(len(Y)) % 3, X.argmax(1)
    monitor = MetricMonitor("recall", MulticlassRecall(3, average=None), {"preds": "batch.3", "target": "batch.4"})
    expected = {f"recall_{k}": value for k, value in enumerate(recall_score(labels, guesses, average=None))}
    assert validate(monitor, loader(X, Y, Y > 0, guesses, labels)) == pytest.approx(expected)


def test_constant_scorer_is_at_chance():
    inputs = {"scores": lambda step: torch.zeros_like(step["batch"][1]), "target": "batch.1"}
    assert validate(MetricMonitor("hit", TopKHit(3), inputs), loader(*table(12, 10))) == pytest.approx({"hit": 0.3})


@pytest.mark.filterwarnings("ignore:precision='bf16-true' rounds")
def test_true_half_precision_does_not_cast_the_state():
    x, ones = torch.zeros(400, 3), torch.ones(400)
    monitor = MetricMonitor("mean", MeanMetric(), {"value": "batch.1"})
    assert validate(monitor, loader(x, ones, batch_size=1), precision="bf16-true") == {"mean": 1}


def test_each_loader_has_its_own_value():
    values = validate(MetricMonitor("mean", MeanMetric(), {"value": "batch.1"}), [loader(), loader(X, Y + 1)])
    assert values == pytest.approx({f"mean/dataloader_idx_{i}": Y.mean().item() + i for i in (0, 1)})


def test_one_name_may_have_a_metric_for_each_stage():
    sources = {"val": "batch.1", "test": "batch.0"}
    run = trainer(*(MetricMonitor("mean", MeanMetric(), {"value": v}, stages=[s]) for s, v in sources.items()))
    assert run.validate(Scorer(fitted()), loader(), verbose=False) == [pytest.approx({"val/mean": Y.mean().item()})]
    assert run.test(Scorer(fitted()), loader(), verbose=False) == [
        pytest.approx({"test/mean": X.mean().item()}, abs=1e-6)
    ]


class Skipping(Scorer):
    def validation_step(self, batch, batch_idx):
        return super().validation_step(batch, batch_idx) if batch_idx >= 2 else None


@pytest.mark.parametrize("preds", ["outputs.scores", lambda step: step["outputs"]["scores"]])
def test_step_may_skip_a_batch(preds):
    module = Skipping(fitted())
    values = validate(MetricMonitor("mae", MeanAbsoluteError(), PAIR | {"preds": preds}), loader(), module)
    assert values == pytest.approx({"mae": mean_absolute_error(Y[16:], scores(module, X[16:]))})


@pytest.mark.parametrize(
    ("kind", "inputs", "message"),
    [
        (Scorer, {"preds": "outputs.score"}, r"no 'score' in a dict with the keys \['scores'\]"),
        (Scorer, {"preds": "scores"}, r"keys \['batch', 'outputs'\]"),
        (Skipping, {}, "the steps returned None"),
        (Skipping, {"preds": "batch.7"}, "no '7' in a list of length 2"),
    ],
)
def test_mistyped_input_stops_the_sanity_check(kind, inputs, message):
    module = kind(fitted())
    with pytest.raises(ValueError, match=message):
        fit(loader(), MetricMonitor("mae", MeanAbsoluteError(), PAIR | inputs), module=module, val=loader())
    assert not module.seen


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"RRI.update takes \['before', 'after', 'mask', 'scores'\]"):
        MetricMonitor("rri", RRI(), {"befor": "batch.0", "after": "batch.1"})
    with pytest.raises(TypeError, match="instance of a torchmetrics Metric"):
        MetricMonitor("rri", RRI, {})
    with pytest.raises(ValueError, match="'val', 'test' or both"):
        MetricMonitor("mae", MeanAbsoluteError(), PAIR, stages=["train"])
    with pytest.raises(ValueError, match="Rename one"):
        fit(loader(), *(MetricMonitor("m", metric, PAIR) for metric in (MeanAbsoluteError(), SpearmanCorrCoef())))


@pytest.mark.parametrize("precision", ["32-true", "bf16-true"])
def test_metrics_that_the_module_logs_itself(precision):
    class Logging(Scorer):
        def __init__(self):
            super().__init__(fitted())
            self.rri = MetricCollection({"plain": RRI(), "damped": RRI(epsilon=4.0)})
            self.jedi = MetricCollection({"strict": JEDI(SPECS), "floored": JEDI(SPECS, epsilon=0.5)})

        def validation_step(self, batch):
            # In the first batch the settings make no difference, which is when a collection merges its metrics.
            self.rri.update(torch.full_like(batch[1], 4), batch[1])
            self.jedi.update({"mae": 4 - batch[1]})
            self.log_dict(self.rri)
            self.log_dict(self.jedi)

    y = torch.tensor([4.0] + [1.0] * 399)
    [values] = trainer(precision=precision).validate(
        Logging(), loader(torch.zeros(400, 3), y, batch_size=1), verbose=False
    )
    rest = {"plain": 0.75, "damped": 0.375, "strict": 0.25, "floored": 0.5}
    assert values == pytest.approx(
        {name: ((name in ("strict", "floored")) + 399 * v) / 400 for name, v in rest.items()}
    )


def test_a_loader_may_refill_its_tensors():
    x, y = torch.empty(8, 3), torch.empty(8)
    refilled = DataLoader(range(0, 40, 8), collate_fn=lambda i: (x.copy_(X[i[0] :][:8]), y.copy_(Y[i[0] :][:8])))
    module = Scorer(fitted())
    values = validate(MetricMonitor("rho", SpearmanCorrCoef(), PAIR), refilled, module)
    assert values["rho"] == pytest.approx(spearmanr(Y[:40], scores(module, X[:40]))[0], rel=1e-4)


def test_wrapped_metrics_are_logged():
    inputs = {"scores": "batch.0", "target": "batch.0"}
    window = MetricMonitor("window", Running(MeanMetric(), 2), {"value": "batch.1"})
    run = trainer(window, MetricMonitor("hit", MinMaxMetric(TopKHit(1)), inputs))
    run.validate(Scorer(fitted()), loader(), verbose=False)
    expected = {"window": Y[32:].mean().item(), "hit_raw": 1, "hit_min": 1, "hit_max": 1}
    assert logged(run, "val/") == pytest.approx(expected)
