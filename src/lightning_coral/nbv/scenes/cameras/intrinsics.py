"""Camera matrices in the forms that sensors, data sets and libraries give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_coral.arrays import to_float64

_NAMES = ("fx", "fy", "cx", "cy")
_SHAPES = {9: (3, 3), 12: (3, 4), 16: (4, 4)}


def as_intrinsics(values: Any) -> np.ndarray:
    """A checked 3x3 camera matrix: from one, which may be padded or flat, or from fx, fy, cx and cy."""
    try:
        numbers = to_float64([values[name] for name in _NAMES] if isinstance(values, Mapping) else values).squeeze()
    except (KeyError, TypeError, ValueError):
        raise _refusal(repr(values), "Give [fx, fy, cx, cy] as numbers.") from None
    matrix = numbers
    if numbers.shape == (4,):
        fx, fy, cx, cy = numbers
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    elif numbers.ndim == 1 and len(numbers) in _SHAPES:
        matrix = numbers.reshape(_SHAPES[len(numbers)])
    if remedy := _remedy(matrix):
        raise _refusal(numbers.tolist() if numbers.size <= 16 else f"the shape {list(numbers.shape)}", remedy)
    return np.vstack([matrix[:2, :3], [0, 0, 1]])


def check_in_pixels(intrinsics: np.ndarray, height: int, width: int) -> None:
    """Refuse a matrix that counts in shares of the image, whose principal point therefore lies in the first pixel."""
    (fx, _, cx), (_, fy, cy), _ = intrinsics.tolist()
    if min(height, width) >= 16 and max(fx, fy) < 10 and 0 < cx < 1 and 0 < cy < 1:
        remedy = f"These seem normalised: multiply fx and cx by the width, {width}, and fy and cy by {height}."
        raise _refusal(intrinsics.tolist(), remedy)


def image_size_mistake(intrinsics: np.ndarray, height: int, width: int) -> str | None:
    """A message if the matrix seems to be for an image of another size, which moves cx and cy the same way."""
    offsets = intrinsics[:2, 2] / [width, height] - 0.5
    if min(height, width) < 16 or np.abs(offsets).max() <= 0.3 or offsets.prod() < 0.05:
        return None
    return (
        f"The principal point {intrinsics[:2, 2].tolist()} is far from the centre of the {width}x{height} depth image. "
        "Give the intrinsics in that image's pixels or, if it is a corner of a larger one, pad it with zeros."
    )


def _remedy(matrix: np.ndarray) -> str | None:
    """What to do about a matrix that is no camera matrix in OpenCV's convention."""
    if matrix.shape not in _SHAPES.values():
        return "Give one camera's matrix as 3x3, 3x4 or 4x4, or its [fx, fy, cx, cy]."
    if not np.isfinite(matrix).all():
        return "No entry may be masked, NaN or infinite."
    is_zero = np.abs(matrix) < 1e-9
    if len(matrix) == 4 and not is_zero[3, 2]:
        return "This is a renderer's projection. Give fx = P[0, 0] * width / 2, fy = P[1, 1] * height / 2, cx and cy."
    if is_zero[:2, 2].all() and not is_zero[2, :2].all():
        return "This one is transposed, as MATLAB and Open3D's JSON files write it. Transpose it."
    if not (is_zero[np.tril_indices(len(matrix), -1, matrix.shape[1])].all() and is_zero[:3, 3:].all()):
        return (
            "This one includes a rotation or an offset. Move that into the pose, as cv2.decomposeProjectionMatrix does."
        )
    if (matrix.diagonal()[:2] <= 0).any():
        return "Focal lengths are positive here. For a negative one, drop its sign and flip that axis of the camera."
    if (matrix.diagonal()[:2] < 0.1).all() and (matrix[:2, 2] < 0).all():
        return "This seems to be the inverse, which turns pixels into rays. Invert it."
    if abs(matrix[2, 2] - 1) > 1e-6:
        return "The last entry must be 1. For a resized image, scale only the first two rows."
    return None


def _refusal(given: object, remedy: str) -> ValueError:
    return ValueError(f"Intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] in pixels, got {given}. {remedy}")
