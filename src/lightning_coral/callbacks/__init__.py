"""The Lightning callbacks: the probe, the warm-up, the monitors and the calibration of intervals."""

from lightning_coral.callbacks.calibration import IntervalCalibration
from lightning_coral.callbacks.monitors.jedi import JediMonitor
from lightning_coral.callbacks.monitors.metric import MetricMonitor
from lightning_coral.callbacks.monitors.ordinal import OrdinalMonitor
from lightning_coral.callbacks.probe.callback import DistributionProbe
from lightning_coral.callbacks.warmup import BinnerWarmup

__all__ = ["BinnerWarmup", "DistributionProbe", "IntervalCalibration", "JediMonitor", "MetricMonitor", "OrdinalMonitor"]
