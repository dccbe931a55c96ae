"""RRI, JEDI and selection metrics: pure functions, and torchmetrics classes on top of them."""

from lightning_coral.metrics.jedi import JEDIModelResult, JEDIResult, aggregate_jedi, compute_jedi
from lightning_coral.metrics.jedi_cells import JEDICells
from lightning_coral.metrics.jedi_comparison import JEDIStanding, compare_jedi
from lightning_coral.metrics.jedi_metric import JEDI
from lightning_coral.metrics.rri import DEFAULT_RRI_EPSILON, RRI, DistanceBreakdown, RriConfig, RriResult, compute_rri
from lightning_coral.metrics.selection import SelectionRegret, TopKHit
from lightning_coral.metrics.specs import MetricError, MetricSpec, get_spec, has_spec, register_spec

__all__ = [
    "DEFAULT_RRI_EPSILON",
    "JEDI",
    "RRI",
    "DistanceBreakdown",
    "JEDICells",
    "JEDIModelResult",
    "JEDIResult",
    "JEDIStanding",
    "MetricError",
    "MetricSpec",
    "RriConfig",
    "RriResult",
    "SelectionRegret",
    "TopKHit",
    "aggregate_jedi",
    "compare_jedi",
    "compute_jedi",
    "compute_rri",
    "get_spec",
    "has_spec",
    "register_spec",
]
