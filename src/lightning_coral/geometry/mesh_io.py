"""Read mesh files."""

import os
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lightning_coral.geometry.input_checks import as_coordinates
from lightning_coral.geometry.mesh_formats.checks import Limits, UnusableFileError, damaged, no_faces
from lightning_coral.geometry.mesh_formats.gltf import read_gltf
from lightning_coral.geometry.mesh_formats.gltf_data import buffer_file, read_tree
from lightning_coral.geometry.mesh_formats.obj import read_obj
from lightning_coral.geometry.mesh_formats.off import read_off
from lightning_coral.geometry.mesh_formats.ply import read_ply
from lightning_coral.geometry.mesh_formats.polygons import Polygons, triangulate
from lightning_coral.geometry.mesh_formats.stl import read_stl

_READERS = {
    ".glb": read_gltf,
    ".gltf": read_gltf,
    ".obj": read_obj,
    ".off": read_off,
    ".ply": read_ply,
    ".stl": read_stl,
}
MESH_SUFFIXES = tuple(_READERS)

# What comes of a value of the wrong type or size, above all in glTF's JSON, which is not checked against its schema.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError, struct.error)


def load_mesh(
    path: str | os.PathLike[str], *, max_faces: int = 10_000_000, max_bytes: int = 1_000_000_000
) -> tuple[Tensor, Tensor]:
    """Read a triangle mesh from an OBJ, PLY, STL, OFF, GLB or glTF file.

    Polygons, concave ones too, are cut into triangles that cover them exactly. The parts of a scene are posed, put in
    place and joined. Nothing is merged, repaired or rescaled.

    Args:
        path: The file to read. Its suffix, in upper or lower case, must be one of `MESH_SUFFIXES`.
        max_faces: The largest number of triangles to accept.
        max_bytes: The largest file size to accept, which is checked before the file is read. The buffers that a glTF
            file refers to count towards it.

    Returns:
        The float64 vertices, of shape `[V, 3]`, and the int64 faces that index them, of shape `[F, 3]`.

    Raises:
        OSError: If the file cannot be opened.
        ValueError: If it is not a whole mesh, uses a feature that cannot be read, or is over a limit. The message gives
            its name and the cause.
    """
    path = Path(path)
    limits = Limits(max_faces, max_bytes)
    try:
        with np.errstate(all="ignore"):  # what is not finite is refused by name
            polygons = _read_polygons(path, limits)
            _check_polygons(polygons, limits)
            faces = triangulate(*polygons)
    except UnusableFileError as error:
        raise ValueError(f"{path} {error}") from None
    except _MALFORMED as error:
        raise ValueError(f"{path} {damaged(f'{type(error).__name__}: {error}')}") from error
    return torch.from_numpy(polygons.vertices), torch.from_numpy(faces)


def mesh_files(path: str | os.PathLike[str]) -> list[Path]:
    """List the files that hold a mesh's geometry, to copy or to hash them.

    Args:
        path: A mesh file.

    Returns:
        `path`, followed by the buffers that it refers to if it is a glTF or GLB file. Textures and materials are not
        listed. Nor is what `load_mesh` would refuse: a URL, a missing file, or one outside the folder of `path`.

    Raises:
        OSError: If a glTF or GLB file cannot be opened.
    """
    files = [path := Path(path)]
    if _READERS.get(path.suffix.lower()) is read_gltf:
        with suppress(*_MALFORMED):  # `load_mesh` reports it
            uris = [buffer["uri"] for buffer in read_tree(path)[0].get("buffers", ()) if "uri" in buffer]
            files += [file for uri in uris if (file := buffer_file(path, uri)) and file.is_file()]
    return list(dict.fromkeys(files))


def _read_polygons(path: Path, limits: Limits) -> Polygons:
    size = path.stat().st_size
    suffix = path.suffix.lower()
    if path.is_dir():
        raise UnusableFileError("is a folder. Pass one mesh file.")
    if suffix not in _READERS:
        raise UnusableFileError(
            f"lacks the suffix of a mesh format ({', '.join(_READERS)}). Convert it; a point cloud needs meshing first."
        )
    if not size:
        raise UnusableFileError("is empty. Copy or export it again.")
    limits.check_bytes(size)
    return _READERS[suffix](path, limits)


def _check_polygons(polygons: Polygons, limits: Limits) -> None:
    vertices, corners, sizes = polygons
    if not len(vertices) and not len(corners):
        raise UnusableFileError("is empty of geometry, or is in another format. Export it again.")
    if not (count := int(np.maximum(sizes - 2, 0).sum())):
        raise no_faces()
    limits.check_faces(count)
    if not 0 <= corners.min() <= corners.max() < len(vertices):
        raise damaged(
            f"a face index is out of range. They span {corners.min()} to {corners.max()}, "
            f"and its {len(vertices):,} vertices are numbered from 0"
        )
    try:
        as_coordinates(vertices, "vertices")
    except ValueError as error:
        raise UnusableFileError(f"is damaged: {error}") from None
