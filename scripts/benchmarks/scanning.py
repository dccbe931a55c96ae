"""`Scanner` on real rooms and objects: when it stops, its error beside the plain loop's, its safety, and its speed.

DATA holds the folders meshes and rooms.
"""

import argparse
import json
import pickle
import time
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from oracle_views import print_header, print_row
from plain_loop import plain_loop
from scipy.spatial.transform import Rotation

from lightning_coral.geometry import load_mesh
from lightning_coral.geometry.sampling import SurfaceSamples, sample_surface
from lightning_coral.nbv import Capture, Heuristic, Scanner, SimulatedRobot, ViewPlanner
from lightning_coral.nbv.planning.planners import frontier
from lightning_coral.nbv.scanning.paths import path_length
from lightning_coral.nbv.scenes.poses import sample_poses
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.volumes import object_volume

ROOMS = {"test": ("staircase", "grey_and_white_room"), "design": ("living_room", "classroom")}
OBJECTS = {
    "test": (
        *("stein_boot", "stein_cat", "stein_plane", "stein_skull"),
        *("ycb_bowl", "ycb_chain", "ycb_pitcher_base", "ycb_power_drill"),
    ),
    "design": ("ycb_mug", "ycb_scissors"),
}
CLEARANCE, MAX_STEP, SAMPLES = 0.2, 3.0, 20_000
PLANNERS_SAY = {
    "travel_cost": 0,
    "thinnest": np.inf,
}  # as in the plain loop, which heeds neither the way nor thin things


def layout_of(name: str) -> str:
    return "object" if name.startswith(("stein", "ycb")) else "room"


def up_of(name: str) -> str:
    return "z" if name.startswith(("living_room", "ycb")) else "y"


@cache
def mesh_of(name: str) -> tuple[np.ndarray, np.ndarray]:
    vertices, faces = load_mesh(args.data / ("rooms" if layout_of(name) == "room" else "meshes") / f"{name}.ply")
    return np.asarray(vertices, float), np.asarray(faces)


@cache
def samples_of(name: str) -> SurfaceSamples:
    return SurfaceSamples(sample_surface(*mesh_of(name), SAMPLES))


@cache
def planner_of(method: str, layout: str):
    """Any other method than these is a checkpoint's path."""
    planners = {
        "plain loop": ViewPlanner.load(args.baseline),
        "pretrained": ViewPlanner.pretrained(layout),
        "heuristic": Heuristic(layout),
        "frontier": frontier,
    }
    return planners.get(method) or ViewPlanner.load(method, temper=True)


def robot_in(name: str, start: int, **sensor) -> tuple[SimulatedRobot, dict]:
    """A robot that has taken its first view, and its scanner's settings."""
    layout = layout_of(name)
    robot = SimulatedRobot(*mesh_of(name), {"layout": layout, "up": up_of(name), **sensor}, seed=start)
    clearance, max_step = (CLEARANCE, MAX_STEP) if layout == "room" else (0.05 * np.ptp(robot.volume[:, 0]), None)
    robot.start(clearance)
    return robot, {"clearance": clearance, "max_step": max_step, "layout": layout, "seed": start} | PLANNERS_SAY


def on_a_table(name: str) -> tuple[SimulatedRobot, dict]:
    """The same for an object on a table ten times its length, with a first view from above it."""
    (vertices, faces), axis = mesh_of(name), "xyz".index(up_of(name))
    volume = object_volume(vertices)
    table = volume.mean(0) + np.insert([[-5, -5], [5, -5], [5, 5], [-5, 5]], axis, 0, axis=1) * np.ptp(volume[:, 0])
    table[:, axis], clearance = vertices[:, axis].min(), 0.05 * np.ptp(volume[:, 0])
    scene = np.vstack([vertices, table]), np.vstack([faces, len(vertices) + np.array([[0, 1, 2], [0, 2, 3]])])
    for seed in range(100):
        robot = SimulatedRobot(*scene, {"up": up_of(name)}, volume=volume, seed=seed)
        if robot.start(clearance).pose[axis, 3] > volume[1, axis]:
            break
    return robot, {"clearance": clearance, "layout": "object"} | PLANNERS_SAY


