"""Keeping the ranks of a distributed run in step."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer

T = TypeVar("T")


def gather(trainer: Trainer, value: T) -> list[T]:
    """Every rank's `value`, in rank order."""
    if trainer.world_size == 1:
        return [value]
    values: list[Any] = [None] * trainer.world_size
    with torch.inference_mode(False):  # gloo cannot write into inference tensors from its own threads
        dist.all_gather_object(values, value)
    return values


def together(trainer: Trainer, work: Callable[[], T]) -> list[T]:
    """Every rank's `work()`. If it fails on one rank it fails on all, so that none waits for ever."""
    try:
        result = work()
    except Exception as error:
        gather(trainer, (None, f"{type(error).__name__}: {error}"))
        raise
    outcomes: list[tuple[T, str | None]] = gather(trainer, (result, None))
    for rank, (_, failure) in enumerate(outcomes):
        if failure is not None:
            raise RuntimeError(f"Rank {rank} failed with {failure}")
    return [result for result, _ in outcomes]
