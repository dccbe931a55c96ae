"""Seeing what goes into a layer of the user's module and what comes out, without changing either."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


class LayerCall(NamedTuple):
    """One call of a layer."""

    name: str
    features: Tensor
    outputs: Tensor


class LayerTap:
    """Records the calls of the layer `name` during a step. Until that is settled, it also watches the other layers.

    Its hooks are on the module only during a step, so they are in no checkpoint and no copy. They always have the same
    key, because `torch.compile` would compile the step again for each new one.
    """

    def __init__(self, module: nn.Module, name: str | None) -> None:
        self.name = name
        self.calls: list[LayerCall] = []  # of the named layer, or else of the last that ran
        self.shapes: dict[str, tuple[torch.Size, torch.Size]] = {}  # the input and output of every watched layer
        self.layers = {key: layer for key, layer in module.named_modules() if _is_output_layer(layer)}
        if name is not None:
            self.layers[name] = find_layer(module, name)
        self.returned: list[Tensor] = []  # by the module's own `forward`
        self._module = module
        self._layer_key: Any = ("layer", id(self))
        self._forward_key: Any = ("forward", id(self))
        self._hooks = {key: _Hook(self, key) for key in self.layers}

    def start(self) -> None:
        """Forget the last step, and record the next."""
        self.calls.clear()
        self.returned.clear()
        self._module._forward_hooks[self._forward_key] = self._see_forward
        for name, layer in self.layers.items():
            layer._forward_hooks[self._layer_key] = self._hooks[name]

    def stop(self) -> None:
        """Take the hooks off."""
        self._module._forward_hooks.pop(self._forward_key, None)
        for layer in self.layers.values():
            layer._forward_hooks.pop(self._layer_key, None)

    def settle(self, name: str) -> None:
        """Watch only this layer from now on."""
        self.name = name
        self.layers = {name: self.layers[name]}

    def feature_axes(self, name: str) -> tuple[int, ...]:
        """Where the layer may have its features: a linear layer last, and a convolution after the batch."""
        layer = self.layers[name]
        if isinstance(layer, nn.Linear):
            return (-1,)
        has_convolution = any(isinstance(part, _CONVOLUTIONS) for part in layer.modules())
        return (1, -1) if has_convolution else (-1, 1)

    def see(self, call: LayerCall) -> None:
        """Note a call of a watched layer."""
        self.shapes[call.name] = (call.features.shape, call.outputs.shape)
        if self.name is None and self.calls and self.calls[-1].name != call.name:
            self.calls.clear()
        if self.name in (None, call.name):
            self.calls.append(call)

    def _see_forward(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if isinstance(output, Tensor):
            self.returned.append(output.detach())


def find_layer(module: nn.Module, name: str) -> nn.Module:
    """The submodule with this dotted name."""
    try:
        return module.get_submodule(name)
    except AttributeError:
        names = [key for key, layer in module.named_modules() if _is_output_layer(layer)]
        raise ValueError(
            f"DistributionProbe's layer={name!r} is no submodule of {type(module).__name__}. Its last linear and "
            f"convolutional layers are {names[-10:]}."
        ) from None


class _Hook:
    def __init__(self, tap: LayerTap, name: str) -> None:
        self.tap = tap
        self.name = name

    def __call__(self, layer: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if args and isinstance(args[0], Tensor) and isinstance(output, Tensor):
            self.tap.see(LayerCall(self.name, args[0].detach(), output.detach()))


def _is_output_layer(layer: nn.Module) -> bool:
    return isinstance(layer, (nn.Linear, *_CONVOLUTIONS))
