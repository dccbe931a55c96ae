"""`Scanner` round real objects: each planner's error, and how near noisy poses bring the robot to an object's table.

DATA holds the folder meshes.
"""

import argparse
from pathlib import Path

import numpy as np
from oracle_views import print_header, print_row
from scipy.spatial.transform import Rotation

from lightning_coral.geometry import load_mesh
from lightning_coral.geometry.sampling import SurfaceSamples, sample_surface
from lightning_coral.nbv import Capture, Heuristic, Scanner, SimulatedRobot, ViewPlanner
from lightning_coral.nbv.scenes.volumes import object_volume

OBJECTS = {
    "test": (
        *("stein_boot", "stein_cat", "stein_plane", "stein_skull"),
        *("ycb_bowl", "ycb_chain", "ycb_pitcher_base", "ycb_power_drill"),
    ),
    "design": ("ycb_mug", "ycb_scissors"),
}
VIEWS = 15
SAMPLES = 20_000
CLEARANCE = 0.05  # in lengths of the volume

Mesh = tuple[np.ndarray, np.ndarray]


def clearance_of(robot: SimulatedRobot) -> float:
    return CLEARANCE * np.ptp(robot.volume[:, 0])


def in_the_air(mesh: Mesh, up: str) -> SimulatedRobot:
    """A robot that has taken its first view."""
    robot = SimulatedRobot(*mesh, {"up": up})
    robot.start(clearance_of(robot))
    return robot


def on_a_table(mesh: Mesh, up: str) -> SimulatedRobot:
    """The same for an object on a table ten times its length, with a first view from above it."""
    vertices, faces = mesh
    axis = "xyz".index(up)
    volume = object_volume(vertices)
    table = volume.mean(0) + np.insert([[-5, -5], [5, -5], [5, 5], [-5, 5]], axis, 0, axis=1) * np.ptp(volume[:, 0])
    table[:, axis] = vertices[:, axis].min()
    scene = np.vstack([vertices, table]), np.vstack([faces, len(vertices) + np.array([[0, 1, 2], [0, 2, 3]])])
    for seed in range(100):
        robot = SimulatedRobot(*scene, {"up": up}, volume=volume, seed=seed)
        if robot.start(clearance_of(robot)).pose[axis, 3] > volume[1, axis]:
            break
    return robot


def drive(planner, robot: SimulatedRobot, pose_noise: float = 0) -> None:
    """With `pose_noise`, the robot's idea of each pose is off by that many clearances, and half a degree, per axis."""
    clearance = clearance_of(robot)
    thinnest = 0.05 * np.ptp(robot.volume[:, 0])  # the meshes are in units of their own
    scanner = Scanner(planner, robot.volume, up=robot.up, clearance=clearance, thinnest=thinnest)
    scanner.add(robot.captures[0])
    rng = np.random.default_rng(0)
    error = np.zeros(3)
    while len(robot.captures) < VIEWS and (view := scanner.next_view(stop=False)):
        before = error
        error = rng.normal(0, pose_noise * clearance, 3)
        turn = Rotation.from_rotvec(rng.normal(0, 0.5 * bool(pose_noise), 3), degrees=True)
        pose = view.pose.copy()
        pose[:3, 3] += error
        pose[:3, :3] = turn.as_matrix() @ pose[:3, :3]
        taken = robot.go_and_look(view.path + np.linspace(before, error, len(view.path)), pose)
        scanner.add(Capture(taken.depth, taken.intrinsics, view.pose, taken.max_depth))


def errors_of(planner, mesh: Mesh, up: str) -> np.ndarray:
    """The mean squared distance from the surface to the cloud, after 5 views and after the last."""
    robot = in_the_air(mesh, up)
    drive(planner, robot)
    samples = SurfaceSamples(sample_surface(*mesh, SAMPLES))
    squared = np.minimum.accumulate([samples.face_distances(capture.points()) for capture in robot.captures])
    return squared.mean(1)[[4, -1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=OBJECTS, default="test")
    args = parser.parse_args()
    scenes = []
    for name in OBJECTS[args.split]:
        vertices, faces = load_mesh(args.data / f"meshes/{name}.ply")
        scenes.append(((np.asarray(vertices, float), np.asarray(faces)), "z" if name.startswith("ycb") else "y"))
    pretrained = ViewPlanner.pretrained("object")

    ratios = np.log([errors_of(pretrained, *scene) / errors_of(Heuristic("object"), *scene) for scene in scenes])
    draws = np.random.default_rng(0).integers(len(scenes), size=(2000, len(scenes)))
    bounds = np.exp(np.quantile(ratios[draws].mean(1), [0.025, 0.975], axis=0))
    print_header("views", "the pretrained planner's error over the heuristic's", "95% interval")
    for views, mean, interval in zip((5, VIEWS), np.exp(ratios.mean(0)), bounds.T, strict=True):
        print_row([views, f"{mean:.2f}", interval.round(2)])

    gaps = []
    for scene in scenes:
        robot = on_a_table(*scene)
        drive(pretrained, robot, pose_noise=0.1)
        gaps.append(min(robot.gaps) / clearance_of(robot))
    print("Each scan's least gap on a table, in clearances, with noisy poses:", np.round(gaps, 2))


if __name__ == "__main__":
    main()
