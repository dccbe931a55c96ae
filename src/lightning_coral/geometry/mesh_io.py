"""Read mesh files."""

import io
import os
from pathlib import Path

import numpy as np
import torch
import trimesh
from torch import Tensor

from lightning_coral.geometry.input_checks import as_mesh
from lightning_coral.geometry.mesh_formats import PREPARE, UnusableFileError, check_face_count

MESH_SUFFIXES = tuple(PREPARE)


def load_mesh(
    path: str | os.PathLike[str], *, max_faces: int = 10_000_000, max_bytes: int = 1_000_000_000
) -> tuple[Tensor, Tensor]:
    """Read a triangle mesh from an OBJ, PLY, STL, OFF or GLB file.

    The parts of a scene are put in place and joined. Nothing is merged, repaired or rescaled. Polygons are cut into
    fans of triangles, which is wrong for concave ones, so export those as triangles.

    Args:
        path: The file to read. Its suffix, in upper or lower case, must be one of `MESH_SUFFIXES`.
        max_faces: The largest number of triangles to accept.
        max_bytes: The largest file size to accept, which is checked before the file is read.

    Returns:
        The float64 vertices, of shape `[V, 3]`, and the int64 faces that index them, of shape `[F, 3]`.

    Raises:
        OSError: If the file cannot be opened.
        ValueError: If it is not a whole mesh, or is over a limit. The message gives its name and the cause.
    """
    path = Path(path)
    try:
        vertices, faces = _join_meshes(_read_scene(path, max_faces, max_bytes), max_faces)
    except UnusableFileError as error:
        raise ValueError(f"{path} {error}") from None
    except (OSError, MemoryError):
        raise
    except Exception as error:  # trimesh's parsers raise whatever the damage leads to.
        raise ValueError(
            f"{path} is cut off or damaged, or uses a feature that trimesh cannot read "
            f"({type(error).__name__}: {error}). Copy it again, or export it again with triangles only."
        ) from error
    return torch.from_numpy(vertices), torch.from_numpy(faces)


def _read_scene(path: Path, max_faces: int, max_bytes: int) -> trimesh.Scene:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if path.is_dir():
        raise UnusableFileError("is a folder. Pass one mesh file.")
    if suffix not in PREPARE:
        raise UnusableFileError(
            f"lacks the suffix of a mesh format ({', '.join(PREPARE)}). Convert it; a point cloud needs meshing first."
        )
    if not size:
        raise UnusableFileError("is empty. Copy or export it again.")
    if size > max_bytes:
        raise UnusableFileError(
            f"has {size:,} bytes, over the limit of {max_bytes:,}. Simplify the mesh, or raise `max_bytes`."
        )
    data = PREPARE[suffix](path.read_bytes(), max_faces)
    return trimesh.load_scene(io.BytesIO(data), suffix[1:], process=False, skip_materials=True, fix_texture=False)


def _join_meshes(scene: trimesh.Scene, max_faces: int) -> tuple[np.ndarray, np.ndarray]:
    """Join the scene's meshes. `Scene.to_mesh` would copy them all, textures too, before they could be counted."""
    placed = [(scene.geometry[name], matrix) for matrix, name in map(scene.graph.get, scene.graph.nodes_geometry)]
    meshes = [(part, matrix) for part, matrix in placed if isinstance(part, trimesh.Trimesh) and len(part.faces)]
    if not meshes and any(len(part.vertices) for part, _ in placed):
        raise UnusableFileError(
            "has points but no faces: it is a point cloud, or is cut off before its faces. Distances need a surface, "
            "so mesh a point cloud first."
        )
    if not meshes:
        raise UnusableFileError("is empty of geometry, or is text in UTF-16. Export it again.")
    check_face_count(sum(len(mesh.faces) for mesh, _ in meshes), max_faces)
    vertices = [mesh.vertices @ matrix[:3, :3].T + matrix[:3, 3] for mesh, matrix in meshes]
    try:
        return as_mesh(*trimesh.util.append_faces(vertices, [mesh.faces for mesh, _ in meshes]))
    except ValueError as error:
        raise UnusableFileError(f"is damaged: {error}") from None