def drive(planner, robot: SimulatedRobot, settings: dict, views: int, pose_noise: float = 0) -> int | None:
    """Take `views` views, and return after how many the scanner would have stopped.

    With `pose_noise`, the robot's idea of each pose is off by that many clearances, and by half a degree, per axis.
    """
    scanner, stopped = Scanner(planner, robot.volume, up=robot.up, **settings), None
    rng, error = np.random.default_rng(0), np.zeros(3)
    scanner.add(robot.captures[0])
    while len(robot.captures) < views:
        if not (view := scanner.next_view(stop=stopped is None)):
            stopped = stopped or len(robot.captures)
            if not (view := scanner.next_view(stop=False)):
                break
        before, error, pose = error, rng.normal(0, pose_noise * settings["clearance"], 3), view.pose.copy()
        pose[:3, 3] += error
        pose[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.5 * bool(pose_noise), 3), True).as_matrix() @ pose[:3, :3]
        taken = robot.go_and_look(view.path + np.linspace(before, error, len(view.path)), pose)
        scanner.add(Capture(taken.depth, taken.intrinsics, view.pose, taken.max_depth))
    return stopped


def scan(method: str, name: str, start: int, views: int, max_depth: float | None = None) -> dict:
    """A scan's measures after each view. They are kept in a file, which also serves for a scan with fewer views."""
    file = args.results / f"{Path(method).stem}, {name}, {start}, {max_depth}.json"
    if not file.exists() or json.loads(file.read_text())["views"] < views:
        (robot, settings), stopped = robot_in(name, start, max_depth=max_depth), None
        if method == "plain loop":
            plain_loop(planner_of(method, "room"), robot, robot.captures[0], views, CLEARANCE, MAX_STEP, start)
        else:
            stopped = drive(planner_of(method, layout_of(name)), robot, settings, views)
        squared = np.minimum.accumulate([samples_of(name).face_distances(view.points()) for view in robot.captures])
        measures = {
            "error": squared.mean(1),
            "coverage": (squared < (0.01 * np.ptp(robot.volume, axis=0).max()) ** 2).mean(1),
            "path": np.cumsum([*map(path_length, robot.paths)]),
            "gap": np.minimum.accumulate(robot.gaps) / settings["clearance"],
        }
        measures = {key: np.pad(values, (0, views - len(values)), "edge").tolist() for key, values in measures.items()}
        file.write_text(json.dumps(measures | {"views": views, "stopped": stopped}))
    return json.loads(file.read_text())


def compare(title: str, names: tuple, starts: int, methods: list[str], max_depth: float | None = None) -> None:
    """Errors are geometric means, as shares of the first method's, with a 95% bootstrap interval over the scans."""
    print_header(title, "error after 5 views", "after 15", "in each scene", "path", "least gaps, in clearances")
    cases = list(product(names, range(starts)))
    reference, draws = None, np.random.default_rng(0).integers(len(cases), size=(2000, len(cases)))
    for method in methods:
        scans = [scan(method, name, start, 15, max_depth) for name, start in cases]
        errors, paths, gaps = (np.array([found[key][:15] for found in scans]) for key in ("error", "path", "gap"))
        reference = errors if reference is None else reference
        ratios = np.log(errors / reference)[:, [4, 14]]
        means, bounds = np.exp(ratios.mean(0)), np.exp(np.quantile(ratios[draws].mean(1), [0.025, 0.975], axis=0))
        cells = [f"{mean:.3g} [{low:.2f}, {high:.2f}]" for mean, low, high in zip(means, *bounds, strict=True)]
        each = np.exp(ratios[:, 1].reshape(len(names), -1).mean(1))
        print_row([method, *cells, each.round(2), f"{paths[:, -1].mean():.3g}", np.sort(gaps[:, -1])[:3].round(2)])


