"""What torchmetrics and Lightning expect of a metric, for each of ours."""

import pickle
import warnings
from datetime import timedelta

import lightning as L
import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close
from torchmetrics import MetricCollection
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.wrappers import Running

from lightning_coral import JEDI, RRI, DistanceBreakdown, SelectionRegret, TopKHit

N = 23
generator = torch.Generator().manual_seed(0)
BEFORE, AFTER = 1 + torch.rand(2, N, generator=generator), 2 * torch.rand(2, N, 5, generator=generator)
SCORES, MASK = torch.randint(3, (N, 5), generator=generator), torch.rand(N, 5, generator=generator) > 0.3


def errors(rows, device):
    before, after = (DistanceBreakdown(*parts[:, rows].to(device)) for parts in (BEFORE, AFTER))
    return {"before": before, "after": after, "mask": MASK[rows].to(device)}


def choices(rows, device):
    return {"scores": SCORES[rows].to(device), "target": AFTER[0, rows].to(device), "mask": MASK[rows].to(device)}


def cells(rows, device):
    """Later rows have other scenes and another phase; each cell has several rows."""
    values = {"rmse": AFTER[0, rows, 0].to(device), "absrel": AFTER[1, rows, 0].to(device) / 3}
    return {"values": values, "scene": [f"room {row // 3}" for row in rows], "phase": (rows // 17).to(device)}


CASES = {
    "rri": (RRI, errors),
    "picked rri": (RRI, lambda rows, device: errors(rows, device) | {"scores": SCORES[rows].to(device)}),
    "regret": (SelectionRegret, choices),
    "hit": (lambda **kwargs: TopKHit(2, **kwargs), choices),
    "jedi": (JEDI, cells),
    "jedi by row": (JEDI, lambda rows, device: cells(rows, device) | {"scene": None}),
}
ROWS = torch.arange(N)
SHARDS = {
    "interleaved": ([ROWS[::2]], [ROWS[1::2]]),
    "uneven": (ROWS[:19].split(4), [ROWS[19:]]),
    "an empty batch": ([ROWS], [ROWS[:0]]),
    "no batch": ([], ROWS.split(10)),
}
every_metric = pytest.mark.parametrize("case", CASES)


def fed(case, batches, metric=None, device="cpu"):
    build, inputs = CASES[case]
    metric = build() if metric is None else metric
    for rows in batches:
        metric.update(**inputs(rows, device))
    return metric


def results(metric):
    summary = metric.summary() if hasattr(metric, "summary") else {}
    return metric.compute().cpu(), summary if isinstance(summary, dict) else summary.to_dict()


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=1e-12, atol=0)


@every_metric
def test_batching_does_not_matter(case):
    whole = results(fed(case, [ROWS]))
    assert whole[0].shape == () and whole[0] != 0
    assert_same(results(fed(case, [ROWS[:0], *ROWS.flip(0).split(4)])), whole)


@every_metric
def test_a_call_returns_the_batchs_value_and_keeps_the_rows(case):
    metric, inputs = fed(case, []), CASES[case][1]
    for rows in ROWS.split(10):
        assert_same(metric(**inputs(rows, "cpu")), fed(case, [rows]).compute())
        assert_same(results(metric), results(fed(case, [ROWS[: rows[-1] + 1]])))
    assert metric(**inputs(ROWS[:0], "cpu")).isnan()
    assert_same(results(metric), results(fed(case, [ROWS])))


@every_metric
def test_copies_resets_and_merges(case):
    metric = fed(case, [ROWS[:10]])
    copies = [metric.clone(), pickle.loads(pickle.dumps(metric))]
    metric.reset()
    assert_same(results(fed(case, [ROWS[10:]], metric)), results(fed(case, [ROWS[10:]])))
    for copy in copies:
        copy.compute()
        copy.merge_state(metric)
        assert_same(results(copy), results(fed(case, [ROWS])))


@every_metric
def test_a_cast_to_bfloat16_changes_nothing(case):
    metric = fed(case, [ROWS[:5]]).to(torch.bfloat16).set_dtype(torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(results(fed(case, ROWS[5:].split(1), metric)), results(fed(case, [ROWS])))


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("rri", lambda: (RRI(), RRI(epsilon=1))),
        ("jedi", lambda: (JEDI(), JEDI(epsilon=0.3))),
        ("hit", lambda: (TopKHit(1), TopKHit(3), SelectionRegret())),
    ],
)
def test_a_collection_keeps_each_members_settings(case, settings):
    batches = [ROWS[:0], *ROWS.split(10)]  # after the first, all states are equal
    collection = MetricCollection({str(i): metric for i, metric in enumerate(settings())})
    expected = [fed(case, batches, metric).compute().item() for metric in settings()]
    assert len(set(expected)) == len(expected)
    assert [value.item() for value in fed(case, batches, collection).compute().values()] == expected


