"""Our metrics inside torchmetrics' wrappers, under its options, and in the tools that take any `nn.Module`."""

import numpy as np
import pytest
import torch
from metrics.test_accumulator import AFTER, BEFORE, CASES, ROWS, SCORES, assert_same, every_metric, fed, results
from torchmetrics import MeanMetric, MetricCollection
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from torchmetrics.wrappers import (
    BootStrapper,
    MetricTracker,
    MinMaxMetric,
    MultioutputWrapper,
    MultitaskWrapper,
    Running,
)

from lightning_coral import JEDI, RRI, SelectionRegret, TopKHit

BATCHES = ROWS.split(5)


def value(case, *batches):
    return fed(case, batches).compute()


@every_metric
def test_running_covers_its_window_exactly_under_casts(case):
    running, inputs = Running(fed(case, []), window=2), CASES[case][1]
    for index, rows in enumerate(BATCHES):
        if index % 2:
            assert_same(running(**inputs(rows, "cpu")), value(case, rows))
        else:
            running.update(**inputs(rows, "cpu"))
        torch.nn.Sequential(running).to(torch.bfloat16).half()
        assert_same(running.compute(), value(case, *BATCHES[max(index - 1, 0) : index + 1]))
    running.reset()
    assert_same(fed(case, [ROWS], running).compute(), value(case, ROWS))


def test_running_rri_is_the_stock_running_mean():
    ours, stock = Running(RRI(), 3), Running(MeanMetric(), 3)
    for rows in BATCHES:
        ours.update(BEFORE[0, rows], AFTER[0, rows])
        stock.update(1 - AFTER[0, rows] / BEFORE[0, rows, None])
        assert ours.compute().item() == pytest.approx(stock.compute().item(), abs=1e-6)


def test_a_plain_float_state_would_be_rounded_by_a_cast_of_the_module():
    """This is why our states are integers that hold the bits of float64. `bf16-true` makes this cast."""
    stock = MeanMetric().set_dtype(torch.float64)
    ours = SelectionRegret()
    torch.nn.Sequential(stock, ours).to(torch.bfloat16)
    for regret in torch.linspace(0, 2, 1000):
        stock.update(regret)
        ours.update(torch.tensor([1.0, 0.0]), torch.tensor([0.0, regret]))
    assert ours.compute().item() == pytest.approx(1)
    assert abs(stock.compute().item() - 1) > 0.1


def test_a_state_that_a_wrapper_has_cast_is_refused():
    with pytest.raises(TypeError, match="Do not call `set_dtype`"):
        fed("rri", [ROWS], Running(RRI())).set_dtype(torch.float64).compute()


@every_metric
def test_tracker_and_min_max_follow_the_epochs(case):
    tracker, extremes = MetricTracker(fed(case, []), maximize=None), MinMaxMetric(fed(case, []))
    for rows in BATCHES:
        tracker.increment()
        fed(case, [rows], tracker)
        extremes.reset()
        seen = fed(case, [rows], extremes).compute()
    values = torch.stack([value(case, rows) for rows in BATCHES])
    assert_same(tracker.compute_all(), values)
    assert tracker.best_metric() == (values.min() if case == "regret" else values.max())
    assert_same((seen["min"], seen["max"]), (values.min(), values.max()))


def test_multitask_multioutput_and_arithmetic():
    regret, hit = SelectionRegret()(SCORES, AFTER[0]), TopKHit(2)(SCORES, AFTER[1])
    tasks = MultitaskWrapper({"a": SelectionRegret(), "b": TopKHit(2)})
    tasks.update({"a": SCORES, "b": SCORES}, {"a": AFTER[0], "b": AFTER[1]})
    assert_same(tasks.compute(), {"a": regret, "b": hit})

    outputs = MultioutputWrapper(RRI(), 2)
    outputs.update(BEFORE.movedim(0, -1), AFTER.movedim(0, -1))
    assert_same(outputs.compute(), torch.stack([RRI()(*errors) for errors in zip(BEFORE, AFTER, strict=True)]))

    combined = 2 * TopKHit(2) - SelectionRegret()
    expected = 2 * TopKHit(2)(SCORES, AFTER[0]) - regret
    assert_same((combined(SCORES, AFTER[0]), combined.compute()), (expected, expected))


def test_bootstrap_draws_what_it_draws_for_a_stock_mean():
    scores = torch.linspace(0.1, 0.9, len(ROWS))
    drawn = []
    for metric, inputs in [
        (MeanMetric(), {"value": scores}),
        (RRI(), {"before": torch.ones_like(scores), "after": 1 - scores[:, None]}),
        (JEDI(), {"phase": ROWS % 2, "values": {"delta1": scores}}),  # the first argument must be a tensor
    ]:
        torch.manual_seed(0)
        bootstrap = BootStrapper(metric, 4, raw=True)
        bootstrap.update(**inputs)
        drawn.append(bootstrap.compute()["raw"].float())
    torch.testing.assert_close(drawn[1:], [drawn[0]] * 2)


