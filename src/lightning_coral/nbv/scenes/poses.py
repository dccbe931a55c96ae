"""The poses that the simulated robot may try, and which of them it can reach."""

import numpy as np

from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.scenes.cameras import look_at, normalize
from lightning_coral.nbv.scenes.rig import Rig

_CLEARANCE = {"object": 0.15, "room": 0.04}  # from any surface, in half-lengths of the working volume


def sample_poses(rig: Rig, volume: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Poses `[rig.views, 4, 4]` at varied distances and aims. They depend on the working volume, not on the mesh."""
    centre, half, up = volume.mean(0), np.ptp(volume, axis=0) / 2, rig.upright[:, 2]
    directions = normalize(rng.normal(size=(rig.views, 3)))
    if rig.layout == "room":
        eyes = centre + half * rng.uniform(-0.8, 0.8, (rig.views, 3))
        return look_at(eyes, eyes + (directions * [1, 1, 0.5]) @ rig.upright.T * half.max(), up)
    eyes = centre + directions * half * rng.uniform(1.0, 3.0, (rig.views, 1))
    return look_at(eyes, centre + half * rng.normal(0, 0.3, (rig.views, 3)), up)


def reachable(rig: Rig, surface: Surface, poses: np.ndarray, volume: np.ndarray) -> np.ndarray:
    """Which poses keep clear of the surface and are not shut inside something, such as a cupboard."""
    clearance = _CLEARANCE[rig.layout] * np.ptp(volume, axis=0).max() / 2
    around = normalize(np.argwhere(np.ones((3, 3, 3))) - [1.01, 1.02, 1.03])
    reach = np.array([np.median(surface.cast(eye, around)) for eye in poses[:, :3, 3]])
    return (surface.point_distances(poses[:, :3, 3]) > clearance**2) & (reach > 3 * clearance)