@pytest.mark.parametrize("precision", ["32-true", "bf16-true"])
def test_lightning_logs_and_resets_them(precision):
    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.metrics = torch.nn.ModuleDict({case: fed(case, []) for case in CASES})

        def validation_step(self, rows):
            for case, metric in self.metrics.items():
                self.log(case, fed(case, [rows], metric), batch_size=len(rows))

    module = Module()
    settings = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu", "precision": precision}
    for rows in (ROWS[:7], ROWS):
        [logged] = L.Trainer(**settings).validate(module, torch.utils.data.DataLoader(rows, 4), verbose=False)
        assert logged == pytest.approx({case: fed(case, [rows]).compute().item() for case in CASES})


@every_metric
def test_an_update_inside_compiled_code(case):
    metric, inputs = fed(case, []), CASES[case][1]
    step = torch.compile(lambda arguments: metric.update(**arguments), backend="eager")
    for rows in ROWS.split(12):
        step(inputs(rows, "cpu"))
    assert_same(results(metric), results(fed(case, [ROWS])))


@every_metric
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_inputs_on_a_gpu(case):
    metric = fed(case, [ROWS], fed(case, []).cuda(), "cuda")
    assert metric.compute().is_cuda
    running = fed(case, [ROWS[:5]], Running(fed(case, []))).cuda()
    assert_same(fed(case, [ROWS[5:]], running, "cuda").compute(), metric.compute())
    assert_same(results(metric), results(fed(case, [ROWS])))


def check_on_rank(rank, store):
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    dist.init_process_group("gloo", store.as_uri(), timedelta(seconds=120), world_size=2, rank=rank)
    warnings.filterwarnings("ignore", "The ``compute`` method")  # on the rank without a batch
    alone, _ = dist.new_subgroups(1)
    for case, (build, inputs) in CASES.items():
        once, twice = (results(fed(case, [ROWS] * n, build(sync_on_compute=False))) for n in (1, 2))
        for shards in SHARDS.values():
            with torch.inference_mode():
                metric = fed(case, shards[rank])
                assert_same(results(metric), once)
                # Synchronising must have left each rank with its own rows only.
                assert_same(results(fed(case, [ROWS[rank::2]], metric)), twice)
        assert_same(build(dist_sync_on_step=True)(**inputs(ROWS[rank::2], "cpu")), once[0])
        for batches in (SHARDS["uneven"][rank], SHARDS["no batch"][rank]):
            with torch.inference_mode():
                assert_same(fed(case, batches, Running(build(dist_sync_fn=gather_all_tensors))).compute(), once[0])
        assert_same(results(fed(case, [ROWS], build(process_group=alone))), once)
    dist.destroy_process_group()


def test_two_processes_give_the_single_process_results(tmp_path):
    # Forked, the ranks need not import this module or torch again.
    ranks = torch.multiprocessing.start_processes(check_on_rank, (tmp_path / "store",), 2, False, start_method="fork")
    while not ranks.join():
        pass
    assert [process.exitcode for process in ranks.processes] == [0, 0]
