"""Signs that a robot's input follows another convention than ours, or is unlike all that a scorer was trained on."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, permutations

import numpy as np

from lightning_coral.nbv.scenes.cameras import Capture, normalize
from lightning_coral.nbv.scenes.depth_scale import depth_scale_warning
from lightning_coral.nbv.scenes.intrinsics import off_centre_warning
from lightning_coral.nbv.scenes.observation import Observation, inside

_DEPTH_UNITS = (
    "The depth scale seems wrong: the depths seem to be in millimetres, and the poses in metres. They need the same "
    "units: divide the depths by 1000, or read them with `Capture.from_image`."
)
_POSE_UNITS = "The poses seem to be in millimetres, and the depths in metres. Divide `pose[:3, 3]` by 1000."
_INVERTED = "The poses seem to go from world to camera. Give `np.linalg.inv(pose)`, from camera to world."
_OPENGL = (
    "The {} seem to follow OpenGL's convention. Ours has z forward and y down: give `pose @ np.diag([1, -1, -1, 1])`."
)
_FLIP = np.diag([1.0, -1, -1, 1])
_REPAIRS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    _INVERTED: np.linalg.inv,
    _OPENGL.format("poses"): lambda pose: pose @ _FLIP,
}


def input_warnings(observation: Observation, layout: str, max_captures: int, *, has_volume: bool) -> Iterator[str]:
    """Warnings, not errors: each of these inputs is odd but possible."""
    captures = observation.captures
    few = [capture.thinned(1200) for capture in captures[:: len(captures) // 8 + 1]]
    cloud = np.concatenate([capture.points() for capture in few])
    yield from islice(filter(None, (off_centre_warning(x.intrinsics, *x.depth.shape) for x in captures)), 1)
    if len(captures) > 3 * max_captures:
        yield (
            f"There are {len(captures)} captures, and the scorer was trained on at most {max_captures}. Its RRIs and "
            "intervals may be far off. Train with longer data.train_captures, or use `Heuristic`."
        )
    if not len(cloud):
        return
    if mistake := _mistaken_convention(observation, few, has_volume):
        yield mistake
        return
    yield from (_object_warnings if layout == "object" else _room_warnings)(observation, few, cloud)
    known = inside(observation.volume, cloud)
    if layout == "room":
        known = np.vstack([known, observation.candidates[:, :3, 3]])
    if has_volume and len(known) and np.ptp(known, axis=0).max() < 0.15 * np.ptp(observation.volume, axis=0).max():
        yield "The working volume is many times larger than all that has been seen. Give a `volume` that fits closely."


def _mistaken_convention(observation: Observation, captures: list[Capture], has_volume: bool) -> str | None:
    """The first mistake for which there is evidence."""
    taken = np.array([capture.pose for capture in observation.captures])
    if mistake := _mistake_in_units(captures, np.concatenate([taken, observation.candidates])):
        return mistake
    volume = observation.volume if has_volume else None
    return (
        depth_scale_warning(observation.captures)
        or _mistake_in_clouds(captures, volume)
        or _mistake_in_rotations(taken, observation.candidates)
    )


def _mistake_in_units(captures: list[Capture], poses: np.ndarray) -> str | None:
    """The usual depth and the distance between the cameras are alike, unless one of them is in millimetres."""
    depths = np.concatenate([capture.depth[(capture.depth > 0) & (capture.depth < np.inf)] for capture in captures])
    usual = np.median(depths[depths < 1000 * np.quantile(depths, 0.01)])  # without a far sky
    spread = np.ptp(poses[:, :3, 3], axis=0).max()
    if usual > 20 and 0 < 50 * spread < usual:
        return _DEPTH_UNITS
    return _POSE_UNITS if usual < 20 and spread > 200 * usual else None


def _mistake_in_clouds(captures: list[Capture], volume: np.ndarray | None) -> str | None:
    """The mistake whose repair makes captures agree that contradict each other, or brings them into the volume."""
    given_agreement, given_inside = _plausibility(captures, volume)
    for message, repair in _REPAIRS.items():
        repaired = [replace(capture, pose=repair(capture.pose)) for capture in captures]
        agreement, now_inside = _plausibility(repaired, volume)
        reconciles = given_agreement < 0 and agreement > 0.02
        brings_inside = given_inside < 0.5 and now_inside > 0.98 and agreement >= given_agreement
        if reconciles or brings_inside:
            return message
    return None


def _mistake_in_rotations(taken: np.ndarray, candidates: np.ndarray) -> str | None:
    """Cameras are mostly held level and upright. Inverted poses are not level, and OpenGL's are upside down."""
    rotations = np.concatenate([taken, candidates])[:, :3, :3]
    if len(rotations) < 8:
        return None
    if _roll(rotations) > 0.05 + 2 * _roll(rotations.mT):
        return _INVERTED
    up = np.linalg.svd(rotations[:, :, 0], full_matrices=False).Vh[-1]
    down_before, down_next = (poses[:, :3, 1].mean(0) @ up for poses in (taken, candidates))
    return _OPENGL.format("candidates") if _roll(rotations) < 0.2 and down_before * down_next < -0.1 else None


