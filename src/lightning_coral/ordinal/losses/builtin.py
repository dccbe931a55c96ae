"""The built-in ordinal losses."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import mse_loss, pad

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.bins.schemes import Bins, Numbers
from lightning_coral.ordinal.distribution.interpolation import log_sigmoid
from lightning_coral.ordinal.heads.coral import CoralHead
from lightning_coral.ordinal.losses.base import OrdinalLoss
from lightning_coral.ordinal.losses.functional import Weights, coral_terms, corn_terms
from lightning_coral.ordinal.losses.fused import looks_at_one_threshold


class CrpsLoss(OrdinalLoss):
    """The continuous ranked probability score (CRPS) of a binned target, for the logits of a `MixtureHead`.

        loss = sum over k from 0 to K-2 of width_k * (sigmoid(logit_k) - [y > k])^2

    The CRPS is the integral of the squared gap between the predicted and the true cumulative distribution, and this sum
    is that integral up to a constant factor. It is least for the true distribution, and one sample's share of it is
    bounded. The defaults are the recipe that we recommend: 64 classes that reach into the tails.

    With 32 or more classes whose edges were fitted, [y > k] rises linearly from the mean of class k to that of the
    next, so that the predicted mean is finer than a class.

    Args:
        num_classes: The number of classes K, by default 64, unless `binner`, `bins` or `classes` set it.
        binner: A fitted binner to use instead of fitting one. Leave it out if `BinnerWarmup` or a checkpoint gives it.
        bins: How the edges are chosen: "quantile", "tails", "uniform", "log", or a list of K-1 edges.
        classes: The values of a rating, such as `[1, 2, 3, 4, 5]`, instead of `bins`. They set K.
        class_weights: K weights, which multiply the samples' weights by class, or "balanced".
        threshold_weights: K-1 weights for the terms of a sample's sum, or "width".
        reduction: "mean", "sum" or "none". `OrdinalLoss` explains all of these arguments in full.
        num_groups: The number of groups, such as cities or forecast steps, if rows come with a `group`.
        bounds: Hard limits `(low, high)` in the target's units, either of which may be None. No prediction passes them.

    Example:
        >>> loss = CrpsLoss(classes=[1, 2, 3])
        >>> _ = loss.fit_binner(torch.tensor([1, 2, 3]))
        >>> loss(torch.tensor([[0.9, 0.2]]).logit(), torch.tensor([2]))
        tensor(0.0500)
    """

    _kind = "CrpsLoss"
    _default_num_classes = 64
    _ramps_from = 32  # wider classes would blur the quantiles by more than the mean gains

    def __init__(
        self,
        num_classes: int | None = None,
        *,
        binner: RriOrdinalBinner | None = None,
        bins: Bins = "tails",
        classes: Numbers | None = None,
        class_weights: Weights | str = None,
        threshold_weights: Weights | str = "width",
        reduction: str = "mean",
        num_groups: int | None = None,
        bounds: Sequence[float | None] | None = None,
    ) -> None:
        super().__init__(
            num_classes,
            binner=binner,
            bins=bins,
            classes=classes,
            class_weights=class_weights,
            threshold_weights=threshold_weights,
            reduction=reduction,
            num_groups=num_groups,
            bounds=bounds,
        )

    @looks_at_one_threshold
    def threshold_losses(self, logits: Tensor, levels: Tensor) -> Tensor:
        return mse_loss(logits.sigmoid(), levels, reduction="none")


class CoralLoss(OrdinalLoss):
    """The CORAL loss (Cao, Mirjalili, Raschka) on a continuous target, for the logits of a `CoralHead`.

        loss = sum over k from 0 to K-2 of BCE(sigmoid(logit_k), y > k)

    That is one sample's loss, where y is the class of its target and BCE is the binary cross-entropy. So logit k is the
    log-odds of y > k. Call the loss with logits `[..., K-1]` and raw targets `[...]`, and use `decode` to turn logits
    back into the target's units. The fitted binner is part of the `state_dict`.

    Args:
        num_classes: The number of classes K, by default 15, unless `binner`, `bins` or `classes` set it.
        binner: A fitted binner to use instead of fitting one. Leave it out if `BinnerWarmup` or a checkpoint gives it.
        bins: How the edges are chosen: "quantile", "tails", "uniform", "log", or a list of K-1 edges.
        classes: The values of a rating, such as `[1, 2, 3, 4, 5]`, instead of `bins`. They set K.
        class_weights: K weights, which multiply the samples' weights by class, or "balanced".
        threshold_weights: K-1 weights for the terms of a sample's sum, or "width".
        reduction: "mean", "sum" or "none". `OrdinalLoss` explains all of these arguments in full.
        num_groups: The number of groups, such as cities or forecast steps, if rows come with a `group`.
        bounds: Hard limits `(low, high)` in the target's units, either of which may be None. No prediction passes them.

    Example:
        >>> loss = CoralLoss(3, binner=RriOrdinalBinner(3, edges=torch.tensor([0.1, 0.5])))
        >>> loss(torch.zeros(2, 2), torch.tensor([0.3, torch.nan]))
        tensor(1.3863)
    """

    _kind = "CoralLoss"

    def _new_head(self, in_features: int) -> CoralHead:
        return CoralHead(in_features, self.num_classes)

    @looks_at_one_threshold
    def threshold_losses(self, logits: Tensor, levels: Tensor) -> Tensor:
        return coral_terms(logits, levels)


class CornLoss(OrdinalLoss):
    """The CORN loss (Shi, Cao, Raschka) on a continuous target, for the logits of a plain `nn.Linear(D, K-1)`.

        loss = sum over k from 0 to min(y, K-2) of BCE(sigmoid(logit_k), y > k)

    That is one sample's loss, where y is the class of its target and BCE is the binary cross-entropy. So logit k is the
    log-odds of y > k given y >= k. Unlike CORAL, CORN can give each sample its own spread, which pays when the noise
    varies with the input.

    Call the loss with logits `[..., K-1]` and raw targets `[...]`, and use `decode` to turn logits back into the
    target's units. The fitted binner is part of the `state_dict`.

    Args:
        num_classes: The number of classes K, by default 15, unless `binner`, `bins` or `classes` set it.
        binner: A fitted binner to use instead of fitting one. Leave it out if `BinnerWarmup` or a checkpoint gives it.
        bins: How the edges are chosen: "quantile", "tails", "uniform", "log", or a list of K-1 edges.
        classes: The values of a rating, such as `[1, 2, 3, 4, 5]`, instead of `bins`. They set K.
        class_weights: K weights, which multiply the samples' weights by class, or "balanced".
        threshold_weights: K-1 weights for the terms of a sample's sum, or "width".
        reduction: "mean", "sum" or "none". `OrdinalLoss` explains all of these arguments in full.
        num_groups: The number of groups, such as cities or forecast steps, if rows come with a `group`.
        bounds: Hard limits `(low, high)` in the target's units, either of which may be None. No prediction passes them.

    Example:
        >>> loss = CornLoss(3, binner=RriOrdinalBinner(3, edges=torch.tensor([0.1, 0.5])))
        >>> loss(torch.zeros(1, 2), torch.tensor([0.05]))
        tensor(0.6931)
        >>> loss.decode(torch.zeros(2)).probs
        tensor([0.5000, 0.2500, 0.2500])
    """

    _kind = "CornLoss"

    def threshold_losses(self, logits: Tensor, levels: Tensor) -> Tensor:
        return corn_terms(logits, levels)

    def exceedance_logits(self, logits: Tensor) -> Tensor:
        log_above = log_sigmoid(logits).cumsum(-1).clamp(max=-torch.finfo(logits.dtype).tiny)
        return log_above - (-log_above.expm1()).log()

    def prior_logits(self, threshold_priors: Tensor) -> Tensor:
        reached = pad(threshold_priors[..., :-1], (1, 0), value=1).clamp(min=1e-30)
        return (threshold_priors / reached).logit(eps=1e-7)
