"""`rank` in a user's own loop, over more views than the pretrained planners were trained on."""

import tracemalloc

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from lightning_coral.nbv import Capture, SimulatedRobot, ViewPlanner, look_at
from lightning_coral.nbv.scenes.poses import sample_poses
from lightning_coral.nbv.scenes.rig import Rig


def best_of_100(planner, mesh, views, max_depth=None, **rig):
    """The captures and their predicted RRIs. Without a planner, any pose is taken."""
    robot, rng, captures, rris = SimulatedRobot(mesh.vertices, mesh.faces, rig), np.random.default_rng(0), [], []
    pose = robot.start(0.01).pose
    for _ in range(views):
        taken = robot.go_and_look(pose[None, :3, 3], pose)
        captures.append(Capture(taken.depth, taken.intrinsics, pose, max_depth))
        pose, *_ = poses = sample_poses(Rig(**rig, views=100), robot.volume, rng)
        if planner:
            best = planner.rank(captures, poses, volume=robot.volume)[0]
            pose = best.pose
            rris.append(best.rri)
    return captures, rris


@pytest.mark.parametrize("max_depth", [None, 3])
def test_with_a_short_range_it_covers_more_of_a_room_than_random_poses(max_depth):
    def coverage(planner):
        captures, _ = best_of_100(planner, hall, 15, max_depth, layout="room", far=3)
        cloud = KDTree(np.concatenate([capture.points() for capture in captures]))
        return (cloud.query(trimesh.sample.sample_surface(hall, 2000, seed=0)[0])[0] < 0.1).mean()

    hall = trimesh.creation.box(bounds=[[0, 0, 0], [9, 7, 3]])
    assert coverage(ViewPlanner.pretrained("room")) > 1.3 * coverage(None)


def test_it_does_not_keep_looking_at_one_side_of_a_mug():
    mug = trimesh.creation.revolve([[0, 0], [0.45, 0], [0.5, 1], [0.44, 1], [0.4, 0.08], [0, 0.08]])
    captures, _ = best_of_100(ViewPlanner.pretrained("object"), mug, 20, layout="object")
    aims = np.array([capture.pose[:3, 2] for capture in captures[-11:]])
    assert np.linalg.norm(aims.mean(0)) < 0.5 and (aims @ aims.T > 0.85).sum(1).max() <= 4


def test_guessing_the_volume_of_many_large_captures_takes_little_memory():
    def peak(volume):
        tracemalloc.start()
        planner.rank(captures, poses[:16], volume=volume)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    angles = np.linspace(0, 6, 60)
    poses = look_at([0, 0, 0], np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]))
    rays = np.hypot(1, np.hypot(*np.meshgrid(np.arange(640) - 319.5, np.arange(480) - 239.5)) / 550)
    captures = [Capture(3 / rays, [550, 550, 319.5, 239.5], pose) for pose in poses]  # inside a ball
    planner, volume = ViewPlanner.pretrained("room"), [[-3, -3, -3], [3, 3, 3]]
    planner.rank(captures[:1], poses[:16], volume=volume)
    assert peak(None)[0] < 1.5 * peak(volume)[0] < 300e6
