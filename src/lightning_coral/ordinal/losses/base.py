"""The base of the ordinal losses. It bins raw targets and carries the bins, so a checkpoint needs no side file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import is_tensor_like

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner, check_sizes
from lightning_coral.ordinal.bins.fit_data import finite_chunk
from lightning_coral.ordinal.bins.schemes import Bins, Numbers, choose_bins, increasing_numbers
from lightning_coral.ordinal.distribution.prediction import OrdinalPrediction
from lightning_coral.ordinal.heads.coral import CoralHead
from lightning_coral.ordinal.heads.mixture import MixtureHead
from lightning_coral.ordinal.losses.functional import (
    Weights,
    as_weights,
    check_reduction,
    check_shapes,
    reduce,
    weighted_terms,
)
from lightning_coral.ordinal.losses.state import decode_state, encode_state
from lightning_coral.ordinal.losses.weights import balanced_class_weights, width_threshold_weights

_WEIGHT_RULES = {"class_weights": "balanced", "threshold_weights": "width"}
_FITTED_WEIGHTS = {"class_weights": balanced_class_weights, "threshold_weights": width_threshold_weights}


class OrdinalLoss(nn.Module):
    """The base of all ordinal losses, which take logits `[..., K-1]` and raw targets `[...]`.

    It cuts the target into K classes, so that each of the K-1 thresholds asks whether the target lies above it. It also
    masks, weights, reduces and decodes, and keeps the fitted bins in its `state_dict`.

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

    __jit_unused_properties__ = ("binner", "takes_exceedance_logits")
    _head_type: type[CoralHead | MixtureHead] = MixtureHead
    _default_num_classes = 15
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
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        self.classes = None if classes is None else increasing_numbers("classes", classes)
        if binner is not None and (classes is not None or not isinstance(bins, str)):
            raise ValueError("A `binner` has its edges already. Leave out either it, or `bins` and `classes`.")
        if num_classes is None and isinstance(binner, RriOrdinalBinner) and binner.is_fitted:
            num_classes = binner.num_classes
        num_classes, self.bins = choose_bins(num_classes, bins, self.classes, default=self._default_num_classes)
        self.num_classes, self.reduction = num_classes, reduction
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
        head = self._head_type(in_features, self.num_classes)
        if self.binner.is_fitted:  # no warm-up will do it
            head.init_from_binner(self.binner)
        return head

    @property
    def takes_exceedance_logits(self) -> bool:
        """Whether logit k is the log-odds of y > k, which is what the heads give."""
        return type(self).exceedance_logits is OrdinalLoss.exceedance_logits

    def threshold_losses(self, logits: Tensor, levels: Tensor) -> Tensor:
        """Compute the loss at each threshold. Every subclass overrides this.

        Args:
            logits: The head's output, of shape `[..., K-1]`, in float32 or wider. Masked samples have zeros here.
            levels: The truth, in the same shape and dtype: 1 where the target lies above the threshold, and else 0.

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

    @property
    def binner(self) -> RriOrdinalBinner:
        """The binner that turns targets into classes. `BinnerWarmup` fits it, or you can assign a fitted one."""
        return self._binner

    @binner.setter
    def binner(self, binner: RriOrdinalBinner) -> None:
        if not isinstance(binner, RriOrdinalBinner):
            raise TypeError(f"`binner` is a {type(binner).__name__}. Read a file with `RriOrdinalBinner.load(path)`.")
        if len(binner.edges):
            check_sizes(binner)  # or it would pass for unfitted, and a warm-up would replace it
        if binner.is_fitted and binner.num_classes != self.num_classes:
            raise ValueError(
                f"The binner has {binner.num_classes} classes and the loss {self.num_classes}. "
                f"Build the loss and the head with num_classes={binner.num_classes}, or fit a new binner."
            )
        if binner.is_fitted:
            for name in self._fitted_weights:
                setattr(self, name, _FITTED_WEIGHTS[name](binner).to(getattr(self, name).device))
        self._binner = binner
        self._moved: dict[str, tuple[Tensor, Tensor]] = {}
        self.calibration: Tensor | None = None

    def fit_binner(self, targets: Tensor | Iterable[Tensor]) -> RriOrdinalBinner:
        """Fit the bins that `bins` or `classes` describe, and use them from now on. `BinnerWarmup` does this for you.

        Args:
            targets: The valid training targets, as one tensor or as several. Non-finite values are left out.

        Returns:
            The new `binner`, from which a head can start with `init_from_binner`.

        Raises:
            ValueError: If a target is not among `classes`, or is negative under `bins="log"`.
        """
        items: Any = [targets] if isinstance(targets, Tensor | np.ndarray) else targets
        check = None if self.classes is None else self._check_ratings
        binner = RriOrdinalBinner.fit_from_iterable(
            items, num_classes=self.num_classes, bins=self.bins, on_progress=check
        )
        if self.classes is not None:
            classes = torch.tensor(self.classes, device="cpu")
            binner = replace(binner, bin_means=classes, classes=classes)
        self.binner = binner
        return binner

    @torch.jit.unused  # a module that holds a loss can then be scripted
    def forward(
        self, logits: Tensor, target: Tensor, *, mask: Tensor | None = None, weight: Tensor | None = None
    ) -> Tensor:
        """Bin the targets and compute the loss.

        Masked samples and those with a non-finite target add nothing to the loss or to the logits' gradient, even if
        their logits are NaN.

        Args:
            logits: The head's output, of shape `[..., K-1]`.
            target: The true values, of shape `[...]`. They are raw values and never class labels, whatever their dtype.
            mask: Booleans of shape `[...]`, false for the samples to leave out.
            weight: One weight per sample, of shape `[...]`.

        Returns:
            A scalar, or shape `[...]` with `reduction="none"`, in float32 or wider. A batch with no valid sample gives
            0, still attached to the graph.

        Raises:
            RuntimeError: If the binner is not fitted.
            ValueError: If the shapes disagree with each other or with `num_classes`.
        """
        return reduce(*self._weighted_terms(logits, target, mask, weight), self.reduction)

    def decode(self, logits: Tensor) -> OrdinalPrediction:
        """Turn logits into the distribution of the target that they predict.

        Args:
            logits: The head's output, of shape `[..., K-1]`.

        Returns:
            A prediction with the expected `value`, any `quantile`, `interval` or `cdf`, and the classes' `probs`.

        Raises:
            RuntimeError: If the binner is not fitted.
            ValueError: If the last axis does not have K-1 logits.
        """
        self._check(logits)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return OrdinalPrediction(self.exceedance_logits(logits), self.binner, self.calibration)

    def reset_parameters(self) -> None:
        """Do nothing. The loss has no parameters or buffers, so it keeps its bins when a model is materialised."""

    def get_extra_state(self) -> Tensor:
        """Return this loss's entry in the `state_dict`: its bins and calibration, in one shape fitted or not."""
        return encode_state(self.num_classes, self.binner, self.calibration)

    def set_extra_state(self, state: Tensor | Mapping[str, Any]) -> None:
        """Restore the bins and the calibration during `load_state_dict`.

        Args:
            state: What `get_extra_state` returned, in this or an earlier release. If it was saved before fitting, the
                current binner stays.
        """
        if not (is_tensor_like(state) or isinstance(state, Mapping)):  # `torch.distributed`'s placeholder for none
            return
        binner, calibration = decode_state(state)
        if binner is not None:
            self.binner = binner
        self.calibration = calibration

    def extra_repr(self) -> str:
        """Return the settings that `print(loss)` shows."""
        return f"num_classes={self.num_classes}, fitted={self.binner.is_fitted}"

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

    def _check_ratings(self, successes: int, skips: int, targets: Tensor | None, metadata: Any) -> None:
        if targets is None:
            return
        values = finite_chunk(targets)
        if len(others := values[~torch.isin(values, values.new_tensor(self.classes))]):
            raise ValueError(
                f"The targets hold {others.unique()[:5].tolist()}, which are not among classes={self.classes}. Add "
                "them to `classes`, mask them if they are placeholders, or use bins='tails' for a continuous target."
            )

    def _weighted_terms(
        self, logits: Tensor, target: Tensor, mask: Tensor | None, weight: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        self._check(logits)
        check_shapes(logits, target, mask, weight)
        edges, class_weights, threshold_weights = (
            self._on(logits.device, "edges", self.binner.edges),
            self._on(logits.device, "class_weights", self.class_weights),
            self._on(logits.device, "threshold_weights", self.threshold_weights),
        )
        labels = torch.bucketize(target.detach().float().contiguous(), edges)
        valid = target.isfinite() if mask is None else target.isfinite() & mask.bool()
        return weighted_terms(self.threshold_losses, logits, labels, valid, weight, class_weights, threshold_weights)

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

    def _check(self, logits: Tensor) -> None:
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
