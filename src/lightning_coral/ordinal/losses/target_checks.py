"""Refusing targets that a loss's bins were not made for. Nothing here waits for a device."""

import torch
from torch import Tensor

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.bins.precision import is_blurred_by
from lightning_coral.ordinal.rows import Rows, can_look_at

OTHER_TARGETS_REMEDY = (
    "To train on a new target, use BinnerWarmup(refit=True), or `fit_binner` and the head's `init_from_binner`. If "
    "the step transforms the targets, give the warm-up a `target=` function that does the same. If targets grow over "
    "time or differ by series, give `offset=` and `scale=`."
)
_MIN_TARGETS = 8  # fewer could all be strays


def check_units(binner: RriOrdinalBinner, rows: Rows, loss_name: str) -> None:
    """Refuse an offset or a scale that the bins were fitted without, and the lack of one that they were fitted with."""
    if rows.relative_to != binner.relative_to:
        raise ValueError(
            f"{loss_name} gets {_name_keywords(rows.relative_to)}, but its bins were fitted with "
            f"{_name_keywords(binner.relative_to)}, so they are in other units. Give the same `offset=` and `scale=` "
            "to BinnerWarmup or `fit_binner`, to the loss and to `decode`."
        )


def check_near_bins(binner: RriOrdinalBinner, values: Tensor, valid: Tensor) -> None:
    """Refuse a batch whose standardised targets mostly lie beyond the fitted ones by more than those span."""
    span = fitted_span(binner)
    if span is None or not can_look_at(values):
        return
    low, high = span
    is_far = (values - (low + high) / 2).abs() > 1.5 * (high - low)
    n_far = int((is_far & valid).sum())
    if n_far >= _MIN_TARGETS and 2 * n_far > valid.sum():
        raise ValueError(
            f"The loss's bins were fitted on targets from {low:.4g} to {high:.4g}, but it is trained on ones such as "
            f"{values[is_far & valid].median():.4g}, which it could never predict. {OTHER_TARGETS_REMEDY}"
        )


def fitted_span(binner: RriOrdinalBinner) -> tuple[float, float] | None:
    """The range of the fitted targets. A binner without a `span`, such as ARIA-NBV's, tells it roughly at best."""
    if binner.span is not None or binner.bin_means is None or binner.bin_stds is None or torch.compiler.is_compiling():
        return binner.span
    reach = 4 * binner.bin_stds
    return (binner.bin_means - reach)[0].item(), (binner.bin_means + reach)[-1].item()


def blurring_types(binner: RriOrdinalBinner) -> list[torch.dtype]:
    """The half-precision types that are too coarse for the target. Both are for what an offset leaves of one."""
    has_offset = "offset" in binner.relative_to
    return [dtype for dtype in (torch.float16, torch.bfloat16) if has_offset or is_blurred_by(binner, dtype)]


def check_precision(target: Tensor, too_coarse: list[torch.dtype]) -> None:
    """Refuse targets that have been rounded to one of the types that are `too_coarse`."""
    if target.dtype in too_coarse:
        raise ValueError(
            f"The targets reach the loss as {target.dtype}, which rounds too much of them away. Keep them in float32: "
            'use precision="bf16-mixed" or "16-mixed" instead of a true half precision, and give FSDPStrategy '
            "`mixed_precision=MixedPrecision(param_dtype=..., cast_root_forward_inputs=False)`."
        )


def _name_keywords(names: tuple[str, ...]) -> str:
    return " and ".join(names) or "no offset or scale"
