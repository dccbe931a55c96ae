"""The CORAL and CORN losses on class labels. Nothing here waits for the device."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from lightning_coral.ordinal.losses.levels import step_levels
from lightning_coral.ordinal.rows import broadcast_rows, can_look_at, match_target, widen

Weights = Tensor | Sequence[float] | None


def coral_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
    class_weights: Weights = None,
    threshold_weights: Weights = None,
    reduction: str = "mean",
) -> Tensor:
    """Compute the CORAL loss (Cao, Mirjalili, Raschka) on class labels.

        loss = sum over k from 0 to K-2 of BCE(sigmoid(logit_k), label > k)

    That is one sample's loss, where BCE is the binary cross-entropy. For raw targets, use `CoralLoss`.

    Args:
        logits: The log-odds of label > k, of shape `[..., K-1]`.
        labels: The integer classes, from 0 to K-1, of shape `[...]`.
        mask: Booleans of shape `[...]`. Where it is false, a sample adds nothing to the loss or to the gradient, even
            if its logits are NaN.
        weight: One weight per sample, of shape `[...]`.
        class_weights: K weights. Each sample's weight is multiplied by that of its class.
        threshold_weights: K-1 weights, one for each term of a sample's sum.
        reduction: `"mean"` divides the total by the weight of the valid samples, `"sum"` returns the total, and
            `"none"` returns each sample's weighted loss.

    Returns:
        A scalar, or shape `[...]` with `reduction="none"`, in float32 or wider. A batch with no valid sample gives 0,
        still attached to the graph.

    Raises:
        TypeError: If `labels` is a floating-point tensor.
        ValueError: If the shapes disagree, or a label is out of range. The range is checked only in eager mode on the
            CPU.

    Example:
        >>> coral_loss(torch.zeros(1, 2), torch.tensor([1]))
        tensor(1.3863)
    """
    return _label_loss(_hard_coral_terms, logits, labels, mask, weight, class_weights, threshold_weights, reduction)


def corn_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
    class_weights: Weights = None,
    threshold_weights: Weights = None,
    reduction: str = "mean",
) -> Tensor:
    """Compute the CORN loss (Shi, Cao, Raschka) on class labels.

        loss = sum over k from 0 to min(label, K-2) of BCE(sigmoid(logit_k), label > k)

    That is one sample's loss, where BCE is the binary cross-entropy; it equals the negative log-likelihood of the
    label. coral-pytorch's `corn_loss` divides the same sum by the number of terms, where `"mean"` here divides by the
    number of samples. For raw targets, use `CornLoss`.

    Args:
        logits: The log-odds of label > k given label >= k, of shape `[..., K-1]`.
        labels: The integer classes, from 0 to K-1, of shape `[...]`.
        mask: Booleans of shape `[...]`. Where it is false, a sample adds nothing to the loss or to the gradient, even
            if its logits are NaN.
        weight: One weight per sample, of shape `[...]`.
        class_weights: K weights. Each sample's weight is multiplied by that of its class.
        threshold_weights: K-1 weights, one for each term of a sample's sum.
        reduction: `"mean"` divides the total by the weight of the valid samples, `"sum"` returns the total, and
            `"none"` returns each sample's weighted loss.

    Returns:
        A scalar, or shape `[...]` with `reduction="none"`, in float32 or wider. A batch with no valid sample gives 0,
        still attached to the graph.

    Raises:
        TypeError: If `labels` is a floating-point tensor.
        ValueError: If the shapes disagree, or a label is out of range. The range is checked only in eager mode on the
            CPU.

    Example:
        >>> corn_loss(torch.zeros(2, 2), torch.tensor([0, 2]), reduction="none")
        tensor([0.6931, 1.3863])
    """
    return _label_loss(corn_terms, logits, labels, mask, weight, class_weights, threshold_weights, reduction)


def coral_terms(logits: Tensor, levels: Tensor) -> Tensor:
    """The binary cross-entropy at each threshold, also for levels between 0 and 1, which a subclass may pass."""
    hard = levels.round()
    finite = logits.clamp(-1e30, 1e30)  # an infinite logit on the right side then costs 0, not NaN
    return _hard_coral_terms(logits, hard) + (hard - levels) * finite


def _hard_coral_terms(logits: Tensor, levels: Tensor) -> Tensor:
    return softplus(logits * (1 - 2 * levels))


def corn_terms(logits: Tensor, levels: Tensor) -> Tensor:
    """The binary cross-entropy at each threshold, as far as the label reaches it."""
    reached = pad(levels[..., :-1], (1, 0), value=1)
    passed = (levels / reached.clamp(min=1e-30)).clamp(max=1)
    return coral_terms(torch.where(reached > 0, logits, 0), passed) * reached


def sample_weights(valid: Tensor, weight: Tensor | None, by_class: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Each sample's own weight times that of its class, and 0 where it is not `valid`."""
    weights = valid.to(dtype)
    for factor in (weight, by_class):
        if factor is not None:
            weights = torch.where(valid, weights * factor.to(dtype), 0)  # a product alone would let NaN through
    return weights


