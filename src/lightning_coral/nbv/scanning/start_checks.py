"""Signs that a robot could not leave its first pose safely."""

import numpy as np

from lightning_coral.nbv.scanning.evidence_map import box_corners, sharp_range
from lightning_coral.nbv.scanning.settings import Settings
from lightning_coral.nbv.scanning.space import body_of
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.sensor import Sensor
from lightning_coral.nbv.scenes.observation import inside

_NOISE = 0.04  # the share of the start's radius by which a point may seem too near
_STRAYS = 8  # the points that may do so in any case


def check_start(settings: Settings, capture: Capture) -> None:
    """Refuse a first capture from which a room cannot be scanned."""
    start = capture.pose[:3, 3]
    if not len(inside(settings.volume, start[None])):
        raise ValueError(
            f"The first pose, at {start.round(3).tolist()}, lies outside the room's volume "
            f"{settings.volume.tolist()}. Give a `volume` that holds the camera, and poses from camera to world."
        )

    found = sharp_range(capture.intrinsics, capture.max_depth, settings.thinnest)
    needed = body_of(settings).least_range(Sensor(capture.intrinsics, *capture.depth.shape))
    if found < needed:
        tilts = ", `tilts` that look down and up" * (settings.robot is not None)
        raise ValueError(
            f"This sensor shows a thing of the width {settings.thinnest:g} only up to a depth of {found:.3g}, and the "
            f"robot must see {needed:.3g} far to find room for its body. Give images with more pixels or a longer "
            f"range{tilts}, or a larger `thinnest` if nothing is that thin."
        )


def lack_of_room(settings: Settings, capture: Capture, points: np.ndarray) -> str | None:
    """A message if the first capture, or the volume, shows that the start has less room than it needs."""
    body = body_of(settings)
    start = capture.pose[:3, 3]
    remedy = f"It needs {body.start_radius:.3g} of empty space all round. Move the robot, or lower `clearance`."

    distances = body.distances(points - start, settings.up)
    too_near = distances[distances < (1 - _NOISE) * body.start_radius]
    if len(too_near) > _STRAYS:
        return f"The first pose has no room: its capture shows something {too_near.min():.3g} away. {remedy}"

    height = ((start - box_corners(settings.volume)) @ settings.up).max()
    if settings.layout == "room" and settings.robot is None and height < 1.5 * settings.clearance:
        return f"The first pose has no room: it is only {height:.3g} above the bottom of the volume. {remedy}"
    return None
