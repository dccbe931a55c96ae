"""The base of this package's metrics."""

import math
from copy import copy
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics import Metric


class Accumulator(Metric):
    """A metric whose whole state is one host-side `tally` that supports `+=`: a float64 array, or a list.

    States made with `add_state` do not do for us. `bf16-true` casts them, Apple's MPS has no float64, they hold no
    strings, an empty one on one rank aborts gloo, and `MetricCollection` merges metrics whose states happen to be
    equal after the first batch, however they are configured.
    """

    is_differentiable = False
    full_state_update = False

    def __init__(self, empty: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._empty = empty
        self.tally = copy(empty)

    @property
    def metric_state(self) -> dict[str, Any]:
        return {"tally": copy(self.tally)}

    def compute(self) -> Tensor:
        return self._scalar(self._value())

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Add a batch and return its own value, or NaN if it is empty. An error leaves the earlier batches in."""
        earlier, self.tally = self.tally, copy(self._empty)
        try:
            self.update(*args, **kwargs)
            with self.sync_context(should_sync=self.dist_sync_on_step):
                self._forward_cache = value = self._scalar(self._value() if len(self.tally) else math.nan)
        finally:
            self.tally = earlier + self.tally
        return value

    def reset(self) -> None:
        super().reset()
        self.tally = copy(self._empty)

    def _value(self) -> float:
        raise NotImplementedError

    def _copy_state_dict(self) -> dict[str, Any]:
        return self.metric_state

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        self.tally = incoming_state["tally"] + self.tally
        self._computed = None

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        group = process_group or self.process_group
        tallies: list[Any] = [None] * dist.get_world_size(group)
        with torch.inference_mode(False):  # gloo cannot write into inference tensors from its own threads
            dist.all_gather_object(tallies, self.tally, group=group)
        self.tally = sum(tallies, self._empty)

    def _gathered_tally(self) -> Any:
        """The tally of all ranks, for methods other than `compute`, which torchmetrics synchronises itself."""
        with self.sync_context(should_sync=self.sync_on_compute):
            return self.tally

    def _scalar(self, value: float) -> Tensor:
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        return torch.tensor(value, dtype=dtype, device=self.device)


def to_host(values: Any) -> Tensor:
    """Detach a tensor, array, list or number into a float64 CPU tensor."""
    if isinstance(values, Tensor):
        return values.detach().cpu().double()
    return torch.from_numpy(np.array(values, dtype=np.float64))


def ratio(total: float, count: float) -> float:
    """`total / count`, or NaN for a mean of nothing."""
    return float(total / count) if count else math.nan
