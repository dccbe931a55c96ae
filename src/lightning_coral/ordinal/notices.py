"""Warnings from code that may be compiled."""

import warnings

import torch


@torch.compiler.assume_constant_result
def warn(message: str) -> None:
    """Warn now or, under `torch.compile`, once while the graph is traced. `warnings.warn` would break the graph."""
    warnings.warn(message, stacklevel=3)
