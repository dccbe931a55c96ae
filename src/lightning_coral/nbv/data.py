"""The view scorer's datamodule."""

import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_coral.files import StrPath
from lightning_coral.nbv.cache import LabelCache, Scene
from lightning_coral.nbv.rig import Rig
from lightning_coral.nbv.sources import Source, absolute, generated_sources, mesh_sources, split_scenes
from lightning_coral.nbv.states import States
from lightning_coral.nbv.twins import Shapes

_LEAST = {"generated": 2, "split": 0, "seed": 0, "train_candidates": 2, "candidates": 2}
_LEAST |= dict.fromkeys(["train_states", "val_states", "test_states", "batch_size"], 1)


class SceneData(LightningDataModule):
    """Labels scenes, splits them, and serves their states. `conf/data/scenes.yaml` explains the arguments."""

    def __init__(
        self,
        meshes: StrPath | None = None,
        test_meshes: StrPath | None = None,
        *,
        generated: int = 60,
        split: int = 0,
        rig: Mapping[str, Any] | None = None,
        weighting: str = "face",
        train_states: int | None = None,
        val_states: int = 8,
        test_states: int = 32,
        train_candidates: int = 24,
        candidates: int = 64,
        seed: int = 0,
        cache_dir: StrPath = ".label-cache",
        batch_size: int = 8,
        num_workers: int = 0,
        memory_gb: float = 2.0,
    ) -> None:
        super().__init__()
        # Saved with checkpoints, so only plain values, and paths that hold from any working directory.
        meshes, test_meshes, cache_dir, rig = *map(absolute, (meshes, test_meshes, cache_dir)), dict(rig or {})
        self.save_hyperparameters(logger=False)
        self.settings: Any = self.hparams
        for name, least in _LEAST.items():
            value = self.settings[name]
            if not ((isinstance(value, int) and value >= least) or (name, value) == ("train_states", None)):
                raise ValueError(f"`{name}` must be an integer of at least {least}, got {value!r}.")
        if weighting not in ("face", "area"):
            raise ValueError(f"`weighting` must be 'face' or 'area', got {weighting!r}.")
        self.cache = LabelCache(cache_dir, Rig(**rig))
        self._is_labelled = False
        self._trained: dict[str, Any] = {"seen": [], "held_out": [], "split": None}  # from a checkpoint

    @cached_property
    def pool(self) -> list[Source]:
        """What is split into training, validation and, without `test_meshes`, test scenes."""
        meshes = self.settings.meshes
        return generated_sources(self.settings.generated, self.cache.rig) if meshes is None else mesh_sources(meshes)

    @cached_property
    def test_sources(self) -> list[Source]:
        return [] if self.settings.test_meshes is None else mesh_sources(self.settings.test_meshes)

    def prepare_data(self) -> None:
        if not self._is_labelled:
            only_testing = self.test_sources and self.trainer is not None and self.trainer.testing
            self.cache.fill(self.test_sources if only_testing else self.pool + self.test_sources)
            self._is_labelled = not only_testing

    @cached_property
    def scenes(self) -> dict[str, list[Scene]]:
        """The "train", "val" and "test" scenes."""
        tested = Shapes(scene.shape for scene in self._given_test_scenes)
        pool = [scene for scene in self.cache.scenes(self.pool) if scene.shape not in tested]
        train, val, test = split_scenes(pool, self.settings.split, with_test=not self._given_test_scenes)
        return {"train": train, "val": val, "test": test or self._given_test_scenes}

    @property
    def unseen_scenes(self) -> list[Scene]:
        """The test scenes, less any that a loaded checkpoint was trained or validated on."""
        test, used = self._given_test_scenes or self._held_out_scenes(), Shapes(self._trained["seen"])
        seen = [scene.name for scene in test if scene.shape in used]
        if len(seen) == len(test):
            raise ValueError(
                f"The checkpoint was trained or validated on all the test scenes: {seen}. Use the `split` of its "
                "training, or give other `test_meshes`."
            )
        if seen:
            warnings.warn(f"Left out of the test, as the checkpoint was trained or validated on: {seen}", stacklevel=1)
        return [scene for scene in test if scene.shape not in used]

    def train_targets(self) -> Iterator[Tensor]:
        """For `BinnerWarmup`: the valid training targets alone."""
        return map(self._training_states.targets, range(len(self._training_states)))

    def train_dataloader(self) -> DataLoader:
        return self._loader(self._training_states, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self._loader(self._states(self.scenes["val"], self.settings.val_states, memory_share=0.1))

    def test_dataloader(self) -> DataLoader:
        return self._loader(self._states(self.unseen_scenes, self.settings.test_states, memory_share=0))

    def state_dict(self) -> dict[str, Any]:
        train, val, test = ([scene.shape for scene in scenes] for scenes in self.scenes.values())
        return {"seen": sorted({*self._trained["seen"], *train, *val}), "held_out": test, "split": self.settings.split}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._trained = state_dict

    def _held_out_scenes(self) -> list[Scene]:
        """Those of the checkpoint's own test if they are here, because renaming or adding a file changes the split."""
        held_out = Shapes(self._trained["held_out"] if self._trained["split"] == self.settings.split else ())
        found = [scene for scenes in self.scenes.values() for scene in scenes if scene.shape in held_out]
        return found or self.scenes["test"]

    @cached_property
    def _given_test_scenes(self) -> list[Scene]:
        scenes = self.cache.scenes(self.test_sources)
        if self.test_sources and not scenes:
            raise ValueError(f"No mesh in test_meshes={self.settings.test_meshes} is usable; the reasons are above.")
        return scenes

    @cached_property
    def _training_states(self) -> States:
        scenes = self.scenes["train"]
        default = 48 if self.settings.meshes is None else min(max(9600 // len(scenes), 16), 400)
        return self._states(scenes, self.settings.train_states or default, memory_share=0.9, training=True)

    def _states(self, scenes: list[Scene], count: int, memory_share: float, training: bool = False) -> States:
        settings = self.settings
        return States(
            scenes,
            count,
            candidates=settings.train_candidates if training else settings.candidates,
            training=training,
            weighting=settings.weighting,
            seed=settings.seed,
            memory=memory_share * settings.memory_gb * 1e9 / max(settings.num_workers, 1),
        )

    def _loader(self, states: States, shuffle: bool = False) -> DataLoader:
        size, workers = self.settings.batch_size, self.settings.num_workers
        return DataLoader(states, size, shuffle=shuffle, num_workers=workers, persistent_workers=workers > 0)
