"""The label cache: one file a scene, named by its content and the rig's settings."""

import hashlib
import json
import pickle
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from lightning_coral.files import StrPath, atomic_write
from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.scenes.duplicates import Signature, signature
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.sources import Source

FORMAT_VERSION = 1


class Scene(NamedTuple):
    """A labelled scene."""

    name: str
    digest: str
    path: Path
    signature: Signature

    def labels(self) -> SceneLabels:
        """Map the file into memory. Only the rows that are used get read."""
        return SceneLabels.from_tensors(_read(self.path))

    def rng(self, *keys: int) -> np.random.Generator:
        """Random numbers that depend on the scene's content and on `keys` alone."""
        return np.random.default_rng([int(_hash(self.digest), 16), *keys])


class LabelCache:
    """The labels of any number of scenes and rigs, in one folder that processes may share."""

    def __init__(self, folder: StrPath, rig: Rig) -> None:
        self.folder, self.rig = Path(folder).resolve(), rig

    def fill(self, sources: list[Source], *, progress: bool = True) -> dict[str, str]:
        """Label the sources that are not cached yet. Returns why each bad one was skipped, by name."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OSError(f"The label cache cannot be made: {error}. Give another `cache_dir`.") from None
        skipped = {}
        for source in tqdm(sources, desc="Labelling", unit="scene", disable=not progress):
            try:
                digest = source.digest
                if _is_readable(self._path(digest)):
                    continue
                mesh = source.load()
                labels = SceneLabels.measure(*mesh, self.rig, seed=int(_hash([digest, self.rig.seed]), 16))
                header = {"digest": digest, "shape": signature(*mesh), "rig": asdict(self.rig)}
            except (ValueError, OSError, MemoryError) as error:
                skipped[source.name] = str(error)
                tqdm.write(f"Skipped {source.name}: {error}", file=sys.stderr)
                continue
            with atomic_write(self._path(digest)) as file:
                torch.save({"format_version": FORMAT_VERSION} | header | labels.to_tensors(), file)
        return skipped

    def scenes(self, sources: list[Source]) -> list[Scene]:
        """The sources that have labels."""
        scenes = []
        for source in sources:
            with suppress(OSError):  # `fill` has reported it
                path = self._path(source.digest)
                scenes.append(Scene(source.name, source.digest, path, _read(path)["shape"]))
        return scenes

    def _path(self, digest: str) -> Path:
        return self.folder / f"{_hash([digest, asdict(self.rig)])}.pt"


def _read(path: Path) -> dict[str, Any]:
    stored = torch.load(path, mmap=True, weights_only=True)
    if stored["format_version"] != FORMAT_VERSION:
        raise ValueError(f"{path} has format {stored['format_version']}. Upgrade lightning-coral to read it.")
    return stored


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _is_readable(path: Path) -> bool:
    """Our writes are atomic, but a copy of the cache may have been cut short."""
    try:
        torch.load(path, mmap=True, weights_only=True)
    except (OSError, RuntimeError, ValueError, pickle.UnpicklingError):
        return False
    return True
