"""The base of this package's metrics."""

import math
from collections.abc import Callable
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
    _forward_cache: Any  # Lightning logs this on a step

    def __init__(self, empty: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._empty = self._latest = empty
        self.tally = copy(empty)

    @property
    def metric_state(self) -> dict[str, Any]:
        """Return a copy of what this rank has accumulated, under the key `tally`."""
        return {"tally": copy(self.tally)}

    def compute(self) -> Tensor:
        """Return the metric over all updates since the last `reset`.

        Under DDP the result covers all ranks, so every rank must make the call.

        Returns:
            A scalar without gradient on the metric's device, in float64 (float32 on MPS). If nothing valid was added it
            is NaN, except that `JEDI` raises `MetricError`.
        """
        return self._scalar(self._value(self.tally))

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Add a batch, as `update` does, and return the metric of that batch alone.

        If the batch raises an error, the earlier batches are kept.

        Args:
            *args: The positional arguments of `update`.
            **kwargs: The keyword arguments of `update`.

        Returns:
            A scalar, which is NaN if the batch has nothing valid.
        """
        self._latest = self._empty
        self.update(*args, **kwargs)
        shared = self.dist_sync_on_step and self.distributed_available_fn()
        batch = _sum_over_ranks(self._latest, self.process_group) if shared else self._latest
        self._forward_cache = value = self._scalar(self._value(batch) if len(batch) else math.nan)
        return value

    def reset(self) -> None:
        """Forget all the batches that were added."""
        super().reset()
        self.tally = copy(self._empty)

    def _add(self, batch: Any) -> None:
        self.tally += batch
        self._latest = batch

    def _value(self, tally: Any) -> float:
        raise NotImplementedError

    def _wrap_update(self, update: Callable) -> Callable:
        return torch.compiler.disable(super()._wrap_update(update))  # host code, not worth a compilation per shape

    def _copy_state_dict(self) -> dict[str, Any]:
        return self.metric_state

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        self.tally = incoming_state["tally"] + self.tally
        self._computed = None

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        self.tally = _sum_over_ranks(self.tally, process_group or self.process_group)

    def _gathered_tally(self) -> Any:
        """The tally of all ranks, for methods other than `compute`, which torchmetrics synchronises itself."""
        with self.sync_context(should_sync=self.sync_on_compute):
            return self.tally

    def _scalar(self, value: float) -> Tensor:
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        return torch.tensor(value, dtype=dtype, device=self.device)


def _sum_over_ranks(tally: Any, group: Any) -> Any:
    tallies: list[Any] = [None] * dist.get_world_size(group)
    with torch.inference_mode(False):  # gloo cannot write into inference tensors from its own threads
        dist.all_gather_object(tallies, tally, group=group)
    return sum(tallies[1:], tallies[0])


def to_host(values: Any) -> Tensor:
    """Detach a tensor, array, list or number into a float64 CPU tensor."""
    if isinstance(values, Tensor):
        return values.detach().cpu().double()
    return torch.from_numpy(np.array(values, dtype=np.float64))


def ratio(total: float, count: float) -> float:
    """`total / count`, or NaN for a mean of nothing."""
    return float(total / count) if count else math.nan
