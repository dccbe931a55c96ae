"""Where scenes come from, and which of them train, validate and test."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lightning_coral.geometry.files import MESH_SUFFIXES, load_mesh
from lightning_coral.nbv.rig import Rig
from lightning_coral.nbv.shapes import Mesh, generate_object, generate_room

T = TypeVar("T")
_FOLDS = 6


@dataclass(frozen=True)
class Source:
    """A scene that has not been read yet. `digest` stands for its content, whatever its name or place."""

    name: str
    digest: Callable[[], str]
    load: Callable[[], Mesh]


def absolute(path: object) -> Any:
    """A path as text, which Hydra does not always make of it: the folder `2026` arrives as a number."""
    return None if path is None else str(Path(str(path)).expanduser().absolute())


def mesh_sources(root: str | Path) -> list[Source]:
    """The mesh file `root`, or all that lie below the folder `root`. Hidden files and folders are left out."""
    root = Path(root)
    if root.is_file():
        return [Source(root.name, partial(_file_digest, root), partial(_read, root))]
    if not root.is_dir():
        parent = next(folder for folder in root.resolve().parents if folder.is_dir())
        found = sorted(path.name for path in parent.iterdir() if not path.name.startswith("."))
        raise FileNotFoundError(f"There is no mesh or folder at {root}. {parent} holds {found[:20]}.")
    files = sorted(path.relative_to(root) for path in _files_below(root, visited=set()))
    if not (meshes := [path for path in files if path.suffix.lower() in MESH_SUFFIXES]):
        found = sorted({path.suffix or path.name for path in files})
        raise FileNotFoundError(f"{root} holds no {', '.join(MESH_SUFFIXES)} file, only {found[:20]}.")
    return [Source(path.as_posix(), partial(_file_digest, root / path), partial(_read, root / path)) for path in meshes]


def generated_sources(count: int, rig: Rig) -> list[Source]:
    """The first `count` generated scenes of the rig's layout. A name is a digest: other shapes need other names."""
    names = [f"generated-{rig.layout}-{index:03d}" for index in range(count)]
    return [Source(name, partial(str, name), partial(_generate, index, rig)) for index, name in enumerate(names)]


def split_scenes(scenes: list[T], split: int, *, with_test: bool) -> tuple[list[T], list[T], list[T]]:
    """Training, validation and test scenes, the last two a sixth each. Splits 0 to 4 validate on the same sixth."""
    if len(scenes) < 2 + with_test:
        raise ValueError(
            f"Splitting needs at least {2 + with_test} usable scenes with different content, and there are "
            f"{len(scenes)}. Add some or, to test on all of them, give them as `test_meshes`."
        )
    order = np.random.default_rng(split // (_FOLDS - 1)).permutation(len(scenes))
    folds = [[scenes[i] for i in fold] for fold in np.array_split(order, min(_FOLDS, len(scenes)))]
    validation = folds.pop()
    test = folds.pop(split % len(folds)) if with_test else []
    return [scene for fold in folds for scene in fold], validation, test


def _files_below(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Unlike `rglob`, it follows links to folders, each once."""
    visited.add(folder.resolve())
    for path in sorted(folder.glob("[!.]*")):
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited:
            yield from _files_below(path, visited)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read(path: Path) -> Mesh:
    vertices, faces = load_mesh(path)
    return vertices.double().numpy(), faces.numpy()


def _generate(index: int, rig: Rig) -> Mesh:
    vertices, faces = (generate_room if rig.layout == "room" else generate_object)(np.random.default_rng(index))
    return vertices @ rig.upright.T, faces
