"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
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
        for number in count():
            name = path.with_stem(f"{path.stem}-{number}") if number else path
            with suppress(FileExistsError):
                name.touch(exist_ok=False)  # only one writer can claim a name
                break
        return draft.replace(name)
    finally:
        draft.unlink(missing_ok=True)


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{uuid4().hex}.draft")
