"""All that is known of some rows' predicted distributions, and how their curve is put together from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_coral.ordinal.bins.binner import RriOrdinalBinner
from lightning_coral.ordinal.distribution.calibration import Calibrated, Calibration
from lightning_coral.ordinal.distribution.curves import Curve, Extended, Mixture, like
from lightning_coral.ordinal.distribution.interpolation import Binned, class_spacing
from lightning_coral.ordinal.distribution.scores import Scores, score
from lightning_coral.ordinal.distribution.units import Units
from lightning_coral.ordinal.pieces import fits_one_piece, in_pieces, rows_per_piece
from lightning_coral.ordinal.rows import UNBOUNDED, Bounds, Rows

# The levels beyond which a curve goes on in straight lines. A model's own is followed nearly as far as its logits go.
# Calibration trusts all but the last 0.25%, because an overfitted model's misses would otherwise all get one score.
_OWN_KNEE = 12.0
_CALIBRATION_KNEE = 6.0


@dataclass(eq=False, repr=False)
class Decoded:
    """The distributions of rows of the shape `[...]`.

    Args:
        logits: The log-odds of y > k, of shape `[..., K-1]`, which never increase with k.
        binner: The fitted binner that maps the classes back to the target's units.
        rows: The rows' offsets, scales and groups.
        bounds: The loss's bounds.
        calibration: The calibration to use, if any.
        members: The distributions that these are the average of. The other fields are then the first one's.
    """

    logits: Tensor
    binner: RriOrdinalBinner
    rows: Rows = Rows()  # noqa: RUF009
    bounds: Bounds = UNBOUNDED
    calibration: Calibration | None = None
    members: tuple["Decoded", ...] = ()

    @property
    def shape(self) -> torch.Size:
        return self.logits.shape[:-1]

    @property
    def calibrations(self) -> list[Calibration]:
        """Those in use: its own, or else its members'."""
        if self.calibration is not None:
            return [self.calibration]
        return [calibration for member in self.members for calibration in member.calibrations]

    def uncalibrated(self) -> "Decoded":
        """The model's own distributions."""
        return replace(self, calibration=None, members=tuple([member.uncalibrated() for member in self.members]))

    def units(self) -> Units:
        return Units(self.rows, self.binner, self.bounds, self.logits)

    def curve(self, *, hides_censored: bool = True) -> Curve:
        """The rows' curves. Unless it `hides_censored`, the model's guess stands where no target could be seen."""
        if self.calibration is None and self.members:
            return Mixture([stack.curve(hides_censored=hides_censored) for stack in self._stacks()])
        if self.calibration is None:
            return self._own_curve(_OWN_KNEE)

        row = self.calibration.row(self.rows.group, self.logits.device)
        curve = Calibrated(self._own_curve(_CALIBRATION_KNEE), like(self.calibration.levels, self.logits), row)
        if hides_censored and self.calibration.has_horizons:
            return self.units().hide_censored(curve, like(self.calibration.horizons, self.logits)[row])
        return curve

    def quantile(self, levels: Tensor) -> Tensor:
        """The values `[..., Q]` at levels `[Q]` or `[..., Q]`."""
        values = self.curve().quantile(levels)
        if not self.calibrations:
            return values
        inexact = any([calibration.inexact for calibration in self.calibrations])  # noqa: C419, as for torch.compile
        return self.units().round_outwards(values, levels, inexact)

    def class_logits(self) -> Tensor:
        """The model's own log-odds of y > k."""
        if not self.members:
            return self.logits
        units = self.units()
        edges = units.offset + units.scale * like(self.binner.edges, units.scale)
        return -self.uncalibrated().curve().level(edges)

    def probs(self) -> Tensor:
        """The model's own probability of each class, `[..., K]`."""
        above = self.class_logits().sigmoid()
        return (pad(above, (1, 0), value=1) - pad(above, (0, 1))).clamp(min=0)

    def mean(self) -> Tensor:
        """The model's own expected target, `[...]`."""
        if self.members:
            return self.units().clamp(torch.stack([member.mean() for member in self.members]).mean(0))
        return self.units().mean(self.probs())

    def scores(self, target: Tensor, rows: Rows) -> Scores:
        """Where the valid targets lie in the model's own distributions, which is what calibration is fitted on."""
        return score(self._own_curve(_CALIBRATION_KNEE), self.units(), target, rows)

    def evaluate(self, function: Callable[..., Tensor], *per_row: Tensor, width: int = 1) -> Tensor:
        """`function(self, *per_row)`, computed in pieces of bounded size.

        Args:
            function: Gives a result for each row, which may have further axes.
            *per_row: Arguments of the shape `[..., Q]`.
            width: How many levels or values the function looks at in each row.
        """
        width = max(len(self.members), 1) * (self.logits.shape[-1] + 4 * width)
        if fits_one_piece(self.logits, width):
            return function(self, *per_row)

        n_axes = len(self.shape)
        flat = self.map(lambda tensor: tensor.flatten(0, n_axes - 1))
        arguments = [argument.flatten(0, n_axes - 1) for argument in per_row]

        def compute(rows: slice) -> Tensor:
            return function(flat.select((rows,)), *(argument[rows] for argument in arguments))

        return in_pieces(compute, self.shape.numel(), rows_per_piece(width, self.logits)).unflatten(0, self.shape)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Decoded":
        """Apply `function` to each tensor whose leading axes are the rows'."""
        members = tuple([member.map(function) for member in self.members])
        return replace(self, logits=function(self.logits), rows=self.rows.map(function), members=members)

    def select(self, index: tuple) -> "Decoded":
        """Some of the rows, indexed as a tensor of shape `[...]` would be."""
        n_axes = len(self.shape)
        return self.map(lambda tensor: tensor[index + (slice(None),) * (tensor.ndim - n_axes)])

    def decodes_like(self, other: "Decoded") -> bool:
        """Whether the two differ in nothing but their rows, so that they can be joined."""
        if self.calibration is None or other.calibration is None:
            calibrates_alike = self.calibration is other.calibration
        else:
            calibrates_alike = self.calibration.equals(other.calibration)
        return (
            calibrates_alike
            and self.rows.keywords().keys() == other.rows.keywords().keys()
            and self.bounds == other.bounds
            and (self.binner is other.binner or self.binner.to_dict() == other.binner.to_dict())
            and len(self.members) == len(other.members)
            and all(map(Decoded.decodes_like, self.members, other.members))
        )

    def _own_curve(self, knee: float) -> Curve:
        if self.members:
            return Mixture([stack._own_curve(knee) for stack in self._stacks()])
        curve: Curve = Binned(self.logits, self.binner)
        if self.binner.classes is None:
            curve = Extended(curve, class_spacing(self.binner), knee)
        return self.units().restore(curve)

    def _stacks(self) -> list["Decoded"]:
        """The members, each along a new first axis. Those of one loss share one, since that is faster."""
        stacks = [member.select((None,)) for member in self.members]
        if all(stack.binner is self.binner and stack.decodes_like(stacks[0]) for stack in stacks):
            return [concatenate(stacks)]
        return stacks


def concatenate(parts: Sequence[Decoded]) -> Decoded:
    """Join distributions that decode alike along their first axis."""
    first = parts[0]
    logits = torch.cat([part.logits for part in parts])
    rows = {name: torch.cat([getattr(part.rows, name) for part in parts]) for name in first.rows.keywords()}
    members = [concatenate([part.members[i] for part in parts]) for i in range(len(first.members))]
    return replace(first, logits=logits, rows=Rows(**rows), members=tuple(members))
