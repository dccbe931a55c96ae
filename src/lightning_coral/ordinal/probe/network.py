"""The probe: one hidden layer and a mixture head on another model's features."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_coral.arrays import to_tensor
from lightning_coral.ordinal.distribution.prediction import OrdinalPrediction, shifted
from lightning_coral.ordinal.heads.mixture import MixtureHead
from lightning_coral.ordinal.losses.base import OrdinalLoss
from lightning_coral.ordinal.probe.anchor import Anchor
from lightning_coral.ordinal.probe.layout import Layout
from lightning_coral.ordinal.rows import Row, Rows

WIDTH = 64
_MAX_DEVIATIONS = 8.0  # of a feature from its mean, beyond which the probe has seen nothing to go by


class Probe(nn.Module):
    """Turns a model's features and point predictions into calibrated distributions. `fit_probe` makes one.

    Args:
        layout: How the features, the point predictions and the targets are arranged.
        loss: The loss that holds the bins and the calibration.
        scales_columns: Whether each of several targets gets an offset and a scale of its own.
        groups_columns: Whether each of them is calibrated by itself.
    """

    input_mean: Tensor
    input_std: Tensor
    column_offset: Tensor
    column_scale: Tensor

    def __init__(self, layout: Layout, loss: OrdinalLoss, *, scales_columns: bool, groups_columns: bool) -> None:
        super().__init__()
        self.layout = layout
        self.scales_columns = scales_columns
        self.groups_columns = groups_columns
        self.loss = loss

        n_inputs = layout.n_features + layout.n_outputs
        self.register_buffer("input_mean", torch.zeros(n_inputs))
        self.register_buffer("input_std", torch.ones(n_inputs))
        self.register_buffer("column_offset", torch.zeros(layout.n_columns))
        self.register_buffer("column_scale", torch.ones(layout.n_columns))

        self.anchor = Anchor(layout.n_columns)
        self.hidden = nn.Linear(n_inputs, WIDTH)
        self.centre_weight = nn.Parameter(torch.empty(WIDTH).uniform_(-0.5, 0.5))
        self.column_gain = nn.Parameter(torch.zeros(layout.n_columns, WIDTH))
        self.column_bias = nn.Parameter(torch.zeros(layout.n_columns, WIDTH))
        self.head = AnchoredHead(loss)

    def forward(
        self, features: Tensor, point: Tensor | None = None, *, offset: Row = None, scale: Row = None, group: Row = None
    ) -> OrdinalPrediction:
        """Predict the distribution of each target.

        Args:
            features: The model's features, arranged as in fitting.
            point: Its own predictions, if the probe was fitted with them.
            offset: The rows' offsets, if it was fitted with them.
            scale: Their scales, likewise.
            group: Their groups, likewise.

        Returns:
            A prediction in the target's shape and units. A target `[B, 1]` gives `[B]`.
        """
        point = None if point is None else to_tensor(point)
        features, outputs = self.layout.inputs(to_tensor(features), point)
        rows = self.layout.rows(features, {"offset": offset, "scale": scale, "group": group})
        with torch.autocast(features.device.type, enabled=False):
            logits = self.head(self.encode(features, outputs, self.anchor))

        n_axes = features.ndim - 1
        keywords = self.keywords(rows, logits.shape[:-1])
        shift = self.layout.restore(self.shift(outputs, keywords), n_axes)
        keywords = {name: self.layout.restore(column, n_axes) for name, column in keywords.items()}
        return shifted(self.loss.decode(self.layout.restore(logits, n_axes), **keywords), shift)

    def shift(self, outputs: Tensor, keywords: dict[str, Any]) -> Tensor:
        """How far to move each distribution, `[..., T]`, to follow a model that predicts beyond where the bins end."""
        shift = self.anchor.overshoot(outputs.to(self.input_mean.dtype)) * keywords.get("scale", 1)
        return shift.round() if self.loss.binner.whole else shift

    def encode(self, features: Tensor, outputs: Tensor, anchor: Anchor) -> Tensor:
        """What the head reads for each column, `[..., T, WIDTH + 2]`: the hidden units, the centre and the spread."""
        dtype = self.input_mean.dtype
        inputs = torch.cat([features.to(dtype), outputs.to(dtype)], dim=-1)
        inputs = ((inputs - self.input_mean) / self.input_std).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        centre = anchor(outputs.to(dtype)).unsqueeze(-1)
        spread = anchor.spread.unsqueeze(-1).expand_as(centre)

        shared = self.hidden(inputs).unsqueeze(-2)
        hidden = shared * (1 + self.column_gain) + self.column_bias + centre * self.centre_weight
        return torch.cat([nn.functional.silu(hidden), centre, spread], dim=-1)

    def keywords(self, rows: Rows, shape: torch.Size) -> dict[str, Any]:
        """The loss's keywords for targets `[..., T]`: the user's, and those that tell the columns apart."""
        keywords = rows.keywords()
        if self.scales_columns:
            _refuse_unknown(keywords, "offset", "scale")
            keywords["offset"] = self.column_offset.expand(shape)
            keywords["scale"] = self.column_scale.expand(shape)
        if self.groups_columns:
            _refuse_unknown(keywords, "group")
            keywords["group"] = torch.arange(shape[-1], device=self.column_scale.device).expand(shape)
        return keywords


class AnchoredHead(nn.Module):
    """A `MixtureHead` whose distributions are moved to each row's centre, and stretched by its spread."""

    def __init__(self, loss: OrdinalLoss) -> None:
        super().__init__()
        self.mixture = MixtureHead(WIDTH, loss.num_classes)
        self.mixture.log_gaps.requires_grad_(False)  # moving the thresholds would move them away from the centres
        self._convert = None if loss.takes_exceedance_logits else loss.prior_logits

    def forward(self, encoded: Tensor) -> Tensor:
        hidden, centre, spread = encoded.split([WIDTH, 1, 1], dim=-1)
        thresholds = (self.mixture.thresholds() - centre.detach()) / spread.detach()
        logits = self.mixture(hidden, thresholds)
        return logits if self._convert is None else self._convert(logits.sigmoid())


def _refuse_unknown(keywords: dict[str, Any], *names: str) -> None:
    for name in names:
        if name in keywords:
            raise ValueError(f"The probe gets `{name}=`, but was fitted without. Leave it out, or fit it with that.")
