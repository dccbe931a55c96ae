"""Each stage's states and their loader, by `SceneData`'s settings."""

from typing import Any

from torch.utils.data import DataLoader

from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.data.states import States

_MEMORY_SHARES = {"train": 0.9, "val": 0.1, "test": 0}


def stage_states(stage: str, scenes: list[Scene], settings: Any) -> States:
    """The states of `scenes` for "train", "val" or "test"."""
    default_count = 48 if settings.meshes is None else min(max(9600 // len(scenes), 16), 400)
    return States(
        scenes,
        settings[f"{stage}_states"] or default_count,
        candidates=settings.train_candidates if stage == "train" else settings.candidates,
        training=stage == "train",
        weighting=settings.weighting,
        seed=settings.seed,
        memory=_MEMORY_SHARES[stage] * settings.memory_gb * 1e9 / max(settings.num_workers, 1),
    )


def state_loader(states: States, settings: Any, *, shuffle: bool = False) -> DataLoader:
    """The workers persist, because each keeps the features that it has computed."""
    workers = settings.num_workers
    return DataLoader(states, settings.batch_size, shuffle=shuffle, num_workers=workers, persistent_workers=workers > 0)
