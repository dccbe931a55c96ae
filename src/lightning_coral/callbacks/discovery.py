"""Finding the ordinal losses and heads in a user's module."""

from torch import nn

from lightning_coral.callbacks.selectors import Selector, select
from lightning_coral.ordinal import CoralHead, CoralLoss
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
    chosen = _below(module, selector, f"{owner}'s loss")
    if not (found := {name: loss for name, loss in losses.items() if loss in chosen}):
        raise ValueError(f"{owner}'s loss={selector!r} is not an ordinal loss. The module has {list(losses)}.")
    return found


def find_heads(module: nn.Module, loss: OrdinalLoss, selector: Selector | None, owner: str) -> list[str]:
    """The names of the heads that feed `loss`: those at or below `selector`, else those that can feed no other."""
    chosen = _below(module, selector, f"{owner}'s head")
    heads = {name: head for name, head in module.named_modules() if isinstance(head, CoralHead) and head in chosen}
    matching = [name for name, head in heads.items() if head.num_classes == loss.num_classes]
    others = [other for other in ordinal_losses(module).values() if other is not loss]
    unclaimed = {head.num_classes for head in heads.values()} - {other.num_classes for other in others}
    if not matching and (unclaimed or selector is not None):
        sizes = {name: head.num_classes for name, head in heads.items()}
        raise ValueError(
            f"{type(loss).__name__} has num_classes={loss.num_classes}, but the CoralHeads found have {sizes}. "
            "Give the head and the loss the same num_classes."
        )
    contested = any(isinstance(other, CoralLoss) and other.num_classes == loss.num_classes for other in others)
    return matching if isinstance(loss, CoralLoss) and (selector is not None or not contested) else []


def _below(module: nn.Module, selector: Selector | None, role: str) -> set[nn.Module]:
    root = module if selector is None else select(module, selector, role)
    return set(root.modules()) if isinstance(root, nn.Module) else set()
