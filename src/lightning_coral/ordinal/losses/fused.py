"""Two ways to a loss without the logits of all rows: a few thresholds for each row, or a few rows at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lightning_coral.ordinal.pieces import HELD_IN_TRAINING, fits_one_piece, rows_per_piece

_LEAST_DRAWN_PER_SIDE = 2
_LEAST_DRAWN_PER_BATCH = 20_000  # a small batch draws more for each row, which bounds the noise in its gradient
_GROWTH = 2.6  # the power by which stretches grow; of two on a side, the nearer holds a sixth
_MOST_CLASSES_UNDRAWN = 16
_MOST_LOGITS_UNDRAWN = 1 << 16  # on fewer, drawing would add noise and save little

Method = TypeVar("Method", bound=Callable[..., Any])


class Targets(NamedTuple):
    """The standardised targets `[...]`, with 0 for those that are not `valid`, and how much each row counts."""

    values: Tensor
    valid: Tensor
    weights: Tensor
    censored: Tensor | None


class Draw(NamedTuple):
    """A few thresholds for each row. Each was drawn from a stretch of neighbours, and stands for all of them."""

    indices: Tensor  # `[drawn, ...]`, because a CPU is slow on a few adjacent numbers; they count on in a circle
    lengths: Tensor  # of the stretches, `[drawn, 1, ...]`

    def pick(self, by_threshold: Tensor) -> Tensor:
        """Each row's entries of a table `[K-1]`, as `[..., drawn]`."""
        circle = torch.cat([by_threshold, by_threshold]).expand(len(self.indices), -1)
        return circle.gather(1, self.indices.flatten(1)).view(self.indices.shape).movedim(0, -1)

    def weights(self, threshold_weights: Tensor | None, row_weights: Tensor) -> Tensor:
        """How much each drawn threshold counts, `[..., drawn]`."""
        weights = (self.lengths * row_weights).movedim(0, -1)
        return weights if threshold_weights is None else weights * self.pick(threshold_weights)


def looks_at_one_threshold(threshold_losses: Method) -> Method:
    """Mark a `threshold_losses` whose term k needs only logit k and level k. An override does not inherit the mark."""
    threshold_losses.looks_at_one_threshold = True  # type: ignore[attr-defined]
    return threshold_losses


def is_worth_drawing(targets: Targets, num_classes: int) -> bool:
    """Whether there are enough rows and thresholds."""
    return num_classes > _MOST_CLASSES_UNDRAWN and targets.values.numel() * (num_classes - 1) > _MOST_LOGITS_UNDRAWN


def draw_thresholds(labels: Tensor, n_thresholds: int) -> Draw:
    """Draw one threshold from each stretch round each row's class, with torch's random numbers, as dropout does."""
    n_per_side = max(_LEAST_DRAWN_PER_BATCH // (2 * labels.numel()), _LEAST_DRAWN_PER_SIDE)
    ends = torch.tensor(_stretch_ends(n_per_side, n_thresholds), device="cpu")
    ends = ends.to(labels.device, non_blocking=labels.is_cuda).view(-1, *[1] * labels.ndim)
    lengths = ends.diff(dim=0).float()

    shares = torch.rand(labels.shape, dtype=torch.float32, device=labels.device)
    return Draw((lengths * shares).long().add_(ends[:-1]).add_(labels), lengths)


def _stretch_ends(n_per_side: int, n_thresholds: int) -> list[int]:
    """Stretches that start above a target and go once round all thresholds, as if those lay in a circle.

    They are short on either side of the target, because a sharp prediction has all of its loss there.
    """
    half = n_thresholds // 2
    distances = [math.ceil(half * (step / n_per_side) ** _GROWTH) for step in range(n_per_side)]
    return [*distances, half, *[n_thresholds - distance for distance in reversed(distances)]]


def sum_in_pieces(terms: Callable[[Tensor, Targets], Tensor], features: Tensor, targets: Targets, width: int) -> Tensor:
    """Each row's sum of `terms`, as `[..., 1]`. The backward pass computes each piece again instead of storing it."""
    if fits_one_piece(features, HELD_IN_TRAINING * width):
        return terms(features, targets).sum(-1, keepdim=True)

    def row_sums(part: Tensor, *columns: Any) -> Tensor:
        return terms(part, Targets(*columns)).sum(-1)

    size = rows_per_piece(HELD_IN_TRAINING * width, features)
    parts = features.flatten(0, -2).split(size)
    columns = [[None] * len(parts) if column is None else column.flatten().split(size) for column in targets]
    sums = [checkpoint(row_sums, *piece, use_reentrant=False) for piece in zip(parts, *columns, strict=True)]
    return torch.cat(sums).view(*features.shape[:-1], 1)