def _plausibility(captures: list[Capture], volume: np.ndarray | None) -> tuple[float, float]:
    """The share of points that other captures confirm less those that they see through, and the share in `volume`."""
    clouds = [capture.points() for capture in captures]
    votes, count = 0, sum(map(len, clouds))
    for (cloud, _), (_, other) in permutations(zip(clouds, captures, strict=True), 2):
        ours, theirs = _depths_in(other, cloud)
        votes += (np.abs(ours - theirs) < 0.04 * ours).sum() - (theirs > 1.2 * ours).sum()
    return votes / count, 0 if volume is None else len(inside(volume, np.concatenate(clouds))) / count


def _depths_in(capture: Capture, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the points in a capture's image and range, their depth and the one that it measured there."""
    pixels, depths = _project(points, capture.intrinsics, capture.pose)
    in_range = (depths > 0) & (depths < (capture.max_depth or np.inf))
    seen = in_range & ((pixels >= 0) & (pixels < capture.depth.shape[::-1])).all(-1)
    columns, rows = pixels[seen].astype(int).T
    return depths[seen], capture.depth[rows, columns]


def _project(points: np.ndarray, intrinsics: np.ndarray, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Image coordinates `[..., N, 2]` from the top left corner, and depths `[..., N]`."""
    rays = (points - poses[..., None, :3, 3]) @ poses[..., :3, :3] @ intrinsics.T
    return rays[..., :2] / rays[..., 2:].clip(min=1e-30) + 0.5, rays[..., 2]


def _roll(rotations: np.ndarray) -> float:
    """How far the cameras' x axes are from lying in one plane, as those of upright cameras do."""
    return np.linalg.svd(rotations[:, :, 0], compute_uv=False)[-1] / np.sqrt(len(rotations))


def _object_warnings(observation: Observation, captures: list[Capture], cloud: np.ndarray) -> Iterator[str]:
    sensor, known = observation.sensor, inside(observation.volume, cloud)
    pixels, depths = _project(known[:: len(known) // 256 + 1], sensor.intrinsics, observation.candidates)
    in_image = ((pixels >= 0) & (pixels < [sensor.width, sensor.height])).all(-1)
    looks = np.count_nonzero((depths > 0) & in_image, axis=1) > 0
    filled = np.mean([len(inside(observation.volume, capture.points())) / capture.depth.size for capture in captures])
    if len(looks) >= 8 and filled > 0.55 and not _surround(observation.candidates, observation.volume.mean(0)):
        yield "The captures look like a room's, but the scorer is for objects. Use `ViewPlanner.pretrained('room')`."
    elif len(looks) >= 4 and looks.mean() < 0.4:
        yield (
            f"Only {looks.sum()} of {len(looks)} candidates look at the captured points. Check that depths and poses "
            "have the same units, and that poses go from camera to world, with z forward and y down."
        )
    if all((view.depth > 0).mean() < 0.5 and np.isfinite(view.depth[view.depth > 0]).all() for view in captures):
        yield "Most depths are 0 or NaN, which leaves their space unknown. Where the background is empty, write inf."


def _room_warnings(observation: Observation, captures: list[Capture], cloud: np.ndarray) -> Iterator[str]:
    background = np.mean([np.isinf(view.depth).mean() * (view.max_depth is None) for view in captures])
    if len(observation.candidates) >= 8 and background > 0.3 and _surround(observation.candidates, cloud.mean(0)):
        yield "The captures look like an object's, but the scorer is for rooms. Use `ViewPlanner.pretrained('object')`."


def _surround(poses: np.ndarray, centre: np.ndarray) -> bool:
    """Whether cameras stand round a point and look at it."""
    aims = np.vecdot(poses[:, :3, 2], normalize(centre - poses[:, :3, 3]))
    return bool(np.linalg.norm(poses[:, :3, 2].mean(0)) < 0.75 and aims.mean() > 0.7)
