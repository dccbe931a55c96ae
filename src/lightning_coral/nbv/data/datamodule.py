"""The view scorer's datamodule."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_coral.files import StrPath
from lightning_coral.nbv.data.label_cache import LabelCache, Scene
from lightning_coral.nbv.data.loaders import stage_states, state_loader
from lightning_coral.nbv.data.provenance import Provenance
from lightning_coral.nbv.data.splits import split_scenes
from lightning_coral.nbv.data.states import States, StateTargets
from lightning_coral.nbv.scenes.duplicates import SignatureSet, drop_duplicates
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.sources import Source, generated_sources, mesh_sources

_MINIMUMS = {"generated": 2, "split": 0, "seed": 0, "train_candidates": 2, "candidates": 2}
_MINIMUMS |= dict.fromkeys(["train_states", "val_states", "test_states", "batch_size"], 1)


class SceneData(LightningDataModule):
    """The datamodule of `ViewScorer`: it labels scenes, splits them, and serves their states.

    A state is a few captured views of a scene with C candidates for the next view. A batch of B states is a dict with
    the scorer's `features`, the true `rri` and the mask `valid` (both `[B, C]`), the accuracy and completeness
    `before` and `after` each candidate (`[B, C, 2]`), and each state's `scene` and `phase` (its number of views).

    Args:
        meshes: A folder of meshes, searched at any depth. Without it, scenes are generated.
        test_meshes: A folder or a file to test on. Without it, a sixth of the scenes is held out for the test.
        generated: How many scenes to generate if there are no `meshes`.
        split: Which sixth is tested. Splits 0 to 4 test different scenes and validate on the same ones.
        rig: The simulated robot's `layout`, `up`, `views`, `width`, `height`, `fov`, `noise` and `seed`.
            `conf/data/scenes.yaml` explains them. The labels depend on these and on the mesh alone.
        weighting: Whether completeness counts each "face" once, or by its "area".
        train_states: How many training states to draw from each scene. By default that is 48 for generated scenes,
            and 9,600 over all meshes (16 to 400 each).
        val_states: How many states to draw from each validation scene.
        test_states: How many states to draw from each test scene.
        train_candidates: The number of candidates in a training state.
        candidates: The number of candidates in a validation or test state.
        seed: The seed from which the states are drawn.
        cache_dir: The folder that keeps the labels between runs.
        batch_size: The number of states in a batch.
        num_workers: The number of loader processes. With 0, the features are computed in threads.
        memory_gb: How many gigabytes of features to keep between epochs. The rest is computed again.
    """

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
        meshes, test_meshes, cache_dir, rig = *map(_absolute, (meshes, test_meshes, cache_dir)), dict(rig or {})
        self.save_hyperparameters(logger=False)
        self.settings: Any = self.hparams
        for name, least in _MINIMUMS.items():
            value = self.settings[name]
            if not ((isinstance(value, int) and value >= least) or (name, value) == ("train_states", None)):
                raise ValueError(f"`{name}` must be an integer of at least {least}, got {value!r}.")
        if weighting not in ("face", "area"):
            raise ValueError(f"`weighting` must be 'face' or 'area', got {weighting!r}.")
        self.cache = LabelCache(cache_dir, Rig(**rig))
        self._is_labelled = False
        self._provenance = Provenance()

    @cached_property
    def pool(self) -> list[Source]:
        """What is split into training, validation and, without `test_meshes`, test scenes."""
        meshes = self.settings.meshes
        return generated_sources(self.settings.generated, self.cache.rig) if meshes is None else mesh_sources(meshes)

    @cached_property
    def test_sources(self) -> list[Source]:
        """The files of `test_meshes`."""
        return [] if self.settings.test_meshes is None else mesh_sources(self.settings.test_meshes)

    def prepare_data(self) -> None:
        if not self._is_labelled:
            only_testing = self.test_sources and self.trainer is not None and self.trainer.testing
            self.cache.fill(self.test_sources if only_testing else self.pool + self.test_sources)
            self._is_labelled = not only_testing

    @cached_property
    def scenes(self) -> dict[str, list[Scene]]:
        """The "train", "val" and "test" scenes. No mesh is in two of them."""
        tested = SignatureSet(scene.signature for scene in self._given_test_scenes)
        pool = [scene for scene in drop_duplicates(self.cache.scenes(self.pool)) if scene.signature not in tested]
        train, val, test = split_scenes(pool, self.settings.split, with_test=not self._given_test_scenes)
        return {"train": train, "val": val, "test": test or self._given_test_scenes}

    @property
    def unseen_scenes(self) -> list[Scene]:
        """The test scenes, less any that a loaded checkpoint was trained or validated on."""
        return self._provenance.drop_seen(
            self._given_test_scenes
            or self._provenance.find_held_out(chain(*self.scenes.values()), self.settings.split)
            or self.scenes["test"]
        )

    def train_targets(self) -> Iterator[Tensor]:
        """The RRIs of each training state's valid candidates, which spares `BinnerWarmup` the cost of the features."""
        return StateTargets(self._training_states)

    def train_dataloader(self) -> DataLoader:
        return state_loader(self._training_states, self.settings, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return state_loader(stage_states("val", self.scenes["val"], self.settings), self.settings)

    def test_dataloader(self) -> DataLoader:
        return state_loader(stage_states("test", self.unseen_scenes, self.settings), self.settings)

    def state_dict(self) -> dict[str, Any]:
        train, val, test = ([scene.signature for scene in scenes] for scenes in self.scenes.values())
        return Provenance(sorted({*self._provenance.seen, *train, *val}), test, self.settings.split)._asdict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._provenance = Provenance(*(state_dict[name] for name in Provenance._fields))

    @cached_property
    def _given_test_scenes(self) -> list[Scene]:
        scenes = drop_duplicates(self.cache.scenes(self.test_sources))
        if self.test_sources and not scenes:
            raise ValueError(f"No mesh in test_meshes={self.settings.test_meshes} is usable; the reasons are above.")
        return scenes

    @cached_property
    def _training_states(self) -> States:
        return stage_states("train", self.scenes["train"], self.settings)


def _absolute(path: object) -> Any:
    """A path as text, which Hydra does not always make of it: the folder `2026` arrives as a number."""
    return None if path is None else str(Path(str(path)).expanduser().absolute())
