"""A simulated robot scans a generated room, or your mesh, and writes the cloud and a picture of its path."""

import argparse
from pathlib import Path

import numpy as np

from lightning_coral.geometry import load_mesh
from lightning_coral.nbv import Scanner, SimulatedRobot, ViewPlanner, generate_interior

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mesh", nargs="?", type=Path, help="a mesh file; without one, a room is generated")
parser.add_argument(
    "--layout", choices=["room", "object"], default="room", help="what the mesh shows; by default a room"
)
parser.add_argument("--up", default="z", help="the mesh's up axis: x, y or z, or with a minus sign, as in --up=-y")
parser.add_argument("--clearance", type=float, help="in the mesh's units; by default 3%% of its length")
parser.add_argument("--thinnest", type=float, help="the thinnest thing to avoid; by default 7.5%% of the clearance")
parser.add_argument("--max-depth", type=float, help="the sensor's range")
parser.add_argument("--views", type=int, default=300, help="the most views to take")
parser.add_argument("--seed", type=int, default=0, help="of the generated room and of the first pose")
parser.add_argument("--out", type=Path, default=Path("outputs/scan"), help="the folder for scan.ply and scan.png")
args = parser.parse_args()
if not args.mesh and (args.layout, args.up) != ("room", "z"):
    parser.error("--layout and --up describe your own mesh. Name its file.")
if args.mesh and not args.mesh.is_file():
    parser.error(f"{args.mesh} is not a file.")
args.out.mkdir(parents=True, exist_ok=True)

vertices, faces = load_mesh(args.mesh) if args.mesh else generate_interior(np.random.default_rng(args.seed))
rig = {"layout": args.layout, "up": args.up, "width": 320, "height": 240, "max_depth": args.max_depth}
robot = SimulatedRobot(vertices, faces, rig, seed=args.seed)
clearance = 0.03 * np.ptp(robot.volume, axis=0).max() if args.clearance is None else args.clearance
thinnest = args.thinnest or 0.075 * clearance

planner = ViewPlanner.pretrained(args.layout)
scanner = Scanner(planner, robot.volume, up=robot.up, clearance=clearance, thinnest=thinnest)
scanner.add(robot.start(clearance))
print(f"Scanning with --layout={args.layout} and --up={args.up}.")
while len(robot.captures) < args.views and (view := scanner.next_view()):
    scanner.add(robot.go_and_look(view.path, view.pose))
    print(f"View {len(robot.captures)} should remove {view.rri:.0%} of the error.", flush=True)

robot.export(args.out / "scan.ply")
robot.plot().savefig(args.out / "scan.png", dpi=100)
print(scanner.stop_reason or f"It has taken the {args.views} views that were allowed.")
print(f"With a clearance of {clearance:.3g}, the robot came no nearer to the mesh than {min(robot.gaps):.3g}.")
print(f"Wrote scan.ply and scan.png to {args.out}.")
