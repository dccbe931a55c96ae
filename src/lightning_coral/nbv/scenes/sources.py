"""Where scenes come from: mesh files, recordings and the generators. A source's `digest` stands for its content."""

import os
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from lightning_coral.files import nearest_folder
from lightning_coral.geometry import MESH_SUFFIXES
from lightning_coral.nbv.scenes.generators.interiors import generate_interior
from lightning_coral.nbv.scenes.generators.simple_scenes import Mesh, generate_object, generate_room
from lightning_coral.nbv.scenes.mesh_files import MeshFile
from lightning_coral.nbv.scenes.poses import given_poses
from lightning_coral.nbv.scenes.recordings.layouts import find_reader
from lightning_coral.nbv.scenes.recordings.other_layouts import refuse_depth_frames
from lightning_coral.nbv.scenes.recordings.recording import Recording
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.scans import Scan, simulate
from lightning_coral.nbv.scenes.varied import varied_scan

MAX_GENERATED = 100_000
_UNREAD_FORMATS = ".3ds .3mf .abc .blend .dae .fbx .iges .igs .step .stp .usd .usda .usdc .usdz .vtk .wrl .x3d"
_UNPACK = " To use a recording's own views, unpack its zip files, or export its frames as docs/recordings.md shows."


class GeneratedScene:
    """Scene number `index` of the rig's layout. A `varied` room is furnished, and a varied scene has its own robot."""

    def __init__(self, index: int, rig: Rig, varied: bool = False) -> None:
        self.index = index
        self.rig = rig
        self.varied = varied
        self.name = self.digest = f"{'varied' if varied else 'generated'}-{rig.layout}-{index:03d}"

    def load(self) -> Mesh:
        """The vertices and the faces, turned to the rig's up axis."""
        if self.rig.layout == "room":
            generate = generate_interior if self.varied else generate_room
            seed = self.index
        else:  # the pretrained planner has seen the varied objects, so they must not be the plain ones
            generate = generate_object
            seed = self.index + MAX_GENERATED * self.varied
        vertices, faces = generate(np.random.default_rng(seed))
        return vertices @ self.rig.upright.T, faces

    def scan(self, mesh: Mesh, rig: Rig, rng: np.random.Generator) -> Scan:
        """The views of the mesh. The user's own poses come with the user's own sensor."""
        poses = given_poses(rig, self.name)
        return varied_scan(mesh, rig, rng) if self.varied and poses is None else simulate(mesh, rig, rng, poses)


Source = MeshFile | Recording | GeneratedScene


def generated_sources(count: int, rig: Rig, varied: bool = False) -> list[Source]:
    """The first `count` generated scenes of the rig's layout."""
    return [GeneratedScene(index, rig, varied) for index in range(count)]


def mesh_sources(root: str | Path) -> list[Source]:
    """The mesh file `root`, or all meshes and recordings in and below the folder `root` that are not hidden."""
    root = Path(root)
    if root.is_file():
        return [MeshFile(root.name, root)]
    if not root.is_dir():
        parent = nearest_folder(root)
        found = sorted(path.name for path in parent.iterdir() if not path.name.startswith("."))
        raise FileNotFoundError(f"There is no mesh or folder at {root}. {parent} holds {found[:20]}.")
    files, recordings, unreadable = _walk(root)
    meshes = [path for path in files if path.suffix.lower() in MESH_SUFFIXES]
    if not meshes and not recordings:
        found = sorted({path.suffix or path.name for path in files} | {*unreadable})
        lack = f"{root} holds no recording and no {', '.join(MESH_SUFFIXES)} file, only {found[:20]}."
        raise FileNotFoundError(lack + _UNPACK * any(map(_is_packed_recording, files)))
    _warn_of_the_rest(root, files, unreadable)
    return [
        (Recording if path in recordings else MeshFile)(path.relative_to(root).as_posix().strip(".") or root.name, path)
        for path in sorted(meshes + recordings)
    ]


def _walk(root: Path) -> tuple[list[Path], list[Path], list[str]]:
    """The files, the recordings, and the folders that cannot be read. Links to folders are followed, each once."""
    files = []
    recordings = []
    visited = set()
    errors: list[OSError] = []
    for name, subfolders, names in os.walk(root, onerror=errors.append, followlinks=True):
        folder = Path(name)
        names = [name for name in names if not name.startswith(".")]
        is_new = folder.resolve() not in visited
        visited.add(folder.resolve())
        is_recording = find_reader(folder, [*names, *subfolders]) is not None
        subfolders[:] = sorted(name for name in subfolders if is_new and not is_recording and not name.startswith("."))
        if is_new and is_recording:
            recordings.append(folder)
        elif is_new:
            refuse_depth_frames(folder, names)
            files += [folder / name for name in names]
    return files, recordings, [error.filename for error in errors]


def _warn_of_the_rest(root: Path, files: list[Path], unreadable: list[str]) -> None:
    """Count, in one message, what may hold scenes and is not used."""
    counts = Counter(suffix for file in files if (suffix := file.suffix.lower()) in _UNREAD_FORMATS.split())
    parts = [f"{count} {suffix} file{'s' * (count > 1)}" for suffix, count in sorted(counts.items())]
    remedy = f" Convert the files to one of {', '.join(MESH_SUFFIXES)}." if parts else ""
    if packed := [file.name for file in files if _is_packed_recording(file)]:
        parts.append(f"the packed frames in {packed[:5]}")
        remedy += _UNPACK
    if unreadable:
        parts.append(f"{len(unreadable)} unreadable folder{'s' * (len(unreadable) > 1)} {unreadable[:5]}")
        remedy += " Check the folders' permissions."
    if parts:
        warnings.warn(f"Left out of {root}: {', '.join(parts)}.{remedy}", stacklevel=1)


def _is_packed_recording(file: Path) -> bool:
    """As 7-Scenes and ScanNet are downloaded, and as ROS records."""
    return file.match("seq-*.zip") or file.suffix in (".sens", ".bag")
