"""Refusing captures that follow another convention than ours: other units, inverted poses, or OpenGL's axes.

`ViewPlanner.rank` and `Scanner.add` share these checks. Each needs evidence: the input makes little sense as it is,
and good sense once the mistake is repaired.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.depth_scale import depth_scale_mistake
from lightning_coral.nbv.scenes.cameras.intrinsics import image_size_mistake
from lightning_coral.nbv.scenes.cameras.pinhole import project
from lightning_coral.nbv.scenes.observation import inside

_DEPTH_UNITS = (
    "The depth scale seems wrong: the depths seem to be in millimetres, and the poses in metres. They need the same "
    "units: divide the depths by 1000, or read them with `Capture.from_image`."
)
_POSE_UNITS = "The poses seem to be in millimetres, and the depths in metres. Divide `pose[:3, 3]` by 1000."
_INVERTED = "The poses seem to go from world to camera. Give `np.linalg.inv(pose)`, from camera to world."
_OPENGL_REMEDY = "Ours has z forward and y down: give `pose @ np.diag([1, -1, -1, 1])`."
_OPENGL = f"The poses seem to follow OpenGL's convention. {_OPENGL_REMEDY}"
OPENGL_CANDIDATES = f"The candidates seem to follow OpenGL's convention. {_OPENGL_REMEDY}"
_UPSIDE_DOWN = (
    f"The camera is upside down. Either `up` is wrong, or the poses follow OpenGL's convention. {_OPENGL_REMEDY} If "
    "they go from world to camera instead, give `np.linalg.inv(pose)`."
)
_LEVEL = 0.03  # the sine of the roll within which a camera counts as level


def from_opengl(poses: np.ndarray) -> np.ndarray:
    """Poses `[..., 4, 4]` with y up and z backward, in our convention."""
    return poses @ np.diag([1.0, -1, -1, 1])


REPAIRS: dict[str, Callable[[np.ndarray], np.ndarray]] = {_INVERTED: np.linalg.inv, _OPENGL: from_opengl}


def refuse(mistake: str | None) -> None:
    """Raise a mistake, if there is one."""
    if mistake:
        raise ValueError(f"{mistake} If your input is right as it is, give `check=False`.")


def convention_mistake(
    captures: Sequence[Capture],
    *,
    volume: np.ndarray | None = None,
    candidates: np.ndarray | None = None,
    up: np.ndarray | None = None,
) -> str | None:
    """The first mistake for which there is evidence, with its remedy. Each further argument adds evidence."""
    for capture in captures:
        if mistake := image_size_mistake(capture.intrinsics, *capture.depth.shape):
            return mistake

    taken = np.array([capture.pose for capture in captures])
    if up is not None and (mistake := _mistake_in_uprightness(taken[0], up)):
        return mistake

    few = small_sample(captures)
    if not any(len(capture.points()) for capture in few):
        return None
    poses = taken if candidates is None else np.concatenate([taken, candidates])
    return (
        _mistake_in_units(few, poses, volume)
        or depth_scale_mistake(captures)
        or _mistake_in_clouds(few, volume, up)
        or _mistake_in_rotations(taken, candidates)
    )


def unit_mistake(capture: Capture, volume: np.ndarray) -> str | None:
    """The mistake in its units that one capture shows, which is cheap enough to look for in every capture."""
    few = small_sample([capture])
    return _mistake_in_units(few, capture.pose[None], volume) if len(few[0].points()) else None


def small_sample(captures: Sequence[Capture]) -> list[Capture]:
    """Up to eight of the captures, with few pixels."""
    return [capture.thinned(1200) for capture in captures[:: len(captures) // 8 + 1]]


def _mistake_in_uprightness(pose: np.ndarray, up: np.ndarray) -> str | None:
    """A robot holds its camera about upright. An inverted pose is rolled, and OpenGL's is upside down."""
    roll = abs(pose[:3, 0] @ up)
    if roll > 0.25 and _is_upright(np.linalg.inv(pose), up):
        return _INVERTED
    if pose[:3, 1] @ up > 0.1 + roll:
        return _UPSIDE_DOWN
    return None


