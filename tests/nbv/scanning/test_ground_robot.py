"""A robot on wheels, between things above its camera and below it."""

import numpy as np
import pytest
from scanning_scenes import RIG, ROOM, boxes, drive, fresh, traced

from lightning_coral.nbv import GroundRobot, SimulatedRobot, look_at

pytestmark = pytest.mark.filterwarnings("error")
CLEARANCE, RADIUS = 0.15, 0.2
TILTING = GroundRobot(RADIUS, 0.4, top=0.9, tilts=(-30, 0, 30))
LEVEL = GroundRobot(RADIUS, 0.4, top=0.9)
SHELL = [[0, 0, 0], [6, 3, 2.5]]
TABLE_TOP, STEP = [[2.6, 0, 0.7], [3.4, 1.7, 0.73]], [[2.6, 0, 0], [3.4, 1.7, 0.08]]
SENSOR = RIG | {"width": 128, "height": 96, "max_depth": 2.5}


def rolled(body, mesh, up="z", views=50):
    robot = SimulatedRobot(*mesh, SENSOR | {"up": up}, robot=body)
    turn = {"z": np.eye(3), "y": np.roll(np.eye(3), -1, axis=0)}[up]
    scanner = fresh(volume=robot.volume, up=robot.up, clearance=CLEARANCE, robot=body)
    pose = look_at(turn @ [0.8, 1, 0.4], turn @ [6, 1, 0.4], robot.up)
    scanner.add(robot.go_and_look(pose[None, :3, 3], pose))
    list(drive(scanner, robot, views))
    return robot, np.concatenate([traced(path) for path in robot.paths[1:]]) @ turn


def level_gaps(points, box):
    return np.linalg.norm(points[:, :2] - points[:, :2].clip(box[0][:2], box[1][:2]), axis=1)


@pytest.mark.parametrize(("body", "thing"), [(TILTING, TABLE_TOP), (TILTING, STEP), (LEVEL, TABLE_TOP), (LEVEL, STEP)])
def test_the_whole_body_goes_round(body, thing):
    robot, way = rolled(body, boxes(SHELL, thing))
    assert np.allclose(way[:, 2], 0.4) and way[:, 0].max() > 3.6
    assert level_gaps(way, thing).min() >= RADIUS + CLEARANCE
    assert CLEARANCE <= min(robot.gaps) <= level_gaps(way, thing).min() - RADIUS + 0.01
    tilts = np.degrees(np.arcsin([capture.pose[2, 2] for capture in robot.captures]))
    assert set(tilts.round(6)) == set(body.tilts)


def test_it_drives_under_what_is_high_enough_with_y_up():
    vertices, faces = boxes(SHELL, [[2.6, 0, 1.2], [3.4, 3, 1.25]])
    robot, way = rolled(TILTING, (np.roll(vertices, -1, axis=1), faces), up="y")
    assert np.allclose(way[:, 2], 0.4) and way[:, 0].max() > 3.6 and min(robot.gaps) == pytest.approx(0.3, abs=0.12)


@pytest.mark.parametrize("drop", [0.2, 0.06])
def test_it_stays_away_from_a_drop_that_is_deeper_than_a_step(drop):
    _, way = rolled(TILTING, boxes([[0, 0, -drop], [6, 3, 2.5]], [[0, 0, -drop], [3, 3, 0]]))
    assert 1.5 < way[:, 0].max() <= 3 - RADIUS


def test_the_lane_that_it_starts_along_ends_before_an_edge_that_it_sees():
    robot = SimulatedRobot(*boxes([[0, 0, -1], [6, 3, 2.5]], [[0, 0, -1], [2, 3, 0]]), SENSOR)
    scanner = fresh(volume=robot.volume, clearance=CLEARANCE, robot=LEVEL)
    pose = look_at([0.8, 1, 0.4], [6, 1, 0.4])
    scanner.add(robot.go_and_look(pose[None, :3, 3], pose))
    assert scanner.is_free([[1.3, 1, 0.4], [2 - RADIUS - CLEARANCE / 2, 1, 0.4]]).tolist() == [True, False]


def test_the_simulated_robot_starts_on_the_floor_and_measures_its_cylinder():
    robot = SimulatedRobot(*boxes(SHELL, TABLE_TOP), SENSOR, robot=LEVEL, volume=ROOM)
    pose = robot.start(CLEARANCE).pose
    assert pose[2, 3] == pytest.approx(0.4) and pose[2, 2] == pytest.approx(0) and robot.gaps[0] > 2 * CLEARANCE
    robot.go_and_look(np.array([[1, 1, 0.4], [2.3, 1, 0.4]]), pose)
    assert robot.gaps[1] == pytest.approx(0.1)


def test_a_camera_that_cannot_see_the_floor_sharply_is_refused():
    with pytest.raises(ValueError, match="`tilts` that look down"):
        rolled(GroundRobot(RADIUS, 1.6), boxes(SHELL))


def test_a_start_beside_a_step_is_refused():
    with pytest.raises(ValueError, match="first pose has no room"):
        rolled(TILTING, boxes(SHELL, [[1.2, 0, 0], [2, 3, 0.3]]))


@pytest.mark.parametrize(
    "wrong", [{"radius": 0}, {"camera_height": "1"}, {"top": 0.3}, {"tilts": []}, {"tilts": [90]}, {"step": 1}]
)
def test_bad_settings_are_named(wrong):
    with pytest.raises(ValueError, match=f"`{next(iter(wrong))}` must be"):
        GroundRobot(**{"radius": 0.2, "camera_height": 0.5} | wrong)
