"""Wavefront OBJ."""

import codecs
import re
from array import array
from pathlib import Path

import numpy as np

from lightning_coral.geometry.mesh_formats.checks import Limits, UnusableFileError, damaged
from lightning_coral.geometry.mesh_formats.polygons import Polygons, renumber
from lightning_coral.geometry.mesh_formats.text import bad_row, split_rows

# Before a new statement, a backslash is the end of a Windows path or half of a CJK character.
_CONTINUATION = re.compile(rb"\\[ \t]*(?:\r\n?+|\n)(?![ \t]*[A-Za-z#])")
_UNSUPPORTED = dict.fromkeys(["surf", "bsp", "bzp", "cdp"], "a free-form surface") | {"call": "another file included"}
_STRAY_VERTICES = 10  # as many as editing a mesh commonly leaves behind


def read_obj(path: Path, limits: Limits) -> Polygons:
    """The faces and the vertices that they use. Points, lines and curves have no area, and are left out."""
    data = _CONTINUATION.sub(b" ", path.read_bytes()).replace(codecs.BOM_UTF8, b"")  # joined files have several
    limits.check_faces(data.count(b"\nf "))
    vertices, corners, sizes = _parse(data)
    if not len(corners):
        return Polygons(vertices, corners, sizes)
    if not 1 <= corners.min() <= corners.max() <= len(vertices):
        raise damaged(
            f"a face index is out of range. They span {corners.min()} to {corners.max()}, "
            f"and its vertices are numbered 1 to {len(vertices)}"
        )
    used, corners = renumber(corners - 1, len(vertices))
    if last_face := re.search(rb"[\r\n]f ([^\r\n#]*)\Z", data[-1000:]):
        _check_open_end(last_face[1].split(), len(used), len(vertices))
    return Polygons(vertices[used], corners, sizes)


def _check_open_end(fields: list[bytes], used: int, count: int) -> None:
    """Look for signs of a cut in a file whose last face has no line break. OBJ states no counts that would prove it."""
    if fields[-1].count(b"/") < min(field.count(b"/") for field in fields[:-1]):
        raise damaged("it stops within the last corner of a face")
    if count - used > _STRAY_VERTICES:
        raise UnusableFileError(
            f"seems cut off: it stops in a face's line, and {count - used:,} of its {count:,} vertices are unused. "
            "Copy it again or, if it is whole, end it with a line break."
        )


def _parse(data: bytes) -> Polygons:
    """The `v` and `f` statements, with indices that count from 1."""
    coordinates = array("d")
    corners = array("q")
    sizes = array("q")
    for keyword, *fields in split_rows(data.lower()):
        if keyword in _UNSUPPORTED:
            raise UnusableFileError(f"has {_UNSUPPORTED[keyword]} (`{keyword}`). Export it as one polygon mesh.")
        try:
            if keyword == "v":
                x, y, z = fields[:3]  # a weight or a colour may follow
                coordinates.extend((float(x), float(y), float(z)))
            elif keyword in ("f", "fo"):
                if len(fields) < 3:
                    raise ValueError
                for field in fields:
                    index = int(field.partition("/")[0])
                    corners.append(index if index >= 0 else len(coordinates) // 3 + 1 + index)
                sizes.append(len(fields))
        except (ValueError, OverflowError):
            raise bad_row([keyword, *fields]) from None
    return Polygons(np.asarray(coordinates).reshape(-1, 3), np.asarray(corners), np.asarray(sizes))
