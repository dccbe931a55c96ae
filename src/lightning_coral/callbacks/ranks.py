"""Keeping the ranks of a distributed run in step."""

from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def fail_on_all_ranks(trainer: Trainer) -> Iterator[None]:
    """If the block fails on one rank it fails on all, so that none waits for ever. It must not `gather`."""
    try:
        yield
    except Exception as error:
        gather(trainer, f"{type(error).__name__}: {error}")
        raise
    for rank, failure in enumerate(gather(trainer, None)):
        if failure is not None:
            raise RuntimeError(f"Rank {rank} failed with {failure}")
