"""The warm-up and the monitors: the library's only Lightning code."""

from lightning_coral.callbacks.jedi_monitor import JediMonitor
from lightning_coral.callbacks.metric_monitor import MetricMonitor
from lightning_coral.callbacks.ordinal_monitor import OrdinalMonitor
from lightning_coral.callbacks.warmup import BinnerWarmup

__all__ = ["BinnerWarmup", "JediMonitor", "MetricMonitor", "OrdinalMonitor"]
