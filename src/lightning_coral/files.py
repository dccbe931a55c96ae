"""Local paths and fsspec URLs, and writing files to them that appear whole or not at all."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

StrPath = str | os.PathLike[str]

# fsspec alone would also read `::` in a local path as a chain of file systems.
_URL = re.compile(r"\w[\w+.:-]+://")


class RemotePath:
    """A file at an fsspec URL, with those methods of `Path` that the binner's files need."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.fs, self.path = fsspec.core.url_to_fs(url)
        self.name = PurePosixPath(self.path).name

    def __str__(self) -> str:
        return self.url

    def resolve(self) -> "RemotePath":
        return self

    def with_name(self, name: str) -> "RemotePath":
        return RemotePath(name.join(self.url.rsplit(self.name, 1)))

    def exists(self) -> bool:
        self.fs.invalidate_cache()  # another process may have written since the folder was listed
        return self.fs.exists(self.path)

    def open(self, mode: str) -> BinaryIO:
        return self.fs.open(self.path, mode)

    def read_bytes(self) -> bytes:
        return self.fs.cat_file(self.path)

    def write_bytes(self, data: bytes, *, overwrite: bool = True) -> None:
        """Write in one upload, which an object store shows only once it is whole."""
        self.fs.makedirs(self.path.rpartition("/")[0], exist_ok=True)
        self.fs.pipe_file(self.path, data, mode="overwrite" if overwrite else "create")

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            self.fs.rm_file(self.path)


def parse_path(path: StrPath) -> Path | RemotePath:
    """Return the remote file that a URL names, or else the local path with `~` expanded."""
    text = os.fspath(path)
    if _URL.match(text):
        remote = RemotePath(text)
        if isinstance(remote.fs, LocalFileSystem):
            return Path(remote.path)
        return remote
    protocol, slash, rest = text.replace(os.sep, "/").partition(":/")
    if slash and protocol.rpartition("::")[2] in fsspec.available_protocols() and "/" not in protocol:
        raise ValueError(
            f"{text!r} looks like a URL that has lost a slash, as it does in a `pathlib.Path`. "
            f"Give it as the string '{protocol}://{rest}'."
        )
    return Path(text).expanduser()


@contextmanager
def atomic_write(path: Path | RemotePath) -> Iterator[BinaryIO]:
    """Open a hidden draft that replaces `path`, durably, if the block ends without an error."""
    if isinstance(path, RemotePath):  # object stores cannot rename, so the draft stays in memory
        buffer = io.BytesIO()
        yield buffer
        path.write_bytes(buffer.getvalue())
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_beside(path)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_new(path: Path | RemotePath, data: bytes) -> Path | RemotePath:
    """Write to the first free name among `b.json`, `b-1.json`, ..., also when writers race."""
    name = PurePosixPath(path.name)
    numbered = (f"{name.stem}-{number}{name.suffix}" for number in count(1))
    names = chain([path.name], numbered)
    if isinstance(path, RemotePath):
        return next(remote for remote in map(path.with_name, names) if _upload(data, remote))
    draft = _draft_beside(path)
    with atomic_write(draft) as file:
        file.write(data)
    try:
        return next(local for local in map(path.with_name, names) if _publish(draft, local))
    finally:
        draft.unlink(missing_ok=True)


def nearest_folder(path: Path) -> Path:
    """`path` if it is a folder, or else the first that exists above it."""
    path = path.resolve()
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def _publish(draft: Path, name: Path) -> bool:
    """Give `draft` the name, unless it is taken. Of several writers only one can succeed."""
    try:
        try:
            name.hardlink_to(draft)
        except OSError:  # network drives may have no hard links; there the name is empty for an instant
            name.touch(exist_ok=False)
            draft.replace(name)
    except FileExistsError:
        return False
    return True


def _upload(data: bytes, path: RemotePath) -> bool:
    """Write `data`, unless the name is taken. Only stores with exclusive creation can tell racing writers apart."""
    if path.exists():
        return False
    try:
        path.write_bytes(data, overwrite=False)
    except FileExistsError:
        if not path.exists():  # the obstacle is a file in place of a folder, which no other name avoids
            raise
        return False
    return True


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{uuid4().hex}.draft")
