"""Reading tensors, arrays, lists and numbers as float64 on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_array(values: Any) -> np.ndarray:
    """Return the values in float64, as a masked array if they are one or hold one. The result may share memory."""
    if isinstance(values, Tensor):
        return values.cpu().double().numpy(force=True)
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.array(values, dtype=np.float64)
    if _holds_masked_array(values):  # `np.array` would drop the masks
        return np.ma.stack([to_array(part) for part in values])
    return np.asarray(values, np.float64)


def to_host(values: Any, masked: float = np.nan) -> Tensor:
    """Return the values as a float64 CPU tensor without gradient, with `masked` in place of those that are masked."""
    if isinstance(values, Tensor):
        return values.detach().cpu().double()
    return torch.from_numpy(np.ma.filled(to_array(values), masked).copy())


def _holds_masked_array(values: Any) -> bool:
    if isinstance(values, list | tuple):
        is_nested = any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in set(map(type, values)))
        return is_nested and any(map(_holds_masked_array, values))
    return isinstance(values, np.ma.MaskedArray)
