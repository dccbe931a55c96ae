"""What the map believes: thin things, stray pixels, and things that move."""

import numpy as np
import pytest
from scanning_scenes import (
    CLEARANCE,
    RIG,
    ROOM,
    START,
    boxes,
    coverage,
    drive,
    flat,
    flat_robot,
    fresh,
    length,
    started,
    wall,
)

from lightning_coral.nbv import Capture, SimulatedRobot, look_at
from lightning_coral.nbv.scanning.collisions import are_clear, lattice_distances, touched_voxels
from lightning_coral.nbv.scanning.depth_filter import without_strays

pytestmark = pytest.mark.filterwarnings("error")
AHEAD = [[1, 1.5, 1.2], [3.2, 1.5, 1.2]]


def with_strays(capture, rng):
    depth = capture.depth.copy()
    chosen = rng.random(depth.shape) < 0.001
    depth[chosen] *= rng.uniform(0.1, 0.9, chosen.sum())
    return Capture(depth, capture.intrinsics, capture.pose)


def box_before_a_wall():
    depth = np.full((48, 64), 4.9)
    depth[18:30, 26:38] = 1.5
    return wall(depth)


@pytest.mark.parametrize("unit", [1, 1000])
def test_space_is_free_only_as_far_as_a_cable_would_show(unit):
    pose = look_at(unit * START[:3, 3], [6 * unit, 1.5 * unit, 1.2 * unit])
    points = unit * np.array([[1.7, 1.5, 1.2], [2.5, 1.5, 1.2], [5, 1.5, 1.2]])
    for width, expected in [(128, [True, False, False]), (640, [True, True, True])]:
        scanner = fresh(volume=unit * np.array(ROOM), clearance=0.2 * unit, thinnest=None)
        intrinsics = np.array([0.625, 0.625, 0.5, 0.375]) * width
        scanner.add(Capture(np.full((width * 3 // 4, width), 4.9 * unit), intrinsics, pose))
        assert scanner.is_free(points).tolist() == expected


def test_it_keeps_clear_of_cords_that_it_first_sees_past():
    cords = [[[x, y, 0], [x + 0.015, y + 0.015, 2.5]] for x, y in [(2.6, 1.45), (3.1, 0.7), (3.4, 2.1), (4.2, 1.3)]]
    robot = SimulatedRobot(*boxes([[0, 0, 0], [6, 3, 2.5]], *cords), RIG | {"width": 128, "height": 96}, volume=ROOM)

    def to_the_far_end(observation):
        return observation.candidates[:, 0, 3] ** 8

    scanner, _ = started(to_the_far_end, robot, thinnest=None, travel_cost=0)
    list(drive(scanner, robot, 20, stop=False))
    assert np.concatenate(robot.paths)[:, 0].max() > 4.5 and min(robot.gaps) >= CLEARANCE


def test_specks_are_dropped_and_lines_are_kept():
    depth = np.full((48, 64), 3.0)
    depth[5, 5] = depth[20, 8] = depth[20, 9] = 1
    depth[np.arange(30, 40), np.arange(30, 40)] = 1
    depth[10:13, 50] = 2
    dropped = np.argwhere(without_strays(wall(depth)).depth != depth)
    assert dropped.tolist() == [[5, 5], [20, 8], [20, 9]]


def test_stray_pixels_in_large_images_hardly_change_a_scan():
    rng, found = np.random.default_rng(0), []
    for spoil in (lambda capture: capture, lambda capture: with_strays(capture, rng)):
        robot, scanner = flat_robot(width=640, height=480), fresh(thinnest=None)
        scanner.add(spoil(robot.go_and_look(START[None, :3, 3], START)))
        assert scanner.is_free([3, 1.5, 1.2])
        for _ in range(9):
            view = scanner.next_view()
            scanner.add(spoil(robot.go_and_look(view.path, view.pose)))
        found.append(coverage(scanner, flat(), 0.1))
    assert found[1] > 0.9 * found[0]


def test_a_thing_that_has_moved_away_is_cleared_everywhere():
    seen = []
    scanner = fresh(lambda observation: seen.append(observation) or np.ones(len(observation.candidates)))
    for _ in range(5):
        scanner.add(box_before_a_wall())
    scanner.add(wall(4.9))
    assert not scanner.is_clear(AHEAD)  # one view does not outweigh five

    scanner.add(wall(4.9))
    scanner.add(wall(4.9))
    assert scanner.is_clear(AHEAD) and scanner.points()[:, 0].min() > 5
    scanner.next_view()
    grid = seen[0].grid
    assert seen[0].points()[:, 0].min() > 5 and grid.to_world(grid.points)[:, 0].min() > 5


def test_a_thing_that_steps_into_a_path_blocks_it_at_once():
    scanner = fresh()
    assert not scanner.is_clear(AHEAD)
    for _ in range(5):
        scanner.add(wall(4.9))
    assert scanner.is_clear(AHEAD)
    scanner.add(box_before_a_wall())
    assert not scanner.is_clear(AHEAD) and scanner.is_clear([AHEAD[0], [2, 1.5, 1.2]])
    assert not scanner.is_clear([[2.5, 1.5, 1.2]]) and not scanner.is_clear([AHEAD[0], [1, np.nan, 1]])
    with pytest.raises(ValueError, match=r"shape \[N, 3\]"):
        scanner.is_clear(AHEAD[0])


def test_every_planned_path_is_clear():
    scanner, robot = started(robot=flat_robot(max_depth=2.0))
    assert all(scanner.is_clear(view.path) for view in drive(scanner, robot, 30))
    assert sum(map(length, robot.paths)) > 2


def test_the_kernels_agree_with_brute_force():
    rng = np.random.default_rng(0)
    states = (rng.random((20, 17, 14)) < 0.004).astype(np.uint8)
    blocked = np.argwhere(states)

    def gaps(points):
        return np.linalg.norm((np.abs(points[..., None, :] - blocked - 0.5) - 0.5).clip(min=0), axis=-1)

    points = rng.uniform(0, states.shape, (300, 3))
    assert np.array_equal(are_clear(states, 1, points, 3.0), gaps(points).min(-1) >= 3)

    centres = np.moveaxis(np.indices(states.shape), 0, -1)[1::3, ::3, 2::3] + 0.5
    found = lattice_distances(states, 1, np.array([1, 0, 2]), 3, 5)
    assert np.allclose(found.clip(max=5), gaps(centres).min(-1).clip(max=5))

    touched = touched_voxels(states, 1, points[:2], 4.0, (0.0, 0.0, 0.0, 4.0, 4.0), 100)[:, 1:].tolist()
    least = gaps(np.linspace(*points[:2], 500)).min(0)
    assert all(voxel in touched for voxel in blocked[least < 3.99].tolist()) and len(touched) <= (least < 4).sum()
    assert touched
