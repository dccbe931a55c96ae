"""Noticing depths in other units than their poses, which no single capture can show.

Where two captures overlap, the points of one lie on the surface that the other measured. With a wrong scale they float
in space that the other saw to be empty, or miss it altogether. So we look for a scale that is clearly better.
"""

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.pinhole import normalize, ray_directions

_MAX_COMPARED = 6  # captures, spread evenly from the first to the last
_POINTS = 200  # of each
_FACTORS = np.geomspace(1 / 1250, 1250, 357)  # 4% apart
_TOLERANCE = 0.025  # as a share of the depth
_OPPOSITE = -0.5  # the cosine of the angle between two rays
_ADVICE = (
    "Depths need the units of the poses. Check the `scale` that they were read with, or data.rig.depth_scale: "
    "it is 0.001 for millimetres, and 1 / 5000 for TUM's images."
)


class _Fit(NamedTuple):
    """How well the captures agree when each one's depths are multiplied by its factor."""

    factors: np.ndarray
    confirmed: float  # the points that lie on another capture's surface, as a share of all
    refuted: float  # those that another capture sees through
    is_flat: bool  # the confirmed points lie in a plane, and any two walls can be made to meet

    @property
    def conflict(self) -> float:
        return self.refuted / max(self.confirmed + self.refuted, 1e-9)


def depth_scale_mistake(captures: Sequence[Capture]) -> str | None:
    """A message if another depth scale, for all captures or for one, would make them agree.

    Its cost depends neither on the number of captures nor on their size.
    """
    few = [captures[index] for index in spread_evenly(len(captures)) if captures[index].depth.size]
    if len(few) < 2:
        return None
    offsets = [_sample(capture) for capture in few]
    given = _best_fit(few, offsets, np.ones((1, len(few))))
    disagree = given.refuted >= 0.025 and given.conflict > 0.1
    if given.confirmed >= 0.1 and not disagree:
        return None

    def explains(fit: _Fit) -> bool:
        change = np.abs(np.log(fit.factors)).max()
        if disagree and given.conflict > 0.1 + 2 * fit.conflict:
            return change > np.log(1.1) and fit.confirmed > max(given.confirmed, 0.05) and fit.conflict < 0.17
        # Captures that do not meet may simply show different things, so this takes more evidence.
        meet = fit.confirmed > max(5 * given.confirmed, 0.1) and fit.conflict < 0.1
        return change > np.log(1.8) and meet and not fit.is_flat

    fit = _best_fit(few, offsets, np.outer(_FACTORS, np.ones(len(few))))
    if explains(fit):
        reason = f"the captures would agree if their depths were about {_rounded(fit.factors[0])} times as large"
        return f"The depth scale seems wrong: {reason}. {_ADVICE}"
    for odd in reversed(range(len(few) * disagree)):
        fit = _best_fit(few, offsets, _FACTORS[:, None] ** np.eye(len(few))[odd])
        if explains(fit) and not fit.is_flat:
            where = few[odd].pose[:3, 3].round(3).tolist()
            reason = (
                f"it would agree with the rest if its depths were about {_rounded(fit.factors[odd])} times as large"
            )
            return f"The depth scale of the capture from {where} seems wrong: {reason}. {_ADVICE}"
    return None


def spread_evenly(count: int) -> list[int]:
    """The indices of the captures that `depth_scale_mistake` compares."""
    return np.linspace(0, count - 1, min(count, _MAX_COMPARED)).round().astype(int).tolist()


def _sample(capture: Capture) -> np.ndarray:
    """Measured points `[N, 3]` from all over the image, relative to the camera's position."""
    steps = np.outer(np.arange(12 * _POINTS) + 0.5, [0.7548776662, 0.5698402910])  # the R2 sequence leaves no clumps
    rows, columns = (steps % 1 * capture.depth.shape).astype(int).T
    depths = capture.depth[rows, columns]
    kept = np.flatnonzero((depths > 0) & (depths < np.inf))[:_POINTS]
    return ray_directions(capture.intrinsics, capture.pose, columns[kept], rows[kept]) * depths[kept, None]


def _best_fit(captures: list[Capture], offsets: list[np.ndarray], factors: np.ndarray) -> _Fit:
    """The best of H ways `[H, captures]` to scale the depths."""
    on_surface = [np.zeros((len(factors), len(points)), int) for points in offsets]
    refuted = np.zeros(len(factors))
    for i, j in permutations(range(len(captures)), 2):
        lies_on, floats = _compare(captures[j], captures[i].pose[:3, 3], offsets[i], factors[:, j], factors[:, i])
        on_surface[i] += lies_on
        refuted += floats.sum(1)
    confirmed = np.hstack(on_surface).sum(1)
    best = np.argmax(confirmed - 2 * refuted)
    total = _POINTS * len(captures)
    clouds = zip(captures, factors[best], offsets, on_surface, strict=True)
    points = np.vstack([x.pose[:3, 3] + factor * offset[counts[best] > 0] for x, factor, offset, counts in clouds])
    return _Fit(factors[best], confirmed[best] / total, refuted[best] / total, _is_flat(points))


def _compare(
    capture: Capture, eye: np.ndarray, offsets: np.ndarray, own_factors: np.ndarray, their_factors: np.ndarray
) -> np.ndarray:
    """Which of another's points lie on a capture's surface, and which it sees through, `[2, H, N]`."""
    project = capture.intrinsics @ capture.pose[:3, :3].T
    height, width = capture.depth.shape
    baseline = np.outer(project @ (eye - capture.pose[:3, 3]), 1 / own_factors)
    x, y, z = (project @ offsets.T)[:, None] * (their_factors / own_factors)[:, None] + baseline[..., None]
    seen = (z < (capture.max_depth or np.inf)) & (x > 0) & (x < (width - 1) * z) & (y > 0) & (y < (height - 1) * z)
    z = z[seen]
    u = x[seen] / z
    v = y[seen] / z
    # At an edge, the nearest pixel may show what lies behind. So all four pixels round a point must see through it.
    around = np.minimum.reduce([capture.depth[row, column] for row in _either_side(v) for column in _either_side(u)])
    nearest = capture.depth[v.round().astype(int), u.round().astype(int)]
    results = np.zeros((2, *seen.shape), bool)
    results[0][seen] = np.abs(nearest - z) < _TOLERANCE * z
    results[1][seen] = around > (1 + 2 * _TOLERANCE) * z
    # Shrunk far enough, the walls that two facing cameras see would meet. So they must not look from opposite sides.
    rays = normalize(their_factors[:, None, None] * offsets + eye - capture.pose[:3, 3])
    results[0] &= (rays * normalize(offsets)).sum(-1) > _OPPOSITE
    return results


def _either_side(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.floor(coordinates).astype(int), np.ceil(coordinates).astype(int)


def _is_flat(points: np.ndarray) -> bool:
    if len(points) < 4:
        return True
    spreads = np.linalg.svd(points - points.mean(0), compute_uv=False)
    return bool(spreads[2] < 0.08 * spreads[0])


def _rounded(factor: float) -> str:
    return f"{float(f'{factor:.2g}'):g}"
