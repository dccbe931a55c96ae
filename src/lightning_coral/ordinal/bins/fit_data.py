"""The samples that a binner is fitted on, kept safe from interruptions.

The file is ARIA-NBV's `{"rri_chunks": [...]}`. Rewriting it for each chunk would take quadratic time, so while a fit
runs, new chunks go to an append-only journal beside it, which is folded into the file when the fit ends. Remote
stores cannot append, so there the file is rewritten whenever the number of chunks has doubled.
"""

import os
import pickle
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_coral.archives import check_archive
from lightning_coral.arrays import to_numpy
from lightning_coral.files import RemotePath, StrPath, atomic_write, parse_path

# A record is the chunk's index and byte length, the float32 bytes, and a CRC-32 of all that.
_HEADER = struct.Struct("<QQ")
_CHECKSUM = struct.Struct("<I")


def finite_chunk(values: Tensor) -> Tensor:
    """A flat float32 CPU copy of the finite entries of `values`."""
    source = to_numpy(values).reshape(-1)
    finite = np.isfinite(source)
    try:
        with np.errstate(over="raise"):
            return torch.from_numpy((source if finite.all() else source[finite]).astype(np.float32))
    except FloatingPointError:
        raise ValueError("A target is too large for the binner's float32 edges. Rescale the targets.") from None


class FitData:
    """A list of chunks. With a `path` it starts from what is stored there, and leaves the file whole on exit."""

    def __init__(self, path: StrPath | None) -> None:
        self.path = None if path is None else parse_path(path).resolve()
        self.chunks: list[Tensor] = []
        self.extras: dict[str, Any] = {}  # the file's other keys
        self._in_file: tuple[int, str] | None = None  # what the file holds, while it has no journal
        if self.path is not None and self.path.exists():
            self.chunks, self.extras = read_fit_data(self.path)
            if not _journal_path(self.path).exists():
                self._in_file = self._summary()
        self._n_durable = len(self.chunks)

    def __enter__(self) -> Self:
        if self.path is not None and not self.path.exists():
            _journal_path(self.path).unlink(missing_ok=True)  # it belongs to a file that the user has deleted
        self.write()
        return self

    def __exit__(self, *exception: object) -> None:
        self.write()

    def write(self) -> None:
        """Write the whole file and drop the journal. A file that is up to date may be read-only."""
        if self.path is None or self._in_file == self._summary():
            return
        with atomic_write(self.path) as file:
            torch.save({"rri_chunks": self.chunks, **self.extras}, file)
        _journal_path(self.path).unlink(missing_ok=True)
        self._in_file = self._summary()
        self._n_durable = len(self.chunks)

    def flush(self) -> None:
        """Make the chunks added since the last call durable, in time linear in their size.

        On a remote store that takes a new upload of all chunks, which waits until their number has doubled.
        """
        if self.path is None or self._n_durable == len(self.chunks):
            return
        if isinstance(self.path, RemotePath):
            if len(self.chunks) >= 2 * self._n_durable:
                self.write()
            return
        self._in_file = None
        with _journal_path(self.path).open("ab") as journal:
            for index in range(self._n_durable, len(self.chunks)):
                data = self.chunks[index].numpy().astype("<f4").tobytes()
                record = _HEADER.pack(index, len(data)) + data
                journal.write(record + _CHECKSUM.pack(zlib.crc32(record)))
            journal.flush()
            os.fsync(journal.fileno())
        self._n_durable = len(self.chunks)

    def _summary(self) -> tuple[int, str]:
        """What tells whether the file is up to date. Chunks are only ever replaced along with the extras."""
        return len(self.chunks), repr(self.extras)


def read_fit_data(path: Path | RemotePath) -> tuple[list[Tensor], dict[str, Any]]:
    """The finite part of each stored chunk, the journal's included, and the file's other keys."""
    problem = f"{path} is not a fit-data file: it must be a `torch.save` of {{'rri_chunks': [tensors]}}."
    try:
        check_archive(path)
    except ValueError as error:
        raise ValueError(f"{problem} {error}") from None
    with path.open("rb") as file:
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
            raise ValueError(f"{problem} It is cut off or of another kind. Check the path.") from error
    chunks = stored.pop("rri_chunks", None) if isinstance(stored, dict) else None
    if not isinstance(chunks, list | tuple) or not all(isinstance(chunk, Tensor) for chunk in chunks):
        raise ValueError(f"{problem} Check the path.")
    chunks = [finite_chunk(chunk) for chunk in chunks]
    for index, chunk in _read_journal(_journal_path(path)):
        if index == len(chunks):  # a crash right after a write leaves a journal that repeats the file
            chunks.append(chunk)
    return chunks, stored


def _journal_path(path: Path | RemotePath) -> Path | RemotePath:
    return path.with_name(path.name + ".journal")


def _read_journal(path: Path | RemotePath) -> Iterator[tuple[int, Tensor]]:
    """The records up to the first one that a crash has torn."""
    data = memoryview(path.read_bytes() if path.exists() else b"")
    at = 0
    while at + _HEADER.size <= len(data):
        index, length = _HEADER.unpack_from(data, at)
        end = at + _HEADER.size + length
        if data[end : end + _CHECKSUM.size] != _CHECKSUM.pack(zlib.crc32(data[at:end])):
            return
        yield index, torch.from_numpy(np.frombuffer(data[at + _HEADER.size : end], "<f4").astype(np.float32))
        at = end + _CHECKSUM.size
