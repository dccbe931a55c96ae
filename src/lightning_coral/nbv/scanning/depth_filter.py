"""What of a depth image can be believed: stray pixels are dropped, and speckle is told from holes."""

import math

import numpy as np
from scipy import ndimage

from lightning_coral.geometry.kernels.jit import kernel
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scorer.blind_spots import find_holes
from lightning_coral.nbv.scorer.occupancy import MAX_PIXELS

_STEEPEST = 10  # the slope, in depth over width, up to which neighbouring pixels show one surface
_NOISE = 0.03  # the share by which their depths may differ in any case


def without_strays(capture: Capture) -> Capture:
    """The capture, with nothing measured in specks of one or two pixels that float in front of their neighbours.

    A real thing is held by something, so even a cord that is one pixel wide shows as a line.
    """
    tolerance = max(_STEEPEST / focal_length(capture.intrinsics), _NOISE)
    is_stray = _find_strays(np.pad(capture.depth, 2), 1 + tolerance)[2:-2, 2:-2]
    if not is_stray.any():
        return capture
    return Capture(np.where(is_stray, 0, capture.depth), capture.intrinsics, capture.pose, capture.max_depth)


def focal_length(intrinsics: np.ndarray) -> float:
    """The shorter of the two, in pixels. At that depth, the rays lie one unit apart."""
    return float(min(intrinsics[0, 0], intrinsics[1, 1]))


def nearest_depths(capture: Capture) -> Capture:
    """A small image in which each pixel has the least depth of a block, or 0 if that lies mostly in a hole.

    Holes are found before the image shrinks, since a black pole that returns nothing may be only a block wide. Other
    missing pixels take their neighbours' depth, or a real sensor's speckle would leave no space free.
    """
    side = math.ceil(math.sqrt(capture.depth.size / MAX_PIXELS))
    side = min(side, *capture.depth.shape)
    is_missing = ~(capture.depth > 0)
    depth = _blocks(np.where(is_missing, np.inf, capture.depth), side).min(0)

    if is_missing.any():
        is_speckle = _blocks(is_missing, side).all(0)
        depth[is_speckle] = ndimage.minimum_filter(depth, 3)[is_speckle]
        depth[_blocks(find_holes(is_missing), side).mean(0) >= 0.5] = 0

    shift = (1 / side - 1) / 2
    shrink = np.array([[1 / side, 0, shift], [0, 1 / side, shift], [0, 0, 1]])
    return Capture(depth, shrink @ capture.intrinsics, capture.pose, capture.max_depth)


def _blocks(image: np.ndarray, side: int) -> np.ndarray:
    """The pixels of each whole block, `[side * side, rows, columns]`."""
    rows, columns = np.array(image.shape) // side
    return np.array([image[i::side, j::side][:rows, :columns] for i, j in np.ndindex(side, side)])


@kernel
def _find_strays(depth: np.ndarray, ratio: float) -> np.ndarray:
    """Which pixels of a padded image have a farther neighbour, and under two others on their surface."""
    is_stray = np.zeros(depth.shape, np.bool_)
    for row in range(2, depth.shape[0] - 2):
        for column in range(2, depth.shape[1] - 2):
            if not 0 < depth[row, column] < np.inf:
                continue
            alike, farther, other_row, other_column = _neighbours(depth, row, column, ratio)
            if alike == 1:  # it may be the end of a line
                alike = _neighbours(depth, other_row, other_column, ratio)[0]
            is_stray[row, column] = alike < 2 and farther > 0
    return is_stray


@kernel
def _neighbours(depth: np.ndarray, row: int, column: int, ratio: float) -> tuple[int, int, int, int]:
    """How many of a pixel's neighbours have a like depth, how many a greater one, and where one of the former is."""
    least = depth[row, column] / ratio
    most = depth[row, column] * ratio
    alike = farther = 0
    found = (row, column)
    for i in range(row - 1, row + 2):
        for j in range(column - 1, column + 2):
            if depth[i, j] > most:
                farther += 1
            elif depth[i, j] >= least and (i != row or j != column):
                alike += 1
                found = (i, j)
    return alike, farther, found[0], found[1]
