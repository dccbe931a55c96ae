"""Whole scans of generated rooms: how near the paths come to the mesh, how long they are, and what they cover.

Each scan is kept as a file in `--results`. The flying scans also run on commit a392d76, which gives the baseline.
"""

import json
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_coral import nbv
from lightning_coral.geometry.sampling import SurfaceSamples, sample_surface

ROOMS = {"test": range(10_000, 10_050), "design": (0, *range(3001, 3012))}
CLEARANCE = 0.2
MAX_VIEWS = 400
STRAY_SHARE = 0.001


class Case(NamedTuple):
    room: int
    width: int = 96
    planner: str = "pretrained"
    rolls: bool = False
    strays: bool = False
    start: int = 0


@cache
def planner_of(name: str):
    return nbv.ViewPlanner.pretrained("room") if name == "pretrained" else nbv.Heuristic("room")


def with_strays(capture: nbv.Capture, rng: np.random.Generator) -> nbv.Capture:
    """The capture with some of its pixels too short, at 10 to 90% of their depth or of the sensor's range."""
    depth = capture.depth.copy()
    chosen = rng.random(depth.shape) < STRAY_SHARE
    depth[chosen] = depth[chosen].clip(max=capture.max_depth) * rng.uniform(0.1, 0.9, chosen.sum())
    return nbv.Capture(depth, capture.intrinsics, capture.pose, capture.max_depth)


def scan(case: Case, max_views: int = MAX_VIEWS) -> dict:
    """The measures after each view of a scan with the README's settings, which goes on until the scanner stops."""
    mesh = nbv.generate_interior(np.random.default_rng(case.room))
    rig = {"layout": "room", "max_depth": 4.0, "width": case.width, "height": case.width * 3 // 4}
    body = {"robot": nbv.GroundRobot(0.15, 0.6, top=0.9, tilts=(-45, -15, 15, 45))} if case.rolls else {}
    robot = nbv.SimulatedRobot(*mesh, rig, seed=case.start, **body)
    scanner = nbv.Scanner(planner_of(case.planner), robot.volume, up=robot.up, clearance=CLEARANCE, max_step=3, **body)
    samples = SurfaceSamples(sample_surface(*mesh, 10_000))
    threshold = 0.01 * np.ptp(robot.volume, axis=0).max()
    rng = np.random.default_rng(case.start)

    found = {"coverage": [], "seconds": []}
    is_covered = np.zeros(10_000, bool)
    capture = robot.start(CLEARANCE)
    while True:
        is_covered |= samples.face_distances(capture.thinned(160 * 120).points()) < threshold**2
        found["coverage"].append(is_covered.mean())
        robot.captures[:-1] = [capture] * (len(robot.captures) - 1)  # spares memory
        told = with_strays(capture, rng) if case.strays else capture
        began = time.process_time()
        scanner.add(told)
        view = scanner.next_view()
        found["seconds"].append(time.process_time() - began)
        if view is None or len(robot.captures) == max_views:
            break
        capture = robot.go_and_look(view.path, view.pose)

    found["distance"] = np.cumsum(
        [np.linalg.norm(np.diff(path, axis=0), axis=1).sum() for path in robot.paths]
    ).tolist()
    return found | {"gaps": robot.gaps, "stop_reason": scanner.stop_reason}


def kept_scan(case: Case, results: Path) -> dict:
    file = results / f"{'-'.join(map(str, case))}.json"
    if not file.exists():
        results.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(scan(case)))
    return json.loads(file.read_text())
