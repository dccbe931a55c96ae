"""A warm-up with `fit_data_path` goes on where it stopped."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from callbacks.harness import Counted, Rows, Scorer, X, Y, assert_fitted_on, fit, fitted, loader
from processes import running
from torch.utils.data import DataLoader

from lightning_coral import BinnerWarmup, RriOrdinalBinner


def warm_up(data, path, module=None, **settings):
    """The warm-up with no training after it."""
    data = DataLoader(data, 8, shuffle=True) if isinstance(data, Counted) else data
    return fit(data, BinnerWarmup(fit_data_path=path, **settings), module=module, max_epochs=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit data [ü]" / "targets.pt"


@pytest.mark.parametrize(("name", "n_ranks"), [("SIGINT", 1), ("SIGKILL", 1), ("SIGKILL", 2)])
def test_after_a_signal(name, n_ranks, path):
    with running(Path(__file__).with_name("interrupted_fit.py"), path, 32, n_ranks) as process:
        assert "stalled\n" in iter(process.stdout.readline, "")
        os.killpg(process.pid, getattr(signal, name))  # as a terminal does
        process.join()
        assert process.exitcode == (1 if name == "SIGINT" else -signal.SIGKILL)
    assert torch.equal(RriOrdinalBinner.load_fit_data(path), Y[:32])

    data = Counted()
    assert_fitted_on(warm_up(data, path).loss, Y)
    assert data.reads[-11:] == list(range(32, len(Y)))  # after spot checks that the data is the same
    assert torch.equal(torch.cat(torch.load(path, weights_only=True)["rri_chunks"]), Y)
    assert list(path.parent.iterdir()) == [path]


def test_random_and_invalid_targets_end_as_in_an_unbroken_pass(path):
    y = Y.clone()
    y[8:16] = torch.nan
    with pytest.raises(OSError, match="offline"):
        warm_up(Counted(y, fails_at=35, noise=0.1), path)
    resumed, unbroken = warm_up(Counted(y, noise=0.1), path), warm_up(Counted(y, noise=0.1), None)
    assert resumed.loss.binner.to_dict() == unbroken.loss.binner.to_dict()


def test_complete_file_serves_another_number_of_classes(path):
    warm_up(Counted(), path)
    assert_fitted_on(warm_up(Counted(), path, Scorer(num_classes=7)).loss, Y)
    refitted = RriOrdinalBinner.fit_from_iterable([], num_classes=5, fit_data_path=path, resume=True)
    assert refitted.to_dict() == fitted(Y, 5).to_dict()


def test_stream_starts_over_and_counts_nothing_twice(path):
    class Breaking(Rows):
        def __iter__(self):
            yield from zip(X[20:], Y[20:], strict=True)
            raise OSError("the share is offline")

    with pytest.raises(OSError, match="offline"):
        warm_up(DataLoader(Breaking(), 8), path)
    for _ in range(2):
        assert_fitted_on(warm_up(DataLoader(Rows(), 8), path).loss, Y)


SAME_START = torch.cat([Y[:8], Y[8:] * 2])


@pytest.mark.parametrize("fails_at", [None, 35])
def test_labels_that_changed_beyond_the_first_batch_are_read_again(fails_at, path):
    with suppress(OSError):
        warm_up(Counted(fails_at=fails_at), path)
    assert_fitted_on(warm_up(Counted(SAME_START), path).loss, SAME_START)


@pytest.mark.parametrize(
    ("first", "data", "second"),
    [
        pytest.param({}, loader(X, Y * 2), {}, id="values"),
        pytest.param({}, loader(X[:42], Y[:42]), {}, id="length"),
        pytest.param({}, loader(batch_size=4), {}, id="batch size"),
        pytest.param({"max_batches": 2}, loader(), {}, id="limit"),
        pytest.param({}, loader(X, Y, SAME_START), {"target": 2}, id="target"),
        pytest.param({}, loader(X, Y, SAME_START == Y), {"mask": 2}, id="mask"),
        pytest.param({"dataloader": Y}, loader(), {"dataloader": 2 * Y}, id="given targets"),
    ],
)
def test_file_of_other_targets_is_refused_and_kept(first, data, second, path):
    warm_up(loader(), path, **first)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="holds other targets"):
        warm_up(data, path, **second)
    assert path.read_bytes() == before


def test_foreign_files_are_refused_and_kept(path):
    RriOrdinalBinner.fit_from_iterable([Y], num_classes=4, fit_data_path=path)
    with pytest.raises(ValueError, match="To use it as it is"):
        warm_up(loader(), path)
    assert torch.equal(RriOrdinalBinner.load_fit_data(path), Y)
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a fit-data file"):
        warm_up(loader(), path)
    assert path.read_text() == "notes"
