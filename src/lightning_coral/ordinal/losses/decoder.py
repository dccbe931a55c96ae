"""The part of a loss that maps between targets and logits: it fits the bins, decodes and calibrates."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lightning_coral.arrays import to_tensor
from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.bins.columns import check_columns
from lightning_coral.ordinal.bins.schemes import Bins
from lightning_coral.ordinal.distribution.conformal import fit_calibration
from lightning_coral.ordinal.distribution.decoded import Decoded
from lightning_coral.ordinal.distribution.prediction import OrdinalPrediction, score_targets
from lightning_coral.ordinal.losses.fitting import Standardised, fit_bins, standardise
from lightning_coral.ordinal.losses.stateful import StatefulLoss
from lightning_coral.ordinal.losses.target_checks import check_units
from lightning_coral.ordinal.pieces import map_rows
from lightning_coral.ordinal.rows import (
    Bounds,
    Row,
    Rows,
    broadcast_rows,
    check_rows,
    match_target,
    widen,
)


class Decoder(StatefulLoss):
    """All of an `OrdinalLoss` that a trained model needs in order to predict."""

    __jit_unused_properties__: ClassVar[tuple[str, ...]] = (
        "binner",
        "calibration",
        "num_classes",
        "num_groups",
        "bounds",
    )
    classes: list[float] | None
    bins: Bins

    @property
    def num_classes(self) -> int:
        """The number of classes K."""
        return self._settings.num_classes

    @property
    def num_groups(self) -> int | None:
        """The number of groups that rows may belong to, or None."""
        return self._settings.num_groups

    @property
    def bounds(self) -> Bounds:
        """The hard limits of the target, which are infinite where there is none."""
        return self._settings.bounds

    def exceedance_logits(self, logits: Tensor) -> Tensor:
        """Turn the head's logits into the log-odds of y > k, for `decode`. By default they only need sorting.

        Args:
            logits: The head's output, of shape `[..., K-1]`.

        Returns:
            Log-odds of shape `[..., K-1]` that never increase with k.
        """
        return logits.sort(-1, descending=True).values  # other heads than ours may cross their thresholds

    def fit_binner(
        self, targets: Tensor | Iterable[Tensor], *, offset: Row = None, scale: Row = None
    ) -> RriOrdinalBinner:
        """Fit the bins that `bins` or `classes` describe, and use them from now on. `BinnerWarmup` does this for you.

        Up to four targets that lie far beyond all others count as the nearest of those, with a warning.

        Args:
            targets: The valid training targets, as one tensor or as several. Non-finite values are left out.
            offset: The offsets that the loss will be called with, which broadcast against the targets.
            scale: The scales that it will be called with. With either, several tensors count as one joined tensor.

        Returns:
            The new `binner`, from which a head can start with `init_from_binner`.

        Raises:
            ValueError: If a target is outside `bounds` or not among `classes`, or is negative under `bins="log"`.
                Also if the targets hold a placeholder, have columns too unlike to share bins, or need more digits
                than float32 has.
        """
        items: Any = [targets] if isinstance(targets, Tensor | np.ndarray) else targets
        if offset is not None or scale is not None:
            joined = torch.cat([torch.atleast_1d(to_tensor(item)) for item in items])
            items = standardise(joined, self.bounds, offset=offset, scale=scale)
        check_columns(items.chunks if isinstance(items, Standardised) else items)
        if isinstance(items, Standardised) and items.n_unusable:
            warnings.warn(
                f"{items.n_unusable:,} rows have a negative, infinite or NaN scale, or an infinite or NaN offset. They "
                "are left out of the bins and the loss, and predict NaN. Mend them, or mask them.",
                stacklevel=2,
            )
        self.binner = fit_bins(items, self.num_classes, self.bins, self.classes, self.bounds)
        return self.binner

    def decode(self, logits: Tensor, *, offset: Row = None, scale: Row = None, group: Row = None) -> OrdinalPrediction:
        """Turn logits into the distribution of the target that they predict.

        Args:
            logits: The head's output, of shape `[..., K-1]`.
            offset: The rows' offsets, as in training. If they are in float64, so are the predicted values.
            scale: The rows' scales, as in training. A scale of 0 predicts the offset, and a negative one NaN.
            group: The rows' groups, if the calibration is by group.

        Returns:
            A prediction with the expected `value`, any `quantile`, `interval` or `cdf`, and the classes' `probs`.

        Raises:
            RuntimeError: If the binner is not fitted.
            ValueError: If the last axis does not have K-1 logits, a keyword does not suit the other axes, or `offset`
                and `scale` are not those that the bins were fitted with.
        """
        self._check_width(logits)
        rows = self._rows(logits.shape[:-1], logits.device, {"offset": offset, "scale": scale, "group": group})
        rows = rows.map(torch.clone)  # the caller or a compiled graph may overwrite its own
        logits = map_rows(lambda piece: self.exceedance_logits(widen(piece)), logits)
        if rows.keywords():
            usable = rows.predictable(torch.ones_like(logits[..., 0], dtype=torch.bool))
            check_rows(rows, self.num_groups, usable)
            logits = torch.where(usable.unsqueeze(-1), logits, torch.nan)
        return OrdinalPrediction(Decoded(logits, self._binner, rows, self.bounds, self._calibration))

    @torch.no_grad()
    def calibrate(self, logits: Tensor, target: Tensor, **row: Row) -> None:
        """Calibrate later predictions, as `IntervalCalibration` does in a Trainer.

        The calibration replaces an earlier one, and is part of the `state_dict`. More training drops it.

        Args:
            logits: The head's output for rows that it was not trained on, of shape `[..., K-1]`.
            target: Their true values, of shape `[...]`.
            **row: The keywords of `forward`.

        Raises:
            ValueError: If no row is valid, all are censored, a target lies outside `bounds`, or `forward` would refuse
                the arguments.
        """
        target = match_target(logits.shape[:-1], to_tensor(target).to(logits.device))
        rows = self._rows(target.shape, logits.device, row)
        valid = rows.counts(widen(target))
        check_rows(rows.map(Tensor.cpu), self.num_groups, valid.cpu())
        rows = rows.map(lambda column: column[valid])
        prediction = self.decode(logits[valid], **rows.keywords("offset", "scale", "group"))
        self.calibration = fit_calibration(score_targets(prediction, widen(target)[valid], rows), self.num_groups)

    def _rows(self, shape: Sequence[int], device: torch.device, row: dict[str, Any]) -> Rows:
        """The keywords of a call in the rows' `shape`, once it is clear that they suit the bins."""
        name = type(self).__name__
        if not self.binner.is_fitted:
            raise RuntimeError(
                f"{name}'s binner is not fitted. Add BinnerWarmup(target=...) to the Trainer's callbacks, "
                "load a trained checkpoint, or pass a fitted `binner=`."
            )
        rows = broadcast_rows(shape, device, **row)
        check_units(self._binner, rows, name)
        return rows

    def _check_width(self, logits: Tensor) -> None:
        if logits.shape[-1:] != (self.num_classes - 1,):
            raise ValueError(
                f"{type(self).__name__}(num_classes={self.num_classes}) takes {self.num_classes - 1} logits a sample, "
                f"got shape {list(logits.shape)}. Give the head and the loss the same num_classes, and pass the logits "
                "first."
            )
