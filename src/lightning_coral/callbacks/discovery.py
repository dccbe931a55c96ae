"""Finding the ordinal losses and heads in a user's module."""

import re
from typing import Any

from torch import nn

from lightning_coral.callbacks.selectors import Selector, select
from lightning_coral.ordinal import OrdinalLoss


def ordinal_losses(module: nn.Module) -> dict[str, OrdinalLoss]:
    """The module's ordinal losses by dotted name."""
    return {name: child for name, child in module.named_modules() if isinstance(child, OrdinalLoss)}


def find_losses(module: nn.Module, selector: Selector | None, owner: str) -> dict[str, OrdinalLoss]:
    """The losses at or below `selector`, or all of them. There is at least one."""
    losses = ordinal_losses(module)
    if not losses:
        raise ValueError(
            f"{owner} found no ordinal loss in {type(module).__name__}, whose modules are "
            f"{[name for name, _ in module.named_children()]}. To leave the module as it is, use DistributionProbe "
            "instead. To train with one of our losses, make it an attribute: `self.loss = CrpsLoss()`."
        )
    chosen = _selected_modules(module, selector, f"{owner}'s loss")
    if not (found := {name: loss for name, loss in losses.items() if loss in chosen}):
        raise ValueError(f"{owner}'s loss={selector!r} is not an ordinal loss. The module has {list(losses)}.")
    return found


def find_heads(module: nn.Module, loss_name: str, selector: Selector | None) -> dict[str, Any]:
    """The heads that feed a loss: those at or below `selector`, else those that its size and name point to.

    A head is any module with an `init_from_binner` method. One without `num_classes` suits every size.
    """
    losses = ordinal_losses(module)
    chosen = _selected_modules(module, selector, "BinnerWarmup's head")
    size = losses[loss_name].num_classes
    everywhere = {name: part for name, part in module.named_modules() if hasattr(type(part), "init_from_binner")}
    sizes = {name: getattr(head, "num_classes", size) for name, head in everywhere.items() if head in chosen}
    matching = {name: everywhere[name] for name in sizes if sizes[name] == size}
    reads_heads = losses[loss_name].takes_exceedance_logits  # one that does not, as CORN, must name its head
    if selector is not None and not reads_heads:
        return matching
    if selector is not None and not sizes:
        raise ValueError(
            f"BinnerWarmup's head={selector!r} is not a CoralHead. The module has {list(everywhere)} as heads, "
            "which are modules with an `init_from_binner` method."
        )
    unclaimed = set(sizes.values()) - {loss.num_classes for loss in losses.values()}
    if reads_heads and not matching and (unclaimed or selector is not None):
        kinds = " and ".join(sorted({f"{type(everywhere[name]).__name__}s" for name in sizes}))
        raise ValueError(
            f"The {type(losses[loss_name]).__name__} {loss_name!r} has num_classes={size}, but the {kinds} found have "
            f"{sizes}. Give the head and the loss the same num_classes."
        )
    if selector is not None:
        return matching

    same_size = [name for name, loss in losses.items() if loss.num_classes == size and loss.takes_exceedance_logits]
    owners = {name: _best_name_matches(name, same_size) for name in matching}
    found = {name: head for name, head in matching.items() if owners[name] == [loss_name]}
    if not found and (reads_heads or not same_size) and not all(map(is_started, matching.values())):
        raise ValueError(
            f"BinnerWarmup cannot tell which of {list(matching)} feeds {loss_name!r} and must start from its bins. "
            "Name it with `head=`."
        )
    return found


def is_started(head: nn.Module) -> bool:
    """Whether the head says that it has been started or trained, so that the warm-up must leave it alone."""
    return bool(getattr(head, "is_started", False))


def _best_name_matches(name: str, candidates: list[str]) -> list[str]:
    """The candidates that share the most words with `name`, as "age_loss" does with "heads.age"."""
    words = set(re.split(r"[._]", name))
    shared = {candidate: len(words.intersection(re.split(r"[._]", candidate))) for candidate in candidates}
    return [candidate for candidate, n_words in shared.items() if n_words == max(shared.values())]


def _selected_modules(module: nn.Module, selector: Selector | None, role: str) -> set[nn.Module]:
    root = module if selector is None else select(module, selector, role)
    return set(root.modules()) if isinstance(root, nn.Module) else set()
