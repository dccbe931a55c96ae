"""Signs that `rank` was given another kind of scene than its scorer knows."""

from collections.abc import Callable

import numpy as np

from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.conventions import OPENGL_CANDIDATES, REPAIRS, from_opengl, small_sample
from lightning_coral.nbv.scenes.cameras.pinhole import normalize, project
from lightning_coral.nbv.scenes.cameras.sensor import Sensor
from lightning_coral.nbv.scenes.observation import Observation, inside

_ROOM_FOR_OBJECT = (
    "The captures look like a room's, but the scorer is for objects. Use `ViewPlanner.pretrained('room')`."
)
_OBJECT_FOR_ROOM = (
    "The captures look like an object's, but the scorer is for rooms. Use `ViewPlanner.pretrained('object')`."
)


def layout_mistake(observation: Observation, layout: str) -> str | None:
    """What speaks against the observation being of this layout, with the remedy."""
    captures = small_sample(observation.captures)
    cloud = np.concatenate([capture.points() for capture in captures])
    candidates = observation.candidates
    if not len(cloud) or len(candidates) < 4:
        return None

    if layout == "room":
        background = np.mean([np.isinf(view.depth).mean() * (view.max_depth is None) for view in captures])
        is_object = len(candidates) >= 8 and background > 0.3 and _surround(candidates, cloud.mean(0))
        return _OBJECT_FOR_ROOM if is_object else None

    filled = np.mean([len(inside(observation.volume, view.points())) / view.depth.size for view in captures])
    if len(candidates) >= 8 and filled > 0.55 and not _surround(candidates, observation.volume.mean(0)):
        return _ROOM_FOR_OBJECT
    return _mistake_in_aims(captures, candidates, observation.sensor)


def lacks_background(observation: Observation) -> bool:
    """Whether most pixels measured nothing and none met empty space, as when a renderer writes 0 for both."""
    depths = [capture.depth for capture in small_sample(observation.captures)]
    return all((depth > 0).mean() < 0.5 and not np.isinf(depth).any() for depth in depths)


def _mistake_in_aims(captures: list[Capture], candidates: np.ndarray, sensor: Sensor) -> str | None:
    """The mistake whose repair turns candidates towards an object that they look away from."""

    def share_looking(poses: np.ndarray, repair: Callable[[np.ndarray], np.ndarray] = np.asarray) -> float:
        cloud = np.concatenate([Capture(x.depth, x.intrinsics, repair(x.pose)).points() for x in captures])
        pixels, depths = project(cloud[:: len(cloud) // 256 + 1], sensor.intrinsics, poses)
        in_image = ((pixels >= 0) & (pixels < [sensor.width, sensor.height])).all(-1)
        return ((depths > 0) & in_image).any(1).mean()

    if share_looking(candidates) >= 0.4:
        return None
    for mistake, repair in REPAIRS.items():
        if share_looking(repair(candidates), repair) > 0.9:
            return mistake
    return OPENGL_CANDIDATES if share_looking(from_opengl(candidates)) > 0.9 else None


def _surround(poses: np.ndarray, centre: np.ndarray) -> bool:
    """Whether cameras stand round a point and look at it."""
    aims = np.vecdot(poses[:, :3, 2], normalize(centre - poses[:, :3, 3]))
    return bool(np.linalg.norm(poses[:, :3, 2].mean(0)) < 0.75 and aims.mean() > 0.7)
