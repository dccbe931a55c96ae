"""Upright camera poses, at the tilts that the robot can take."""

import math

import numpy as np

from lightning_coral.nbv.scanning.bodies import Ball, half_angles
from lightning_coral.nbv.scenes.cameras.sensor import Sensor

_TILT_SPREAD = math.radians(8)  # between one fan and another


class Aiming:
    """Makes poses in the world. `frame` takes coordinates with z up there, and `pose` is the camera's own."""

    def __init__(self, body: Ball, sensor: Sensor, frame: np.ndarray, pose: np.ndarray) -> None:
        self._body = body
        self._frame = frame
        self._own_tilt = math.asin(np.clip(pose[:3, 2] @ frame[:, 2], -1, 1))

        # A fan is a set of views from one place that look all round, and hardly overlap.
        rings = body.tilts(sensor)
        counts = np.ceil(math.pi * np.cos(rings) / half_angles(sensor)[0] - 0.1).clip(min=1).astype(int)
        self._fan_tilts = rings.repeat(counts)
        self._fan_turns = np.concatenate([np.arange(count) / count for count in counts]) * 2 * math.pi
        self._is_own_ring = self._fan_tilts == rings[np.abs(rings - self._own_tilt).argmin()]

    def fans(self, eyes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A fan `[N, F, 4, 4]` at each of the `eyes` `[N, 3]`. Some keep the tilt, for a camera that has no other."""
        turns = self._fan_turns + rng.uniform(0, 2 * math.pi, (len(eyes), 1))
        tilts = self._fan_tilts + rng.normal(0, _TILT_SPREAD, (len(eyes), 1))
        tilts[::2, self._is_own_ring] = self._own_tilt
        return self._poses(eyes[:, None], turns, tilts)

    def along(self, eyes: np.ndarray, aims: np.ndarray, keeps_tilt: np.ndarray | bool = False) -> np.ndarray:
        """The poses `[N, 4, 4]` at `eyes` that look most nearly in the directions `aims` `[N, 3]`."""
        x, y, z = (aims @ self._frame).T
        tilts = np.where(keeps_tilt, self._own_tilt, np.arctan2(z, np.hypot(x, y)))
        return self._poses(eyes, np.arctan2(y, x), tilts)

    def _poses(self, eyes: np.ndarray, turns: np.ndarray, tilts: np.ndarray) -> np.ndarray:
        tilts = self._body.nearest_tilts(tilts.clip(-math.pi / 2, math.pi / 2))[..., None]
        up = self._frame[:, 2]
        ahead = np.stack([np.cos(turns), np.sin(turns)], -1) @ self._frame[:, :2].T

        poses = np.zeros((*turns.shape, 4, 4))
        poses[..., :3, 0] = np.cross(ahead, up)
        poses[..., :3, 1] = np.sin(tilts) * ahead - np.cos(tilts) * up
        poses[..., :3, 2] = np.cos(tilts) * ahead + np.sin(tilts) * up
        poses[..., :3, 3] = eyes
        poses[..., 3, 3] = 1
        return poses
