"""The view scorer's datamodule."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_coral.files import StrPath
from lightning_coral.migrations.view_scorer import upgrade_scene_data
from lightning_coral.nbv.data.label_cache import LabelCache, Scene
from lightning_coral.nbv.data.loaders import stage_states, state_loader
from lightning_coral.nbv.data.provenance import Provenance
from lightning_coral.nbv.data.settings import SURFACE_SAMPLES, absolute, check_settings, plain_rig
from lightning_coral.nbv.data.splits import split_scenes
from lightning_coral.nbv.data.states import States, StateTargets
from lightning_coral.nbv.scenes.duplicates import SignatureSet, drop_duplicates
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.sources import Source, generated_sources, mesh_sources


class SceneData(LightningDataModule):
    """The datamodule of every `ViewNetwork`: it labels scenes, splits them, and serves their states.

    A state is a few captured views of a scene with C candidates for the next view. A batch of B states is a dict with
    the network's `features`, the true `rri` and the mask `valid` (both `[B, C]`), the accuracy and completeness
    `before` and `after` each candidate (`[B, C, 2]`), and each state's `scene` and `phase` (its number of views).
    In validation and test, `baselines` holds the scores `[B, C]` of the untrained planners by name.

    Args:
        meshes: A folder of meshes and recordings, searched at any depth. Without it, scenes are generated.
        test_meshes: A folder or a file to test on. Without it, a sixth of the scenes is held out for the test.
        generated: How many scenes to generate if there are no `meshes`.
        split: Which sixth is tested. Splits 0 to 4 test different scenes and validate on the same ones.
        rig: The robot's `layout`, `up`, `views`, `width`, `height`, `fov`, `noise`, `seed`, `intrinsics`, `near`,
            `far`, `max_depth`, `clearance`, `poses`, `depth_scale` and `frame_step`, as in `conf/data/scenes.yaml`.
        weighting: Measure completeness on the triangles, and count each "face" once, as ARIA-NBV does, or by its
            "area". By default it is measured on surface samples, which do not depend on how a mesh is cut.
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
        surface_samples: The number of those samples, by default 10,000. If it is given, `weighting` has no effect.
        varied: Train for any robot. Generated rooms are furnished, generated scenes get sensors of many kinds, and
            some training states get a loose or a guessed volume.
        train_captures: The numbers of captured views from which each training state draws its own. The default is 1
            to 7.
        captures: The numbers of captured views that validation and test states have in turn. The default is 1 to 4.
        inputs: What a batch's `features` are: "raw" for a `RawState`, "features" for `ViewScorer` or "cells" for
            `CellScorer`. The default is the `inputs` of the Trainer's module, or else "features".
        drop_duplicates: Whether meshes that seem to be copies of each other count as one scene. Without it, only
            identical files do.

    Attributes:
        skipped: Why each scene that could not be labelled was left out, by its name.
    """

    def __init__(
        self,
        meshes: StrPath | None = None,
        test_meshes: StrPath | None = None,
        *,
        generated: int = 60,
        split: int = 0,
        rig: Mapping[str, Any] | None = None,
        weighting: str | None = None,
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
        surface_samples: int | None = None,
        varied: bool = False,
        train_captures: Sequence[int] | None = None,
        captures: Sequence[int] | None = None,
        inputs: str | None = None,
        drop_duplicates: bool = True,
    ) -> None:
        super().__init__()
        # Saved with checkpoints, so only plain values, and paths that hold from any working directory.
        meshes, test_meshes, cache_dir, rig = *map(absolute, (meshes, test_meshes, cache_dir)), plain_rig(rig)
        train_captures, captures = (list(x) if isinstance(x, Sequence) else x for x in (train_captures, captures))
        self.save_hyperparameters(logger=False)
        self.settings: Any = self.hparams
        check_settings(self.settings)
        if weighting is None and surface_samples is None:
            surface_samples = SURFACE_SAMPLES
        self.cache = LabelCache(cache_dir, Rig(**rig), surface_samples)
        self.skipped: dict[str, str] = {}
        self._labelled: set[str] = set()
        self._provenance = Provenance()

    @cached_property
    def pool(self) -> list[Source]:
        """What is split into training, validation and, without `test_meshes`, test scenes."""
        if self.settings.meshes is None:
            return generated_sources(self.settings.generated, self.cache.rig, self.settings.varied)
        return mesh_sources(self.settings.meshes)

    @cached_property
    def test_sources(self) -> list[Source]:
        """The files of `test_meshes`."""
        return [] if self.settings.test_meshes is None else mesh_sources(self.settings.test_meshes)

    def prepare_data(self) -> None:
        if self.trainer is not None and self.trainer.testing:
            self.prepare_test_data()
        else:
            self._label("pool", "test_sources")

    def prepare_test_data(self) -> None:
        """Label what `unseen_scenes` needs: the `test_meshes` alone, if there are any."""
        self._label("test_sources" if self.test_sources else "pool")

    @cached_property
    def scenes(self) -> dict[str, list[Scene]]:
        """The "train", "val" and "test" scenes. No mesh is in two of them."""
        if self.trainer is None:  # which would have called it, on one rank only
            self.prepare_data()
        shapes = SignatureSet(scene.signature for scene in self._given_test_scenes if self.settings.drop_duplicates)
        digests = {scene.digest for scene in self._given_test_scenes}
        pool = [x for x in self._distinct_scenes(self.pool) if x.signature not in shapes and x.digest not in digests]
        train, val, test = split_scenes(pool, self.settings.split, with_test=not self._given_test_scenes)
        return {"train": train, "val": val, "test": test or self._given_test_scenes}

    @property
    def unseen_scenes(self) -> list[Scene]:
        """The test scenes, less any that a loaded checkpoint was trained or validated on."""
        return self._provenance.drop_seen(
            self._given_test_scenes
            or self._provenance.find_held_out(chain(*self.scenes.values()), self.settings.split)
            or self.scenes["test"],
            with_copies=self.settings.drop_duplicates,
        )

    def train_targets(self) -> Iterator[Tensor]:
        """The RRIs of each training state's valid candidates, which spares `BinnerWarmup` the cost of the features."""
        return StateTargets(self._training_states)

    def train_dataloader(self) -> DataLoader:
        return self._loader("train", self._training_states)

    def val_dataloader(self) -> DataLoader:
        return self._loader("val", stage_states("val", self.scenes["val"], self.settings))

    def test_dataloader(self) -> DataLoader:
        return self._loader("test", stage_states("test", self.unseen_scenes, self.settings))

    def state_dict(self) -> dict[str, Any]:
        used = self.scenes["train"] + self.scenes["val"]
        return Provenance(
            seen=sorted({*self._provenance.seen, *(scene.signature for scene in used)}),
            held_out=[scene.signature for scene in self.scenes["test"]],
            split=self.settings.split,
            digests=sorted({*self._provenance.digests, *(scene.digest for scene in used)}),
        )._asdict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._provenance = Provenance(**upgrade_scene_data(state_dict))

    @cached_property
    def _given_test_scenes(self) -> list[Scene]:
        scenes = self._distinct_scenes(self.test_sources)
        if self.test_sources and not scenes:
            raise ValueError(f"No mesh in test_meshes={self.settings.test_meshes} is usable; the reasons are above.")
        return scenes

    @cached_property
    def _training_states(self) -> States:
        return stage_states("train", self.scenes["train"], self.settings)

    def _label(self, *groups: str) -> None:
        if sources := [source for group in groups if group not in self._labelled for source in getattr(self, group)]:
            self.skipped |= self.cache.fill(sources)
        self._labelled.update(groups)

    def _distinct_scenes(self, sources: list[Source]) -> list[Scene]:
        return drop_duplicates(self.cache.scenes(sources), identical_only=not self.settings.drop_duplicates)

    def _loader(self, stage: str, states: States) -> DataLoader:
        needed = getattr(self.trainer and self.trainer.lightning_module, "inputs", None)
        needed = needed if isinstance(needed, str) else None
        given = self.settings.inputs
        if needed and given and needed != given:
            raise ValueError(f"The module takes the inputs {needed!r}, not {given!r}. Set data.inputs=null.")
        return state_loader(stage, states, given or needed or "features", self.settings)
