"""Collecting samples: limits, progress, the fit-data file and interruptions."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import running
from torch.testing import assert_close

from lightning_coral import CoralLoss, RriOrdinalBinner

fit, load_fit_data = RriOrdinalBinner.fit_from_iterable, RriOrdinalBinner.load_fit_data
ITEMS = list(torch.rand(12, 5, generator=torch.Generator().manual_seed(0)))
NOTHING = torch.tensor([torch.nan, torch.inf])

# Says when it is stuck on its eighth item, as on a costly one.
SLOW_FIT = """
import signal, sys, torch
from lightning_coral import RriOrdinalBinner

def items():
    yield from torch.rand(12, 5, generator=torch.Generator().manual_seed(0))[:7]
    print(flush=True)
    signal.pause()

RriOrdinalBinner.fit_from_iterable(items(), fit_data_path=sys.argv[1], save_every=3)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.pt"


def stored_chunks(path):
    return torch.load(path, weights_only=True)["rri_chunks"]


def files_after(n_items, path):
    """The file and its journal as a crash after `n_items` would leave them."""
    files = {}

    def items():
        yield from ITEMS[:n_items]
        files.update({file: file.read_bytes() for file in path.parent.iterdir()})

    fit(items(), num_classes=2, fit_data_path=path)
    return files[path], files[Path(f"{path}.journal")]


def test_progress_reports_each_item():
    calls = []
    items = [(torch.tensor([[1, torch.nan], [2, 3]]), "first"), NOTHING, (torch.empty(0), "third"), torch.tensor(4.0)]
    binner = fit(items, num_classes=2, on_progress=lambda *call: calls.append(call))
    assert [(*counts, None if values is None else values.tolist(), tag) for *counts, values, tag in calls] == [
        (1, 0, [1, 2, 3], "first"),
        (1, 1, None, None),
        (1, 2, None, "third"),
        (2, 2, [4], None),
    ]
    assert binner.edges.tolist() == [2.5]


def test_items_are_copied_and_left_alone():
    buffer = torch.empty(5)
    assert fit(buffer.copy_(item) for item in ITEMS).to_dict() == fit(ITEMS).to_dict()
    values = torch.tensor([3.0, 1, 2], requires_grad=True)
    fit([values], num_classes=2)
    assert values.tolist() == [3, 1, 2]


def test_arrays_and_a_bare_tensor_are_taken_too():
    expected = fit(ITEMS).to_dict()
    assert fit([item.numpy() for item in ITEMS]).to_dict() == fit(torch.cat(ITEMS)).to_dict() == expected
    with pytest.raises(TypeError, match="got dict"):
        fit([{"rri": np.ones(3)}])


def test_no_item_is_pulled_beyond_the_target(path):
    items = iter([NOTHING, *ITEMS])
    fit(items, target_items=4, fit_data_path=path)
    fit(items, target_items=3, fit_data_path=path, resume=True)
    assert next(items) is ITEMS[4]


@pytest.mark.parametrize(
    ("limit", "message"), [({"target_items": 5}, "ran out after 4 of 5"), ({"max_skips": 2}, "2 items had no finite")]
)
def test_a_limit_raises_with_the_data_saved(limit, message, path):
    with pytest.raises(RuntimeError, match=f"{message}.*resume=True"):
        fit([*ITEMS[:2], NOTHING, *ITEMS[2:4], NOTHING], fit_data_path=path, save_every=0, **limit)
    assert_close(stored_chunks(path), ITEMS[:4])


@pytest.mark.parametrize("items", [[], [NOTHING]])
def test_nothing_to_fit(items):
    with pytest.raises(RuntimeError, match="no finite value"):
        fit(items)


@pytest.mark.parametrize("argument", [{"num_classes": 1}, {"target_items": 0}, {"resume": True}])
def test_bad_arguments_fail_before_an_item_is_pulled(argument):
    items = iter(ITEMS)
    with pytest.raises(ValueError, match=next(iter(argument))):
        fit(items, **argument)
    assert next(items) is ITEMS[0]


