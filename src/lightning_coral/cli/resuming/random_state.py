"""The state of one rank's random numbers, in values that `weights_only=True` loads."""

import random
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning_utilities import apply_to_collection
from torch.utils.data import DataLoader


def random_state(trainer: Trainer) -> dict[str, Any]:
    """The states of Python's, NumPy's and torch's generators, and of those that the training loaders were given."""
    state: dict[str, Any] = {
        "python": random.getstate(),
        "numpy": apply_to_collection(np.random.get_state(legacy=False), np.ndarray, np.ndarray.tolist),
        "torch": torch.get_rng_state(),
        "loaders": [generator.get_state() for generator in _loader_generators(trainer)],
    }
    device = trainer.strategy.root_device
    if device.type in ("cuda", "mps"):
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(trainer: Trainer, state: dict[str, Any]) -> None:
    """The reverse of `random_state`."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    for generator, stored in zip(_loader_generators(trainer), state["loaders"], strict=False):
        generator.set_state(stored)
    device = trainer.strategy.root_device
    if device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


def _loader_generators(trainer: Trainer) -> list[torch.Generator]:
    owners: list[Any] = []
    apply_to_collection(trainer.train_dataloader, DataLoader, lambda loader: owners.extend([loader, loader.sampler]))
    return [owner.generator for owner in owners if isinstance(getattr(owner, "generator", None), torch.Generator)]
