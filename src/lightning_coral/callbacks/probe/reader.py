"""Turning a batch, and the calls of a layer in its step, into rows for the probe."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_coral.arrays import to_tensor
from lightning_coral.callbacks.probe.pairing import check_same_rows, pair
from lightning_coral.callbacks.probe.points import matching_output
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
        """The step's rows, with the layer's outputs and then `forward`'s, or None if it did not run the layer."""
        self.tap.stop()
        if not self.tap.calls:
            return None
        target = self._selected.pop("target").to(self.tap.calls[0].features.device)
        call, self.layout = pair(self.tap, target)
        self.tap.settle(call.name)
        self.tap.calls.clear()
        sample = self.layout.sample(call.features, call.outputs, target, self._keywords(call, self.layout))

        returned = self._returned(call, self.layout)
        _, of_forward = self.layout.inputs(call.features, call.outputs if returned is None else returned)
        return sample._replace(outputs=torch.cat([sample.outputs, of_forward], dim=-1))

    def inputs(self, layout: Layout, uses_forward: bool) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """The features, outputs and keywords of a step that needs no target."""
        self.tap.stop()
        if not self.tap.calls:
            raise ValueError(f"The step did not run the layer {self.tap.name!r}, which the probe was fitted on.")
        check_same_rows(self.tap.calls)
        call = self.tap.calls[0]
        outputs = self._returned(call, layout) if uses_forward else call.outputs
        if outputs is None:
            raise ValueError("The probe was fitted on what `forward` returns, so the step must call `self(...)`.")
        return call.features, outputs, self._keywords(call, layout)

    def _returned(self, call: LayerCall, layout: Layout) -> Tensor | None:
        return matching_output(self.tap.returned[0], call.outputs, layout.axis) if self.tap.returned else None

    def _keywords(self, call: LayerCall, layout: Layout) -> dict[str, Any]:
        keywords = dict(self._selected)
        for name, value in self._selected.items():
            if not is_constant(self._selectors[name]):
                keywords[name] = with_batch_first(value, call.features, layout)
        return keywords


def with_batch_first(value: Any, features: Tensor, layout: Layout) -> Tensor:
    """What comes with a batch has the batch's axis first, so `[B]` holds one entry for each row of `[B, H]`."""
    value = to_tensor(value)
    n_axes = features.ndim - (layout.n_columns == 1)
    return value.reshape(value.shape + (1,) * (n_axes - value.ndim))
