"""What each mesh format needs before trimesh reads it.

trimesh takes many a cut-off file for a smaller mesh, and silently misreads some legal ones. So each function here
checks that a file is whole and within the limit, and returns it in the plain form that trimesh reads correctly.
"""

import io
import json
import re
import struct
from collections.abc import Callable
from itertools import pairwise

_STL_HEADER_BYTES, _STL_FACE_BYTES = 84, 50


class UnusableFileError(ValueError):
    """Its message completes a sentence that starts with the file's name."""


def check_face_count(count: int, max_faces: int) -> None:
    """Raise if a file has more than `max_faces` faces."""
    if count > max_faces:
        raise UnusableFileError(
            f"has {count:,} faces, over the limit of {max_faces:,}. Simplify the mesh, or raise `max_faces`."
        )


def _require_whole(whole: object, sign: str) -> None:
    if not whole:
        raise UnusableFileError(f"is cut off: {sign}. Copy or export it again.")


def _require_format(matches: object, name: str) -> None:
    if not matches:
        raise UnusableFileError(f"does not start as {name} does. It is in another format, or is text in UTF-16.")


def _data_lines(data: bytes) -> list[str]:
    """The lines that hold something, without `#` comments. Only names and comments have more than ASCII."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace")
    return [content for line in lines if (content := line.partition("#")[0].strip())]


def _take_rows(rows: list[str], count: int) -> list[str]:
    _require_whole(len(rows) >= count, f"it has {len(rows):,} of the {count:,} rows that its header states")
    return rows[:count]


def _join(lines: list[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()


def _prepare_obj(data: bytes, max_faces: int) -> bytes:
    """Keep positions and faces alone, with absolute indices: trimesh counts negative ones from the end of the file."""
    check_face_count(data.count(b"\nf "), max_faces)
    vertices: list[str] = []
    faces, used = [], set()
    # A backslash continues a line only after a space or a digit. Elsewhere it ends a Windows path or a CJK character.
    for keyword, *fields in map(str.split, _data_lines(re.sub(rb"\\(?<=[ \t\d]\\)\r?\n", b" ", data))):
        if keyword in ("v", "f") and len(fields) < 3:
            raise UnusableFileError(
                f"is cut off or damaged: '{keyword} {' '.join(fields)}' has too few numbers. Copy or export it again."
            )
        if keyword == "v":
            vertices.append("v " + " ".join(fields[:3]))
        elif keyword == "f":
            indices = [int(field.partition("/")[0]) for field in fields]
            indices = [index if index >= 0 else len(vertices) + 1 + index for index in indices]
            used.update(indices)
            faces.append("f " + " ".join(map(str, indices)))
    if used and not 1 <= min(used) <= max(used) <= len(vertices):
        raise UnusableFileError(
            f"is cut off or damaged: a face index is out of range. They span {min(used)} to {max(used)}, "
            f"and its vertices are numbered 1 to {len(vertices)}. Copy or export it again."
        )
    # OBJ states no counts. Either sign alone is common in a whole file.
    ends_in_a_face = re.search(rb"[\r\n]f [^\r\n]*\Z", data[-1000:])
    _require_whole(
        not ends_in_a_face or len(used) == len(vertices),
        "it stops within a face's line, with vertices unused (if it is whole, end it with a line break)",
    )
    return _join(vertices + faces)


def _prepare_off(data: bytes, max_faces: int) -> bytes:
    """Leave no comments: trimesh repeats the rows before one."""
    first, *lines = _data_lines(data) or [""]
    _require_format(re.match("(ST)?C?N?OFF", first), "an OFF file")
    if counts := first.partition("OFF")[2].strip():  # ModelNet has them on the first line, with no space before.
        lines.insert(0, counts)
    _require_whole(lines, "it ends within its header")
    vertex_count, face_count = map(int, lines[0].split()[:2])
    check_face_count(face_count, max_faces)
    rows = _take_rows(lines[1:], vertex_count + face_count)
    triangles = []
    for size, *indices in map(str.split, rows[vertex_count:]):
        _require_whole(len(indices) >= int(size), "a face is incomplete")
        # trimesh fails on more than four corners here.
        triangles += [f"3 {indices[0]} {indices[i - 1]} {indices[i]}" for i in range(2, int(size))]
    return _join(["OFF", f"{vertex_count} {len(triangles)}", *rows[:vertex_count], *triangles])


def _prepare_ply(data: bytes, max_faces: int) -> bytes:
    """Leave no comments or blank lines: trimesh fails on any that is not UTF-8, and takes a blank line for a row."""
    _require_format(b"ply" in data[:16].lower(), "a PLY file")
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r?\n|\r)", data)
    if end is None:
        raise UnusableFileError("is cut off within its header. Copy or export it again.")
    header = [line for line in _data_lines(data[: end.start()]) if line.startswith(("format", "element", "property"))]
    encoding, *elements = (block.split() for block in re.split(r"\nelement\s", "\n".join(header)))
    elements = [element for element in elements if int(element[1])]
    counts = {name: int(count) for name, count, *_ in elements}
    check_face_count(counts.get("face", 0), max_faces)
    body = data[end.end() :]
    if "ascii" in encoding and elements:  # trimesh checks the length of a binary body.
        rows = _take_rows(_data_lines(body), sum(counts.values()))
        last, needed = rows[-1].split(), 0
        for word, kind in pairwise(elements[-1]):
            if word == "property":
                needed += 1 + (int(last[needed]) if kind == "list" and needed < len(last) else 0)
        _require_whole(len(last) >= needed, "its last row is incomplete")
        body = _join(rows)
    return _join(["ply", *header, "end_header"]) + body


def _prepare_stl(data: bytes, max_faces: int) -> bytes:
    """Leave no names in a text file: trimesh finds keywords in them."""
    count = int.from_bytes(data[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    size = _STL_HEADER_BYTES + count * _STL_FACE_BYTES
    # Many binary files start with "solid" too, so that word decides nothing.
    if len(data) == size or b"\0" in data[:_STL_HEADER_BYTES]:
        _require_whole(len(data) >= size, f"read as binary STL, it has {len(data):,} of {size:,} bytes")
        if len(data) >= size + _STL_FACE_BYTES:  # Less than that is padding.
            raise UnusableFileError(f"is damaged: it holds more than the {count:,} faces it states. Export it again.")
        check_face_count(count, max_faces)
        return data[:size]
    check_face_count(data.count(b"endfacet"), max_faces)
    lines = [line.lower() for line in _data_lines(data)] or [""]
    _require_format(lines[0].startswith("solid"), "an STL file")
    _require_whole(lines[-1].startswith("endsolid"), "it does not end with 'endsolid'")
    return _join(["solid", *(line for line in lines if line.startswith("vertex")), "endsolid"])


def _prepare_glb(data: bytes, max_faces: int) -> bytes:
    """The faces can be counted only in the loaded scene, which may show a mesh many times."""
    _require_format(data.startswith(b"glTF"), "a GLB file")
    size, json_size = struct.unpack_from("<II", data, 8)
    _require_whole(len(data) >= size, f"it has {len(data):,} of {size:,} bytes")
    for extension in json.loads(data[20 : 20 + json_size]).get("extensionsRequired", ()):
        if extension.endswith(("draco_mesh_compression", "meshopt_compression", "mesh_quantization")):
            raise UnusableFileError(f"is compressed with {extension}. Export it without compression.")
    return data


PREPARE: dict[str, Callable[[bytes, int], bytes]] = {
    ".glb": _prepare_glb,
    ".obj": _prepare_obj,
    ".off": _prepare_off,
    ".ply": _prepare_ply,
    ".stl": _prepare_stl,
}
