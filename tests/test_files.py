import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from lightning_coral.files import atomic_write, parse_path, write_new


@pytest.fixture(params=["hard links", "no hard links"])
def folder(request, tmp_path, monkeypatch):
    def refuse(self, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    return tmp_path


def test_the_old_file_stays_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_write_leaves_nothing_behind(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_new_files_are_numbered_before_the_suffix(folder):
    paths = [write_new(folder / "new" / "b.v2.json", bytes([number])) for number in range(3)]
    assert [path.name for path in paths] == ["b.v2.json", "b.v2-1.json", "b.v2-2.json"]
    assert [path.read_bytes() for path in paths] == [b"\0", b"\1", b"\2"]


def test_racing_writers_each_get_their_own_file(folder):
    start = Barrier(8)

    def write(number):
        start.wait()
        return write_new(folder / "b.json", b"%d" % number)

    with ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(write, range(64)))
    assert [int(path.read_bytes()) for path in paths] == list(range(64))
    assert set(folder.iterdir()) == set(paths)


@pytest.mark.parametrize("name", ["a::b/[1] *.json", "memory::b.json", "runs/s3://b.json", "data:b.json"])
def test_odd_local_paths_stay_local(name):
    assert parse_path(name) == Path(name)


def test_a_file_url_is_a_local_path(tmp_path):
    assert parse_path(f"file://{tmp_path}/b.json") == tmp_path / "b.json"


@pytest.mark.parametrize("url", ["memory://b/b.json", "simplecache::memory://b/b.json"])
def test_a_url_that_went_through_pathlib_is_refused(url):
    with pytest.raises(ValueError, match=f"Give it as the string '{url}'"):
        parse_path(Path(url))
