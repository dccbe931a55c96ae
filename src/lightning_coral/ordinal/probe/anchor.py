"""Where a probe starts: at the model's own prediction, with the spread of its errors.

The model may predict in any units, such as standardised or logarithmic ones. A curve of straight pieces leads from
those to the axis that a `MixtureHead` works on.
"""

import torch
from torch import Tensor, nn

_MAX_PIECES = 16
_MIN_SPREAD = 1e-3
_STD_PER_MEAN_ERROR = 1.25  # as for a normal distribution


class Anchor(nn.Module):
    """For each of T columns, a curve from one of the model's outputs to the target, and the spread around it."""

    source: Tensor
    knots: Tensor
    rises: Tensor
    intercept: Tensor
    spread: Tensor
    end_slopes: Tensor

    def __init__(self, n_columns: int) -> None:
        super().__init__()
        self.register_buffer("source", torch.zeros(n_columns, dtype=torch.int64))
        self.register_buffer("knots", torch.zeros(n_columns, _MAX_PIECES + 1))
        self.register_buffer("rises", torch.zeros(n_columns, _MAX_PIECES))
        self.register_buffer("intercept", torch.zeros(n_columns))
        self.register_buffer("spread", torch.ones(n_columns))
        self.register_buffer("end_slopes", torch.zeros(2, n_columns))

    def forward(self, outputs: Tensor) -> Tensor:
        """The centres `[..., T]` that the outputs `[..., O]` stand for."""
        if outputs.shape[-1] == 0:
            return self.intercept.expand(*outputs.shape[:-1], -1)
        return self.intercept + (_ramps(outputs[..., self.source], self.knots) * self.rises).sum(-1)

    def overshoot(self, outputs: Tensor) -> Tensor:
        """How far beyond the training rows' the outputs lie, `[..., T]`, in the units that the bins cut."""
        if outputs.shape[-1] == 0:
            return outputs.new_zeros((*outputs.shape[:-1], len(self.source)))
        points = outputs[..., self.source]
        below = (points - self.knots[:, 0]).clamp(max=0)
        above = (points - self.knots[:, -1]).clamp(min=0)
        return below * self.end_slopes[0] + above * self.end_slopes[1]

    def fit_ends(self, outputs: Tensor, values: Tensor, valid: Tensor, open_ends: Tensor) -> None:
        """Find how the targets go with the outer quarters of the outputs, where `open_ends` `[2]` allow more."""
        for column in valid.any(0).nonzero().flatten().tolist() if outputs.shape[-1] else ():
            points, order = outputs[valid[:, column], self.source[column]].sort()
            wanted = values[valid[:, column], column][order]
            n_outer = len(points) // 4 + 1
            for end, rows in enumerate([slice(n_outer), slice(-n_outer, None)]):
                deviations = points[rows] - points[rows].mean()
                slope = deviations @ (wanted[rows] - wanted[rows].mean()) / deviations.square().sum()
                is_upper_target = int(end == (slope > 0))
                self.end_slopes[end, column] = slope.nan_to_num(0, 0, 0) * open_ends[is_upper_target]

    def fit(self, outputs: Tensor, places: Tensor, valid: Tensor) -> None:
        """Fit the curves by least squares, to the `valid` ones of the targets' places `[N, T]`."""
        n_columns = len(self.source)
        for column in valid.any(0).nonzero().flatten().tolist():
            own = outputs[valid[:, column]]
            wanted = places[valid[:, column], column]
            self.intercept[column] = wanted.mean()
            if own.shape[-1]:
                self.source[column] = column if own.shape[-1] == n_columns else _best_output(own, wanted)
                self._fit_curve(column, own[:, self.source[column]], wanted)
        self._fit_spread(outputs, places, valid)

    def correct(self, outputs: Tensor, places: Tensor, valid: Tensor) -> None:
        """Adapt the curves and spreads to rows that the model has not seen, whose errors are larger if it overfits."""
        count = valid.sum(0).clamp(min=1)
        centres = self(outputs)
        errors = torch.where(valid, places - centres, 0)
        mean_centre = torch.where(valid, centres, 0).sum(0) / count
        deviations = torch.where(valid, centres - mean_centre, 0)
        shift = errors.sum(0) / count
        tilt = (errors * deviations).sum(0) / deviations.square().sum(0).clamp(min=1e-12)

        # Few rows would suggest some correction by chance alone, so it is shrunk, as James and Stein's estimate is.
        explained = (valid * (shift + tilt * deviations)).square().sum(0)
        by_chance = 3 * errors.square().sum(0) / count
        trust = (1 - by_chance / explained.clamp(min=1e-12)).clamp(min=0)
        self.intercept += trust * (shift + tilt * (self.intercept - mean_centre))
        self.rises *= (1 + trust * tilt).unsqueeze(-1)
        self._fit_spread(outputs, places, valid)

    def _fit_curve(self, column: int, points: Tensor, wanted: Tensor) -> None:
        n_pieces = min(max(round(len(points) ** 0.5 / 8), 1), _MAX_PIECES)
        shares = (torch.arange(_MAX_PIECES + 1) / n_pieces).clamp(max=1)  # the spare pieces have no length
        self.knots[column] = points.sort().values[(shares * (len(points) - 1)).long()]

        ramps = _ramps(points, self.knots[column]).double()
        centred = ramps - ramps.mean(0)
        gram = centred.T @ centred + 1e-6 * torch.eye(_MAX_PIECES)
        rises = torch.linalg.solve(gram, centred.T @ wanted.double())
        self.rises[column] = rises
        self.intercept[column] = wanted.mean() - ramps.mean(0) @ rises

    def _fit_spread(self, outputs: Tensor, places: Tensor, valid: Tensor) -> None:
        errors = torch.where(valid, places - self(outputs), torch.nan).abs()
        spread = _STD_PER_MEAN_ERROR * errors.nanmean(0)
        self.spread.copy_(torch.where(spread.isfinite(), spread.clamp(min=_MIN_SPREAD), self.spread))


def _ramps(points: Tensor, knots: Tensor) -> Tensor:
    """How much of each piece lies below each point, from 0 to 1."""
    lengths = knots.diff()
    shares = (points.unsqueeze(-1) - knots[..., :-1]) / torch.where(lengths > 0, lengths, torch.inf)
    return shares.clamp(0, 1)


def _best_output(outputs: Tensor, wanted: Tensor) -> Tensor:
    """The output that correlates best with the target, as the median does among several quantiles."""
    centred = outputs - outputs.mean(0)
    return torch.cosine_similarity(centred, (wanted - wanted.mean()).unsqueeze(-1), dim=0).abs().argmax()
