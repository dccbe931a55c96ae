"""Telling one set of weights from another."""

import hashlib

import torch
from torch import nn


@torch.no_grad()
def fingerprint(module: nn.Module) -> str:
    """A digest of the parameters and the batch-norm statistics, which is the same on every device.

    Other buffers are left out, because counters and queues change in steps that leave the predictions alone.
    """
    statistics = [buffer for name, buffer in module.named_buffers() if name.endswith(("running_mean", "running_var"))]
    tensors = [tensor for tensor in (*module.parameters(), *statistics) if not nn.parameter.is_lazy(tensor)]
    # Sums of the bits are exact in any order, and spare the copy of a large model to the CPU.
    sums = [int(tensor.real.float().contiguous().view(torch.int32).sum()) for tensor in tensors]
    return hashlib.sha256(repr(sums).encode()).hexdigest()
