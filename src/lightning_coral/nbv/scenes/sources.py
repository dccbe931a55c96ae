"""Where scenes come from: mesh files and the generator. A source's `digest` stands for its content."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lightning_coral.files import nearest_folder
from lightning_coral.geometry import MESH_SUFFIXES, load_mesh
from lightning_coral.nbv.scenes.generated import Mesh, generate_object, generate_room
from lightning_coral.nbv.scenes.rig import Rig


@dataclass
class MeshFile:
    """A mesh on disk that has not been read yet."""

    name: str
    path: Path

    @cached_property
    def digest(self) -> str:
        """The file's SHA-256, which survives renaming and moving."""
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def load(self) -> Mesh:
        """The vertices and the faces."""
        vertices, faces = load_mesh(self.path)
        return vertices.numpy(), faces.numpy()


class GeneratedScene:
    """Scene number `index` of the rig's layout. Its name is its digest, so a changed generator needs other names."""

    def __init__(self, index: int, rig: Rig) -> None:
        self.index, self.rig = index, rig
        self.name = self.digest = f"generated-{rig.layout}-{index:03d}"

    def load(self) -> Mesh:
        """The vertices and the faces, turned to the rig's up axis."""
        generate = generate_room if self.rig.layout == "room" else generate_object
        vertices, faces = generate(np.random.default_rng(self.index))
        return vertices @ self.rig.upright.T, faces


Source = MeshFile | GeneratedScene


def mesh_sources(root: str | Path) -> list[Source]:
    """The mesh file `root`, or all that lie below the folder `root`. Hidden files and folders are left out."""
    root = Path(root)
    if root.is_file():
        return [MeshFile(root.name, root)]
    if not root.is_dir():
        parent = nearest_folder(root)
        found = sorted(path.name for path in parent.iterdir() if not path.name.startswith("."))
        raise FileNotFoundError(f"There is no mesh or folder at {root}. {parent} holds {found[:20]}.")
    files = sorted(path.relative_to(root) for path in _files_below(root, visited=set()))
    if not (meshes := [path for path in files if path.suffix.lower() in MESH_SUFFIXES]):
        found = sorted({path.suffix or path.name for path in files})
        raise FileNotFoundError(f"{root} holds no {', '.join(MESH_SUFFIXES)} file, only {found[:20]}.")
    return [MeshFile(path.as_posix(), root / path) for path in meshes]


def generated_sources(count: int, rig: Rig) -> list[Source]:
    """The first `count` generated scenes of the rig's layout."""
    return [GeneratedScene(index, rig) for index in range(count)]


def _files_below(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Unlike `rglob`, it follows links to folders, each once."""
    visited.add(folder.resolve())
    for path in sorted(folder.glob("[!.]*")):
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited:
            yield from _files_below(path, visited)
