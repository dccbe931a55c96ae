"""Geomview's OFF."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from lightning_coral.geometry.mesh_formats.checks import Limits, UnusableFileError, damaged, wrong_format
from lightning_coral.geometry.mesh_formats.polygons import Polygons, as_indices, ranges
from lightning_coral.geometry.mesh_formats.text import parse_numbers, split_rows

# The keyword is optional. ModelNet writes the counts straight after it, with no space.
_KEYWORD = re.compile(r"(?:(?P<texture>ST)?(?P<colour>C)?(?P<normal>N)?(?P<weight>4)?(?P<dimension>n)?OFF|(?=\d))")
_EXTRA_NUMBERS = {"weight": 1, "normal": 3, "colour": 4, "texture": 2}


def read_off(path: Path, limits: Limits) -> Polygons:
    """The vertices and the faces of a text OFF file."""
    data = path.read_bytes()
    if re.search(rb"^[^#\n]*OFF\s+BINARY", data[:1000], re.MULTILINE):
        raise UnusableFileError("is a binary OFF file. Export it as text, or as PLY.")
    rows = split_rows(data)
    features, (vertex_count, face_count, edge_count), rest = _read_header(rows)
    limits.check_faces(face_count)
    numbers, bounds = parse_numbers(chain([rest] if rest else [], rows))

    def faces_from(start: int) -> np.ndarray:
        return np.fromiter(islice(_face_bounds(numbers, bounds, start), face_count + 1), np.int64)

    def faces_fit_from(start: int) -> bool:
        faces = faces_from(start)
        return len(faces) == face_count + 1 and faces[-1] == len(numbers)

    # By the specification, the keyword says how many numbers a vertex has, and line breaks among them mean nothing.
    width = 3 + ("weight" in features)
    stride = 3 + sum(_EXTRA_NUMBERS.get(feature, 0) for feature in features)
    # But many files have a line for each vertex and each face, with other colours than they state.
    lines = bounds[: vertex_count + 1]
    lengths = np.unique(np.diff(lines))
    is_tabular = len(bounds) - 1 == vertex_count + face_count and (lengths >= width).all()
    if is_tabular and (len(lengths) == 1 or not faces_fit_from(stride * vertex_count)):
        starts = lines
    elif stride * vertex_count <= len(numbers):
        starts = stride * np.arange(vertex_count + 1)
    else:
        raise damaged(f"it ends within the {vertex_count:,} vertices that its header states")
    vertices = numbers[starts[:-1, None] + np.arange(width)]
    if "weight" in features:
        vertices = vertices[:, :3] / vertices[:, 3:]

    faces = faces_from(int(starts[-1]))
    if len(faces) <= face_count:
        raise damaged(f"it has {len(faces) - 1:,} of the {face_count:,} faces that its header states")
    if np.count_nonzero(bounds > faces[-1]) not in (0, edge_count):  # some programs list the edges too
        raise damaged("it holds more than its header states")
    sizes = as_indices(numbers[faces[:-1]])
    return Polygons(vertices, as_indices(numbers[ranges(faces[:-1] + 1, sizes)]), sizes)


def _read_header(rows: Iterator[list[str]]) -> tuple[set[str], list[int], list[str]]:
    """What the keyword announces, the three counts, and the words that follow them on their line."""
    first = " ".join(next(rows, []))
    if not (keyword := _KEYWORD.match(first)):
        raise wrong_format("an OFF file")
    features = {name for name, given in keyword.groupdict().items() if given}
    words = first[keyword.end() :].split() or next(rows, [])
    if "dimension" in features and words:
        if words[0] != "3":
            raise UnusableFileError(f"has vertices of {words[0]} dimensions (nOFF). Export a mesh in three.")
        words = words[1:] or next(rows, [])
    if len(words) == 2:
        words.append("0")  # the unused number of edges
    while len(words) < 3 and (row := next(rows, None)):
        words += row
    if len(words) < 3 or not all(map(str.isdecimal, words[:3])):
        raise damaged("its header lacks the numbers of vertices, faces and edges")
    return features, [int(word) for word in words[:3]], words[3:]


def _face_bounds(numbers: np.ndarray, bounds: np.ndarray, start: int) -> Iterator[int]:
    """`start`, and where each face ends. It may run over several lines, and the rest of the last one is its colour."""
    yield start
    values = numbers.data
    for end in bounds.data:
        if end > start and 0 <= values[start] < end - start:
            yield (start := end)
