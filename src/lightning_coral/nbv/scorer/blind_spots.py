"""Where a sensor has looked and measured nothing. That space stays unknown, but is hardly worth another look."""

import numpy as np
from scipy import ndimage

from lightning_coral.nbv.scorer.voxel_kernels import EMPTY, UNSEEN, carve

_AT_THE_END = 0.95  # of the greatest depth


class BlindSpots:
    """What the holes in depth images say about a grid. Lengths are in voxels.

    Attributes:
        misses: How often each voxel has lain in a hole.
    """

    def __init__(self, shape: np.ndarray) -> None:
        self.misses = np.zeros(shape, np.float32)
        self._deepest = self._broken_off_at = 0.0

    @property
    def evident_range(self) -> float:
        """The greatest depth so far if images break off at it, as those of a sensor with that range do. Else inf."""
        return self._deepest if self._broken_off_at > _AT_THE_END * self._deepest else np.inf

    def add(self, projection: np.ndarray, depth: np.ndarray, max_depth: float) -> None:
        """Take in a small depth image."""
        is_missing = ~(depth > 0)
        depth = np.nan_to_num(depth, posinf=0)
        self._deepest = max(self._deepest, depth.max())
        if not (is_missing.any() and (holes := find_holes(is_missing)).any()):
            return
        rims = depth[ndimage.maximum_filter(holes, 3) & (depth > 0)]
        if (rims > _AT_THE_END * depth.max()).sum() >= max(min(depth.shape) / 2, len(rims) / 4):
            self._broken_off_at = max(self._broken_off_at, depth.max())
        missed = np.full(self.misses.shape, UNSEEN, np.uint8)
        reach = max_depth if max_depth < np.inf else self._deepest or np.inf
        carve(projection, np.where(holes, np.inf, 0), reach, missed)
        self.misses += missed == EMPTY


def find_holes(is_missing: np.ndarray) -> np.ndarray:
    """The missing pixels of an image, less the speckle and the lines that are under three pixels wide."""
    return ndimage.grey_opening(is_missing, 3)
