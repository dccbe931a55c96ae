"""Keeping a probe up to date while its model trains."""

import math
from typing import Any

from lightning.pytorch import Trainer

from lightning_coral.callbacks.lightning_internals import changes_batches
from lightning_coral.callbacks.probe.fitted import FittedProbe
from lightning_coral.callbacks.probe.pairing import OrderCheck
from lightning_coral.callbacks.probe.points import forward_adds_something, with_point
from lightning_coral.callbacks.ranks import fail_on_all_ranks, gather
from lightning_coral.ordinal import OrdinalLoss
from lightning_coral.ordinal.probe.layout import Layout, Sample
from lightning_coral.ordinal.probe.network import Probe
from lightning_coral.ordinal.probe.samples import EvenSample, LatestSample, join, most_rows
from lightning_coral.ordinal.probe.training import (
    MAX_STEPS,
    calibrate_probe,
    correct_anchor,
    own_randomness,
    start_probe,
    train_probe,
)

_MIN_STEPS = 50  # fewer are saved up for a later validation


class Learner:
    """Collects training rows, and at each validation takes one step of the probe's for each step of the model's."""

    def __init__(self, trainer: Trainer, loss: OrdinalLoss | None) -> None:
        self._trainer = trainer
        self._loss = loss
        self._rows: LatestSample | None = None
        self._order = OrderCheck()
        self._steps_due = 0

    def add(self, batch: Sample, layout: Layout) -> None:
        """Take in a training step's rows."""
        if self._rows is None:
            capacity = math.ceil(most_rows(layout) / self._trainer.world_size)
            self._rows = LatestSample(capacity, self._trainer.num_training_batches)
        self._rows.add(batch)
        self._order.add(batch)
        self._steps_due += 1

    def update(
        self, fitted: FittedProbe | None, held_out: Sample, layout: Layout, layer: str, weights: str
    ) -> FittedProbe | None:
        """The probe for the model that gave the held-out rows. The first rank fits it, so that all have the same."""
        trainer = self._trainer
        train = gather_rows(trainer, self._rows)
        probe = None if fitted is None else fitted.probe
        used_forward = fitted is not None and fitted.uses_forward
        uses_forward = used_forward if train is None else forward_adds_something(train, held_out)
        if uses_forward != used_forward:
            probe = None

        with fail_on_all_ranks(trainer), own_randomness(trainer.global_step):
            self._order.check(layer)
            if trainer.is_global_zero:
                train = None if train is None else with_point(train, uses_forward)
                probe = self._fit(probe, train, with_point(held_out, uses_forward), layout)
        probe = gather(trainer, probe if trainer.is_global_zero else None)[0]
        if probe is None:
            return None
        return FittedProbe(probe, layer, weights, uses_forward, changes_batches(trainer.datamodule))  # type: ignore[attr-defined]

    def _fit(self, probe: Probe | None, train: Sample | None, held_out: Sample, layout: Layout) -> Probe | None:
        if train is not None and (probe is None or _has_outgrown(probe, train)):
            probe = start_probe(layout, self._loss, train, held_out)
        if probe is None:
            return None

        if train is None:  # as when a resumed run begins with a validation
            correct_anchor(probe, held_out)
        else:
            train_probe(probe, train, held_out, self._take_steps())
        calibrate_probe(probe, held_out)
        return probe

    def _take_steps(self) -> int:
        """The steps that are due, once they are enough to be worth it, or the training is over."""
        if self._steps_due < _MIN_STEPS and not (self._steps_due and _is_over(self._trainer)):
            return 0
        n_steps = min(max(self._steps_due, _MIN_STEPS), MAX_STEPS)
        self._steps_due = 0
        return n_steps


def _is_over(trainer: Trainer) -> bool:
    is_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
    return trainer.global_step == trainer.max_steps or (is_last_epoch and trainer.is_last_batch)


def gather_rows(trainer: Trainer, sample: EvenSample | LatestSample | None) -> Sample | None:
    """The rows of all ranks."""
    with own_randomness():
        parts: list[Any] = gather(trainer, None if sample is None else sample.rows())
        return join(part for part in parts if part is not None)


def _has_outgrown(probe: Probe, train: Sample) -> bool:
    """Whether the bins were placed on too few of the targets that are now at hand, as after an early validation."""
    counts = probe.loss.binner.bin_counts
    return counts is not None and bool(train.valid().sum() > 2 * counts.sum())
