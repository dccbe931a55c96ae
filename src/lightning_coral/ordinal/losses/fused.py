"""Two ways to a loss without the logits of all rows: a few thresholds for each row, or a few rows at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from lightning_coral.ordinal.pieces import fits_one_piece, rows_per_piece

_N_DRAWN = 4
_MOST_LOGITS_UNDRAWN = 1 << 16  # on fewer, drawing would add noise and save little

Method = TypeVar("Method", bound=Callable[..., Any])


class Targets(NamedTuple):
    """The standardised targets `[...]`, with 0 for those that are not `valid`, and how much each row counts."""

    values: Tensor
    valid: Tensor
    weights: Tensor
    censored: Tensor | None


class Draw(NamedTuple):
    """One threshold from each stretch of `stride` neighbours, for each row. The last stretch may reach past the end."""

    places: Tensor  # of each row's thresholds within their stretches, `[...]`
    stride: int
    n_thresholds: int

    def pick(self, by_threshold: Tensor) -> Tensor:
        """Each row's entries of a table `[K-1]`, as `[..., drawn]`. Past the end they are 0."""
        table = pad(by_threshold, (0, -self.n_thresholds % self.stride)).view(-1, self.stride)
        picked = table.gather(1, self.places.view(1, -1).expand(len(table), -1))
        return picked.view(-1, *self.places.shape).movedim(0, -1)  # a CPU is slow on rows of a few adjacent numbers

    def weights(self, threshold_weights: Tensor | None) -> Tensor:
        """The weights of the drawn thresholds, each of which stands for its whole stretch."""
        if threshold_weights is None:
            threshold_weights = torch.ones(self.n_thresholds, device=self.places.device)
        return self.pick(threshold_weights * self.stride)


def looks_at_one_threshold(threshold_losses: Method) -> Method:
    """Mark a `threshold_losses` whose term k needs only logit k and level k. An override does not inherit the mark."""
    threshold_losses.looks_at_one_threshold = True  # type: ignore[attr-defined]
    return threshold_losses


def is_worth_drawing(targets: Targets, num_classes: int) -> bool:
    """Whether there are enough rows and thresholds."""
    return num_classes > 2 * _N_DRAWN and targets.values.numel() * (num_classes - 1) > _MOST_LOGITS_UNDRAWN


def draw_thresholds(shape: torch.Size, n_thresholds: int, device: torch.device) -> Draw:
    """Draw evenly spaced thresholds for each row, with torch's random numbers, as dropout does."""
    stride = -(-n_thresholds // _N_DRAWN)
    return Draw(torch.randint(stride, shape, device=device), stride, n_thresholds)


def sum_in_pieces(terms: Callable[[Tensor, Targets], Tensor], features: Tensor, targets: Targets, width: int) -> Tensor:
    """Each row's sum of `terms`, as `[..., 1]`. The backward pass computes each piece again instead of storing it."""
    if fits_one_piece(features, width):
        return terms(features, targets).sum(-1, keepdim=True)

    def row_sums(part: Tensor, *columns: Any) -> Tensor:
        return terms(part, Targets(*columns)).sum(-1)

    size = rows_per_piece(width, features)
    parts = features.flatten(0, -2).split(size)
    columns = [[None] * len(parts) if column is None else column.flatten().split(size) for column in targets]
    sums = [checkpoint(row_sums, *piece, use_reentrant=False) for piece in zip(parts, *columns, strict=True)]
    return torch.cat(sums).view(*features.shape[:-1], 1)
