import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from lightning_coral.files import atomic_write, write_new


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
