"""A model and its probe as one module, for serving."""

import threading
from typing import Any

import torch
from torch import Tensor, nn

from lightning_coral.callbacks.probe.points import matching_output
from lightning_coral.callbacks.probe.reader import with_batch_first
from lightning_coral.ordinal import OrdinalPrediction
from lightning_coral.ordinal.probe.network import Probe


class ProbedModel(nn.Module):
    """Takes what the model's `forward` takes, and returns the probe's prediction. Several threads may call it.

    Args:
        model: A copy of the model, which this module keeps for itself.
        probe: The probe that was fitted on it.
        layer: The name of the layer that the probe reads.
        keywords: Which of "offset", "scale" and "group" the probe needs, each with its constant, or else None.
        uses_forward: Whether the probe takes what `forward` returns for the prediction.
    """

    def __init__(
        self, model: nn.Module, probe: Probe, layer: str, keywords: dict[str, Any], uses_forward: bool
    ) -> None:
        super().__init__()
        self.model = model
        self.probe = probe
        self._keywords = keywords
        self._uses_forward = uses_forward
        self._calls = _Calls()
        model.get_submodule(layer).register_forward_hook(self._calls)

    def forward(self, *args: Any, **kwargs: Any) -> OrdinalPrediction:
        """Predict. If the probe was fitted with `offset`, `scale` or `group` from the batch, give those by name."""
        given = {name: kwargs.pop(name, None) for name, constant in self._keywords.items() if constant is None}
        if missing := [name for name, value in given.items() if value is None]:
            raise ValueError(
                f"The probe was fitted with {missing[0]} from the batch. Give each row's as `{missing[0]}=`."
            )

        self._calls.by_thread[_thread()] = []
        try:
            returned = self.model(*args, **kwargs)
        finally:
            calls = self._calls.by_thread.pop(_thread())
        if len(calls) != 1:
            raise ValueError(
                f"The model's `forward` ran the probe's layer {len(calls)} times, and must run it once. "
                "To go through the module's own steps instead, use `probe.predict(model, loader)`."
            )

        features, outputs = calls[0]
        layout = self.probe.layout
        point = matching_output(returned, outputs, layout.axis) if self._uses_forward else outputs
        row = {**self._keywords, **{name: with_batch_first(value, features, layout) for name, value in given.items()}}
        return self.probe(features, point, **row)


class _Calls:
    """A forward hook that keeps each thread's features and outputs apart."""

    def __init__(self) -> None:
        self.by_thread: dict[int, list[tuple[Tensor, Tensor]]] = {}

    def __call__(self, layer: nn.Module, args: tuple[Any, ...], output: Tensor) -> None:
        if _thread() in self.by_thread:
            self.by_thread[_thread()].append((args[0], output))


def _thread() -> int:
    return 0 if torch.compiler.is_compiling() else threading.get_ident()
