"""The label cache: one file a scene, named by its content and the rig's settings."""

import hashlib
import json
import pickle
import sys
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from lightning_coral.files import StrPath, atomic_write
from lightning_coral.nbv.labels import SceneLabels
from lightning_coral.nbv.rig import Rig
from lightning_coral.nbv.sources import Source

FORMAT_VERSION = 1


class Scene(NamedTuple):
    """A labelled scene."""

    name: str
    digest: str
    path: Path

    def labels(self) -> SceneLabels:
        """Map the file into memory. Only the rows that are used get read."""
        stored = torch.load(self.path, mmap=True, weights_only=True)
        if stored["format_version"] != FORMAT_VERSION:
            raise ValueError(f"{self.path} has format {stored['format_version']}. Upgrade lightning-coral to read it.")
        return SceneLabels.from_tensors(stored)

    def rng(self, *keys: int) -> np.random.Generator:
        """Random numbers that depend on the scene's content and on `keys` alone."""
        return np.random.default_rng([int(_hash(self.digest), 16), *keys])


class LabelCache:
    """The labels of any number of scenes and rigs, in one folder that processes may share."""

    def __init__(self, folder: StrPath, rig: Rig) -> None:
        self.folder, self.rig = Path(folder).expanduser().resolve(), rig

    def fill(self, sources: list[Source], *, progress: bool = True) -> dict[str, str]:
        """Label the sources that are not cached yet. Returns why each bad one was skipped, by name."""
        skipped = {}
        for source in tqdm(sources, desc="Labelling", unit="scene", disable=not progress):
            try:
                scene = self._scene(source)
                if _is_whole(scene.path):
                    continue
                seed = int(_hash([scene.digest, self.rig.seed]), 16)
                labels = SceneLabels.measure(*source.load(), self.rig, seed)
            except (ValueError, OSError, MemoryError) as error:
                skipped[source.name] = str(error)
                tqdm.write(f"Skipped {source.name}: {error}", file=sys.stderr)
                continue
            header = {"format_version": FORMAT_VERSION, "digest": scene.digest, "rig": asdict(self.rig)}
            with atomic_write(scene.path) as file:
                torch.save(header | labels.to_tensors(), file)
        return skipped

    def scenes(self, sources: list[Source]) -> list[Scene]:
        """The sources that have labels. Of equal files only the first counts, lest one leak into the tests."""
        scenes: dict[str, Scene] = {}
        for source in sources:
            try:
                scene = self._scene(source)
            except OSError:  # `fill` has reported it
                continue
            if scene.path.exists():
                scenes.setdefault(scene.digest, scene)
        return list(scenes.values())

    def _scene(self, source: Source) -> Scene:
        digest = source.digest()
        return Scene(source.name, digest, self.folder / f"{_hash([digest, asdict(self.rig)])}.pt")


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _is_whole(path: Path) -> bool:
    """Our writes are atomic, but a copy of the cache may have been cut short."""
    try:
        torch.load(path, mmap=True, weights_only=True)
    except (OSError, RuntimeError, ValueError, pickle.UnpicklingError):
        return False
    return True
