"""Selectors: a key, an index, a dotted path through mappings, sequences and attributes, or a callable."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from lightning_coral.arrays import to_tensor

Selector = str | int | Callable[[Any], Any]
# LightningCLI saves a value as the first of these that takes it, and a callable takes any.
SelectorOrConstant = str | int | float | Callable[[Any], Any] | Tensor


def select(source: Any, selector: Selector, role: str) -> Any:
    """The part of `source` that `selector` names. `role` tells the user which of their arguments is at fault.

    >>> select({"labels": [{"rri": 0.5}]}, "labels.0.rri", "target")
    0.5
    """
    if callable(selector):
        try:
            return selector(source)
        except Exception as error:
            error.add_note(f"{role} function was given {describe_contents(source)}.")
            raise
    node = source
    path = str(selector)
    while not (isinstance(node, Mapping) and path in node):  # a key may itself hold dots
        step, dot, path = path.partition(".")
        try:
            node = _child(node, step)
        except (LookupError, AttributeError):
            raise ValueError(
                f"{role}={selector!r} selects nothing: no {step!r} in {describe_contents(node)}."
            ) from None
        if not dot:
            return node
    return node[path]


def select_tensor(batch: Any, selector: Selector, owner: str, role: str) -> Tensor:
    """The part of `batch` that the argument `role` of the callback `owner` selects, as a tensor."""
    found = select(batch, selector, f"{owner}'s {role}")
    try:
        return to_tensor(found, masked_as=False if role == "mask" else np.nan)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(
            f"{owner}'s {role}={format_selector(selector)} selects {describe_contents(found)}. Select a tensor."
        ) from None


def is_constant(selector: Any) -> bool:
    """Whether an `offset` or a `scale` is the value itself, and so the same for every batch."""
    return not (isinstance(selector, str | int) or callable(selector))


def format_selector(selector: Selector | None) -> str:
    """A selector as text that is the same in every process."""
    return "<function>" if callable(selector) else repr(selector)


def _child(node: Any, step: str) -> Any:
    index = int(step) if step.removeprefix("-").isdecimal() else None
    if isinstance(node, Mapping):
        if step not in node and index not in node:  # a defaultdict would invent an entry
            raise KeyError(step)
        return node[step if step in node else index]
    if index is not None and isinstance(node, Sequence):
        return node[index]
    return getattr(node, step)


def describe_contents(node: Any) -> str:
    """What a selector could pick from `node`, for an error message."""
    kind = type(node).__name__
    if node is None:
        return "None"
    if isinstance(node, Tensor | np.ndarray):
        return f"a {kind} of shape {list(node.shape)}"
    if isinstance(node, Mapping):
        return f"a {kind} with the keys {list(node)}"
    if isinstance(node, nn.Module):
        return f"a {kind} with the modules {[name for name, _ in node.named_children()]}"
    if isinstance(node, Sequence) and not hasattr(node, "_fields"):
        return f"a {kind} of length {len(node)}"
    names = getattr(node, "_fields", None) or [name for name in dir(node) if not name.startswith("_")]
    return f"a {kind} with the attributes {list(names)}"
