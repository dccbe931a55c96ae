"""Scenes that are small enough to know by heart, and a robot to drive through them."""

from functools import cache

import numpy as np
import trimesh
from scipy.spatial import KDTree

from lightning_coral.nbv import Capture, Heuristic, Scanner, SimulatedRobot, look_at

UP, CLEARANCE = [0, 0, 1], 0.25
THICK = 0.2  # the thinnest thing that these small images are asked to show
ROOM, CUBE = [[-0.1, -0.1, -0.1], [6.1, 3.1, 2.6]], [[-0.3, -0.3, -0.05], [0.3, 0.3, 0.55]]
K, START = [40, 40, 31.5, 23.5], look_at([1, 1.5, 1.2], [6, 1.5, 1.2])
RIG = {"layout": "room", "width": 64, "height": 48, "fov": 75}


def boxes(*corners):
    mesh = trimesh.util.concatenate([trimesh.creation.box(bounds=pair) for pair in corners])
    return mesh.vertices, mesh.faces


@cache
def flat():
    """Two rooms with a door between them, a thin shelf and a table top."""
    wall = [[3.5, 0, 0], [3.6, 1.8, 2.5]], [[3.5, 1.8, 2.1], [3.6, 3, 2.5]]
    return boxes([[0, 0, 0], [6, 3, 2.5]], *wall, [[2, 2.4, 1.4], [3, 3, 1.42]], [[4.5, 0.5, 0.7], [5.5, 1.3, 0.73]])


def flat_robot(**rig):
    return SimulatedRobot(*flat(), RIG | rig, volume=ROOM)


def fresh(planner=None, volume=ROOM, **settings):
    defaults = {"up": UP, "clearance": CLEARANCE, "thinnest": THICK}
    return Scanner(planner or Heuristic("room"), volume, **defaults | settings)


def started(planner=None, robot=None, pose=START, **settings):
    robot = robot or flat_robot()
    scanner = fresh(planner, robot.volume, **settings)
    scanner.add(robot.go_and_look(pose[None, :3, 3], pose))
    return scanner, robot


def drive(scanner, robot, count=60, **options):
    """The views, each before the robot follows it."""
    while len(robot.captures) < count and (view := scanner.next_view(**options)):
        yield view
        scanner.add(robot.go_and_look(view.path, view.pose))


def traced(path):
    return np.linspace(path[:-1], path[1:], 50).reshape(-1, 3)


def length(path):
    return np.linalg.norm(np.diff(path, axis=0), axis=1).sum()


def coverage(scanner, mesh, within):
    samples = trimesh.sample.sample_surface(trimesh.Trimesh(*mesh), 2000, seed=0)[0]
    return (KDTree(scanner.points()).query(samples)[0] < within).mean()


def wall(depth, pose=START, **options):
    return Capture(np.broadcast_to(depth, (48, 64)), K, pose, **options)
