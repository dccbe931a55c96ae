"""CPU time and peak memory of `load_mesh`, at one and ten million faces. Memory is measured on Linux.

The mesh is a wavy grid. Each file is written to a temporary folder, and read in a process of its own.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import trimesh
from oracle_views import print_header, print_row

from lightning_coral.geometry import load_mesh

COLUMNS = 1000


def grid(faces: int) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and the quads of a grid that is cut into `faces` triangles."""
    x, y = np.mgrid[: faces // (2 * COLUMNS) + 1, : COLUMNS + 1]
    index = np.arange(x.size).reshape(x.shape)
    quads = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], axis=2)
    return np.stack([x, y, np.sin(x / 9) * np.cos(y / 7)], axis=2).reshape(-1, 3), quads.reshape(-1, 4)


def halves(quads: np.ndarray) -> np.ndarray:
    return quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def write_rows(file: BinaryIO, row: str, values: np.ndarray) -> None:
    for block in np.array_split(values, len(values) // 10_000):
        file.write((f"{row}\n" * len(block) % tuple(block.ravel().tolist())).encode())


def ply_header(encoding: str, vertices: int, faces: int) -> bytes:
    lines = ["ply", f"format {encoding} 1.0", f"element vertex {vertices}", *(f"property float {a}" for a in "xyz")]
    return "\n".join(
        [*lines, f"element face {faces}", "property list uchar int vertex_indices", "end_header\n"]
    ).encode()


def write_obj(file: BinaryIO, vertices: np.ndarray, polygons: np.ndarray) -> None:
    write_rows(file, "v %f %f %f", vertices)
    write_rows(file, "f" + " %d" * polygons.shape[1], polygons + 1)


def write_concave_obj(file: BinaryIO, vertices: np.ndarray, quads: np.ndarray) -> None:
    """Every other vertex is pushed into a neighbouring quad, so that a quarter of the quads need earcut."""
    pushed = (vertices[:, 0] % 2 == 1) & (vertices[:, 1] % 2 == 0)
    write_obj(file, vertices + np.outer(pushed, [-0.7, 0.7, 0]), quads)


def write_table(file: BinaryIO, header: bytes, vertices: np.ndarray, quads: np.ndarray) -> None:
    file.write(header)
    write_rows(file, "%f %f %f", vertices)
    write_rows(file, "3 %d %d %d", halves(quads))


def write_binary_ply(file: BinaryIO, vertices: np.ndarray, *groups: np.ndarray) -> None:
    file.write(ply_header("binary_little_endian", len(vertices), sum(map(len, groups))))
    file.write(vertices.astype("<f4").tobytes())
    for group in groups:
        file.write(np.insert(group.astype("<i4").view(np.uint8), 0, group.shape[1], axis=1).tobytes())


def write_text_stl(file: BinaryIO, vertices: np.ndarray, quads: np.ndarray) -> None:
    file.write(b"solid\n")
    facet = "facet normal 0 0 0\nouter loop\n" + "vertex %d %d %.3f\n" * 3 + "endloop\nendfacet"
    write_rows(file, facet, vertices[halves(quads)])
    file.write(b"endsolid\n")


def export(file: BinaryIO, vertices: np.ndarray, quads: np.ndarray, suffix: str) -> None:
    trimesh.Trimesh(vertices, halves(quads), process=False).export(file, suffix)


WRITERS: dict[str, Callable[[BinaryIO, np.ndarray, np.ndarray], None]] = {
    "binary PLY": lambda file, v, q: write_binary_ply(file, v, halves(q).copy()),
    "mixed binary PLY": lambda file, v, q: write_binary_ply(file, v, halves(q[::2]).copy(), q[1::2]),
    "binary STL": lambda file, v, q: export(file, v, q, "stl"),
    "GLB": lambda file, v, q: export(file, v, q, "glb"),
    "OBJ": lambda file, v, q: write_obj(file, v, halves(q)),
    "concave OBJ": write_concave_obj,
    "OFF": lambda file, v, q: write_table(file, f"OFF\n{len(v)} {2 * len(q)} 0\n".encode(), v, q),
    "text PLY": lambda file, v, q: write_table(file, ply_header("ascii", len(v), 2 * len(q)), v, q),
    "text STL": write_text_stl,
}


def measure(path: Path) -> None:
    """Print the number of faces, the CPU seconds, and how far the peak of resident memory rises, in megabytes."""

    def megabytes(key: str) -> float:
        return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6

    before, start = megabytes("VmRSS"), time.process_time()
    _, faces = load_mesh(path, max_bytes=2 * 10**9)
    print(len(faces), time.process_time() - start, megabytes("VmHWM") - before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(WRITERS), help=f"some of {list(WRITERS)}")
    parser.add_argument("--measure", type=Path, help="measure the reading of this one file")
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(arguments.measure)
    print_header("file", "1M faces: seconds", "MB", "10M faces: seconds", "MB", "growth of time", "of memory")
    for kind in arguments.kinds:
        results = []
        for faces in (10**6, 10**7):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / f"grid.{kind.split()[-1]}"
                with path.open("wb") as file:
                    WRITERS[kind](file, *grid(faces))
                output = subprocess.check_output([sys.executable, __file__, "--measure", path])
            count, *result = map(float, output.split())
            assert count == faces
            results.append(result)
        cells = [cell for seconds, memory in results for cell in (f"{seconds:.2f}", f"{memory:,.0f}")]
        print_row([kind, *cells, *(f"{ratio:.1f}" for ratio in np.divide(results[1], results[0]))])


if __name__ == "__main__":
    main()
