"""Whole scans of generated rooms: how near the paths come to the mesh, how long they are, and what they cover.

Each scan is kept as a file in `--results`. For the baseline, run this on commit a392d76 with `--only-compared`, and
give that folder as `--baseline`.
"""

import argparse
import json
import time
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from oracle_views import print_header, print_row

from lightning_coral import nbv
from lightning_coral.geometry.sampling import SurfaceSamples, sample_surface

ROOMS = {"test": range(10_000, 10_050), "design": (0, *range(3001, 3012))}
CLEARANCE = 0.2
MAX_VIEWS = {96: 60, 640: 40}  # of the paired scans, by the images' width. The compared ones run to their end.
STRAY_SHARE = 0.001
COMPARED = {96: 16, 640: 4}  # by the images' width, the rooms that the pretrained planner flies through
PAIRED = {640: 5, 96: 50}  # and those that are scanned with stray pixels and without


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


def scan(case: Case) -> dict:
    """The measures after each view of a scan with the README's settings."""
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
        if view is None or (case.planner == "heuristic" and len(robot.captures) == MAX_VIEWS[case.width]):
            break
        capture = robot.go_and_look(view.path, view.pose)

    found["distance"] = np.cumsum(
        [np.linalg.norm(np.diff(path, axis=0), axis=1).sum() for path in robot.paths]
    ).tolist()
    return found | {"gaps": robot.gaps, "stop_reason": scanner.stop_reason}


def file_of(case: Case, results: Path) -> Path:
    return results / f"{'-'.join(map(str, case))}.json"


def kept_scan(case: Case, results: Path) -> dict | None:
    """The scan, or None if the robot finds no place to start in that room."""
    file = file_of(case, results)
    if not file.exists():
        results.mkdir(parents=True, exist_ok=True)
        try:
            file.write_text(json.dumps(scan(case)))
        except ValueError as error:
            if "No first pose" not in str(error):
                raise
            file.write_text("null")
    return json.loads(file.read_text())


def compared_cases(rooms: list[int]) -> list[Case]:
    return [Case(room, width) for width, count in COMPARED.items() for room in rooms[:count]]


def paired_cases(rooms: list[int]) -> list[Case]:
    """Scans with strays and without. `Heuristic` leads them, as it is quicker."""
    return [
        Case(room, width, "heuristic", rolls, strays)
        for width, count in PAIRED.items()
        for room, rolls, strays in product(rooms[:count], (False, True), (False, True))
    ]


def report_safety(scans: dict[Case, dict]) -> None:
    print_header("robot", "width", "scans", "least gap", "coverage with strays", "in the worst room", "views")
    for rolls, width in product((False, True), COMPARED):
        chosen = {case: found for case, found in scans.items() if (case.rolls, case.width) == (rolls, width)}
        clean = [case for case in chosen if not case.strays]
        coverages = np.array([[chosen[x._replace(strays=s)]["coverage"][-1] for s in (False, True)] for x in clean])
        least = min(min(found["gaps"]) for found in chosen.values()) / CLEARANCE
        shares = [coverages[:, 1].sum() / coverages[:, 0].sum(), (coverages[:, 1] / coverages[:, 0]).min()]
        views = np.median([len(found["gaps"]) for found in chosen.values()])
        print_row(["rolls" if rolls else "flies", width, len(chosen), f"{least:.2f}", *np.round(shares, 3), views])


def distance_to(found: dict, coverage: float) -> float:
    reached = np.flatnonzero(np.array(found["coverage"]) >= coverage)
    return found["distance"][reached[0]] if len(reached) else np.inf


def report_tours(scans: dict[Case, dict], baseline: Path) -> None:
    """Medians over the rooms. The mark is 95% of the baseline's final coverage."""
    print_header("width", "scanner", "way to the mark", "whole way", "coverage", "views", "a view", "least gap")
    for width in COMPARED:
        cases = [case for case in scans if case.width == width and file_of(case, baseline).exists()]
        old = [json.loads(file_of(case, baseline).read_text()) for case in cases]
        marks = [0.95 * found["coverage"][-1] for found in old]
        ways = []
        for name, tours in {"baseline": old, "ours": [scans[case] for case in cases]}.items():
            ways.append(np.array([*map(distance_to, tours, marks)]))
            rows = [[x["distance"][-1], x["coverage"][-1], len(x["gaps"]), np.median(x["seconds"])] for x in tours]
            least = min(min(found["gaps"]) for found in tours) / CLEARANCE
            print_row([width, name, f"{np.median(ways[-1]):.1f}", *np.median(rows, 0).round(3), f"{least:.2f}"])
        print("Our way to the mark over the baseline's, in each room:", np.sort(ways[1] / ways[0]).round(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=ROOMS, default="test")
    parser.add_argument("--results", type=Path, default=Path("outputs/tours"), help="empty it if the code changes")
    parser.add_argument("--baseline", type=Path, help="the results of another commit")
    parser.add_argument("--only-compared", action="store_true", help="make only the scans that a baseline needs")
    args = parser.parse_args()

    def scans_of(cases: list[Case]) -> dict[Case, dict]:
        return {case: found for case in cases if (found := kept_scan(case, args.results))}

    rooms = list(ROOMS[args.split])
    compared = scans_of(compared_cases(rooms))
    if args.baseline:
        report_tours(compared, args.baseline)
    if not args.only_compared:
        report_safety(scans_of(paired_cases(rooms)))


if __name__ == "__main__":
    main()
