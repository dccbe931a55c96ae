"""The warm-up and the monitors: the library's only Lightning code."""

from lightning_coral.callbacks.monitors.jedi import JediMonitor
from lightning_coral.callbacks.monitors.metric import MetricMonitor
from lightning_coral.callbacks.monitors.ordinal import OrdinalMonitor
from lightning_coral.callbacks.warmup import BinnerWarmup

__all__ = ["BinnerWarmup", "JediMonitor", "MetricMonitor", "OrdinalMonitor"]