def test_an_existing_file_needs_resume(path):
    fit(ITEMS[:4], fit_data_path=path)
    with pytest.raises(FileExistsError, match="resume=True"):
        fit(ITEMS[4:], fit_data_path=path)
    assert fit(ITEMS[4:], fit_data_path=path, resume=True, target_items=12).to_dict() == fit(ITEMS).to_dict()
    assert_close(torch.load(path, weights_only=True), {"rri_chunks": ITEMS})
    assert list(path.parent.iterdir()) == [path]


def test_a_file_from_elsewhere_is_refitted_without_being_written(path):
    torch.save({"rri_chunks": [torch.tensor([[1, torch.nan]]).double(), torch.tensor([2.0, 3.0])]}, path)
    before = path.read_bytes()
    assert_close(load_fit_data(path), torch.tensor([1.0, 2, 3]))
    assert fit([], num_classes=2, fit_data_path=path, resume=True).edges.tolist() == [2]
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"", b'{"edges": []}', {"state_dict": {}}, {"rri_chunks": [1.0]}, torch.ones(2)])
def test_another_kind_of_file_is_named_and_kept(content, path):
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"fit\.pt is not a fit-data file"):
        fit(ITEMS, fit_data_path=path, resume=True)
    assert path.read_bytes() == before


def test_an_error_in_the_progress_callback_loses_no_item(path):
    with pytest.raises(ZeroDivisionError):
        fit(ITEMS, fit_data_path=path, save_every=0, on_progress=lambda successes, *_: 1 / (successes - 3))
    assert_close(stored_chunks(path), ITEMS[:3])


@pytest.mark.parametrize(("stop", "n_kept"), [(signal.SIGINT, 7), (signal.SIGKILL, 6)])
def test_a_stopped_process_resumes_to_the_unbroken_result(stop, n_kept, path):
    (script := path.with_name("slow_fit.py")).write_text(SLOW_FIT)
    with running(script, path) as child:
        assert child.stdout.readline() == "\n"
        os.kill(child.pid, stop)
        child.join()
        assert child.exitcode != 0
    assert_close(load_fit_data(path), torch.cat(ITEMS[:n_kept]))
    if stop == signal.SIGINT:
        assert_close(stored_chunks(path), ITEMS[:n_kept])
    assert fit(ITEMS[n_kept:], fit_data_path=path, resume=True).to_dict() == fit(ITEMS).to_dict()
    assert_close(stored_chunks(path), ITEMS)


def test_a_journal_cut_at_any_byte_gives_its_whole_records(path):
    file, journal = files_after(3, path)
    path.write_bytes(file)
    for length in range(len(journal) + 1):
        Path(f"{path}.journal").write_bytes(journal[:length] + b"\xff" * (length % 2 * 64))
        assert_close(load_fit_data(path), torch.cat(ITEMS)[: 5 * (3 * length // len(journal))])


def test_a_journal_that_outlived_its_fit_adds_nothing(path):
    _, journal = files_after(3, path)
    Path(f"{path}.journal").write_bytes(journal)
    assert_close(load_fit_data(path), torch.cat(ITEMS[:3]))
    path.unlink()
    fit(ITEMS[6:], fit_data_path=path, resume=True)
    assert_close(load_fit_data(path), torch.cat(ITEMS[6:]))


def test_saving_an_item_only_appends_it(tmp_path):
    (short_file, short), (long_file, long) = (files_after(n, tmp_path / str(n) / "fit.pt") for n in (1, 10))
    assert len(long_file) == len(short_file)
    assert long.startswith(short) and len(long) == 10 * len(short)


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_masked_values_are_left_out(dtype):
    values = np.ma.masked_equal(np.array([*range(1, 10), *[-9999] * 6], dtype), -9999)
    for items in (values, values.reshape(5, 3), [(values, "metadata")], list(values)):
        assert fit(items, num_classes=4).edges.tolist() == [3, 5, 7]
    assert CoralLoss(4).fit_binner(values).edges.tolist() == [3, 5, 7]
    assert CoralLoss(classes=range(1, 10)).fit_binner(values).bin_counts.tolist() == [1] * 9
    assert values.data[-1] == -9999
