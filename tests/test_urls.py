"""The binner's files at fsspec URLs, in a store that lives in memory."""

from pathlib import Path

import fsspec
import pytest
import torch
from callbacks import harness
from callbacks.harness import Counted, X, Y, assert_fitted_on, fitted, loader
from torch.testing import assert_close
from torch.utils.data import DataLoader

from lightning_coral import BinnerWarmup, RriOrdinalBinner

fit, load, load_fit_data = RriOrdinalBinner.fit_from_iterable, RriOrdinalBinner.load, RriOrdinalBinner.load_fit_data
FOLDER = "memory://bucket/run [1]"
FIT_DATA = f"{FOLDER}/fit.pt"
ITEMS = list(Y[:40].view(10, 4))


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = fsspec.filesystem("memory")
    store.mkdir("bucket")
    yield store
    store.rm("bucket", recursive=True)
    assert not any(tmp_path.iterdir())


def test_a_binner_is_numbered_or_replaced_and_loads_again():
    first, second = fitted(), fitted(2 * Y)
    urls = [binner.save(f"{FOLDER}/b.json") for binner in (first, second)]
    assert urls == [f"{FOLDER}/b.json", f"{FOLDER}/b-1.json"]
    assert [load(url).to_dict() for url in urls] == [first.to_dict(), second.to_dict()]
    assert load(second.save(urls[0], overwrite=True)).to_dict() == second.to_dict()


def test_bad_urls_are_errors(store):
    for read in (load, load_fit_data):
        with pytest.raises(FileNotFoundError):
            read(FIT_DATA)
    with pytest.raises(ValueError, match="Protocol not known"):
        fitted().save("memmory://bucket/b.json")
    store.pipe_file(FIT_DATA, b"text")
    with pytest.raises(ValueError, match=r"memory://.*fit\.pt is not a fit-data file"):
        load_fit_data(FIT_DATA)
    with pytest.raises(FileExistsError):
        fitted().save(f"{FIT_DATA}/b.json")


def test_a_fit_that_failed_resumes(store):
    with pytest.raises(RuntimeError, match=r"is in memory://.*resume=True"):
        fit(ITEMS[:3], fit_data_path=FIT_DATA, target_items=10)
    with pytest.raises(FileExistsError, match="resume=True"):
        fit(ITEMS[3:], fit_data_path=FIT_DATA)
    assert fit(ITEMS[3:], fit_data_path=FIT_DATA, resume=True).to_dict() == fit(ITEMS).to_dict()
    assert_close(load_fit_data(FIT_DATA), Y[:40])
    assert len(store.find("bucket")) == 1


def test_a_killed_fit_would_keep_more_than_half_of_its_items():
    kept = []
    fit(ITEMS, fit_data_path=FIT_DATA, on_progress=lambda *_: kept.append(len(load_fit_data(FIT_DATA)) // 4))
    assert kept == [1, 2, 2, 4, 4, 4, 4, 8, 8, 8]


def test_a_journal_that_was_uploaded_with_its_file_is_merged(store):
    local = Path(__file__).parent / "released/06335a0/fit_killed.pt"
    for suffix in ("", ".journal"):
        store.pipe_file(FIT_DATA + suffix, Path(f"{local}{suffix}").read_bytes())
    fit([], num_classes=2, fit_data_path=FIT_DATA, resume=True)
    assert not store.exists(f"{FIT_DATA}.journal")
    assert torch.equal(load_fit_data(FIT_DATA), load_fit_data(local))


def test_a_warm_up_resumes_and_saves():
    def warm_up(data):
        return harness.fit(data, BinnerWarmup(fit_data_path=FIT_DATA, save_path=f"{FOLDER}/b.json"), max_epochs=0)

    with pytest.raises(OSError, match="offline"):
        warm_up(DataLoader(Counted(fails_at=30), 8))
    assert_close(load_fit_data(FIT_DATA), Y[:24])
    assert_fitted_on(warm_up(DataLoader(rows := Counted(), 8)).loss, Y)
    assert rows.reads.count(8) == 1  # in a spot check, and not again
    assert load(f"{FOLDER}/b.json").to_dict() == fitted().to_dict()
    with pytest.raises(ValueError, match=r"memory://.* holds other targets"):
        warm_up(loader(X, 2 * Y))
