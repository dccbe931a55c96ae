"""How far a mean score could move with other scenes and other seeds."""

import numpy as np

_MAX_UNITS = 2000


def scene_errors(scores: np.ndarray, scenes: np.ndarray, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """Draw errors of the models' mean scores by resampling whole scenes, the same ones for every model.

    A plain bootstrap is too narrow for few scenes, because it takes their spread as known. So each resample's error is
    widened by a draw of how far that spread may be off, which for normal scores gives Student's interval.

    Args:
        scores: The `[models, cells]` scores.
        scenes: The `[cells]` index of each cell's scene. There must be at least two scenes, numbered without gaps.
        resamples: The number of draws.
        rng: The source of randomness.

    Returns:
        The `[models, resamples]` errors.
    """
    n_scenes = scenes.max() + 1
    if n_scenes > _MAX_UNITS:  # random bundles of scenes are independent too, and their mean has the same variance
        bundle_of_scene = rng.permutation(n_scenes) % _MAX_UNITS
        scenes = bundle_of_scene[scenes]
        n_scenes = _MAX_UNITS
    sums = np.stack([np.bincount(scenes, row - row.mean()) for row in scores])
    sizes = np.bincount(scenes)

    # How often each resample holds each scene, as [scenes, resamples].
    drawn = rng.integers(n_scenes, size=(resamples, n_scenes))
    drawn += n_scenes * np.arange(resamples)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=drawn.size)
    counts = counts.reshape(drawn.shape).T.astype(np.float64)

    errors = (sums @ counts) / (sizes @ counts)
    widening = np.sqrt(n_scenes / rng.chisquare(n_scenes - 1, resamples))
    return errors * widening


def seed_errors(means: np.ndarray, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `[resamples]` errors of the mean of two or more seeds' scores, from Student's distribution."""
    standard_error = means.std(ddof=1) / np.sqrt(len(means))
    return standard_error * rng.standard_t(len(means) - 1, resamples)
