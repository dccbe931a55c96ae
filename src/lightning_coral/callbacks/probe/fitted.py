"""A probe together with the weights that it belongs to, and its form in a checkpoint."""

from dataclasses import dataclass
from typing import Any, Self

from torch import nn

from lightning_coral.callbacks.probe.weights import fingerprint
from lightning_coral.ordinal import OrdinalLoss
from lightning_coral.ordinal.probe.layout import Layout
from lightning_coral.ordinal.probe.network import Probe
from lightning_coral.ordinal.probe.training import copy_loss, own_randomness

_FORMAT = 1


@dataclass
class FittedProbe:
    """A calibrated probe, the layer that it reads, and the fingerprint of the weights that it was calibrated for."""

    probe: Probe
    layer: str
    weights: str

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
            "layout": list(self.probe.layout),
            "num_groups": self.probe.loss.num_groups,
            "scales_columns": self.probe.scales_columns,
            "groups_columns": self.probe.groups_columns,
            "state_dict": {name: tensor.clone() for name, tensor in self.probe.state_dict().items()},
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any], loss: OrdinalLoss | None) -> Self:
        """The inverse of `to_dict`, given the loss that the probe was built with."""
        if stored["format"] > _FORMAT:
            raise ValueError("This probe was saved by a later release of lightning-coral. Upgrade to open it.")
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
        return cls(probe.eval(), stored["layer"], stored["weights"])
