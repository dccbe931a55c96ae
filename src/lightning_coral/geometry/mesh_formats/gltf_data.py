"""Where a glTF or GLB file keeps its data: the JSON tree, the buffers, and the accessors into them."""

import base64
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from lightning_coral.geometry.mesh_formats.checks import Limits, UnusableFileError, damaged, wrong_format

Json = dict[str, Any]

_GLB_HEADER = struct.Struct("<4sII")
_CHUNK_HEADER = struct.Struct("<I4s")
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}


def read_tree(path: Path) -> tuple[Json, int | None]:
    """The file's JSON and, if it is a GLB file, the offset behind that."""
    with path.open("rb") as file:
        head = file.read(_GLB_HEADER.size + _CHUNK_HEADER.size)
        if not head.startswith(b"glTF"):
            if not head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and head.strip():
                raise wrong_format("a glTF or GLB file")
            return json.loads((head + file.read()).decode("utf-8-sig", "replace")), None
        _, version, size = _GLB_HEADER.unpack_from(head)
        if version != 2:
            raise UnusableFileError(f"is a GLB file of version {version}. Export it as glTF 2.0.")
        if path.stat().st_size < size:
            raise damaged(f"it has {path.stat().st_size:,} of {size:,} bytes")
        text = file.read(min(size, _CHUNK_HEADER.unpack_from(head, _GLB_HEADER.size)[0]))
        return json.loads(text.rstrip(b"\0").decode("utf-8-sig", "replace")), file.tell()


def buffer_file(path: Path, uri: str) -> Path | None:
    """The file that `uri` names, if it is in or below the folder of the glTF file `path`."""
    if urlsplit(uri[:100]).scheme:
        return None
    file = path.parent / unquote(uri).replace("\\", "/")
    # A download cache may link both files into one other folder.
    inside = any(map(file.resolve().is_relative_to, (path.parent.resolve(), path.resolve().parent)))
    return file if inside else None


class GltfData:
    """An open file. Buffers are read when an accessor first needs them."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self.tree, self._binary_chunk = read_tree(path)
        self._path = path
        self._limits = limits
        self._bytes = path.stat().st_size
        self._buffers: dict[int, memoryview] = {}
        self._accessors: dict[int, np.ndarray] = {}

    def item(self, kind: str, index: int) -> Json:
        """An entry of one of the tree's top-level lists."""
        if index not in range(len(self.tree.get(kind, ()))):
            raise damaged(f"it refers to {kind}[{index}], which it lacks")
        return self.tree[kind][index]

    def read(self, index: int, kind: str) -> np.ndarray:
        """The values `[count, width]` of an accessor of the type `kind`, which may be sparse or normalized."""
        accessor = self.item("accessors", index)
        if accessor["type"] != kind:
            raise damaged(f"accessors[{index}] is {accessor['type']} in place of {kind}")
        if index not in self._accessors:
            self._accessors[index] = self._decode(accessor, _WIDTHS[kind])
        return self._accessors[index]

    def _decode(self, accessor: Json, width: int) -> np.ndarray:
        component = accessor["componentType"]
        shape = (accessor["count"], width)
        if "bufferView" in accessor:
            values = self._view(accessor, component, shape)
        else:
            self._count_bytes(accessor["count"] * width * 8)
            values = np.zeros(shape, _COMPONENTS[component])
        if sparse := accessor.get("sparse"):
            rows = self._view(sparse["indices"], sparse["indices"]["componentType"], (sparse["count"], 1))
            values = values.copy()
            values[rows[:, 0]] = self._view(sparse["values"], component, (sparse["count"], width))
        if accessor.get("normalized") and values.dtype.kind != "f":
            return np.maximum(values / np.iinfo(values.dtype).max, -1)
        return values

    def _view(self, source: Json, component: int, shape: tuple[int, int]) -> np.ndarray:
        view = self.item("bufferViews", source["bufferView"])
        dtype = np.dtype(_COMPONENTS[component])
        start = view.get("byteOffset", 0)
        offset = source.get("byteOffset", 0)
        row = shape[1] * dtype.itemsize
        data = self._buffer(view["buffer"])[start : start + view["byteLength"]]
        stride = view.get("byteStride") or row
        if min(start, offset, stride - row) < 0 or offset + stride * (shape[0] - 1) + row > len(data):
            raise damaged(f"an accessor does not fit into bufferViews[{source['bufferView']}]")
        return np.ndarray(shape, dtype, data, offset, (stride, dtype.itemsize))

    def _buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            buffer = self.item("buffers", index)
            data = self._fetch(buffer["uri"]) if "uri" in buffer else self._read_binary_chunk(index)
            if len(data) < buffer["byteLength"]:
                raise damaged(f"buffers[{index}] has {len(data):,} of {buffer['byteLength']:,} bytes")
            self._buffers[index] = memoryview(data)
        return self._buffers[index]

    def _read_binary_chunk(self, index: int) -> bytes:
        if index == 0 and self._binary_chunk:
            with self._path.open("rb") as file:
                file.seek(self._binary_chunk)
                size, kind = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
                if kind == b"BIN\0":
                    return file.read(min(size, self._bytes))
        raise damaged(f"buffers[{index}] has no data")

    def _fetch(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(unquote(uri.partition(";base64,")[2]))
        if not (file := buffer_file(self._path, uri)):
            raise UnusableFileError(
                f"keeps data outside its own folder, at {uri!r}. Move that file beside it, or export one GLB file."
            )
        if not file.is_file():
            raise UnusableFileError(f"keeps its data in {file}, which is missing. Copy that file too.")
        self._count_bytes(file.stat().st_size)
        return file.read_bytes()

    def _count_bytes(self, count: int) -> None:
        self._bytes += max(count, 0)
        self._limits.check_bytes(self._bytes)
