"""A scan that is saved and loaded goes on as the unbroken one does."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scanning_scenes import CUBE, RIG, ROOM, boxes, drive, flat, flat_robot, fresh, started

from lightning_coral.nbv import GroundRobot, Heuristic, Scanner, SimulatedRobot, look_at

KILLED = """
import os, sys
from scanning_scenes import drive, flat_robot, started

scanner, robot = started(robot=flat_robot(noise=0), thinnest=0.04)
for view in drive(scanner, robot):
    scanner.save(sys.argv[1])
    if len(robot.captures) == 14:
        os._exit(9)
"""


def test_a_killed_scan_ends_as_the_unbroken_one(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "scan.pt"], cwd=Path(__file__).parents[2])
    assert killed.returncode == 9
    unbroken, robot = started(robot=flat_robot(noise=0), thinnest=0.04)
    views = list(drive(unbroken, robot, 300))

    resumed = Scanner.load(tmp_path / "scan.pt", Heuristic("room"))
    later = list(drive(resumed, flat_robot(noise=0), 300))
    assert [view.path.tolist() for view in later] == [view.path.tolist() for view in views[13:]]
    assert np.array_equal(resumed.points(), unbroken.points())
    assert "seems scanned" in resumed.stop_reason and resumed.stop_reason == unbroken.stop_reason


def rolling():
    body = GroundRobot(0.2, 0.4, tilts=(-30, 10))
    robot = SimulatedRobot(*flat(), RIG, robot=body, volume=ROOM)
    scanner = fresh(robot=body, thinnest=0.05)
    scanner.add(robot.start(clearance=0.25))
    return scanner, robot


def round_an_object():
    scene = boxes([[-0.2, -0.1, 0], [0.2, 0.1, 0.4]], [[-3, -3, -0.01], [3, 3, 0]])
    robot = SimulatedRobot(*scene, {"width": 64, "height": 48}, volume=CUBE)
    return started(Heuristic("object"), robot, look_at([0.7, 0, 0.5], [0, 0, 0.2]), clearance=0.05, max_step=0.3)


@pytest.mark.parametrize(("start", "layout"), [(rolling, "room"), (round_an_object, "object")])
def test_a_scan_that_is_saved_while_the_robot_is_under_way_goes_on_alike(start, layout, tmp_path):
    scanner, robot = start()
    view = scanner.next_view()
    for _ in range(8):
        scanner.save(tmp_path / "scan.pt")
        loaded = Scanner.load(tmp_path / "scan.pt", Heuristic(layout))
        capture = robot.go_and_look(view.path, view.pose)
        scanner.add(capture)
        loaded.add(capture)
        view, same = scanner.next_view(stop=False), loaded.next_view(stop=False)
        assert np.array_equal(view.pose, same.pose) and np.array_equal(view.path, same.path) and view.rri == same.rri


def test_what_cannot_be_resumed_is_named(tmp_path):
    path, planner = tmp_path / "scan.pt", Heuristic("room")
    with pytest.raises(FileNotFoundError, match="no scan"):
        Scanner.load(path, planner)

    fresh(reachable=lambda poses: np.ones(len(poses))).save(path)
    with pytest.raises(ValueError, match="had a `reachable`"):
        Scanner.load(path, planner)
    assert not len(Scanner.load(path, planner, reachable=len).points())

    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged"):
        Scanner.load(path, planner)
    for content, message in [({"state_dict": {}}, "is no scan"), ({"scan_format": 2}, "Upgrade")]:
        torch.save(content, path)
        with pytest.raises(ValueError, match=message):
            Scanner.load(path, planner)
