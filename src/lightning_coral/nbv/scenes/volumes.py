"""The working volume: a box `[2, 3]`, given by its lower and upper corners, around what is to be scanned."""

import numpy as np


def room_volume(points: np.ndarray) -> np.ndarray:
    """The bounds of `points` `[N, 3]`, with a margin of 2%."""
    bounds = np.stack([points.min(0), points.max(0)])
    return bounds + np.array([[-0.02], [0.02]]) * np.ptp(bounds, axis=0).max()


def object_volume(points: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """A loose cube around `points`, which hides the object's proportions.

    With `rng`, the points are a whole mesh's, and the cube's size and centre vary. Without, they are the part that a
    robot has seen so far, and the cube is a little larger.
    """
    centre, longest = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0).max()
    size, shift = (1.3, 0) if rng is None else (rng.uniform(1.1, 1.25), rng.uniform(-0.05, 0.05, 3))
    return centre + shift * longest + np.array([[-1], [1]]) * (longest / 2 * size)
