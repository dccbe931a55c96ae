"""Each stage's states and their loader, by `SceneData`'s settings."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import DataLoader

from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.data.samples import Samples, collate
from lightning_coral.nbv.data.scanned import VIEWS_PER_STEP
from lightning_coral.nbv.data.settings import TEST_CAPTURES, TRAINING_CAPTURES
from lightning_coral.nbv.data.states import States
from lightning_coral.nbv.planning.planners import baselines
from lightning_coral.nbv.scenes.rig import Rig

_MEMORY_SHARES = {"train": 0.9, "val": 0.1, "test": 0}


def stage_states(stage: str, scenes: Sequence[Scene], settings: Any) -> States:
    """The states of `scenes` for "train", "val" or "test"."""
    default_count = 48 if settings.meshes is None else min(max(9600 // len(scenes), 16), 400)
    training = stage == "train"
    rig = Rig(**settings.rig)
    return States(
        scenes,
        settings[f"{stage}_states"] or default_count,
        captures=(settings.train_captures or TRAINING_CAPTURES) if training else (settings.captures or TEST_CAPTURES),
        candidates=min(settings.train_candidates if training else settings.candidates, _most_candidates(scenes)),
        training=training,
        weighting=settings.weighting,
        seed=settings.seed,
        vary_volume=rig.layout if training and settings.varied else None,
        scan_length=rig.views // VIEWS_PER_STEP if rig.clearance else 0,
    )


def state_loader(stage: str, states: States, inputs: str, settings: Any) -> DataLoader:
    """The workers persist, because each keeps the features that it has computed."""
    workers = settings.num_workers
    planners = baselines(Rig(**settings.rig).layout)
    scored = {} if states.training else {name: planner for name, planner in planners.items() if name != "random"}
    samples = Samples(states, inputs, scored, _MEMORY_SHARES[stage] * settings.memory_gb * 1e9 / max(workers, 1))
    options = {"collate_fn": collate, "num_workers": workers, "persistent_workers": workers > 0}
    return DataLoader(samples, settings.batch_size, shuffle=states.training, **options)


def _most_candidates(scenes: Sequence[Scene]) -> int:
    """As many as the largest scene has left after the usual captures, or all but one of a very small scene's views."""
    views = max(scene.views for scene in scenes)
    return views - max(TRAINING_CAPTURES) if views >= 16 else views - 1
