"""STL, binary and text."""

import re
from array import array
from itertools import chain
from pathlib import Path

import numpy as np

from lightning_coral.geometry.mesh_formats.checks import Limits, damaged, wrong_format
from lightning_coral.geometry.mesh_formats.polygons import Polygons
from lightning_coral.geometry.mesh_formats.text import bad_row, split_rows

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def read_stl(path: Path, limits: Limits) -> Polygons:
    """The facets of all solids, each with three vertices of its own."""
    data = path.read_bytes()
    # Many binary files start with "solid" too, but only they have a zero byte in their count.
    is_binary = b"\0" in data[:_HEADER_BYTES] or len(data) == _HEADER_BYTES + _stated_count(data) * _FACET.itemsize
    vertices = (_read_binary if is_binary else _read_text)(data, limits).reshape(-1, 3)
    return Polygons(vertices, np.arange(len(vertices)), np.full(len(vertices) // 3, 3))


def _stated_count(data: bytes) -> int:
    return int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")


def _read_binary(data: bytes, limits: Limits) -> np.ndarray:
    count = _stated_count(data)
    size = _HEADER_BYTES + count * _FACET.itemsize
    if len(data) < size:
        raise damaged(f"read as binary STL, it has {len(data):,} of {size:,} bytes")
    if len(data) >= size + _FACET.itemsize:  # less than that is padding
        raise damaged(f"it holds more than the {count:,} faces that it states")
    limits.check_faces(count)
    return np.frombuffer(data, _FACET, count, _HEADER_BYTES)["corners"].astype(np.float64)


def _read_text(data: bytes, limits: Limits) -> np.ndarray:
    data = data.lower()
    limits.check_faces(data.count(b"endfacet"))
    if not next(split_rows(data), [""])[0].startswith("solid"):
        raise wrong_format("an STL file")
    _, end, tail = data.rpartition(b"endsolid")
    if not end or re.search(rb"[\r\n][ \t]*(solid|facet)", tail):
        raise damaged("it does not end with 'endsolid'")
    # A solid's name may hold keywords, so its line is left out, unless the facets are on that line too.
    rows = (row for row in split_rows(data) if not row[0].startswith(("solid", "endsolid")) or "endfacet" in row)
    words = chain.from_iterable(rows)
    coordinates = array("d")
    facets = 0
    for word in words:
        if word == "vertex":
            x = next(words, "")
            y = next(words, "")
            z = next(words, "")
            try:
                coordinates.extend((float(x), float(y), float(z)))
            except ValueError:
                raise bad_row([word, x, y, z]) from None
        elif word == "endfacet":
            facets += 1
            if len(coordinates) != 9 * facets:
                raise damaged(f"facet {facets:,} does not have three vertices")
    if len(coordinates) != 9 * facets:
        raise damaged("its last facet is incomplete")
    return np.asarray(coordinates)
