"""Bringing tensors to the CPU without making a training step wait for the GPU."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map


class HostQueue:
    """Groups of tensors on their way to the CPU.

    Only CUDA copies in the background. Other devices are waited for: on MPS such a copy can hand over garbage.
    """

    def __init__(self) -> None:
        self._copies: deque[tuple[list[Any], torch.cuda.Event | None]] = deque()

    def put(self, values: Iterable[Any], device: torch.device) -> None:
        """Start to copy tensors or predictions that lie on `device`, or tuples of them."""
        is_cuda = device.type == "cuda"
        copies = tree_map(lambda value: None if value is None else value.to("cpu", non_blocking=is_cuda), list(values))
        self._copies.append((copies, torch.cuda.current_stream(device).record_event() if is_cuda else None))

    def get(self, *, wait: bool) -> Iterator[list[Any]]:
        """Hand over the groups that have arrived, in order. With `wait`, that is all of them."""
        while self._copies:
            _, arrival = self._copies[0]
            if arrival is not None and not arrival.query():
                if not wait:
                    return
                arrival.synchronize()
            yield self._copies.popleft()[0]