@every_metric
def test_equal_metrics_share_a_compute_group(case):
    collection = fed(case, BATCHES[:2], MetricCollection({"a": fed(case, []), "b": fed(case, [])}))
    assert collection.compute_groups == {0: ["a", "b"]}
    collection(**CASES[case][1](BATCHES[2], "cpu"))
    assert_same(fed(case, BATCHES[3:], collection).compute(), dict.fromkeys("ab", value(case, ROWS)))


def test_a_collection_of_windows_keeps_each_members_settings():
    collection = MetricCollection({str(k): Running(TopKHit(k)) for k in (1, 3)})
    expected = {str(k): fed("hit", [ROWS], TopKHit(k)).compute() for k in (1, 3)}
    assert_same(fed("hit", [ROWS[:0], ROWS], collection).compute(), expected)


def test_other_settings_cannot_be_merged():
    with pytest.raises(ValueError, match="same class and settings"):
        TopKHit(1).merge_state(TopKHit(2))


@every_metric
def test_a_state_that_was_handed_out_stays_as_it_was(case):
    metric, merged = fed(case, BATCHES[:3]), fed(case, [ROWS[:0]])
    state = metric.metric_state
    fed(case, BATCHES[3:], metric).reset()
    fed(case, BATCHES[::-1], metric)
    merged.merge_state(state)
    assert_same(results(merged), results(fed(case, BATCHES[:3])))


@every_metric
def test_a_persistent_state_resumes_from_safetensors(case, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    metric, resumed = fed(case, BATCHES[:3]), fed(case, [])
    assert not metric.state_dict()
    metric.persistent(True)
    safetensors.save_model(metric, tmp_path / "state")
    resumed.load_state_dict(safetensors.load_file(tmp_path / "state"))
    assert_same(results(fed(case, BATCHES[3:], resumed)), results(fed(case, [ROWS])))


@every_metric
def test_the_options_for_synchronising(case):
    build, inputs = CASES[case]
    [theirs], groups = fed(case, [ROWS[5:]]).metric_state.values(), []

    def gather(state, group):
        groups.append(group)
        return [state, theirs]

    options = {"dist_sync_fn": gather, "distributed_available_fn": lambda: True, "process_group": "pair"}
    metric = build(**options, compute_on_cpu=True, compute_with_cache=False)
    assert_same(metric(**inputs(ROWS[:5], "cpu")), value(case, ROWS[:5]))
    assert not groups
    metric.compute(), metric.compute()
    assert groups == ["pair", "pair"]
    assert_same(results(metric), results(fed(case, [ROWS])))
    assert_same(fed(case, [ROWS[:5]], build(**options, sync_on_compute=False)).compute(), value(case, ROWS[:5]))
    assert_same(build(**options, dist_sync_on_step=True)(**inputs(ROWS[:5], "cpu")), value(case, ROWS))
    with metric.sync_context(), pytest.raises(TorchMetricsUserError, match="unsync"):
        metric(**inputs(ROWS, "cpu"))


class Holder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.metrics = torch.nn.ModuleDict({case: fed(case, []) for case in CASES})

    def forward(self, x):
        return x + 1


def test_a_module_that_holds_them_can_be_scripted(tmp_path):
    holder = Holder()
    for case in ("picked rri", "jedi"):
        holder.metrics[case](**CASES[case][1](ROWS, "cpu"))
    torch.jit.script(holder).save(tmp_path / "scripted.pt")
    assert torch.jit.load(tmp_path / "scripted.pt")(torch.ones(())) == 2


@pytest.mark.parametrize("materialise", [lambda m: m, lambda m: m.cpu(), lambda m: m.to("meta").to_empty(device="cpu")])
def test_built_on_the_meta_device(materialise):
    with torch.device("meta"):
        holder = Holder()
    for case, metric in materialise(holder).metrics.items():
        for _ in range(2):
            assert_same(results(fed(case, [ROWS], metric)), results(fed(case, [ROWS])))
            metric.reset()


HIDDEN = np.arange(SCORES.numel()).reshape(SCORES.shape) % 4 == 0


@pytest.mark.parametrize("form", [lambda array: array, list])
@pytest.mark.parametrize(
    ("build", "name"),
    [(RRI, name) for name in ("before", "after", "scores", "mask")]
    + [(SelectionRegret, name) for name in ("scores", "target", "mask")],
)
def test_a_masked_array_masks_its_candidates(build, name, form):
    inputs = {"before": 1 + AFTER[1], "after": AFTER[0]} if build is RRI else {"target": AFTER[0]}
    inputs |= {"scores": SCORES, "mask": torch.ones_like(SCORES)}
    masked = np.ma.array(np.where(HIDDEN, 9999, inputs[name].numpy()), mask=HIDDEN)
    assert_same(build()(**inputs | {name: form(masked)}), build()(**inputs | {"mask": torch.tensor(~HIDDEN)}))
