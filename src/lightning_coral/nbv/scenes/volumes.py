"""The working volume: a box `[2, 3]`, given by its lower and upper corners, around what is to be scanned."""

from collections.abc import Sequence

import numpy as np

from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.observation import inside

_REACH = 0.5  # how far a candidate may look beyond what is known, as a share of its size
_LOOSE = 0.15  # a volume is loose if all that is known spans less than this share of it
# That a guess reads of all captures together, and of each.
_PIXELS = 640 * 480
_LEAST_PIXELS = 96 * 72


def room_volume(points: np.ndarray) -> np.ndarray:
    """The bounds of `points` `[N, 3]`, with a margin of 2%."""
    bounds = np.stack([points.min(0), points.max(0)])
    return bounds + np.array([[-0.02], [0.02]]) * np.ptp(bounds, axis=0).max()


def object_volume(points: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """A loose cube around `points`, which hides the object's proportions.

    With `rng`, the points are a whole mesh's, and the cube's size and centre vary. Without, they are the part that a
    robot has seen so far, and the cube is a little larger.
    """
    centre = (points.min(0) + points.max(0)) / 2
    longest = np.ptp(points, axis=0).max()
    size, shift = (1.3, 0) if rng is None else (rng.uniform(1.1, 1.25), rng.uniform(-0.05, 0.05, 3))
    return centre + shift * longest + np.array([[-1], [1]]) * (longest / 2 * size)


def guess_volume(captures: Sequence[Capture], candidates: np.ndarray, layout: str) -> np.ndarray:
    """A volume for a robot that knows none. A room holds the cloud and the cameras, and an object gets a loose cube."""
    points = _sound_points(captures)
    return room_volume(np.concatenate([points, candidates[:, :3, 3]])) if layout == "room" else object_volume(points)


def volume_in_sight(captures: Sequence[Capture], candidates: np.ndarray, layout: str) -> np.ndarray:
    """Like `guess_volume`, but a room also holds what the candidates would see at the usual depth of the captures."""
    if layout == "object":
        return guess_volume(captures, candidates, layout)
    points = _sound_points(captures)
    eyes = candidates[:, :3, 3]
    earlier = np.array([capture.pose[:3, 3] for capture in captures])
    reach = np.median(np.linalg.norm(points[:: len(points) // 1000 + 1, None] - earlier, axis=-1).min(1))
    ahead = eyes + candidates[:, :3, 2] * np.minimum(reach, _REACH * np.ptp(np.vstack([points, eyes]), axis=0))
    return room_volume(np.concatenate([points, eyes, earlier, ahead]))


def tightened(volume: np.ndarray, captures: Sequence[Capture], candidates: np.ndarray, layout: str) -> np.ndarray:
    """The volume or, if it is many times larger than all that is known in it, the part round that.

    A scorer's grid spans the volume, so in a very loose one the whole scene would fall into a few voxels.
    """
    pixels = max(_LEAST_PIXELS // len(captures), 1200)
    known = inside(volume, np.concatenate([capture.thinned(pixels).points() for capture in captures]))
    if layout == "room":
        known = np.vstack([known, candidates[:, :3, 3]])
    if not len(known) or not 0 < np.ptp(known, axis=0).max() < _LOOSE * np.ptp(volume, axis=0).max():
        return volume
    guess = object_volume(known) if layout == "object" else volume_in_sight(captures, candidates, layout)
    return guess.clip(*volume)


def _sound_points(captures: Sequence[Capture]) -> np.ndarray:
    """The captured points, less stray pixels and the sky: those beyond a wide gap in the depths."""
    captures = [capture.thinned(max(_PIXELS // len(captures), _LEAST_PIXELS)) for capture in captures]
    depths = np.concatenate([capture.depth[(capture.depth > 0) & (capture.depth < np.inf)] for capture in captures])
    if len(depths) < 2:
        raise ValueError("The captures hold no points: every depth is 0, NaN or inf. Aim a view at the scene.")
    ordered = np.sort(depths)
    jumps = ordered[1:] / ordered[:-1]
    beyond = 1 - np.arange(1, len(depths)) / len(depths)
    gaps = ordered[:-1][((jumps > 2) & (beyond < 0.02)) | ((jumps > 20) & (beyond < 0.998))]
    return np.concatenate([capture.points() for capture in captures])[depths <= gaps.min(initial=np.inf)]