def _is_upright(pose: np.ndarray, up: np.ndarray) -> bool:
    return bool(abs(pose[:3, 0] @ up) < _LEVEL and pose[:3, 1] @ up < _LEVEL)


def _mistake_in_units(captures: list[Capture], poses: np.ndarray, volume: np.ndarray | None) -> str | None:
    """The usual depth is like the scene's size, unless one of them is in millimetres."""
    depths = np.concatenate([capture.depth[capture.is_measured()] for capture in captures])
    usual = np.median(depths[depths < 1000 * np.quantile(depths, 0.01)])  # without a far sky
    places = poses[:, :3, 3] if volume is None else np.vstack([poses[:, :3, 3], volume])
    size = np.ptp(places, axis=0).max()
    if usual > 20 and 0 < 30 * size < usual:
        return _DEPTH_UNITS
    spread = np.ptp(poses[:, :3, 3], axis=0).max()
    if usual < 20 and (spread > 200 * usual or size > max(200 * usual, 500)):
        return _POSE_UNITS
    return None


def _mistake_in_clouds(captures: list[Capture], volume: np.ndarray | None, up: np.ndarray | None) -> str | None:
    """The mistake whose repair makes captures agree that contradict each other, or brings them into the volume."""
    given_agreement = _agreement(captures)
    for mistake, repair in REPAIRS.items():
        repaired = [replace(capture, pose=repair(capture.pose)) for capture in captures]
        if up is not None and repaired[0].pose[:3, 1] @ up > 0.1:
            continue
        agreement = _agreement(repaired)
        if given_agreement < 0 and agreement > 0.02:
            return mistake
        if volume is None or agreement < given_agreement:
            continue
        if _share_inside(captures, volume) < 0.5 and _share_inside(repaired, volume) > 0.98:
            return mistake
    return None


def _mistake_in_rotations(taken: np.ndarray, candidates: np.ndarray | None) -> str | None:
    """Many cameras show which way is up, since most are held level."""
    if candidates is None or len(taken) + len(candidates) < 8:
        return None
    rotations = np.concatenate([taken, candidates])[:, :3, :3]
    if _roll(rotations) > 0.05 + 2 * _roll(rotations.mT):
        return _INVERTED
    up = np.linalg.svd(rotations[:, :, 0], full_matrices=False).Vh[-1]
    down_before = taken[:, :3, 1].mean(0) @ up
    down_next = candidates[:, :3, 1].mean(0) @ up
    if _roll(rotations) < 0.2 and down_before * down_next < -0.1:
        return OPENGL_CANDIDATES
    return None


def _roll(rotations: np.ndarray) -> float:
    """How far the cameras' x axes are from lying in one plane, as those of upright cameras do."""
    return np.linalg.svd(rotations[:, :, 0], compute_uv=False)[-1] / np.sqrt(len(rotations))


def _agreement(captures: list[Capture]) -> float:
    """The share of the points that other captures confirm, less those that they see through."""
    clouds = [capture.points() for capture in captures]
    votes = 0
    for one, other in permutations(range(len(captures)), 2):
        ours, theirs = _depths_in(captures[other], clouds[one])
        votes += (np.abs(ours - theirs) < 0.04 * ours).sum()
        votes -= (theirs > 1.2 * ours).sum()
    return votes / sum(map(len, clouds))


def _share_inside(captures: list[Capture], volume: np.ndarray) -> float:
    points = np.concatenate([capture.points() for capture in captures])
    return len(inside(volume, points)) / len(points)


def _depths_in(capture: Capture, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the points in a capture's image and range, their depth and the one that it measured there."""
    pixels, depths = project(points, capture.intrinsics, capture.pose)
    in_range = (depths > 0) & (depths < (capture.max_depth or np.inf))
    seen = in_range & ((pixels >= 0) & (pixels < capture.depth.shape[::-1])).all(-1)
    columns, rows = pixels[seen].astype(int).T
    return depths[seen], capture.depth[rows, columns]