def mask_logits(logits: Tensor, valid: Tensor | None) -> Tensor:
    """The logits in float32 or wider, with zeros for the samples that are not `valid`, whose own may be NaN."""
    return widen(logits) if valid is None else torch.where(valid.unsqueeze(-1), widen(logits), 0)


def reduce(terms: Tensor, weights: Tensor, reduction: str) -> Tensor:
    """Reduce the weighted terms `[..., K-1]` and the samples' weights `[...]` to a loss."""
    check_reduction(reduction)
    if reduction == "none":
        return terms.sum(-1)
    # One sum over both axes: a sum per sample first costs as much as all the rest, because the rows are so short.
    if reduction == "sum":
        return terms.sum()
    total = weights.sum()
    return terms.sum() / torch.where(total == 0, 1, total)


def check_reduction(reduction: str) -> None:
    """Raise unless `reduction` is one that the losses know."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'`reduction` must be "mean", "sum" or "none", got {reduction!r}.')


def as_weights(name: str, weights: Tensor | Sequence[float], length: int) -> Tensor:
    """Return `weights` as a tensor of shape `[length]`, or raise an error that names the argument `name`."""
    if isinstance(weights, (Mapping, str)):  # torch 2.6 cannot compile a union here
        raise TypeError(f"`{name}` must be a list or tensor of {length} numbers, from the lowest up; got {weights!r}.")
    tensor = weights if isinstance(weights, Tensor) else torch.tensor(list(weights), device="cpu").float()
    if tensor.shape != (length,):
        raise ValueError(
            f"`{name}` must have {length} values, got shape {list(tensor.shape)}. "
            "K classes take K class weights and K-1 threshold weights."
        )
    return tensor


def _label_loss(
    threshold_losses: Callable[[Tensor, Tensor], Tensor],
    logits: Tensor,
    labels: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    class_weights: Weights,
    threshold_weights: Weights,
    reduction: str,
) -> Tensor:
    labels = match_target(logits.shape[:-1], labels)
    rows = broadcast_rows(labels.shape, logits.device, mask=mask, weight=weight)
    n_thresholds = logits.shape[-1]
    labels = _validate_labels(labels, logits, rows.mask)
    logits = mask_logits(logits, rows.mask)
    terms = threshold_losses(logits, step_levels(labels, logits))
    by_class = None
    if class_weights is not None:
        table = as_weights("class_weights", class_weights, n_thresholds + 1).to(logits)
        by_class = table[labels.clamp(0, n_thresholds).unsqueeze(-1)].squeeze(-1)
    if threshold_weights is not None:
        terms = terms * as_weights("threshold_weights", threshold_weights, n_thresholds).to(logits)
    valid = torch.ones_like(labels, dtype=torch.bool) if rows.mask is None else rows.mask
    weights = sample_weights(valid, rows.weight, by_class, logits.dtype)
    return reduce(terms if mask is weight is by_class is None else terms * weights.unsqueeze(-1), weights, reduction)


def _validate_labels(labels: Tensor, logits: Tensor, mask: Tensor | None) -> Tensor:
    if labels.is_floating_point():
        raise TypeError(f"`labels` must be integer classes, got {labels.dtype}. For raw targets use CoralLoss.")
    labels = labels.long()
    if can_look_at(labels) and labels.numel():
        lowest, highest = map(int, (labels if mask is None else labels * mask).aminmax())
        if lowest < 0 or highest > logits.shape[-1]:
            raise ValueError(
                f"{logits.shape[-1]} logits take labels from 0 to {logits.shape[-1]}, got {lowest} to {highest}. "
                "K classes need K-1 logits; mask samples that have no label."
            )
    return labels
