"""The label cache: one file a scene, named by its content and the rig's settings."""

import hashlib
import json
import pickle
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from lightning_coral.archives import check_archive
from lightning_coral.files import StrPath, atomic_write
from lightning_coral.geometry.surface import Surface
from lightning_coral.migrations.label_cache import upgrade_entry
from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.data.scanned import scanned
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.duplicates import Signature, signature
from lightning_coral.nbv.scenes.generators.simple_scenes import Mesh
from lightning_coral.nbv.scenes.indoors import is_room
from lightning_coral.nbv.scenes.mesh_files import MeshFile
from lightning_coral.nbv.scenes.poses import given_poses
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.scans import Scan
from lightning_coral.nbv.scenes.sources import GeneratedScene, Recording, Source

FORMAT_VERSION = 1  # raise it when the same mesh and rig get other labels


@dataclass(frozen=True)
class Scene:
    """A labelled scene."""

    name: str
    digest: str
    path: Path
    signature: Signature
    views: int
    source: Source = field(compare=False, repr=False)

    def labels(self) -> SceneLabels:
        """Map the file into memory. Only the rows that are used get read."""
        return SceneLabels.from_tensors(_read(self.path, self.source))

    def mesh(self, labels: SceneLabels) -> tuple[np.ndarray, np.ndarray]:
        """Load the vertices, in the coordinates of the scene's labels, and the faces."""
        vertices, faces = self.source.load()
        return (vertices - labels.origin) / labels.scale, faces

    def rng(self, *keys: int) -> np.random.Generator:
        """Random numbers that depend on the scene's content and on `keys` alone."""
        return np.random.default_rng([int(_hash(self.digest), 16), *keys])


class NewerFormatError(ValueError):
    """A later release wrote this entry, so it can be neither read nor replaced."""


class LabelCache:
    """The labels of any number of scenes and rigs, in one folder that processes may share."""

    def __init__(self, folder: StrPath, rig: Rig, surface_samples: int | None = None) -> None:
        self.folder = Path(folder).resolve()
        self.rig = rig
        self.surface_samples = surface_samples

    def fill(self, sources: list[Source], *, progress: bool = True) -> dict[str, str]:
        """Label the sources whose entry is missing, damaged or stale. Returns why each bad one was skipped, by name."""
        skipped = {}
        for source in tqdm(sources, desc="Labelling", unit="scene", disable=not progress):
            try:
                if _is_current(self._path(source), source):
                    continue
                entry = self._label(source)
            except NewerFormatError:
                raise
            except (ValueError, OSError, MemoryError) as error:
                skipped[source.name] = str(error)
                tqdm.write(f"Skipped {source.name}: {error}", file=sys.stderr)
                self._set_aside(source)
            else:
                self._store(entry, self._path(source))
        self._warn_of_rooms([source for source in sources if source.name not in skipped])
        return skipped

    def scenes(self, sources: list[Source]) -> list[Scene]:
        """The sources that have labels."""
        scenes = []
        for source in sources:
            with suppress(OSError, ValueError):  # `fill` has reported it
                stored = _read(path := self._path(source), source)
                scenes.append(Scene(source.name, source.digest, path, stored["shape"], len(stored["poses"]), source))
        return scenes

    def _label(self, source: Source) -> dict[str, Any]:
        mesh = source.load()
        rng = np.random.default_rng(int(_hash([source.digest, self.rig.seed]), 16))
        labels = SceneLabels.measure(scan := self._scan(source, mesh, rng), self.surface_samples)
        header: dict[str, Any] = {"digest": source.digest, "shape": signature(*mesh), "bounds": _bounds(*mesh)}
        if self._views_from_outside(source):
            header["is_room"] = is_room(scan.stage)
        origin = {"format_version": FORMAT_VERSION, "code": _code_digest(), "rig": self._settings(source)}
        return origin | header | labels.to_tensors()

    def _scan(self, source: Source, mesh: Mesh, rng: np.random.Generator) -> Scan:
        """Every other varied scene keeps its own kind of scan, or a scorer would forget hand-held recordings."""
        index = source.index if isinstance(source, GeneratedScene) and source.varied else None
        if self.rig.clearance is None or isinstance(source, Recording) or (index is not None and index % 2):
            return source.scan(mesh, self.rig, rng)
        return scanned(mesh, self.rig, self.rig.clearance, rng, varied=index is not None)

    def _views_from_outside(self, source: Source) -> bool:
        return isinstance(source, MeshFile) and self.rig.layout == "object" and self.rig.poses is None

    def _warn_of_rooms(self, sources: list[Source]) -> None:
        viewed = filter(self._views_from_outside, sources)
        if rooms := [source.name for source in viewed if _read(self._path(source), source).get("is_room")]:
            advice = "To put the cameras inside, set data.rig.layout=room."
            warnings.warn(f"Scanned from outside, but shaped like rooms: {rooms[:10]}. {advice}", stacklevel=1)

    def _store(self, entry: dict[str, Any], path: Path) -> None:
        try:
            with atomic_write(path) as file:
                torch.save(entry, file)
        except (OSError, RuntimeError) as error:  # torch turns a full disk into the latter
            raise self._unwritable(error) from None

    def _set_aside(self, source: Source) -> None:
        """Rename the entry of a source that can no longer be labelled, lest `scenes` serve it."""
        try:
            path = self._path(source)
        except (ValueError, OSError):  # then `scenes` cannot find it either
            return
        try:
            if path.exists():
                path.replace(path.with_suffix(".stale"))
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: Exception) -> OSError:
        return OSError(
            f"The label cache {self.folder} cannot be written: {error.__context__ or error}. Make room there, or give "
            "another data.cache_dir."
        )

    def _settings(self, source: Source) -> dict[str, Any]:
        settings = (source.complete(self.rig) if isinstance(source, Recording) else self.rig).key
        if not isinstance(source, Recording) and (poses := given_poses(self.rig, source.name)) is not None:
            settings["poses"] = _hash(poses.tolist())
        return settings | ({} if self.surface_samples is None else {"surface_samples": self.surface_samples})

    def _path(self, source: Source) -> Path:
        return self.folder / f"{_hash([source.digest, self._settings(source)])}.pt"


