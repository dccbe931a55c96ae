"""Ordinal losses on raw targets. Each carries its binner, so a checkpoint needs no side file."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from lightning_coral.ordinal.binner import RriOrdinalBinner, check_num_classes, check_sizes
from lightning_coral.ordinal.functional import (
    Weights,
    as_weights,
    check_reduction,
    check_shapes,
    reduce,
    weighted_terms,
)
from lightning_coral.ordinal.prediction import OrdinalPrediction


class OrdinalLoss(nn.Module):
    """The base of `CoralLoss` and `CornLoss`, which bins raw targets and keeps the binner in its `state_dict`."""

    _conditional: ClassVar[bool]
    class_weights: Tensor | None
    threshold_weights: Tensor | None

    def __init__(
        self,
        num_classes: int = 15,
        *,
        binner: RriOrdinalBinner | None = None,
        class_weights: Weights = None,
        threshold_weights: Weights = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        check_num_classes(num_classes)
        check_reduction(reduction)
        self.num_classes, self.reduction = num_classes, reduction
        self.binner = RriOrdinalBinner() if binner is None else binner
        for name, given, length in (
            ("class_weights", class_weights, num_classes),
            ("threshold_weights", threshold_weights, num_classes - 1),
        ):
            weights = None if given is None else as_weights(name, given, length).detach().float().clone()
            if weights is not None and not (weights.isfinite() & (weights >= 0)).all():
                raise ValueError(f"`{name}` must be finite and not negative, got {weights.tolist()}.")
            self.register_buffer(name, weights, persistent=False)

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
        self._binner = binner
        self._moved_edges = (binner.edges, binner.edges)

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
            A prediction with the class `probs`, the median `label`, the expected `value` and any `quantile`.

        Raises:
            RuntimeError: If the binner is not fitted.
            ValueError: If the last axis does not have K-1 logits.
        """
        self._check(logits)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return OrdinalPrediction(self._exceedance_logits(logits), self.binner)

    def get_extra_state(self) -> dict[str, Any]:
        """Return the binner's entry in the `state_dict`: its `to_dict()`, or None before fitting, under `binner`."""
        # Plain lists survive every cast, and `weights_only=True` reads them.
        return {"binner": self.binner.to_dict() if self.binner.is_fitted else None}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Restore the binner during `load_state_dict`.

        Args:
            state: The dict that `get_extra_state` returned. If it was saved before fitting, the current binner stays.
        """
        if state["binner"] is not None:
            self.binner = RriOrdinalBinner.from_dict(state["binner"])

    def extra_repr(self) -> str:
        """Return the settings that `print(loss)` shows."""
        return f"num_classes={self.num_classes}, fitted={self.binner.is_fitted}"

    def _weighted_losses(
        self, logits: Tensor, target: Tensor, mask: Tensor | None, weight: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Each sample's weighted loss, and its weight."""
        terms, weights = self._weighted_terms(logits, target, mask, weight)
        return terms.sum(-1), weights

    def _weighted_terms(
        self, logits: Tensor, target: Tensor, mask: Tensor | None, weight: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        self._check(logits)
        check_shapes(logits, target, mask, weight)
        labels = torch.bucketize(target.detach().float().contiguous(), self._edges_on(target.device))
        valid = target.isfinite() if mask is None else target.isfinite() & mask.bool()
        return weighted_terms(
            logits, labels, valid, weight, self.class_weights, self.threshold_weights, conditional=self._conditional
        )

    def _edges_on(self, device: torch.device) -> Tensor:
        """The edges are no buffer: precision plugins would cast that, and weight averaging would let it drift."""
        edges = self.binner.edges
        if edges.device == device:
            return edges
        source, moved = self._moved_edges
        if source is not edges or moved.device != device:
            self._moved_edges = (edges, edges.to(device, non_blocking=True))
        return self._moved_edges[1]

    def _check(self, logits: Tensor) -> None:
        name = type(self).__name__
        if logits.shape[-1:] != (self.num_classes - 1,):
            raise ValueError(
                f"{name}(num_classes={self.num_classes}) takes {self.num_classes - 1} logits a sample, got shape "
                f"{list(logits.shape)}. Give the head and the loss the same num_classes."
            )
        if not self.binner.is_fitted:
            raise RuntimeError(
                f"{name}'s binner is not fitted. Add BinnerWarmup(target=...) to the Trainer's callbacks, "
                "load a trained checkpoint, or pass a fitted `binner=`."
            )

    def _exceedance_logits(self, logits: Tensor) -> Tensor:
        """The log-odds of y > k, never increasing in k."""
        raise NotImplementedError

    def _prior_logits(self) -> Tensor:
        """The logits that predict the binner's priors."""
        raise NotImplementedError


class CoralLoss(OrdinalLoss):
    """The CORAL loss (Cao, Mirjalili, Raschka) on a continuous target, for the logits of a `CoralHead`.

        loss = sum over k from 0 to K-2 of BCE(sigmoid(logit_k), y > k)

    That is one sample's loss, where y is the class of its target and BCE is the binary cross-entropy. So logit k is the
    log-odds of y > k. Call the loss with logits `[..., K-1]` and raw targets `[...]`, and use `decode` to turn logits
    back into the target's units. The fitted binner is part of the `state_dict`.

    Args:
        num_classes: The number of classes K, at least 2. The head and the binner must have the same number.
        binner: The fitted binner that turns targets into classes. Leave it out if `BinnerWarmup` fits one or a
            checkpoint supplies it.
        class_weights: K weights. Each sample's weight is multiplied by that of its class.
        threshold_weights: K-1 weights, one for each term of a sample's sum.
        reduction: `"mean"` divides the total by the weight of the valid samples, `"sum"` returns the total, and
            `"none"` returns each sample's weighted loss.

    Example:
        >>> loss = CoralLoss(3, binner=RriOrdinalBinner(3, edges=torch.tensor([0.1, 0.5])))
        >>> loss(torch.zeros(2, 2), torch.tensor([0.3, torch.nan]))
        tensor(1.3863)
    """

    _conditional = False

    def _exceedance_logits(self, logits: Tensor) -> Tensor:
        return logits.sort(-1, descending=True).values  # other heads than ours may cross their thresholds

    def _prior_logits(self) -> Tensor:
        return self.binner.threshold_priors().logit(eps=1e-7)


class CornLoss(OrdinalLoss):
    """The CORN loss (Shi, Cao, Raschka) on a continuous target, for the logits of a plain `nn.Linear(D, K-1)`.

        loss = sum over k from 0 to min(y, K-2) of BCE(sigmoid(logit_k), y > k)

    That is one sample's loss, where y is the class of its target and BCE is the binary cross-entropy. So logit k is the
    log-odds of y > k given y >= k. Unlike CORAL, CORN can give each sample its own spread, which pays when the noise
    varies with the input.

    Call the loss with logits `[..., K-1]` and raw targets `[...]`, and use `decode` to turn logits back into the
    target's units. The fitted binner is part of the `state_dict`.

    Args:
        num_classes: The number of classes K, at least 2. The head and the binner must have the same number.
        binner: The fitted binner that turns targets into classes. Leave it out if `BinnerWarmup` fits one or a
            checkpoint supplies it.
        class_weights: K weights. Each sample's weight is multiplied by that of its class.
        threshold_weights: K-1 weights, one for each term of a sample's sum.
        reduction: `"mean"` divides the total by the weight of the valid samples, `"sum"` returns the total, and
            `"none"` returns each sample's weighted loss.

    Example:
        >>> loss = CornLoss(3, binner=RriOrdinalBinner(3, edges=torch.tensor([0.1, 0.5])))
        >>> loss(torch.zeros(1, 2), torch.tensor([0.05]))
        tensor(0.6931)
        >>> loss.decode(torch.zeros(2)).probs
        tensor([0.5000, 0.2500, 0.2500])
    """

    _conditional = True

    def _exceedance_logits(self, logits: Tensor) -> Tensor:
        log_above = logsigmoid(logits).cumsum(-1).clamp(max=-torch.finfo(logits.dtype).tiny)
        return log_above - (-log_above.expm1()).log()

    def _prior_logits(self) -> Tensor:
        above = self.binner.threshold_priors()
        return (above / nn.functional.pad(above[:-1], (1, 0), value=1).clamp(min=1e-30)).logit(eps=1e-7)
