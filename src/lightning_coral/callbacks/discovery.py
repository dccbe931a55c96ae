"""Finding the ordinal losses and heads in a user's module, and the arguments in a call of a loss."""

import re
import warnings
from typing import Any

from torch import Tensor, nn

from lightning_coral.callbacks.selectors import Selector, select
from lightning_coral.ordinal import CoralHead, CoralLoss
from lightning_coral.ordinal.head import is_untrained
from lightning_coral.ordinal.losses import OrdinalLoss


def ordinal_losses(module: nn.Module) -> dict[str, OrdinalLoss]:
    """The module's ordinal losses by dotted name."""
    return {name: child for name, child in module.named_modules() if isinstance(child, OrdinalLoss)}


def find_losses(module: nn.Module, selector: Selector | None, owner: str) -> dict[str, OrdinalLoss]:
    """The losses at or below `selector`, or all of them. There is at least one."""
    losses = ordinal_losses(module)
    if not losses:
        raise ValueError(
            f"{owner} found no CoralLoss or CornLoss in {type(module).__name__}, whose modules are "
            f"{[name for name, _ in module.named_children()]}. Make the loss an attribute: `self.loss = CoralLoss()`."
        )
    chosen = _selected_modules(module, selector, f"{owner}'s loss")
    if not (found := {name: loss for name, loss in losses.items() if loss in chosen}):
        raise ValueError(f"{owner}'s loss={selector!r} is not an ordinal loss. The module has {list(losses)}.")
    return found


def find_heads(module: nn.Module, loss_name: str, selector: Selector | None) -> dict[str, CoralHead]:
    """The heads that feed a loss: those at or below `selector`, else those that its size and name point to."""
    losses = {name: loss for name, loss in ordinal_losses(module).items() if isinstance(loss, CoralLoss)}
    if loss_name not in losses:
        return {}
    size = losses[loss_name].num_classes
    chosen = _selected_modules(module, selector, "BinnerWarmup's head")
    heads = {name: head for name, head in module.named_modules() if isinstance(head, CoralHead) and head in chosen}
    matching = {name: head for name, head in heads.items() if head.num_classes == size}
    sizes = {name: head.num_classes for name, head in heads.items()}
    if selector is not None and not heads:
        everywhere = [name for name, head in module.named_modules() if isinstance(head, CoralHead)]
        raise ValueError(f"BinnerWarmup's head={selector!r} is not a CoralHead. The module has {everywhere}.")
    unclaimed = set(sizes.values()) - {loss.num_classes for loss in ordinal_losses(module).values()}
    if not matching and (unclaimed or selector is not None):
        raise ValueError(
            f"The CoralLoss {loss_name!r} has num_classes={size}, but the CoralHeads found have {sizes}. "
            "Give the head and the loss the same num_classes."
        )
    if selector is not None:
        return matching

    same_size = [name for name, loss in losses.items() if loss.num_classes == size]
    owners = {name: _best_name_matches(name, same_size) for name in matching}
    found = {name: head for name, head in matching.items() if owners[name] == [loss_name]}
    if not found and any(map(is_untrained, matching.values())):
        warnings.warn(
            f"BinnerWarmup cannot tell which of {list(matching)} feeds {loss_name!r}, so none starts from its priors. "
            "Name it with `head=`.",
            stacklevel=2,
        )
    return found


def loss_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Tensor]:
    """The tensors that a loss was called with, by the names in `OrdinalLoss.forward`."""
    names = ("logits", "target", "mask", "weight")  # a subclass may take all four by position
    given = dict(zip(names, args, strict=False), **kwargs)
    return {name: given[name] for name in names if isinstance(given.get(name), Tensor)}


def _best_name_matches(name: str, candidates: list[str]) -> list[str]:
    """The candidates that share the most words with `name`, as "age_loss" does with "heads.age"."""
    words = set(re.split(r"[._]", name))
    shared = {candidate: len(words.intersection(re.split(r"[._]", candidate))) for candidate in candidates}
    return [candidate for candidate, n_words in shared.items() if n_words == max(shared.values())]


def _selected_modules(module: nn.Module, selector: Selector | None, role: str) -> set[nn.Module]:
    root = module if selector is None else select(module, selector, role)
    return set(root.modules()) if isinstance(root, nn.Module) else set()
