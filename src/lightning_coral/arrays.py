"""Turning a user's tensors, arrays, lists and numbers into ours. No conversion here loses a NumPy mask."""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor


def to_numpy(values: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return an array without gradient, which is masked if the values are or hold one. It may share their memory."""
    if isinstance(values, Tensor):
        if values.dtype == torch.bfloat16:  # NumPy has no such type
            values = values.float()
        values = values.numpy(force=True)
    elif isinstance(values, list | tuple) and _holds_masks_or_tensors(values):
        parts = [to_numpy(part, dtype) for part in values]
        if any(map(np.ma.isMaskedArray, parts)):
            return np.ma.stack(parts)
        return np.stack(parts)
    if np.ma.isMaskedArray(values):
        return np.ma.array(values, dtype)
    return np.asarray(values, dtype)


def to_float64(values: Any, masked_as: float = np.nan) -> np.ndarray:
    """Return a float64 copy, in which what a NumPy mask hides is `masked_as`."""
    return np.array(np.ma.filled(to_numpy(values, np.float64), masked_as))


def to_tensor(values: Any, masked_as: float = np.nan) -> Tensor:
    """Return a tensor as it is, and copy anything else into one. What a NumPy mask hides becomes `masked_as`."""
    if isinstance(values, Tensor):
        return values
    array = to_numpy(values)  # through NumPy, so that Python floats are not rounded to a low default precision
    if np.ma.is_masked(array):
        array = np.where(np.ma.getmask(array), masked_as, array)
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("=")))


def masked_rows(array: np.ndarray) -> np.ndarray:
    """Which entries of the first axis have a value that a NumPy mask hides."""
    return np.logical_or.reduce(np.ma.getmaskarray(array), axis=tuple(range(1, array.ndim)))


def _holds_masks_or_tensors(values: Any) -> bool:
    """`np.asarray` would drop those masks, and refuse tensors with a gradient or on another device."""
    if not isinstance(values, list | tuple):
        return isinstance(values, np.ma.MaskedArray | Tensor)
    is_nested = any(issubclass(kind, list | tuple | np.ma.MaskedArray | Tensor) for kind in set(map(type, values)))
    return is_nested and any(map(_holds_masks_or_tensors, values))
