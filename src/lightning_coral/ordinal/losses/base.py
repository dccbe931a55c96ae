"""The base of the ordinal losses. It turns raw targets into levels, and weighs and reduces the losses."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lightning_coral.migrations.losses import upgrade_pickled_loss
from lightning_coral.ordinal.backward import on_backward
from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.bins.schemes import Bins, Numbers, choose_bins, increasing_numbers
from lightning_coral.ordinal.heads.coral import CoralHead
from lightning_coral.ordinal.heads.mixture import MixtureHead
from lightning_coral.ordinal.losses.decoder import Decoder
from lightning_coral.ordinal.losses.device_copies import DeviceCopies
from lightning_coral.ordinal.losses.functional import (
    Weights,
    as_weights,
    check_reduction,
    mask_logits,
    reduce,
    sample_weights,
)
from lightning_coral.ordinal.losses.fused import Targets, draw_thresholds, is_worth_drawing, sum_in_pieces
from lightning_coral.ordinal.losses.levels import censored_levels, class_spreads, level_ramps, ramp_levels, step_levels
from lightning_coral.ordinal.losses.state import Settings
from lightning_coral.ordinal.losses.target_checks import blurring_types, check_near_bins, check_precision
from lightning_coral.ordinal.losses.weights import balanced_class_weights, width_threshold_weights
from lightning_coral.ordinal.rows import (
    MAX_GROUPS,
    Bounds,
    Row,
    as_bounds,
    broadcast_rows,
    check_rows,
    check_within,
    match_target,
)

_WEIGHT_RULES = {"class_weights": "balanced", "threshold_weights": "width"}
_FITTED_WEIGHTS = {"class_weights": balanced_class_weights, "threshold_weights": width_threshold_weights}


class OrdinalLoss(Decoder):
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

    __jit_unused_properties__ = (*Decoder.__jit_unused_properties__, "takes_exceedance_logits")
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

    def prior_logits(self, threshold_priors: Tensor) -> Tensor:
        """Return the logits that a head must give to predict the priors, against which `skill` is measured.

        Args:
            threshold_priors: The K-1 values of P(y > k).
        """
        return threshold_priors.logit(eps=1e-7)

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
        head: nn.Module | None = None,
    ) -> Tensor:
        """Bin the targets and compute the loss.

        The keywords say what else is known about each row, and broadcast against the target. Masked rows and those with
        a non-finite target add nothing to the loss or to the logits' gradient, even if their logits are NaN. A
        backward pass through the loss drops the calibration, which no longer suits the weights.

        Args:
            logits: The head's output, of shape `[..., K-1]`, or its input `[..., D]` if the `head` is given.
            target: The true values, of shape `[...]` or `[..., 1]`. They are raw values and never class labels,
                whatever their dtype.
            mask: False for the rows to leave out.
            weight: How much each row counts, in the loss and in calibration.
            offset: The bins cut `(target - offset) / scale`. A row with a non-finite offset is masked.
            scale: See `offset`. A row whose scale is not a positive, finite number is masked.
            censored: True or 1 where the real value is at least `target`, and -1 where it is at most `target`.
            group: An integer below `num_groups`. Each group is calibrated and monitored by itself.
            head: The output layer, if the loss should apply it. It then never holds the logits of all rows, which
                saves most of the time and memory where every pixel has a target. To train a `MixtureHead` on more than
                about 1,000 rows, `CrpsLoss` and `CoralLoss` draw a few thresholds at random for each row, so the loss
                and its gradient are right on average. In every other case they are exact.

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
        if head is None:
            self._check_width(logits)
        targets = self._read_targets(logits, target, row)
        if head is None:
            terms = self._terms(logits, targets)
        elif self._may_draw(head, targets):
            terms = self._drawn_terms(logits, targets, head)
        else:
            terms = sum_in_pieces(lambda part, own: self._terms(head(part), own), logits, targets, self.num_classes)

        if self._calibration is not None:
            on_backward(terms, self._drop_calibration)
        result = reduce(terms, targets.weights, self.reduction)
        return result.reshape(target.shape) if self.reduction == "none" else result

    def row_losses(self, logits: Tensor, target: Tensor, **row: Row) -> Tensor:
        """Compute each row's weighted loss, as `reduction="none"` would. The callbacks do not see this call.

        Args:
            logits: The head's output, of shape `[..., K-1]`.
            target: The true values, of shape `[...]`.
            **row: The keywords of `forward`.
        """
        terms = self._terms(logits, self._read_targets(logits, target, row))
        if self._calibration is not None:
            on_backward(terms, self._drop_calibration)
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
        self._copies = DeviceCopies()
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

    def _read_targets(self, inputs: Tensor, target: Tensor, row: dict[str, Any]) -> Targets:
        """Check the targets of the rows of `inputs`, and standardise them."""
        target = match_target(inputs.shape[:-1], target)
        rows = self._rows(target.shape, inputs.device, row)
        check_precision(target, self._blurring_types)
        values = rows.standardise(target).detach()
        valid = rows.valid(values)
        check_rows(rows, self.num_groups, valid)
        if self.training:
            check_within(self.bounds, target, valid)
            check_near_bins(self._binner, values, valid)

        values = torch.where(valid, values, 0).float()
        weights = self._weights(values, valid, rows.weight, torch.promote_types(inputs.dtype, torch.float32))
        return Targets(values, valid, weights, rows.censored)

    def _terms(self, logits: Tensor, targets: Targets) -> Tensor:
        """The weighted loss at each threshold, `[..., K-1]`."""
        self._check_width(logits)
        logits = mask_logits(logits, targets.valid)
        terms = self.threshold_losses(logits, self._levels(logits, targets))
        if terms.shape != logits.shape:
            raise ValueError(
                f"`threshold_losses` must return one loss for each logit, {list(logits.shape)}, but returned "
                f'{list(terms.shape)}. Do not sum or average there: use reduction="none".'
            )
        factors = targets.weights.unsqueeze(-1)  # joined first, so that the gradient passes through one product
        if self.threshold_weights is not None:
            factors = factors * self._copies.on(logits.device, "threshold_weights", self.threshold_weights)
        return terms * factors

    def _levels(self, logits: Tensor, targets: Targets) -> Tensor:
        """How far each target lies above each threshold, from 0 to 1."""
        values = targets.values
        if self._ramps is None:
            levels = step_levels(self._labels(values), logits)
        else:
            levels = ramp_levels(values, self._copies.on(logits.device, "ramps", self._ramps)).to(logits.dtype)
        if targets.censored is None:
            return levels

        exceedance = self.exceedance_logits(logits).detach()
        spreads = self._copies.on(logits.device, "spreads", self._spreads)
        expected = censored_levels(exceedance, values, self._labels(values), targets.censored, spreads)
        return torch.where((targets.censored != 0).unsqueeze(-1), expected, levels)

    def _may_draw(self, head: nn.Module, targets: Targets) -> bool:
        """Whether some thresholds can stand for all. A subclass's terms, and censored levels, may need the others."""
        is_training = self.training and torch.is_grad_enabled() and self.reduction != "none"
        are_independent = getattr(self.threshold_losses, "looks_at_one_threshold", False) and targets.censored is None
        is_mixture = type(head) is MixtureHead and head.num_classes == self.num_classes
        return is_training and are_independent and is_mixture and is_worth_drawing(targets, self.num_classes)

    def _drawn_terms(self, features: Tensor, targets: Targets, head: nn.Module) -> Tensor:
        """Terms at a few thresholds for each row, whose sum is on average that of `_terms`."""
        device = features.device
        threshold_weights = self._copies.on(device, "threshold_weights", self.threshold_weights)
        draw = draw_thresholds(self._labels(targets.values), self.num_classes - 1)
        logits = mask_logits(head(features, draw.pick(head.thresholds())), targets.valid)  # type: ignore[operator]

        if self._ramps is None:
            edges = draw.pick(self._copies.on(device, "edges", self._binner.edges))
            levels = targets.values.unsqueeze(-1) > edges
        else:
            levels = ramp_levels(targets.values, [*map(draw.pick, self._copies.on(device, "ramps", self._ramps))])
        factors = draw.weights(threshold_weights, targets.weights)
        return self.threshold_losses(logits, levels.to(logits.dtype)) * factors

    def _weights(self, values: Tensor, valid: Tensor, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
        if (table := self._copies.on(values.device, "class_weights", self.class_weights)) is None:
            return sample_weights(valid, weight, None, dtype)
        return sample_weights(valid, weight, table[self._labels(values).unsqueeze(-1)].squeeze(-1), dtype)

    def _labels(self, values: Tensor) -> Tensor:
        return torch.bucketize(values.contiguous(), self._copies.on(values.device, "edges", self._binner.edges))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The weights follow the module to a device, as buffers would, but keep their dtype and their values."""
        for name in _WEIGHT_RULES:
            weights = getattr(self, name)
            if weights is None:
                continue
            moved = fn(weights[:0])
            if not moved.is_meta:
                setattr(self, name, weights.to(moved.device))
        return super()._apply(fn, recurse)
