"""Drawing an epoch's statistics now and then."""

import math
import time
from functools import partial

from lightning.pytorch import Trainer

from lightning_coral.callbacks.logging import log_figure
from lightning_coral.callbacks.monitors.ordinal_statistics import OrdinalStatistics
from lightning_coral.callbacks.plots import plot_calibration, plot_confusion, plot_coverage

_SECONDS_BETWEEN_PICTURES = 60
_PLOTS = {"confusion": plot_confusion, "calibration": plot_calibration, "coverage": plot_coverage}


class Pictures:
    """The latest statistics under each name, until they are drawn. Drawing takes longer than a small model's epoch."""

    def __init__(self) -> None:
        self._undrawn: dict[tuple[str, str], OrdinalStatistics] = {}
        self._drawn_at: dict[tuple[str, str], float] = {}

    def offer(self, trainer: Trainer, statistics: OrdinalStatistics, prefix: str, suffix: str) -> None:
        """Draw these statistics, unless those of the same name were drawn within the last minute."""
        name = prefix, suffix
        self._undrawn[name] = statistics
        if time.monotonic() - self._drawn_at.get(name, -math.inf) >= _SECONDS_BETWEEN_PICTURES:
            self._draw(trainer, prefix, suffix)

    def finish(self, trainer: Trainer) -> None:
        """Draw all that were held back."""
        for prefix, suffix in list(self._undrawn):
            self._draw(trainer, prefix, suffix)

    def _draw(self, trainer: Trainer, prefix: str, suffix: str) -> None:
        statistics = self._undrawn.pop((prefix, suffix))
        for name, plot in _PLOTS.items():
            log_figure(trainer, prefix + name + suffix, partial(plot, getattr(statistics, name)))
        self._drawn_at[prefix, suffix] = time.monotonic()
