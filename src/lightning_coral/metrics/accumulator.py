"""The bases of this package's metrics."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError


class Accumulator(Metric):
    """A metric whose one state is a flat int64 tensor on the CPU that holds the bits of the actual data.

    A float64 state would be rounded under `bf16-true`, and refused by Apple's MPS. Keeping it out of casts would not
    do, as wrappers such as `Running` cast their own copies of it. Integers survive that. Wrappers and compute groups
    also keep references to the state, so it is replaced and never changed in place.

    Args:
        size: The length of the state before any update, when it is all zeros.
        settings: The numbers that decide what an update adds to the state.
        **kwargs: Options for `torchmetrics.Metric`.
    """

    is_differentiable = False
    full_state_update = False

    def __init__(self, size: int, settings: Sequence[float] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # MetricCollection merges metrics whose states have equal names and, after the first batch, equal values.
        name = "_".join([type(self).__name__.lower(), *map(str, settings)])
        self._state_name = name.translate(str.maketrans(".-+", "_mp"))
        self.add_state(self._state_name, torch.zeros(size, dtype=torch.int64, device="cpu"), self._reduce)
        self._latest: np.ndarray | None = None
        self._leave_meta_device()
        self._keep_update_uncompiled()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._keep_update_uncompiled()

    def compute(self) -> Tensor:
        """Return the metric over all updates since the last `reset`.

        Under DDP the result covers all ranks, so every rank must make the call.

        Returns:
            A scalar without gradient on the metric's device, in float64 (float32 on MPS). If nothing valid was added it
            is NaN, except that `JEDI` raises `MetricError`.
        """
        return self._scalar(self._value(self._local_state()))

    @torch.jit.unused
    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Add a batch, as `update` does, and return the metric of that batch alone.

        If the batch raises an error, the earlier batches are kept.

        Args:
            *args: The positional arguments of `update`.
            **kwargs: The keyword arguments of `update`.

        Returns:
            A scalar, which is NaN if the batch has nothing valid.
        """
        return self._forward(*args, **kwargs)

    def sync(
        self,
        dist_sync_fn: Callable | None = None,
        process_group: Any = None,
        should_sync: bool = True,
        distributed_available: Callable | None = None,
    ) -> None:
        """Replace this rank's state with that of all ranks, until `unsync` is called.

        Args:
            dist_sync_fn: A function that gathers a tensor from all ranks. It defaults to the metric's own.
            process_group: The ranks to gather from. It defaults to the metric's own.
            should_sync: Whether to do anything.
            distributed_available: A function that tells whether there are other ranks. It defaults to the metric's own.
        """
        gather = partial(self._gather, dist_sync_fn=dist_sync_fn)
        super().sync(gather, process_group, should_sync, distributed_available)

    @staticmethod
    def _reduce(states: Tensor) -> Tensor:
        """Combine the rows of a matrix of states into one state."""
        raise NotImplementedError

    def _combine(self, batch: np.ndarray) -> Tensor:
        """Return the state with another state added to it."""
        raise NotImplementedError

    def _value(self, state: np.ndarray) -> float:
        raise NotImplementedError

    def _local_state(self) -> np.ndarray:
        return _read_state(getattr(self, self._state_name))

    def _gathered_state(self) -> np.ndarray:
        """The state of all ranks, for methods other than `compute`, which torchmetrics synchronises itself."""
        with self.sync_context(should_sync=self.sync_on_compute):
            return self._local_state()

    def _add(self, batch: np.ndarray) -> None:
        self._latest = batch.view(np.int64)
        setattr(self, self._state_name, self._combine(self._latest))

    @torch.compiler.disable
    def _forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Unlike torchmetrics' own `forward`, this neither copies the state nor loses it when `update` raises."""
        if self._is_synced:
            raise TorchMetricsUserError("The metric is synced, so this batch would be lost. Call `unsync()` first.")
        self._latest = _read_state(self._defaults[self._state_name])  # type: ignore[arg-type]
        self.update(*args, **kwargs)
        batch = self._latest
        if self.dist_sync_on_step and self.distributed_available_fn():
            batches = self._gather(torch.from_numpy(batch), self.process_group)
            batch = self._reduce(torch.stack(batches)).numpy()
        value = self._scalar(self._value(batch) if len(batch) else math.nan)
        self._forward_cache = value  # type: ignore[assignment]  # Lightning logs this on a step
        return value

    def _gather(self, state: Tensor, group: Any = None, dist_sync_fn: Callable | None = None) -> list[Tensor]:
        """Return the state of each rank, padded with zeros to one length, because torchmetrics stacks them."""
        with torch.inference_mode(False):  # gloo cannot write into inference tensors from its own threads
            if gather := dist_sync_fn or self.dist_sync_fn:
                states = gather(state.to(self.device), group=group)
            else:  # as objects, which NCCL takes even from a metric that was never moved to the GPU
                states = [None] * dist.get_world_size(group)
                dist.all_gather_object(states, state.cpu(), group=group)
        longest = max(map(len, states))
        return [nn.functional.pad(part.cpu(), (0, longest - len(part))) for part in states]

    def _scalar(self, value: float) -> Tensor:
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        return torch.tensor(value, dtype=dtype, device=self.device)

    def _keep_update_uncompiled(self) -> None:
        """It is host code, and not worth a compilation for each shape."""
        self.update = torch.compiler.disable(self.update)  # type: ignore[method-assign]

    def _leave_meta_device(self) -> None:
        """There are no weights to load, so nothing else would bring the metric back from there."""
        if self.device.type == "meta":
            self._device = torch.device("cpu")

    # The two private methods of torchmetrics that we override.

    def _apply(self, fn: Callable, exclude_state: Sequence[str] = "") -> nn.Module:
        """Keep the state out of casts and moves: `set_dtype` would round its bits, and `to_empty` erase them."""
        self._computed = self._forward_cache = None
        super()._apply(fn, exclude_state=[*exclude_state, self._state_name])
        self._leave_meta_device()
        return self

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        """Merge a state for `merge_state` or `Running`, from whichever device it is on."""
        if self._state_name not in incoming_state:
            raise ValueError(
                f"Cannot merge the state {list(incoming_state)} into {self._state_name!r}. "
                "Merge metrics of the same class and settings."
            )
        self._add(_read_state(incoming_state[self._state_name]))
        self._computed = None


