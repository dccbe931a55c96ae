"""The callback that feeds any torchmetrics metric from batches and step outputs."""

import inspect
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor
from torchmetrics import Metric

from lightning_coral.callbacks.base import Callback
from lightning_coral.callbacks.lightning_internals import count_loaders, state_key
from lightning_coral.callbacks.logging import loader_suffix, log_scalars
from lightning_coral.callbacks.ranks import fail_on_all_ranks, gather
from lightning_coral.callbacks.selectors import select
from lightning_coral.metrics import JEDI, JEDICells, JEDIModelResult
from lightning_coral.metrics.accumulator import Accumulator


class MetricMonitor(Callback):
    """Log a metric as `{val,test}/<name>`, and what its `summary()` offers as `{val,test}/<name>_*`.

    Args:
        name: The name to log the metric under, after the stage's prefix.
        metric: Any `Metric`. Each stage and loader gets a fresh copy of it.
        inputs: For each argument of `metric.update`, a selector into `{"batch": ..., "outputs": ...}`, or a mapping of
            such selectors: `{"values": {"mae": "outputs.mae"}, "scene": "batch.scene"}`.
        stages: The stages in which the metric is computed: "val", "test" or both.

    Attributes:
        cells: For a `JEDI` metric, the cells of the latest validation or test, by logged name.
    """

    def __init__(
        self, name: str, metric: Metric, inputs: Mapping[str, Any], *, stages: Sequence[str] = ("val", "test")
    ) -> None:
        self.name = name
        self.metric = metric
        self.inputs = inputs
        self.stages = tuple(stages)
        if not isinstance(metric, Metric):
            raise TypeError(f"{self} needs an instance of a torchmetrics Metric, got {metric!r}.")
        if not set(self.stages) <= {"val", "test"}:
            raise ValueError(f"{self} has stages={stages!r}. Give a list with 'val', 'test' or both.")
        signature = inspect.signature(metric.update)
        try:
            signature.bind(**inputs)
        except TypeError as error:
            raise ValueError(
                f"{self} has the inputs {list(inputs)}, but {type(metric).__name__}.update takes "
                f"{list(signature.parameters)}: {error}."
            ) from None
        self.cells: dict[str, JEDICells] = {}
        self._copies: list[Metric] = []
        self._updated: set[int] = set()  # torchmetrics' wrappers never set `update_called`
        self._failure: Exception | None = None
        self._reason_to_skip: str | None = None

    def __str__(self) -> str:
        return f"MetricMonitor({self.name!r})"

    @property
    def state_key(self) -> str:
        return state_key(self, name=self.name, stages=self.stages)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.cells = {}
        for other in trainer.callbacks:  # type: ignore[attr-defined]
            has_same_name = isinstance(other, MetricMonitor) and other is not self and other.name == self.name
            if has_same_name and set(other.stages) & set(self.stages):
                raise ValueError(f"There are two of {self}, and Lightning would log their mean. Rename one.")

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        stage = _stage(trainer)
        n_copies = count_loaders(trainer, stage) if stage in self.stages else 0
        self._copies = [self.metric.clone().to(pl_module.device) for _ in range(n_copies)]
        self._failure = self._reason_to_skip = None
        self._updated = set()
        for metric in self._copies:
            metric.reset()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not self._copies or self._failure is not None:
            return
        try:
            self._update(dataloader_idx, batch, outputs)
        except Exception as error:
            if trainer.world_size == 1:
                raise
            self._failure = error  # the other ranks next listen at the end of the epoch

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        copies = self._copies
        self._copies = []
        with fail_on_all_ranks(trainer):
            if self._failure is not None:
                raise self._failure
        for index, metric in enumerate(copies):
            updated, reasons = zip(*gather(trainer, (index in self._updated, self._reason_to_skip)), strict=True)
            if any(updated):
                if not all(updated):
                    _leave_out_idle_ranks(trainer, metric, updated)
                name = f"{_stage(trainer)}/{self.name}"
                suffix = loader_suffix(index, len(copies))
                log_scalars(pl_module, {name + key + suffix: value for key, value in _scalars(metric).items()})
                if isinstance(metric, JEDI) and not trainer.sanity_checking:
                    self.cells[name + suffix] = metric.cells()
            elif reason := next(filter(None, reasons), None):
                raise ValueError(
                    f"{self} got its inputs from no {_stage(trainer)} step, and the steps returned None. "
                    f"Return the outputs that it needs, or check its `inputs` and `stages`. {reason}"
                )

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def _update(self, index: int, batch: Any, outputs: Any) -> None:
        try:
            arguments = self._select({"batch": batch, "outputs": outputs}, self.inputs)
        except (ValueError, TypeError, AttributeError) as error:
            if outputs is not None:
                raise
            self._reason_to_skip = str(error)  # a step may skip a batch, but not all of them
        else:
            # Some metrics keep the tensors that they are given, and some loaders refill theirs.
            self._copies[index].update(**apply_to_collection(arguments, Tensor, Tensor.clone, allow_frozen=True))
            self._updated.add(index)

    def _select(self, step: dict[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: self._select(step, value) if isinstance(value, Mapping) else select(step, value, f"{self}'s {key}")
            for key, value in inputs.items()
            if value is not None
        }


def _stage(trainer: Trainer) -> str:
    return "test" if trainer.testing else "val"


def _leave_out_idle_ranks(trainer: Trainer, metric: Metric, updated: Sequence[bool]) -> None:
    """A rank that saw no rows has empty states of the wrong type and shape, with which torchmetrics aborts gloo."""

    def gather_updated(state: Tensor, group: Any = None) -> list[Tensor]:
        return [part.to(state.device) for part in compress(gather(trainer, state.cpu()), updated)]

    for part in metric.modules():
        if isinstance(part, Metric):
            if not isinstance(part, Accumulator):  # ours cope, and so keep their own `dist_sync_fn`
                part.dist_sync_fn = gather_updated
            part._update_count = max(part._update_count, 1)  # or it warns that it was not updated


def _scalars(metric: Any) -> dict[str, float]:
    """The metric's values by the suffix of their logged name."""
    scalars = _flatten(metric.compute())
    summary = metric.summary() if hasattr(metric, "summary") else {}
    if isinstance(summary, JEDIModelResult):
        summary = summary.to_dict() | {"worst_phase": summary.worst_phase}
        summary["phase"] = dict(sorted(summary.pop("per_phase").items(), key=str))
    headline = type(metric).__name__.lower()
    return scalars | _flatten({key: value for key, value in summary.items() if key != headline})


def _flatten(value: Any, suffix: str = "") -> dict[str, float]:
    if isinstance(value, Tensor):
        value = value.squeeze().tolist()
    if not isinstance(value, Mapping | list | tuple):
        return {suffix: float(value)}
    parts = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {name: number for key, part in parts for name, number in _flatten(part, f"{suffix}_{key}").items()}
