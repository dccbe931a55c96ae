"""Logging for a probe what `OrdinalMonitor` logs for a loss."""

from collections.abc import Sequence

import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_coral.callbacks.lightning_internals import logged_names
from lightning_coral.callbacks.logging import log_scalars
from lightning_coral.callbacks.loss_calls import CallRecorder
from lightning_coral.callbacks.monitors.epochs import Epoch
from lightning_coral.callbacks.monitors.ordinal_statistics import OrdinalStatistics
from lightning_coral.callbacks.monitors.pictures import Pictures
from lightning_coral.ordinal.probe.layout import Sample
from lightning_coral.ordinal.probe.network import Probe
from lightning_coral.ordinal.probe.training import sample_loss, shifted_back


class Reporter:
    """Logs under `<stage>/`, or under `<stage>/<name>/` where someone else logs the same names.

    Args:
        confidences: Those of the intervals to judge.
        name: The probe's name among the logged names.
        is_alone: Whether no other probe or monitor logs.
    """

    def __init__(self, confidences: Sequence[float], name: str, *, is_alone: bool) -> None:
        self.pictures = Pictures()
        self._confidences = confidences
        self._name = name
        self._is_alone = is_alone
        self._prefixes: dict[str, str] = {}

    def log(self, trainer: Trainer, module: LightningModule, probe: Probe, rows: Sample, stage: str) -> None:
        """Log how the probe does on the rows of a validation or a test."""
        statistics = self._judge(probe, rows, stage)
        scalars = statistics.scalars(probe.loss, torch.device("cpu"))
        if stage not in self._prefixes:
            is_free = self._is_alone and logged_names(trainer).isdisjoint(f"{stage}/{name}" for name in scalars)
            self._prefixes[stage] = f"{stage}/" if is_free else f"{stage}/{self._name}/"
        prefix = self._prefixes[stage]

        log_scalars(module, {prefix + name: value for name, value in scalars.items()})
        statistics.drift.warn(trainer, f"the {self._name}", stage, may_be_resampled=False)
        self.pictures.offer(trainer, statistics, prefix, "")

    @torch.no_grad()
    def _judge(self, probe: Probe, rows: Sample, stage: str) -> OrdinalStatistics:
        recorder = CallRecorder(probe.loss)
        recorder.start(0)
        try:
            sample_loss(probe, shifted_back(probe, rows), probe.anchor)
        finally:
            recorder.close()
        epoch = Epoch(probe.loss, OrdinalStatistics(probe.loss, stage, self._confidences))
        for call in recorder.stop():
            epoch.add(call)
        return epoch.finish()
