"""A probe together with the weights that it belongs to, and its form in a checkpoint."""

from dataclasses import dataclass
from typing import Any, Self

from torch import nn

from lightning_coral.callbacks.probe.weights import fingerprint
from lightning_coral.ordinal import CoralLoss, CornLoss, CrpsLoss, OrdinalLoss
from lightning_coral.ordinal.probe.layout import Layout
from lightning_coral.ordinal.probe.network import Probe
from lightning_coral.ordinal.probe.training import copy_loss, own_randomness

_FORMAT = 1
_BUILT_IN = {kind.__name__: kind for kind in (CoralLoss, CornLoss, CrpsLoss)}


@dataclass
class FittedProbe:
    """A calibrated probe, and what it was fitted on.

    Args:
        probe: The probe.
        layer: The name of the layer that it reads.
        weights: The fingerprint of the weights that it was calibrated for.
        uses_forward: Whether it takes what `forward` returns for the prediction, instead of the layer's output.
        needs_datamodule: Whether a datamodule's hooks changed the batches on their way to the step.
    """

    probe: Probe
    layer: str
    weights: str
    uses_forward: bool
    needs_datamodule: bool

    def check(self, model: nn.Module) -> None:
        """Refuse a model with other weights."""
        if fingerprint(model) != self.weights:
            raise ValueError(
                "This probe was fitted on other weights than the model has, so its intervals would not hold. Load the "
                "model and `DistributionProbe.load_from_checkpoint(path)` from one checkpoint that was saved after a "
                "validation, or call `probe.fit(model, train, val)` for these weights."
            )

    def to_dict(self) -> dict[str, Any]:
        """Only tensors and plain values, so that the checkpoint opens where this library is not installed."""
        return {
            "format": _FORMAT,
            "layer": self.layer,
            "weights": self.weights,
            "uses_forward": self.uses_forward,
            "needs_datamodule": self.needs_datamodule,
            "loss": _describe_loss(self.probe.loss),
            "layout": list(self.probe.layout),
            "num_groups": self.probe.loss.num_groups,
            "scales_columns": self.probe.scales_columns,
            "groups_columns": self.probe.groups_columns,
            "state_dict": {name: tensor.clone() for name, tensor in self.probe.state_dict().items()},
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any], loss: OrdinalLoss | None) -> Self:
        """The inverse of `to_dict`, given the probe's loss unless that is a built-in one."""
        if stored["format"] > _FORMAT:
            raise ValueError("This probe was saved by a later release of lightning-coral. Upgrade to open it.")
        if loss is None and stored["loss"] is not None:
            arguments = dict(stored["loss"])
            loss = _BUILT_IN[arguments.pop("kind")](**arguments)
        with own_randomness():
            probe = Probe(
                Layout(*stored["layout"]),
                copy_loss(loss, stored["num_groups"]),
                scales_columns=stored["scales_columns"],
                groups_columns=stored["groups_columns"],
            )
            try:
                probe.load_state_dict(stored["state_dict"])
            except ValueError as error:
                error.add_note("Give DistributionProbe the `loss=` that the stored probe was fitted with.")
                raise
        return cls(probe.eval(), stored["layer"], stored["weights"], stored["uses_forward"], stored["needs_datamodule"])


def _describe_loss(loss: OrdinalLoss) -> dict[str, Any] | None:
    """The arguments that a built-in loss needs in order to decode. The bins themselves are in its state."""
    if type(loss) not in _BUILT_IN.values():
        return None
    return {
        "kind": type(loss).__name__,
        "num_classes": loss.num_classes,
        "classes": loss.classes,
        "bounds": loss.bounds,
    }
