"""Working through many rows a piece at a time, so that intermediate results take bounded memory."""

from collections.abc import Callable

import torch
from torch import Tensor

# A CPU is fastest on what fits its cache, and an accelerator on few, large calls.
_NUMBERS_ON_CPU = 1 << 21
_NUMBERS_ON_ACCELERATOR = 1 << 24
HELD_IN_TRAINING = 8  # about how many tensors of a piece's size a backward pass holds at once


def rows_per_piece(width: int, like: Tensor) -> int:
    """How many rows to take at once on the device of `like`, if each needs `width` numbers."""
    budget = _NUMBERS_ON_CPU if like.is_cpu else _NUMBERS_ON_ACCELERATOR
    return max(budget // max(width, 1), 1)


def fits_one_piece(logits: Tensor, width: int) -> bool:
    """Whether the rows of `logits` can be taken at once. A compiled graph always does, and fuses its own loops."""
    return torch.compiler.is_compiling() or logits.shape[:-1].numel() <= rows_per_piece(width, logits)


def in_pieces(compute: Callable[[slice], Tensor], n_rows: int, size: int) -> Tensor:
    """Join what `compute` gives for consecutive slices of `size` rows, without holding the result twice."""
    first = compute(slice(0, size))
    result = first.new_empty((n_rows, *first.shape[1:]))
    result[:size] = first
    for start in range(size, n_rows, size):
        rows = slice(start, start + size)
        result[rows] = compute(rows)
    return result


def map_rows(function: Callable[[Tensor], Tensor], logits: Tensor) -> Tensor:
    """Apply a function that keeps the shape of its argument to the rows of `logits`, in pieces."""
    width = logits.shape[-1]
    if fits_one_piece(logits, width):
        return function(logits)
    flat = logits.reshape(-1, width)
    result = in_pieces(lambda rows: function(flat[rows]), len(flat), rows_per_piece(width, logits))
    return result.view(logits.shape)
