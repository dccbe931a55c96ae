"""Noticing that a model trains."""

from collections.abc import Callable

import torch
from torch import Tensor


def on_backward(tensor: Tensor, action: Callable[[], None]) -> None:
    """Do `action` when a gradient reaches `tensor`. A compiled graph cannot trace that, and does it at once."""
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return
    if not torch.compiler.is_compiling():
        tensor.register_hook(lambda gradient: action())
    elif torch.compiler.is_dynamo_compiling():
        action()
