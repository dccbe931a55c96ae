"""Writing files that appear whole or not at all, and looking around a path that does not exist."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a hidden draft that replaces `path`, durably, if the block ends without an error."""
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


def write_new(path: Path, data: bytes) -> Path:
    """Write to the first free name among `b.json`, `b-1.json`, ..., also when writers race."""
    draft = _draft_beside(path)
    with atomic_write(draft) as file:
        file.write(data)
    try:
        numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(1))
        return next(name for name in chain([path], numbered) if _publish(draft, name))
    finally:
        draft.unlink(missing_ok=True)


def nearest_folder(path: Path) -> Path:
    """`path` if it is a folder, or else the first that exists above it."""
    return next(folder for folder in (path.resolve(), *path.resolve().parents) if folder.is_dir())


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


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{uuid4().hex}.draft")
