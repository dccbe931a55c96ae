"""A mesh file as a scene, whose views are simulated."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lightning_coral.geometry import load_mesh, mesh_files
from lightning_coral.nbv.scenes.generators.simple_scenes import Mesh
from lightning_coral.nbv.scenes.poses import given_poses
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.scans import Scan, simulate


@dataclass
class MeshFile:
    """A mesh on disk that has not been read yet."""

    name: str
    path: Path

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the file and of any glTF buffers beside it, which survives renaming and moving."""
        digest = hashlib.sha256()
        for path in mesh_files(self.path):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def load(self) -> Mesh:
        """The vertices and the faces."""
        vertices, faces = load_mesh(self.path)
        return vertices.numpy(), faces.numpy()

    def scan(self, mesh: Mesh, rig: Rig, rng: np.random.Generator) -> Scan:
        """The rig's views of the mesh."""
        return simulate(mesh, rig, rng, given_poses(rig, self.name))
