"""Leaving no trace of the warm-up in the user's objects: their random generators, buffers and streams."""

import copy
import random
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

READ_ONCE_ERROR = (
    "The training data can be read only once ({}), so a warm-up uses it up. Make it restart whenever it is "
    "iterated, give BinnerWarmup a `dataloader=` that does not draw on it, or give the loss a fitted `binner=`."
)

# A dataset may hold millions of records. What we look for sits near its top.
_MAX_OBJECTS = 20_000
_MAX_ITEMS = 256


@contextmanager
def isolate_generators(*owners: Any) -> Iterator[None]:
    """`isolate_rng` for the generators that `owners` hold: a dataset's, a transform's, a datamodule's."""
    with ExitStack() as undo:
        for part in _reachable(*owners):
            if isinstance(part, torch.Generator):
                undo.callback(part.set_state, part.get_state())
            elif isinstance(part, np.random.RandomState):
                undo.callback(part.set_state, part.get_state(legacy=False))
            elif isinstance(part, np.random.Generator):
                undo.callback(setattr, part.bit_generator, "state", part.bit_generator.state)
            elif isinstance(part, random.Random) and not isinstance(part, random.SystemRandom):
                undo.callback(part.setstate, part.getstate())
        yield


@contextmanager
def isolate_buffers(module: nn.Module) -> Iterator[None]:
    """Put the module's buffers back, whether they are updated in place, as a batch norm's are, or replaced."""
    with ExitStack() as undo:
        for owner in module.modules():
            for name, buffer in owner.named_buffers(recurse=False):
                if not nn.parameter.is_lazy(buffer):
                    undo.callback(setattr, owner, name, buffer)
                    undo.callback(buffer.copy_, buffer.clone())
        yield


def isolated_copy(source: Any, *uncopied: Any) -> Any:
    """A copy to iterate instead of `source`, whose epoch counter or position training depends on."""
    bulk = [part for part in _reachable(source) if part is not source and _is_bulky(part)]
    try:
        return copy.deepcopy(source, {id(part): part for part in (*bulk, *uncopied)})
    except Exception:  # whatever refuses to be copied (a lock, a connection) raises what it likes
        for part in (source, *getattr(source, "__dict__", {}).values()):
            if isinstance(part, Iterator) and not hasattr(part, "__len__"):
                raise ValueError(READ_ONCE_ERROR.format(f"it is or holds a {type(part).__name__}")) from None
        return source


def copy_module(module: Any, *, shares_parameters: bool = True) -> Any:
    """A deep copy of a module, without its data, and without the graphs of results that it has kept."""
    parts = list(_reachable(*(vars(part) for part in module.modules())))
    memo: dict[int, Any] = {id(part): part for part in parts if isinstance(part, Dataset | DataLoader)}
    memo |= {id(part): part.detach().clone() for part in parts if isinstance(part, Tensor) and not part.is_leaf}
    if shares_parameters:
        memo |= {id(parameter): parameter for parameter in module.parameters()}
    twin = copy.deepcopy(module, memo)
    for name, value in list(vars(twin).items()):  # steps that were compiled would go on calling the original
        if (
            callable(value)
            and callable(getattr(type(twin), name, None))
            and hasattr(value, "_torchdynamo_orig_callable")
        ):
            delattr(twin, name)
    return twin


def _reachable(*owners: Any) -> Iterator[Any]:
    """The owners and what they hold in attributes and containers, nearest first."""
    queue = deque(owners)
    seen = set[int]()
    while queue and len(seen) < _MAX_OBJECTS:
        part = queue.popleft()
        if id(part) in seen or isinstance(part, str | int | float | type | ModuleType | FunctionType):
            continue
        seen.add(id(part))
        yield part
        if isinstance(part, MethodType):
            queue.append(part.__self__)
        elif isinstance(part, partial):
            queue += (part.func, part.args, part.keywords)
        elif isinstance(part, dict | list | tuple):
            queue.extend(islice(part.values() if isinstance(part, dict) else part, _MAX_ITEMS))
        elif not _is_trainer(part):
            queue.extend(getattr(part, "__dict__", {}).values())


def _is_bulky(part: Any) -> bool:
    return isinstance(part, Tensor | np.ndarray | nn.Module) or _is_trainer(part)


def _is_trainer(part: Any) -> bool:
    return hasattr(type(part), "lightning_module")  # under either of Lightning's import names
