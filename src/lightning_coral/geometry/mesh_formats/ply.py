"""Stanford PLY, binary and text."""

import codecs
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_coral.geometry.mesh_formats.checks import Limits, UnusableFileError, damaged, wrong_format
from lightning_coral.geometry.mesh_formats.polygons import Polygons, as_indices, ranges, strip_triangles
from lightning_coral.geometry.mesh_formats.text import parse_numbers, split_rows

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {  # as the codes that `struct` and NumPy share
    **{"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"},
    **{"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "int64": "q"},
    **{"uint64": "Q", "float16": "e", "float32": "f", "float64": "d"},
}


class _Property(NamedTuple):
    name: str
    item: struct.Struct
    length: struct.Struct | None  # of a list


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


def read_ply(path: Path, limits: Limits) -> Polygons:
    """The `vertex` element, and the polygons of the `face` and `tristrips` elements."""
    header, body = _split(path.read_bytes())
    is_text, elements = _parse_header(header)
    limits.check_faces(sum(element.rows for element in elements if element.name == "face"))
    lines = None
    if is_text:  # its numbers are then read as a binary body in which every type is float64
        numbers, bounds = parse_numbers(split_rows(body))
        body = numbers.tobytes()
        if len(bounds) - 1 == sum(element.rows for element in elements):
            lines = bounds * numbers.itemsize

    vertices = np.empty((0, 3))
    corners = np.empty(0, np.int64)
    sizes = np.empty(0, np.int64)
    strips = []
    for element, bounds in _locate(body, elements, lines):
        if element.name == "vertex":
            columns = _read_columns(body, element, bounds, {"x", "y", "z"})
            if len(columns) < 3:
                raise UnusableFileError("has vertices without all of x, y and z. Export a mesh in three dimensions.")
            vertices = np.stack([columns[axis][0] for axis in "xyz"], axis=1, dtype=np.float64)
        elif element.name == "face":
            corners, sizes = _read_indices(body, element, bounds)
        elif element.name == "tristrips":
            indices, lengths = _read_indices(body, element, bounds)
            strips.append(np.insert(indices, lengths.cumsum(), -1))
    for strip in strips:
        faces = strip_triangles(vertices, strip)
        corners = np.append(corners, faces)
        sizes = np.append(sizes, np.full(len(faces), 3))
    return Polygons(vertices, corners, sizes)


def _split(data: bytes) -> tuple[bytes, bytes]:
    """The header and the body."""
    if not data[:64].removeprefix(codecs.BOM_UTF8).lstrip().lower().startswith(b"ply"):
        raise wrong_format("a PLY file")
    # Where lines end with a bare carriage return, a line feed after the header is the body's first byte.
    newline = rb"\r" if re.search(rb"\r[^\r\n]", data[:8]) else rb"(\r*\n|\r)"
    if not (end := re.search(rb"[\r\n][ \t]*end_header[ \t]*" + newline, data)):
        raise damaged("it ends within its header")
    return data[: end.start()], data[end.end() :]


def _parse_header(header: bytes) -> tuple[bool, list[_Element]]:
    """Whether the body is text, and the elements that take up room in it."""
    encoding = ""
    elements = list[_Element]()

    def layout(name: str) -> struct.Struct:
        return struct.Struct(_BYTE_ORDERS[encoding] + ("d" if encoding == "ascii" else _TYPES[name]))

    for row in split_rows(header.lower()):
        try:
            match row:
                case ["format", encoding, *_]:
                    pass
                case ["element", name, count] if count.isdecimal():
                    elements.append(_Element(name, int(count), []))
                case ["property", "list", length, item, name, *_]:
                    elements[-1].properties.append(_Property(name, layout(item), layout(length)))
                case ["property", item, name, *_]:
                    elements[-1].properties.append(_Property(name, layout(item), None))
                case ["element" | "property", *_]:
                    raise LookupError
        except LookupError:
            raise damaged(f"its header has an unknown format or type, or the bad line {' '.join(row)!r}") from None
    return encoding == "ascii", [element for element in elements if element.rows and element.properties]


def _locate(body: bytes, elements: list[_Element], lines: np.ndarray | None) -> Iterator[tuple[_Element, np.ndarray]]:
    """Each element with the offsets at which its rows start and end. Text with a row a line has those in `lines`."""
    at = 0
    for element in elements:
        if lines is not None:
            bounds = lines[: element.rows + 1]
            lines = lines[element.rows :]
        else:
            try:
                bounds = _row_bounds(body, element, at)
            except (struct.error, ValueError, OverflowError):
                raise damaged(f"it ends within the {element.rows:,} {element.name} rows that it states") from None
        yield element, bounds
        at = int(bounds[-1])
    if body[at:].strip():
        raise damaged("it holds more than its header states")


def _row_bounds(body: bytes, element: _Element, start: int) -> np.ndarray:
    """Most often all rows are like the first, which is quick to check. Otherwise they are walked one by one."""
    if element.rows > len(body):
        raise ValueError
    end = start
    lists = []
    for _, item, length in element.properties:
        if length:
            lists.append((end, length))
        end = _skip(body, end, item, length)
    stride = end - start
    alike = start + stride * element.rows <= len(body) and all(
        np.ptp(np.ndarray(element.rows, length.format, body, at, stride)) == 0 for at, length in lists
    )
    if alike:
        return start + stride * np.arange(element.rows + 1)
    bounds = np.full(element.rows + 1, end := start)
    for row in range(1, element.rows + 1):
        for _, item, length in element.properties:
            end = _skip(body, end, item, length)
        bounds[row] = end
    return bounds


def _skip(body: bytes, at: int, item: struct.Struct, length: struct.Struct | None) -> int:
    """The offset behind the property that starts at `at`."""
    end = at + (length.size + item.size * int(length.unpack_from(body, at)[0]) if length else item.size)
    if not at < end <= len(body):
        raise ValueError
    return end


def _read_columns(
    body: bytes, element: _Element, bounds: np.ndarray, names: set[str]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each named property, the values of all rows in one array, and how many each row has."""
    columns = {}
    at = bounds[:-1]
    ends = bounds[1:]

    def take(layout: struct.Struct, offsets: np.ndarray) -> np.ndarray:
        return np.ndarray(len(body) - layout.size + 1, layout.format, body, strides=1)[offsets]

    def advance(size: np.ndarray | int) -> np.ndarray:
        if (wrong := (at + size > ends) | (at + size < at)).any():
            raise damaged(f"{element.name} row {wrong.argmax() + 1:,} is incomplete")
        return at + size

    for name, item, length in element.properties:
        sizes = np.broadcast_to(1, at.shape)
        if length:
            start = at
            at = advance(length.size)
            sizes = as_indices(take(length, start)).clip(-1, len(body))  # so that no product overflows
        start = at
        at = advance(item.size * sizes)
        if name in names:
            columns[name] = take(item, ranges(start, sizes, item.size) if length else start), sizes
    return columns


def _read_indices(body: bytes, element: _Element, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lists = [name for name, _, length in element.properties if length]
    names = [name for name in lists if name in ("vertex_indices", "vertex_index")] or lists
    if len(names) != 1:
        raise UnusableFileError(f"has no list named vertex_indices in its {element.name} element. Export it again.")
    indices, sizes = _read_columns(body, element, bounds, set(names))[names[0]]
    return as_indices(indices), sizes
