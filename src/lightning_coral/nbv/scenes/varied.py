"""Scans of generated scenes by many kinds of robot, so that a scorer that learns from them suits a real one."""

from dataclasses import replace

import numpy as np

from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.pinhole import look_at
from lightning_coral.nbv.scenes.generators.simple_scenes import Mesh
from lightning_coral.nbv.scenes.poses import reachable, sample_poses
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.scans import Scan, Stage, render, set_stage, simulate
from lightning_coral.nbv.scenes.volumes import room_volume

_MAX_VIEWS = 64  # more scenes teach more than more views of each


def varied_scan(mesh: Mesh, rig: Rig, rng: np.random.Generator) -> Scan:
    """A scan with the rig's sensor or another. Some rooms, which must be in metres, are scanned by hand instead."""
    rig = replace(rig, views=min(rig.views, _MAX_VIEWS))
    kind = rng.random()
    if kind < 0.5:
        return simulate(mesh, rig, rng)
    rig = other_sensor(rig, rng)
    if rig.layout == "room" and kind > 0.7:
        return _hand_held(mesh, replace(rig, near=0.4, far=rng.uniform(3.5, 8), max_depth=None), rng)
    scan = simulate(mesh, rig, rng)
    if rng.random() < 0.4:
        _add_holes(scan, rng)
    return scan


def other_sensor(rig: Rig, rng: np.random.Generator) -> Rig:
    """The rig with a random image size, field of view and noise."""
    width = int(rng.integers(64, 129))
    fov = rng.uniform(45, 90)
    noise = np.exp(rng.uniform(-7.5, -5))
    height = round(width * rng.uniform(0.55, 0.85))
    return replace(rig, width=width, height=height, fov=fov, noise=noise, intrinsics=None)


def _hand_held(mesh: Mesh, rig: Rig, rng: np.random.Generator) -> Scan:
    """A recording of part of a room: its poses follow a path and drift, and only what it shows is to be scanned."""
    stage = set_stage(mesh, "room", rng)
    anchors = sample_poses(rig, stage.volume, rng)
    anchors = anchors[reachable(rig, stage.surface, anchors, stage.volume), :3, 3]
    paths = [_path(anchor, stage, rig, rng) for anchor in anchors[:4]]
    poses, valid = max(paths, key=lambda path: path[1].sum(), default=(np.empty((0, 4, 4)), np.empty(0, bool)))
    scan = render(stage, rig, poses, valid, rng)
    if (scan.depths > 0).sum() < 0.2 * rig.views * rig.height * rig.width:  # too cramped to walk in, or out of range
        return simulate(mesh, replace(rig, near=0, far=None), rng)
    _add_holes(scan, rng)
    poses[:, :3, 3] = stage.origin + stage.scale * poses[:, :3, 3] + rng.normal(0, 0.01, (len(poses), 3))
    depths = scan.depths * stage.scale
    seen = [Capture(depth, scan.intrinsics, pose).points() for depth, pose in zip(depths, poses, strict=True)]
    part = Stage(mesh, room_volume(np.concatenate(seen)))
    depths = (depths / part.scale).astype(np.float32)
    return Scan(part, scan.intrinsics, part.place(poses), valid, depths, fused_within=0.06 / part.scale)


def _path(anchor: np.ndarray, stage: Stage, rig: Rig, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Smoothly changing poses near `anchor` that tend to look down, and which of them can be reached."""
    time = np.linspace(0, 2 * np.pi, rig.views)[:, None, None]
    x, y, z, yaw, pitch, roll = np.sin(time * rng.uniform(0.5, 4, (6, 3)) + rng.uniform(0, 7, (6, 3))).mean(-1).T
    eyes = anchor + np.column_stack([x, y, 0.3 * z]) @ rig.upright.T * rng.uniform(0.3, 2) / stage.scale
    yaw = rng.uniform(0, 7) + rng.uniform(0.5, 4) * yaw
    pitch = rng.uniform(-0.5, 0.1) + 0.4 * pitch
    ahead = np.column_stack([np.cos(yaw), np.sin(yaw), np.tan(pitch)]) @ rig.upright.T
    poses = look_at(eyes, eyes + ahead, rig.upright[:, 2])
    cos = np.cos(0.2 * roll)
    sin = np.sin(0.2 * roll)
    poses[:, :3, :2] = poses[:, :3, :2] @ np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
    return poses, reachable(rig, stage.surface, poses, stage.volume) & (np.abs(eyes) < stage.volume[1]).all(1)


def _add_holes(scan: Scan, rng: np.random.Generator) -> None:
    """Lose what a real sensor does: edges, grazing surfaces, and patches of dark or shiny material."""
    waves = rng.normal(0, 8, (3, 6))
    steepest = rng.uniform(0.04, 0.2)
    darkness = rng.uniform(0.3, 0.7)
    for depth, pose in zip(scan.depths, scan.poses, strict=True):
        measured = (depth > 0) & (depth < np.inf)
        lost = np.hypot(*np.gradient(np.log(np.where(measured, depth, 1e3)))) > steepest
        lost[measured] |= (
            np.sin(Capture(depth, scan.intrinsics, pose).points() @ waves + np.arange(6)).mean(1) > darkness
        )
        depth[lost & measured] = 0
