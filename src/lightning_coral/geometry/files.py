"""Read mesh files."""

import os
from pathlib import Path

import numpy as np
import torch
import trimesh
from torch import Tensor

MESH_SUFFIXES = (".glb", ".obj", ".off", ".ply", ".stl")


def load_mesh(path: str | os.PathLike[str]) -> tuple[Tensor, Tensor]:
    """Return a file's float64 vertices `[V, 3]` and int64 faces `[F, 3]`."""
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file.")
    try:
        mesh = trimesh.load_scene(path, process=False, skip_materials=True).to_mesh()
    except Exception as error:
        raise ValueError(f"{path}: cannot be read as a mesh ({error}).") from error
    if not len(mesh.faces):
        raise ValueError(f"{path}: holds no triangles.")
    return torch.tensor(np.asarray(mesh.vertices)), torch.tensor(np.asarray(mesh.faces))
