"""The base of the ordinal losses. It bins raw targets and carries the bins, so a checkpoint needs no side file."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lightning_coral.arrays import to_tensor
from lightning_coral.migrations.losses import upgrade_pickled_loss
from lightning_coral.ordinal.backward import on_backward
from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.bins.columns import check_columns
from lightning_coral.ordinal.bins.schemes import Bins, Numbers, choose_bins, increasing_numbers
from lightning_coral.ordinal.distribution.conformal import fit_calibration
from lightning_coral.ordinal.distribution.decoded import Decoded
from lightning_coral.ordinal.distribution.prediction import OrdinalPrediction, score_targets
from lightning_coral.ordinal.heads.coral import CoralHead
from lightning_coral.ordinal.heads.mixture import MixtureHead
from lightning_coral.ordinal.losses.fitting import Standardised, fit_bins, standardise
from lightning_coral.ordinal.losses.functional import (
    Weights,
    as_weights,
    check_reduction,
    mask_logits,
    reduce,
    sample_weights,
)
from lightning_coral.ordinal.losses.levels import censored_levels, class_spreads, level_ramps, ramp_levels, step_levels
from lightning_coral.ordinal.losses.state import Settings
from lightning_coral.ordinal.losses.stateful import StatefulLoss
from lightning_coral.ordinal.losses.target_checks import blurring_types, check_near_bins, check_precision, check_units
from lightning_coral.ordinal.losses.weights import balanced_class_weights, width_threshold_weights
from lightning_coral.ordinal.pieces import map_rows
from lightning_coral.ordinal.rows import (
    MAX_GROUPS,
    Bounds,
    Row,
    Rows,
    as_bounds,
    broadcast_rows,
    check_rows,
    check_within,
    match_target,
    widen,
)

_WEIGHT_RULES = {"class_weights": "balanced", "threshold_weights": "width"}
_FITTED_WEIGHTS = {"class_weights": balanced_class_weights, "threshold_weights": width_threshold_weights}


class OrdinalLoss(StatefulLoss):
    """The base of all ordinal losses, which take logits `[..., K-1]` and raw targets `[...]`.

    It cuts the target into K classes, so that each of the K-1 thresholds asks whether the target lies above it. It also
    masks, weights, reduces and decodes, and keeps the fitted bins and the calibration in a buffer.

    A subclass overrides `threshold_losses`, and then works with the warm-up, the monitors and the commands. If its
    logit k is not the log-odds of y > k, it also overrides `exceedance_logits` and `prior_logits`, as `CornLoss` does.

    Args:
        num_classes: The number of classes K, at least 2. The head must have the same number. By default it follows
            from `classes`, a list of edges or the `binner`, and is otherwise 15.
        binner: A fitted binner to use instead of fitting one. Leave it out if `BinnerWarmup` or a checkpoint gives it.
        bins: How the edges are chosen. "quantile" makes the classes equally full. "tails" also keeps them narrow far
            into a long tail. "uniform" makes them equally wide, and "log" equally wide on a logarithmic scale. A list
            gives the K-1 edges themselves.
        classes: The values of a rating, such as `[1, 2, 3, 4, 5]`, instead of `bins`. Each gets a class, even if
            training lacks it. Predicted quantiles are among these values, and fitting on any other is an error.
        class_weights: K weights, which multiply the samples' weights by class, or "balanced" to give every class the
            same total.
        threshold_weights: K-1 weights for the terms of a sample's sum, or "width" to weight each threshold by the
            distance between the means of its two classes, within limits that keep an outlier from ruling the loss.
        reduction: "mean" divides the total by the weight of the valid samples, "sum" returns the total, and "none"
            returns each sample's weighted loss.
        num_groups: The number of groups, such as cities or forecast steps, if rows come with a `group`.
        bounds: Hard limits `(low, high)` in the target's units, either of which may be None. No prediction passes them.

    Example:
        >>> class AbsoluteLoss(OrdinalLoss):
        ...     def threshold_losses(self, logits, levels):
        ...         return (logits.sigmoid() - levels).abs()
        >>> loss = AbsoluteLoss(classes=[1, 2, 3])
        >>> loss.fit_binner(torch.tensor([1, 1, 3])).bin_counts
        tensor([2., 0., 1.])
        >>> loss(torch.zeros(1, 2), torch.tensor([3]))
        tensor(1.)
    """

    __jit_unused_properties__ = (
        "binner",
        "calibration",
        "num_classes",
        "num_groups",
        "bounds",
        "takes_exceedance_logits",
    )
    _kind = "a loss of your own"
    _default_num_classes = 15
    _ramps_from = math.inf  # the number of classes from which levels rise linearly instead of jumping
    class_weights: Tensor | None
    threshold_weights: Tensor | None

    def __init__(
        self,
        num_classes: int | None = None,
        *,
        binner: RriOrdinalBinner | None = None,
        bins: Bins = "quantile",
        classes: Numbers | None = None,
        class_weights: Weights | str = None,
        threshold_weights: Weights | str = None,
        reduction: str = "mean",
        num_groups: int | None = None,
        bounds: Sequence[float | None] | None = None,
    ) -> None:
        check_reduction(reduction)
        if num_groups is not None and not (isinstance(num_groups, int | np.integer) and 1 <= num_groups <= MAX_GROUPS):
            raise ValueError(f"`num_groups` must be an integer from 1 to {MAX_GROUPS:,}, or None; got {num_groups!r}.")
        if binner is not None and (classes is not None or not isinstance(bins, str)):
            raise ValueError("A `binner` has its edges already. Leave out either it, or `bins` and `classes`.")
        if num_classes is None and isinstance(binner, RriOrdinalBinner) and binner.is_fitted:
            num_classes = binner.num_classes
        ratings = None if classes is None else increasing_numbers("classes", classes)
        num_classes, bins = choose_bins(num_classes, bins, ratings, default=self._default_num_classes)

        super().__init__(self._describe(num_classes, num_groups, as_bounds(bounds)))
        self.classes = ratings
        self.bins = bins
        self.reduction = reduction
        self._fitted_weights: list[str] = []  # the names of those that follow the binner
        self._set_weights("class_weights", class_weights, num_classes)
        self._set_weights("threshold_weights", threshold_weights, num_classes - 1)
        self.binner = RriOrdinalBinner() if binner is None else binner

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

    def make_head(self, in_features: int) -> nn.Module:
        """Make a new output layer that suits this loss and its number of classes.

        That is a `CoralHead` for `CoralLoss`, an `nn.Linear` for `CornLoss`, and otherwise a `MixtureHead`.

        Args:
            in_features: The number of features that the layer reads.
        """
        if not self.takes_exceedance_logits:
            return nn.Linear(in_features, self.num_classes - 1)
        head = self._new_head(in_features)
        if self.binner.is_fitted:  # no warm-up will do it
            head.init_from_binner(self.binner)
        return head

    def _new_head(self, in_features: int) -> CoralHead | MixtureHead:
        return MixtureHead(in_features, self.num_classes)

    @property
    def takes_exceedance_logits(self) -> bool:
        """Whether logit k is the log-odds of y > k, which is what the heads give."""
        return type(self).exceedance_logits is OrdinalLoss.exceedance_logits

    def threshold_losses(self, logits: Tensor, levels: Tensor) -> Tensor:
        """Compute the loss at each threshold. Every subclass overrides this.

        Args:
            logits: The head's output, of shape `[..., K-1]`, in float32 or wider. Masked samples have zeros here.
            levels: The truth, in the same shape and dtype: 1 where the target lies above the threshold, and else 0.
                Where `censored` leaves that open, it is the probability.

        Returns:
            The unweighted losses, of shape `[..., K-1]`. A sample's loss is their weighted sum.
        """
        raise NotImplementedError(f"{type(self).__name__} must override `threshold_losses(logits, levels)`.")

    def exceedance_logits(self, logits: Tensor) -> Tensor:
        """Turn the head's logits into the log-odds of y > k, for `decode`. By default they only need sorting.

        Args:
            logits: The head's output, of shape `[..., K-1]`.

        Returns:
            Log-odds of shape `[..., K-1]` that never increase with k.
        """
        return logits.sort(-1, descending=True).values  # other heads than ours may cross their thresholds

    def prior_logits(self, threshold_priors: Tensor) -> Tensor:
        """Return the logits that a head must give to predict the priors, against which `skill` is measured.

        Args:
            threshold_priors: The K-1 values of P(y > k).
        """
        return threshold_priors.logit(eps=1e-7)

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

    @torch.jit.unused  # a module that holds a loss can then be scripted
    def forward(
        self,
        logits: Tensor,
        target: Tensor,
        *,
        mask: Tensor | None = None,
        weight: Tensor | None = None,
        offset: Tensor | float | None = None,
        scale: Tensor | float | None = None,
        censored: Tensor | None = None,
        group: Tensor | int | None = None,
    ) -> Tensor:
        """Bin the targets and compute the loss.

        The keywords say what else is known about each row, and broadcast against the target. Masked rows and those with
        a non-finite target add nothing to the loss or to the logits' gradient, even if their logits are NaN. A
        backward pass through the loss drops the calibration, which no longer suits the weights.

        Args:
            logits: The head's output, of shape `[..., K-1]`.
            target: The true values, of shape `[...]` or `[..., 1]`. They are raw values and never class labels,
                whatever their dtype.
            mask: False for the rows to leave out.
            weight: How much each row counts, in the loss and in calibration.
            offset: The bins cut `(target - offset) / scale`. A row with a non-finite offset is masked.
            scale: See `offset`. A row whose scale is not a positive, finite number is masked.
            censored: True or 1 where the real value is at least `target`, and -1 where it is at most `target`.
            group: An integer below `num_groups`. Each group is calibrated and monitored by itself.

        Returns:
            A scalar, or the target's shape with `reduction="none"`, in float32 or wider. A batch with no valid sample
            gives 0, still attached to the graph.

        Raises:
            RuntimeError: If the binner is not fitted.
            ValueError: If the shapes disagree, or `offset` and `scale` are not those that the bins were fitted with. In
                eager mode on the CPU, also if a group is out of range, or if training targets lie outside `bounds` or
                mostly far beyond the bins.
        """
        row = {"mask": mask, "weight": weight, "offset": offset, "scale": scale, "censored": censored, "group": group}
        result = reduce(*self._weighted_terms(logits, target, row), self.reduction)
        return result.reshape(target.shape) if self.reduction == "none" else result

    def row_losses(self, logits: Tensor, target: Tensor, **row: Row) -> Tensor:
        """Compute each row's weighted loss, as `reduction="none"` would. The callbacks do not see this call.

        Args:
            logits: The head's output, of shape `[..., K-1]`.
            target: The true values, of shape `[...]`.
            **row: The keywords of `forward`.
        """
        terms, _ = self._weighted_terms(logits, target, row)
        return terms.sum(-1).reshape(target.shape)

    def row_weights(self, target: Tensor, **row: Row) -> Tensor:
        """Compute how much each row counts in the loss: its weight times that of its class, or 0 if it is masked.

        Args:
            target: The true values, of shape `[...]`.
            **row: The keywords of `forward`.
        """
        self._refresh()
        rows = broadcast_rows(target.shape, target.device, **row)
        values = rows.standardise(target)
        return self._weights(values.float(), rows.valid(values), rows.weight, torch.float32)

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
        # Copies, because the caller or a compiled graph may overwrite its own.
        rows = self._rows(logits, {"offset": offset, "scale": scale, "group": group}).map(torch.clone)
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
        rows = self._rows(logits, row)
        valid = rows.counts(widen(target))
        check_rows(rows.map(Tensor.cpu), self.num_groups, valid.cpu())
        rows = rows.map(lambda column: column[valid])
        prediction = self.decode(logits[valid], **rows.keywords("offset", "scale", "group"))
        self.calibration = fit_calibration(score_targets(prediction, widen(target)[valid], rows), self.num_groups)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        upgrade_pickled_loss(self)

    def extra_repr(self) -> str:
        """Return the settings that `print(loss)` shows."""
        return f"num_classes={self.num_classes}, fitted={self.binner.is_fitted}"

    def _describe(self, num_classes: int, num_groups: int | None, bounds: Bounds) -> Settings:
        """A subclass is of its parent's kind, unless it gives the logits another meaning."""
        kind = self._kind
        if kind != "CornLoss" and not self.takes_exceedance_logits:
            kind = "a loss with logits of its own"
        return Settings(kind, int(num_classes), None if num_groups is None else int(num_groups), bounds)

    def _use_binner(self, binner: RriOrdinalBinner) -> None:
        if binner.is_fitted:
            for name in self._fitted_weights:
                setattr(self, name, _FITTED_WEIGHTS[name](binner).to(getattr(self, name).device))
        super()._use_binner(binner)
        self._moved: dict[str, tuple[Tensor, Tensor]] = {}
        self._spreads = class_spreads(binner) if binner.is_fitted else None
        # A user's own edges stay sharp.
        has_ramps = binner.is_fitted and isinstance(self.bins, str) and self.num_classes >= self._ramps_from
        self._ramps = level_ramps(binner) if has_ramps else None
        self._blurring_types = blurring_types(binner)

    def _set_weights(self, name: str, given: Weights | str, length: int) -> None:
        if isinstance(given, str):
            if given != (rule := _WEIGHT_RULES[name]):
                raise TypeError(f"`{name}` must be {rule!r} or a list or tensor of {length} numbers, got {given!r}.")
            self._fitted_weights.append(name)
            given = torch.ones(length, device="cpu")  # until the binner is fitted
        weights = None if given is None else as_weights(name, given, length).detach().cpu().float().clone()
        if weights is not None and not (weights.isfinite() & (weights >= 0)).all():
            raise ValueError(f"`{name}` must be finite and not negative, got {weights.tolist()}.")
        setattr(self, name, weights)

    def _weighted_terms(self, logits: Tensor, target: Tensor, row: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """The weighted losses `[..., K-1]`, and the rows' weights."""
        target = match_target(logits.shape[:-1], target)
        rows = self._rows(logits, row)
        check_precision(target, self._blurring_types)
        values = rows.standardise(target).detach()
        valid = rows.valid(values)
        check_rows(rows, self.num_groups, valid)
        if self.training:
            check_within(self.bounds, target, valid)
            check_near_bins(self._binner, values, valid)
        logits, values = mask_logits(logits, valid), torch.where(valid, values, 0).float()
        if self._calibration is not None:
            on_backward(logits, self._drop_calibration)
        terms = self.threshold_losses(logits, self._levels(logits, values, rows.censored))
        if terms.shape != logits.shape:
            raise ValueError(
                f"`threshold_losses` must return one loss for each logit, {list(logits.shape)}, but returned "
                f'{list(terms.shape)}. Do not sum or average there: use reduction="none".'
            )
        weights = self._weights(values, valid, rows.weight, logits.dtype)
        factors = weights.unsqueeze(-1)  # joined first, so that the gradient passes through one product
        if self.threshold_weights is not None:
            factors = factors * self._on(logits.device, "threshold_weights", self.threshold_weights).to(logits.dtype)
        return terms * factors, weights

    def _levels(self, logits: Tensor, values: Tensor, censored: Tensor | None) -> Tensor:
        if self._ramps is None:
            levels = step_levels(self._labels(values), logits)
        else:
            levels = ramp_levels(values, self._on(logits.device, "ramps", self._ramps)).to(logits.dtype)
        if censored is None:
            return levels
        exceedance, spreads = self.exceedance_logits(logits).detach(), self._on(logits.device, "spreads", self._spreads)
        expected = censored_levels(exceedance, values, self._labels(values), censored, spreads)
        return torch.where((censored != 0).unsqueeze(-1), expected, levels)

    def _weights(self, values: Tensor, valid: Tensor, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
        if (table := self._on(values.device, "class_weights", self.class_weights)) is None:
            return sample_weights(valid, weight, None, dtype)
        return sample_weights(valid, weight, table[self._labels(values).unsqueeze(-1)].squeeze(-1), dtype)

    def _labels(self, values: Tensor) -> Tensor:
        return torch.bucketize(values.contiguous(), self._on(values.device, "edges", self._binner.edges))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The weights follow the module to a device, as buffers would, but keep their dtype and their values."""
        for name in _WEIGHT_RULES:
            if (weights := getattr(self, name)) is not None and not (probe := fn(weights[:0])).is_meta:
                setattr(self, name, weights.to(probe.device))
        return super()._apply(fn, recurse)

    def _on(self, device: torch.device, name: str, tensor: Any) -> Any:
        """`tensor` on `device`, copied once. As a buffer it would be cast, averaged, or emptied by `to_empty`."""
        if tensor is None or tensor.device == device:
            return tensor
        source, moved = self._moved.get(name, (None, tensor))
        if source is not tensor or moved.device != device:
            if torch.compiler.is_compiling():  # there, a copy cannot be kept out of inference mode
                return tensor.to(device, non_blocking=device.type == "cuda")
            with torch.inference_mode(False):  # or a copy made in validation could not be trained with
                self._moved[name] = (tensor, tensor.to(device, non_blocking=device.type == "cuda"))
        return self._moved[name][1]

    def _rows(self, logits: Tensor, row: dict[str, Any]) -> Rows:
        """The keywords of a call, once it is clear that they and the logits suit the bins."""
        name = type(self).__name__
        if logits.shape[-1:] != (self.num_classes - 1,):
            raise ValueError(
                f"{name}(num_classes={self.num_classes}) takes {self.num_classes - 1} logits a sample, got shape "
                f"{list(logits.shape)}. Give the head and the loss the same num_classes, and pass the logits first."
            )
        if not self.binner.is_fitted:
            raise RuntimeError(
                f"{name}'s binner is not fitted. Add BinnerWarmup(target=...) to the Trainer's callbacks, "
                "load a trained checkpoint, or pass a fitted `binner=`."
            )
        rows = broadcast_rows(logits.shape[:-1], logits.device, **row)
        check_units(self._binner, rows, name)
        return rows
