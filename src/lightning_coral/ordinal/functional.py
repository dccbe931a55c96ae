"""The CORAL and CORN losses on class labels. Nothing here waits for the device."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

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
    """CORAL (Cao, Mirjalili, Raschka): per sample, the sum over k of the binary cross-entropy of label > k.

    Args:
        logits: `[..., K-1]`, the log-odds of label > k.
        labels: `[...]`, classes from 0 to K-1.
        mask: `[...]`, false where a sample adds nothing to value or gradient.
        weight: `[...]`, one weight per sample.
        class_weights: K weights, which multiply the samples' by label.
        threshold_weights: K-1 weights of the terms in a sample's sum.
        reduction: "mean" (divides by the weight of the valid samples), "sum" or "none".

    >>> coral_loss(torch.zeros(1, 2), torch.tensor([1]))
    tensor(1.3863)
    """
    labels = _checked(labels, logits, mask, weight)
    terms = weighted_terms(logits, labels, mask, weight, class_weights, threshold_weights)
    return reduce(*terms, reduction)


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
    """CORN (Shi, Cao, Raschka): as `coral_loss`, but logit k is the log-odds of label > k given label >= k.

    A sample's loss is the negative log-likelihood of its label. coral-pytorch's `corn_loss` divides the same sum by
    the number of terms, where "mean" here divides by the number of samples.
    """
    labels = _checked(labels, logits, mask, weight)
    terms = weighted_terms(logits, labels, mask, weight, class_weights, threshold_weights, conditional=True)
    return reduce(*terms, reduction)


def weighted_terms(
    logits: Tensor,
    labels: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    class_weights: Weights,
    threshold_weights: Weights,
    *,
    conditional: bool = False,
) -> tuple[Tensor, Tensor]:
    """The weighted cross-entropies `[..., K-1]`, and each sample's weight. Both are 0 where the mask is false.

    The caller has run `check_shapes`.
    """
    n_thresholds = logits.shape[-1]
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    # Threshold k lies at k + 0.5, and its logit is wrong by as much as it points away from the label.
    thresholds = torch.arange(0.5, n_thresholds, dtype=logits.dtype, device=logits.device)
    distance = thresholds - labels.unsqueeze(-1).to(logits)
    errors = logits * distance.sign()
    counted = distance < 1 if conditional else None
    weights = logits.new_ones(labels.shape) if weight is None else weight.to(logits.dtype)
    if class_weights is not None:
        table = as_weights("class_weights", class_weights, n_thresholds + 1).to(logits)
        weights = weights * table.take(labels.clamp(0, n_thresholds))
    if mask is not None:
        valid = mask.bool()
        weights = torch.where(valid, weights, 0)
        counted = valid.unsqueeze(-1) if counted is None else counted & valid.unsqueeze(-1)
    if counted is not None:
        errors = torch.where(counted, errors, -torch.inf)  # not a product, which would let NaN through
    terms = softplus(errors)
    if threshold_weights is not None:
        terms = terms * as_weights("threshold_weights", threshold_weights, n_thresholds).to(logits)
    if weight is not None or class_weights is not None:
        terms = terms * weights.unsqueeze(-1)
    return terms, weights


def reduce(terms: Tensor, weights: Tensor, reduction: str) -> Tensor:
    check_reduction(reduction)
    if reduction == "none":
        return terms.sum(-1)
    # One sum over both axes: a sum per sample first costs as much as all the rest, because the rows are so short.
    if reduction == "sum":
        return terms.sum()
    total = weights.sum()
    return terms.sum() / torch.where(total == 0, 1, total)


def check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'`reduction` must be "mean", "sum" or "none", got {reduction!r}.')


def check_shapes(logits: Tensor, target: Tensor, mask: Tensor | None, weight: Tensor | None) -> None:
    for name, tensor in (("target", target), ("mask", mask), ("weight", weight)):
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"The {name} is a {type(tensor).__name__}. Give a tensor with one entry per sample.")
        if tensor is not None and tensor.shape != logits.shape[:-1]:
            raise ValueError(
                f"The {name} has shape {list(tensor.shape)}, but logits of shape {list(logits.shape)} need "
                f"{list(logits.shape[:-1])}: one entry per sample."
            )


def as_weights(name: str, weights: Tensor | Sequence[float], length: int) -> Tensor:
    if isinstance(weights, Mapping | str):
        raise TypeError(f"`{name}` must be a list or tensor of {length} numbers, from the lowest up; got {weights!r}.")
    tensor = weights if isinstance(weights, Tensor) else torch.tensor(list(weights), dtype=torch.float32)
    if tensor.shape != (length,):
        raise ValueError(
            f"`{name}` must have {length} values, got shape {list(tensor.shape)}. "
            "K classes take K class weights and K-1 threshold weights."
        )
    return tensor


def _checked(labels: Tensor, logits: Tensor, mask: Tensor | None, weight: Tensor | None) -> Tensor:
    check_shapes(logits, labels, mask, weight)
    if labels.is_floating_point():
        raise TypeError(f"`labels` must be integer classes, got {labels.dtype}. For raw targets use CoralLoss.")
    labels = labels.long()
    if labels.is_cpu and labels.numel() and not torch.compiler.is_compiling():  # elsewhere, looking would wait
        lowest, highest = map(int, (labels if mask is None else labels * mask.bool()).aminmax())
        if lowest < 0 or highest > logits.shape[-1]:
            raise ValueError(
                f"{logits.shape[-1]} logits take labels from 0 to {logits.shape[-1]}, got {lowest} to {highest}. "
                "K classes need K-1 logits; mask samples that have no label."
            )
    return labels
