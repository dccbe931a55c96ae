"""What is known about each row besides its target. A row is one entry of the target."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_coral.arrays import to_tensor

Row = Tensor | float | None
Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
MAX_GROUPS = 10_000  # each adds 27 kB to a checkpoint


class Rows(NamedTuple):
    """The keywords of `OrdinalLoss.forward`, each in the target's shape or None."""

    mask: Tensor | None = None
    weight: Tensor | None = None
    offset: Tensor | None = None
    scale: Tensor | None = None
    censored: Tensor | None = None
    group: Tensor | None = None

    @property
    def relative_to(self) -> tuple[str, ...]:
        """Which of "offset" and "scale" are given."""
        return ("offset",) * (self.offset is not None) + ("scale",) * (self.scale is not None)

    @property
    def dtype(self) -> torch.dtype:
        """The type of the target's own units: float32, unless an offset or a scale is wider."""
        dtype = torch.float32
        for unit in (self.offset, self.scale):
            if unit is not None:
                dtype = torch.promote_types(dtype, unit.dtype)
        return dtype

    def keywords(self, *names: str) -> dict[str, Any]:
        """Those that are given, of `names` or of all."""
        pairs = zip(KEYWORDS, self)  # noqa: B905, as torch 2.6 cannot compile `strict`
        return {name: column for name, column in pairs if column is not None and (not names or name in names)}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Rows":
        """Apply `function` to each that is given."""
        return Rows(*[None if column is None else function(column) for column in self])

    def standardise(self, target: Tensor) -> Tensor:
        """`(target - offset) / scale`, which is what the bins cut. It is not finite where the row cannot be binned."""
        if self.offset is not None:
            target = widen(target) - self.offset
        if self.scale is not None:
            target = torch.where((self.scale > 0) & (self.scale < math.inf), widen(target) / self.scale, math.nan)
        return target if target.is_floating_point() else target.float()

    def valid(self, values: Tensor) -> Tensor:
        """Where `values` are finite and not masked."""
        finite = values.abs() < math.inf  # half the work of `isfinite`
        return finite if self.mask is None else finite & self.mask

    def predictable(self, where: Tensor) -> Tensor:
        """`where`, less the rows whose offset or scale makes no sense. A scale of 0 does: it predicts the offset."""
        if self.offset is not None:
            where = where & (self.offset.abs() < math.inf)
        return where if self.scale is None else where & (self.scale >= 0) & (self.scale < math.inf)

    def counts(self, target: Tensor) -> Tensor:
        """Where a prediction can be judged against its target."""
        return self.predictable(self.valid(target))


KEYWORDS = Rows._fields


def broadcast_rows(shape: Sequence[int], device: torch.device, **given: Any) -> Rows:
    """Check the keywords that a user gave, and bring them to the target's `shape`."""
    if unknown := [name for name in given if name not in KEYWORDS]:
        raise TypeError(f"{unknown} say nothing about a row. The keywords are {list(KEYWORDS)}.")
    return Rows(*[None if given.get(name) is None else _column(name, given[name], shape, device) for name in KEYWORDS])


def match_target(shape: Sequence[int], target: Tensor) -> Tensor:
    """The target in the rows' `shape`. It may have a last axis of length 1 besides, as `nn.MSELoss`'s often has."""
    if not isinstance(target, Tensor):
        raise TypeError(f"The target is a {type(target).__name__}. Give a tensor with one entry per sample.")
    if tuple(target.shape) == (*shape, 1):
        return target.squeeze(-1)
    if tuple(target.shape) != tuple(shape):
        raise ValueError(
            f"The target has shape {list(target.shape)}, but the logits need {list(shape)}: one entry per sample. "
            "Logits and features have their channels last, so give a convolution's as `features.movedim(1, -1)`."
        )
    return target


def widen(values: Tensor) -> Tensor:
    """In a dtype that subtraction neither wraps round in nor rounds coarsely."""
    return values.to(torch.promote_types(values.dtype, torch.float32)) if values.is_floating_point() else values.long()


def can_look_at(tensor: Tensor) -> bool:
    """Whether its values can be checked without waiting for a device or breaking a compiled graph."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def check_rows(rows: Rows, num_groups: int | None, valid: Tensor) -> None:
    """Refuse a `group` or a `censored` that means nothing, among the `valid` rows."""
    if rows.group is not None and num_groups is None:
        raise ValueError("`group=` needs to know the number of groups. Build the loss with `num_groups=`.")
    if rows.group is not None and num_groups is not None and can_look_at(valid):
        wrong = rows.group[valid & ((rows.group < 0) | (rows.group >= num_groups))]
        if len(wrong):
            raise ValueError(
                f"`group` holds {wrong[0]}, but num_groups={num_groups} allows 0 to {num_groups - 1}. Number the "
                "groups from 0, or raise `num_groups`."
            )
    if rows.censored is not None and can_look_at(valid):
        wrong = rows.censored[valid & (rows.censored.abs() != 1) & (rows.censored != 0)]
        if len(wrong):
            raise ValueError(
                f"`censored` holds {wrong[0]}. Give 1 or true where the real target is at least the given one, -1 "
                "where it is at most that, and 0 where it is exact."
            )


def check_within(bounds: Bounds, target: Tensor, valid: Tensor) -> None:
    """Refuse `valid` targets that lie outside `bounds`."""
    if bounds != UNBOUNDED and can_look_at(target):
        values = target[valid] if target.dtype in (torch.float16, torch.bfloat16) else target[valid].float()
        if len(wrong := values[(values < bounds[0]) | (values > bounds[1])]):
            raise ValueError(
                f"The targets hold {wrong[0]:g}, which lies outside the loss's bounds={bounds}. Widen `bounds`, which "
                "are in the target's own units, or mask those rows."
            )


def as_bounds(bounds: Sequence[float | None] | None) -> Bounds:
    """A user's `bounds`, with infinities for the missing ones."""
    problem = f"`bounds` must be (low, high) with low < high, and None for no limit, as in (0, None); got {bounds!r}."
    try:
        low, high = (None, None) if bounds is None else bounds
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(problem) from None
    if not low < high:
        raise ValueError(problem)
    return low, high


def _column(name: str, given: Any, shape: Sequence[int], device: torch.device) -> Tensor:
    if isinstance(given, (int, float)):
        dtype = torch.float64 if 2**24 < abs(given) < math.inf else torch.float32  # as a timestamp needs
        is_index = name == "group" and isinstance(given, int)
        column = torch.full((), given, dtype=torch.int64 if is_index else dtype, device=device)
    else:
        column = to_tensor(given, masked_as=False if name == "mask" else math.nan).to(device)
    if column.ndim == len(shape) + 1 and column.shape[-1] == 1:  # as in `match_target`
        column = column.squeeze(-1)
    lengths = zip(column.shape[::-1], shape[::-1])  # noqa: B905
    if column.ndim > len(shape) or any(own != wanted and own != 1 for own, wanted in lengths):
        raise ValueError(
            f"The {name} has shape {list(column.shape)}, which does not broadcast to the target's {list(shape)}. Give "
            f"one entry per sample. For one entry per row of a [B, C] target, give `{name}[:, None]`."
        )
    if name == "group" and column.is_floating_point():
        raise TypeError(f"`group` must hold integers, got {column.dtype}. Give `group.long()`.")
    return (column.bool() if name == "mask" else widen(column)).expand(shape)
