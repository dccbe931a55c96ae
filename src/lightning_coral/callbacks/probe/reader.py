"""Turning a batch, and the calls of a layer in its step, into rows for the probe."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_coral.callbacks.probe.pairing import check_same_rows, pair
from lightning_coral.callbacks.probe.tap import LayerCall, LayerTap
from lightning_coral.callbacks.selectors import is_constant, select_tensor
from lightning_coral.ordinal.probe.layout import Layout, Sample

_OWNER = "DistributionProbe"


class StepReader:
    """Reads each step of one module, between `start` and `sample` or `inputs`.

    Args:
        module: The module whose steps are read.
        selectors: The `target`, and the given ones of `mask`, `offset`, `scale`, `censored` and `group`.
        layer: The layer's name, or None for the last that runs.
    """

    def __init__(self, module: nn.Module, selectors: dict[str, Any], layer: str | None) -> None:
        self.tap = LayerTap(module, layer)
        self.layout: Layout | None = None
        self._selectors = selectors
        self._selected: dict[str, Any] = {}

    def start(self, batch: Any, *names: str) -> None:
        """Copy the named parts of the batch, or all, before the step can change them, and watch the layer."""
        self._selected = {
            name: selector if is_constant(selector) else select_tensor(batch, selector, _OWNER, name).detach().clone()
            for name, selector in self._selectors.items()
            if name in names or not names
        }
        self.tap.start()

    def sample(self) -> Sample | None:
        """The step's rows, or None if it did not run the layer."""
        self.tap.stop()
        if not self.tap.calls:
            return None
        target = self._selected.pop("target").to(self.tap.calls[0].features.device)
        call, self.layout = pair(self.tap, target)
        self.tap.settle(call.name)
        self.tap.calls.clear()
        return self.layout.sample(call.features, call.outputs, target, self._keywords(call, self.layout))

    def inputs(self, layout: Layout) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """The features, outputs and keywords of a step that needs no target."""
        self.tap.stop()
        if not self.tap.calls:
            raise ValueError(f"The step did not run the layer {self.tap.name!r}, which the probe was fitted on.")
        check_same_rows(self.tap.calls)
        call = self.tap.calls[0]
        return call.features, call.outputs, self._keywords(call, layout)

    def _keywords(self, call: LayerCall, layout: Layout) -> dict[str, Any]:
        """What lies in a batch has the batch's axis first, so `[B]` holds one entry for each row of `[B, H]`."""
        n_axes = call.features.ndim - (layout.n_columns == 1)
        keywords = dict(self._selected)
        for name, value in self._selected.items():
            if name == "mask" or isinstance(self._selectors[name], str | int):
                value = torch.as_tensor(value)
                keywords[name] = value.reshape(value.shape + (1,) * (n_axes - value.ndim))
        return keywords
