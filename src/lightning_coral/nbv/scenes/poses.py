"""The poses that the simulated robot may try, and which of them it can reach."""

from pathlib import Path

import numpy as np

from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.scenes.cameras.pinhole import as_poses, look_at, normalize
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.text_files import read_numbers

_CLEARANCE = {"object": 0.15, "room": 0.04}  # from any surface, in half-lengths of the working volume


def sample_poses(rig: Rig, volume: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Poses `[rig.views, 4, 4]` at varied distances and aims. They depend on the working volume, not on the mesh."""
    centre = volume.mean(0)
    half = np.ptp(volume, axis=0) / 2
    up = rig.upright[:, 2]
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


def given_poses(rig: Rig, scene: str) -> np.ndarray | None:
    """The user's poses `[V, 4, 4]` for the scene of this name, if the rig has any."""
    if not isinstance(rig.poses, str):
        return None if rig.poses is None else as_poses(rig.poses, "poses").reshape(-1, 4, 4)
    path = Path(rig.poses)
    if path.is_dir():
        files = [(path / scene).with_suffix(suffix) for suffix in (".npy", ".txt")]
        if not any(file.exists() for file in files):
            raise FileNotFoundError(f"It has no poses. Save them as {files[0]} or {files[1]}.")
        path = next(file for file in files if file.exists())
    numbers = np.load(path) if path.suffix == ".npy" else read_numbers(path)
    if numbers.size % 16 or numbers.shape[-1] not in (4, 16):
        raise ValueError(f"{path} has the shape {list(numbers.shape)}. Give 4x4 matrices, or 16 numbers a line.")
    return as_poses(numbers.reshape(-1, 4, 4), str(path))
