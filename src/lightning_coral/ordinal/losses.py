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
    """What `CoralLoss` and `CornLoss` share."""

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
        """The bins of the targets. `BinnerWarmup` fits them; assign a fitted binner to do without it."""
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
        """The loss of logits `[..., K-1]` on raw targets `[...]`. Masked and non-finite targets add nothing."""
        return reduce(*self._weighted_terms(logits, target, mask, weight), self.reduction)

    def decode(self, logits: Tensor) -> OrdinalPrediction:
        """The distribution of the target that `logits` predict."""
        self._check(logits)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return OrdinalPrediction(self._exceedance_logits(logits), self.binner)

    def get_extra_state(self) -> dict[str, Any]:
        # Plain lists survive every cast, and `weights_only=True` reads them.
        return {"binner": self.binner.to_dict() if self.binner.is_fitted else None}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if state["binner"] is not None:
            self.binner = RriOrdinalBinner.from_dict(state["binner"])

    def extra_repr(self) -> str:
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
    """`coral_loss` on raw targets, which `binner` turns into classes. Logit k is the log-odds of y > k.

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
    """`corn_loss` on raw targets. Logit k, from a plain `nn.Linear(d, K-1)`, is the log-odds of y > k given y >= k."""

    _conditional = True

    def _exceedance_logits(self, logits: Tensor) -> Tensor:
        log_above = logsigmoid(logits).cumsum(-1).clamp(max=-torch.finfo(logits.dtype).tiny)
        return log_above - (-log_above.expm1()).log()

    def _prior_logits(self) -> Tensor:
        above = self.binner.threshold_priors()
        return (above / nn.functional.pad(above[:-1], (1, 0), value=1).clamp(min=1e-30)).logit(eps=1e-7)