class SumAccumulator(Accumulator):
    """A metric whose state is a fixed number of float64 sums."""

    @staticmethod
    def _reduce(states: Tensor) -> Tensor:
        return states.view(torch.float64).sum(0).view(torch.int64)

    def _combine(self, batch: np.ndarray) -> Tensor:
        sums = self._local_state().view(np.float64) + batch.view(np.float64)
        return torch.from_numpy(sums.view(np.int64))


class RecordAccumulator(Accumulator):
    """A metric whose state is a run of records, one for each update. Zeros between the records are padding."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(0, **kwargs)
        self._filled: Tensor | None = None
        self._buffer = np.zeros(0, np.int64)

    def reset(self) -> None:
        """Forget all the batches that were added."""
        super().reset()
        self._filled = None
        self._buffer = np.zeros(0, np.int64)

    @staticmethod
    def _reduce(states: Tensor) -> Tensor:
        return states.flatten()

    def _combine(self, batch: np.ndarray) -> Tensor:
        # The state is the start of a buffer that doubles when it is full, or each update would copy all earlier ones.
        state = getattr(self, self._state_name)
        start = len(state)
        end = start + len(batch)
        if state is not self._filled or end > len(self._buffer):
            self._buffer = np.zeros(end + start, np.int64)
            self._buffer[:start] = _read_state(state)
        self._buffer[start:end] = batch
        self._filled = torch.from_numpy(self._buffer[:end])
        return self._filled


def _read_state(state: Tensor) -> np.ndarray:
    if state.dtype != torch.int64:
        raise TypeError(
            f"The metric's state was cast from torch.int64 to {state.dtype}, which destroys it. Do not call "
            "`set_dtype` on its wrapper or cast its `state_dict`; it computes in float64 in any case."
        )
    return state.cpu().numpy()


def ratio(total: float, count: float) -> float:
    """`total / count`, or NaN for a mean of nothing."""
    return float(total / count) if count else math.nan