def stopping(split: str) -> None:
    print_header(split, "start", "stops after", "share of the last coverage", "last error over the 15th", "least gap")
    for name, start in [*product(OBJECTS[split], [0]), *product(ROOMS[split], range(args.long_starts))]:
        found = scan("pretrained", name, start, 100 if layout_of(name) == "room" else 40)
        share = found["coverage"][(found["stopped"] or 0) - 1] / found["coverage"][-1]
        cells = [f"{share:.3f}", f"{found['error'][-1] / found['error'][14]:.2f}", f"{found['gap'][-1]:.2f}"]
        print_row([name, start, found["stopped"], *cells])


def rooms(split: str) -> None:
    methods = ["plain loop", "pretrained", "heuristic", "frontier", *args.checkpoints]
    compare(f"{split} rooms", ROOMS[split], args.starts, methods)
    compare(f"{split} rooms, range 3 m", ROOMS[split], args.starts, methods, max_depth=3.0)


def objects(split: str) -> None:
    compare(f"{split} objects", OBJECTS[split], 1, ["heuristic", "pretrained", "frontier"])


def safety(split: str) -> None:
    print_header(f"{split}: 15 views, poses off by 0.1 clearances", "each scan's least gap, in clearances")
    scans = {
        "objects on a table": [on_a_table(name) for name in OBJECTS[split]],
        "rooms": [robot_in(name, start) for name, start in product(ROOMS[split], range(args.long_starts))],
    }
    for title, robots in scans.items():
        for robot, settings in robots:
            drive(planner_of("pretrained", settings["layout"]), robot, settings, 15, pose_noise=0.1)
        print_row([title, np.round([min(robot.gaps) / settings["clearance"] for robot, settings in robots], 2)])


def speed(split: str) -> None:
    def timed(function, *arguments, **options):
        start = time.process_time()
        return function(*arguments, **options), time.process_time() - start

    print_header("640x480", "captures", "add + next_view", "rank of 200", "rank without a volume", "scanner's memory")
    for name in (ROOMS[split][-1], OBJECTS[split][-1]):
        robot, settings = robot_in(name, 0, width=640, height=480)
        planner, times = planner_of("pretrained", layout_of(name)), []
        scanner = Scanner(planner, robot.volume, up=robot.up, **settings)
        poses = sample_poses(Rig(planner.layout, up_of(name), views=200), robot.volume, np.random.default_rng(0))
        plain = ViewPlanner(planner.scorer, planner.layout, max_captures=60)
        for count in range(1, 61):
            adding, (view, choosing) = timed(scanner.add, robot.captures[-1])[1], timed(scanner.next_view, stop=False)
            times.append(adding + choosing)
            if count in (10, 60):
                ranks = [
                    np.median([timed(plain.rank, robot.captures, poses, volume=volume)[1] for _ in range(3)])
                    for volume in (robot.volume, None)
                ]
                cells = [f"{seconds:.2f} s" for seconds in (np.median(times[-5:]), *ranks)]
                print_row([name, count, *cells, f"{len(pickle.dumps(scanner)) / 1e6:.0f} MB"])
            robot.go_and_look(view.path, view.pose)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stopping, rooms, objects, safety, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("baseline", type=Path, help="the plain loop's weights: the room.ckpt of commit 326ba75")
    parser.add_argument("--split", choices=ROOMS, default="test", help="the scenes")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--starts", type=int, default=3, help="in each room")
    parser.add_argument("--long-starts", type=int, default=1, help="in each room, for stopping and safety")
    parser.add_argument(
        "--checkpoints", nargs="+", default=[], help="more scorers for rooms, in distinctly named files"
    )
    parser.add_argument("--results", type=Path, default=Path("outputs/scanning"), help="empty it if the code changes")
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    for part in args.parts:
        parts[part](args.split)