def _is_current(path: Path, source: Source) -> bool:
    """Whether an entry is whole, in today's format, and of the mesh that today's code reads or generates."""
    if not path.exists():
        return False
    try:
        check_archive(path)
        version = _load(path).get("format_version", 0)
    except (RuntimeError, ValueError, pickle.UnpicklingError):
        tqdm.write(f"The labels of {source.name} in {path} are damaged, and are made again.", file=sys.stderr)
        return False
    if version > FORMAT_VERSION:
        raise NewerFormatError(f"{path} has format {version}. Upgrade lightning-coral, or give another data.cache_dir.")
    if version != FORMAT_VERSION:
        return False
    stored = _read(path, source)
    return stored["code"] == _code_digest() or _describes(stored, *source.load())


def _describes(stored: dict[str, Any], vertices: np.ndarray, faces: np.ndarray) -> bool:
    """Whether an entry was made from a mesh of this shape, size and place."""
    shape = np.array(signature(vertices, faces))
    has_shape = np.isclose(shape, stored["shape"], rtol=1e-6, atol=1e-9) | np.isinf(stored["shape"])
    has_bounds = np.isclose(_bounds(vertices, faces), stored["bounds"], rtol=0, atol=1e-6 * float(stored["scale"]))
    return bool(shape[0] == stored["shape"][0] and has_shape.all() and has_bounds.all())


def _bounds(vertices: np.ndarray, faces: np.ndarray) -> list[list[float]]:
    corners = vertices[np.unique(faces)]
    return [corners.min(0).tolist(), corners.max(0).tolist()]


@cache
def _code_digest() -> str:
    """Stands for the code that reads and generates meshes. While it stays the same, no mesh needs to be compared."""
    package = Path(__file__).parents[2]
    files = sorted([*package.glob("geometry/**/*.py"), *package.glob("nbv/scenes/**/*.py")])
    return _hash([file.read_text("utf-8") for file in files])


def _read(path: Path, source: Source) -> dict[str, Any]:
    return upgrade_entry(_load(path), source.load, _measure_view)


def _measure_view(mesh: Mesh, entry: dict[str, Any], view: int) -> np.ndarray:
    capture = Capture(entry["depths"][view], entry["intrinsics"], entry["poses"][view])
    return Surface(*mesh).face_distances(capture.points())


def _load(path: Path) -> dict[str, Any]:
    return torch.load(path, mmap=True, weights_only=True)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
