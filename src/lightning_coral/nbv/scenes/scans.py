"""A mesh with depth views of it, and the simulated robot that takes them."""

from dataclasses import dataclass

import numpy as np

from lightning_coral.geometry.surface import Surface
from lightning_coral.geometry.threads import thread_map
from lightning_coral.nbv.scenes.generators.simple_scenes import Mesh
from lightning_coral.nbv.scenes.poses import reachable, sample_poses
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.volumes import object_volume, room_volume

MAX_LABELS = 2_000_000_000  # views * (pixels + faces or samples) of one scene, at 4 bytes each


class Stage:
    """A mesh in coordinates that centre its working volume and make that 2 long.

    That spares float32 the mesh's units and its distance from the origin, and RRI's epsilon any dependence on them.
    The mesh's own coordinates are `origin + scale * ours`.
    """

    def __init__(self, mesh: Mesh, volume: np.ndarray) -> None:
        self.origin = volume.mean(0)
        self.scale = np.ptp(volume, axis=0).max() / 2
        if not self.scale > 0:
            raise ValueError("All of its vertices are the same point.")
        self.vertices = (mesh[0] - self.origin) / self.scale
        self.faces = mesh[1]
        self.surface = Surface(self.vertices, self.faces)
        self.volume = (volume - self.origin) / self.scale

    def place(self, poses: np.ndarray) -> np.ndarray:
        """Poses `[V, 4, 4]` in the mesh's coordinates, as poses in ours."""
        poses = poses.copy()
        poses[:, :3, 3] = (poses[:, :3, 3] - self.origin) / self.scale
        return poses


@dataclass
class Scan:
    """V views of a mesh, in the coordinates of its stage."""

    stage: Stage
    intrinsics: np.ndarray  # [3, 3]
    poses: np.ndarray  # [V, 4, 4]
    valid: np.ndarray  # [V]: the robot can take this pose
    depths: np.ndarray  # [V, H, W]
    has_background: bool = False  # the views may show what the mesh leaves out
    fused_within: float | None = None  # if set, only the surface this near to some view counts, as in a fused mesh
    max_depth: float | None = None  # the sensor's range, as the planners are told it


def set_stage(mesh: Mesh, layout: str, rng: np.random.Generator) -> Stage:
    """The mesh in the working volume that its layout gives it."""
    used = mesh[0][np.unique(mesh[1])]
    return Stage(mesh, room_volume(used) if layout == "room" else object_volume(used, rng))


def simulate(mesh: Mesh, rig: Rig, rng: np.random.Generator, poses: np.ndarray | None = None) -> Scan:
    """Render the rig's views of a mesh, from poses that it draws or from the given ones, which all count as valid."""
    stage = set_stage(mesh, rig.layout, rng)
    if poses is not None:
        return render(stage, rig, stage.place(poses), np.ones(len(poses), bool), rng)
    poses = sample_poses(rig, stage.volume, rng)
    return render(stage, rig, poses, reachable(rig, stage.surface, poses, stage.volume), rng)


def render(stage: Stage, rig: Rig, poses: np.ndarray, valid: np.ndarray, rng: np.random.Generator) -> Scan:
    """The depth images of the rig's sensor at the valid poses. What lies outside its range is not measured."""
    check_size(len(poses), rig.height * rig.width, "pixels", "Lower data.rig.views, width or height.")
    depths = np.zeros((len(poses), rig.height, rig.width), np.float32)
    noises = rng.spawn(len(poses))
    views = np.flatnonzero(valid).tolist()
    captures = thread_map(lambda view: rig.sensor.render(stage.surface, poses[view], rig.noise, noises[view]), views)
    for view, capture in zip(views, captures, strict=True):
        depths[view] = capture.depth
    rig.limit(depths, stage.scale)
    max_depth = rig.max_depth and rig.max_depth / stage.scale
    return Scan(stage, rig.sensor.intrinsics, poses, valid, depths, max_depth=max_depth)


def check_size(views: int, each: int, unit: str, remedy: str) -> None:
    """Refuse a scene whose labels would not fit in memory."""
    if views * each > MAX_LABELS:
        raise ValueError(f"{views:,} views of {each:,} {unit} are over the limit of {MAX_LABELS:,} in all. {remedy}")
