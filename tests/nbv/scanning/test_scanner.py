"""The scanner with a simulated robot, in scenes that are small enough to know by heart."""

import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from matplotlib.image import imread
from processes import run
from scanning_scenes import (
    CLEARANCE,
    CUBE,
    RIG,
    ROOM,
    START,
    UP,
    K,
    boxes,
    coverage,
    drive,
    flat,
    flat_robot,
    fresh,
    length,
    started,
    traced,
    wall,
)
from scipy.spatial import KDTree

from lightning_coral.nbv import Capture, Heuristic, Scanner, SimulatedRobot, ViewPlanner, generate_interior, look_at

pytestmark = pytest.mark.filterwarnings("error")
ROOT = Path(__file__).parents[3]


def test_it_scans_both_rooms_safely_and_stops():
    scanner, robot = started(ViewPlanner.pretrained("room"), flat_robot(max_depth=3.5), max_step=2.0)
    for view in drive(scanner, robot, 150):
        assert np.array_equal(view.path[[0, -1]], [robot.captures[-1].pose[:3, 3], view.pose[:3, 3]])
        assert length(view.path) <= 2 and view.pose[2, 0] == pytest.approx(0) and view.pose[2, 1] <= 0
        assert (view.interval[0] <= view.interval[1] <= 1 or len(robot.captures) > 60) and scanner.stop_reason is None
        if scanner.is_free(view.path[0]):
            assert scanner.is_free(traced(view.path)).all()
            assert KDTree(scanner.points()).query(traced(view.path))[0].min() >= CLEARANCE
    assert "seems scanned" in scanner.stop_reason and min(robot.gaps) > CLEARANCE
    assert coverage(scanner, flat(), 0.1) > 0.97
    assert scanner.next_view(stop=False) and scanner.stop_reason is None


def test_it_stays_above_the_table_that_an_object_stands_on():
    thing, table = [[-0.2, -0.1, 0], [0.2, 0.1, 0.4]], [[-3, -3, -0.01], [3, 3, 0]]
    robot = SimulatedRobot(*boxes(thing, table), {"width": 64, "height": 48}, volume=CUBE)
    pose = look_at([0.7, 0, 0.5], [0, 0, 0.2])
    scanner, _ = started(ViewPlanner.pretrained("object"), robot, pose, clearance=0.05)
    assert scanner.is_free([[0, 0.8, 0.5], [9, 9, 9], [0.8, 0.8, 0], [0, 0, 0.2]]).tolist() == [1, 1, 0, 0]
    assert len(list(drive(scanner, robot))) < 25 and min(robot.gaps) > 0.05
    assert coverage(scanner, boxes(thing), 0.015) > 0.85  # all but its base


def test_a_table_seen_from_afar_goes_on_behind_the_object():
    scene = [[-0.2, -0.1, 0], [0.2, 0.1, 0.4]], [[-0.9, -0.9, -0.03], [0.9, 0.9, 0]], [[-5, -5, -2], [5, 5, 4]]
    robot = SimulatedRobot(*boxes(*scene), {"width": 128, "height": 96}, volume=CUBE)
    scanner, _ = started(Heuristic("object"), robot, look_at([4.5, 0, 1.4], [0, 0, 0.2]), clearance=0.05)
    assert scanner.is_free([[-0.6, 0, 0], [-0.6, 0, 0.3]]).tolist() == [False, True]


def test_it_keeps_clear_when_poses_are_noisy():
    (scanner, robot), rng = started(), np.random.default_rng(0)
    while len(robot.captures) < 12:
        view = scanner.next_view()
        capture, believed = robot.go_and_look(view.path, view.pose), view.pose.copy()
        believed[:3] = trimesh.transformations.euler_matrix(*rng.normal(0, 0.005, 3))[:3, :3] @ believed[:3]
        believed[:3, 3] = view.pose[:3, 3] + rng.normal(0, 0.02, 3)
        scanner.add(Capture(capture.depth, capture.intrinsics, believed))
    assert min(robot.gaps) > CLEARANCE / 2 and coverage(scanner, flat(), 0.2) > 0.8


def test_only_what_was_seen_to_be_empty_is_free():
    def free(capture):
        scanner = fresh()
        assert not scanner.is_free(START[:3, 3])
        scanner.add(capture)
        return scanner.is_free([[x, 1.5, 1.2] for x in (0.5, 1, 2.5, 3.9, 5, np.nan)]).tolist()

    speckled, holed = np.full((2, 48, 64), 3.0)
    speckled[np.random.default_rng(0).random((48, 64)) < 0.1] = 0
    holed[22:26, 30:34] = np.nan
    assert free(wall(3.0)) == free(wall(speckled)) == free(wall(np.inf, max_depth=3)) == [0, 1, 1, 0, 0, 0]
    assert free(wall(np.inf)) == [0, 1, 1, 1, 1, 0]
    assert free(wall(0.0)) == free(wall(0.0, max_depth=3)) == free(wall(holed)) == [0, 1, 0, 0, 0, 0]


def test_masked_values_are_not_read():
    scanner, points = started()[0], np.ma.array([[2.5, 1.5, 1.2]] * 2, mask=[[0, 0, 0], [0, 1, 0]])
    assert scanner.is_free(points).tolist() == [True, False]
    for name, value in {"volume": ROOM, "up": UP, "clearance": CLEARANCE}.items():
        with pytest.raises(ValueError, match=f"`{name}` must be"):
            Scanner(len, **{"volume": ROOM, "up": UP, "clearance": CLEARANCE, name: np.ma.array(value, mask=True)})


def test_one_row_of_pixels_blocks_all_that_it_may_hide():
    depth = np.full((480, 640), 4.9)
    depth[243] = 1.5  # a shelf's edge, in a row that a smaller image would skip
    scanner = fresh()
    scanner.add(Capture(depth, [400, 400, 319.5, 239.5], START))
    assert scanner.is_free([[4, 1.5, 1.2], [4, 1.5, 1.9]]).tolist() == [False, True]


@pytest.mark.parametrize(("pixels", "reading", "background"), [(1, 3.0, 4.9), (1, 3.0, np.inf), (6, 0.0, 4.9)])
def test_a_thin_pole_blocks_its_place_in_a_large_image(pixels, reading, background):
    depth = np.where(np.random.default_rng(0).random((480, 640)) < 0.3, 0, background)
    depth[:, 318 : 318 + pixels] = reading
    scanner = fresh()
    scanner.add(Capture(depth, [400, 400, 319.5, 239.5], START))
    assert scanner.is_free([[4, 1.65, 1.2], [4, 2.2, 1.2]]).tolist() == [False, True]


def test_a_users_planner_is_refined_and_pays_for_travel():
    def near_a_spot(observation):
        assert len(observation.points()) and observation.sensor.width == 64
        return 5 - np.linalg.norm(observation.candidates[:, :3, 3] - [2.6, 1.2, 1.4], axis=1)

    view = max(drive(*started(near_a_spot, travel_cost=0), 4), key=lambda view: view.rri)
    assert view.rri > 4.8 and np.isnan(view.interval).all()
    assert length(started(near_a_spot, travel_cost=2)[0].next_view().path) == 0


def test_a_seed_gives_the_same_view_however_often_it_is_asked_for():
    first, second, other = (started(seed=seed)[0] for seed in (0, 0, 1))
    poses = [scanner.next_view().pose.tolist() for scanner in (first, first, second, other)]
    assert poses[0] == poses[1] == poses[2] != poses[3]


@pytest.mark.parametrize("tilts", [True, False])
def test_a_reachable_that_keeps_the_height_gets_level_paths(tilts):
    def on_wheels(poses):
        return np.isclose(poses[:, 2, 3], 1.2) & (tilts | np.isclose(poses[:, 2, 2], 0))

    shelf = [[2.2, 0, 1.1], [2.4, 2, 1.15]]  # the shortest way leads over it
    robot = SimulatedRobot(*boxes([[0, 0, 0], [6, 3, 2.5]], shelf), RIG | {"max_depth": 2.5}, volume=ROOM)
    scanner, _ = started(robot=robot, reachable=on_wheels)
    assert on_wheels(np.array([view.pose for view in drive(scanner, robot, 40)])).all()
    corners = np.concatenate(robot.paths)
    assert np.allclose(corners[:, 2], 1.2) and corners[:, 0].max() > 3 and min(robot.gaps) > CLEARANCE


def test_the_readmes_room_gets_a_short_tour_that_keeps_clear_of_its_lamp_cord():
    robot = SimulatedRobot(*generate_interior(np.random.default_rng(0)), {"layout": "room", "max_depth": 4.0})
    scanner = Scanner(ViewPlanner.pretrained("room"), robot.volume, up=UP, clearance=0.2, max_step=3.0)
    scanner.add(robot.start(clearance=0.2))
    list(drive(scanner, robot, 200))
    assert "seems scanned" in scanner.stop_reason and min(robot.gaps) >= 0.2
    assert sum(map(length, robot.paths)) < 20
    assert coverage(scanner, generate_interior(np.random.default_rng(0)), 0.04) > 0.84


def test_short_steps_lead_to_the_other_room():
    scanner, robot = started(max_step=0.6)
    assert max(length(view.path) for view in drive(scanner, robot)) <= 0.6
    assert coverage(scanner, flat(), 0.1) > 0.9


def test_a_planner_that_stares_at_a_wall_is_led_on():
    def nose_to_the_wall(observation):
        return -observation.candidates[:, 0, 3] - 3 * observation.candidates[:, 0, 2]

    scanner, robot = started(nose_to_the_wall)
    list(drive(scanner, robot, 40))
    assert coverage(scanner, flat(), 0.1) > 0.7


@pytest.mark.parametrize("moves", [True, False])
def test_views_that_return_nothing_are_not_repeated_and_end_the_scan(moves):
    scanner, views = started(max_step=1.0)[0], []
    while (view := scanner.next_view()) and len(views) < 30:
        views.append(view)
        scanner.add(wall(0.0, view.pose if moves else START))
    assert len({view.pose.tobytes() for view in views}) == len(views) < 30 and scanner.stop_reason


def test_it_finds_its_way_from_a_first_view_of_nothing():
    scanner, robot = started(ViewPlanner.pretrained("room"), flat_robot(max_depth=1.1))
    assert not len(scanner.points())
    assert len(list(drive(scanner, robot, 4))) == 3 and len(scanner.points())


def test_it_leaves_a_corner_that_it_was_carried_to():
    scanner, robot = started()
    corner = look_at([5.8, 2.8, 2.3], [6, 3, 2.5])
    scanner.add(robot.go_and_look(corner[None, :3, 3], corner))
    list(drive(scanner, robot, 16))
    assert max(map(length, robot.paths)) > 1 and min(robot.gaps) > 0.15


def test_it_says_when_nothing_is_reachable():
    for settings in (
        {"reachable": lambda poses: np.zeros(len(poses), bool)},
        {"reachable": lambda poses: np.ma.masked_all(len(poses), bool)},
        {"planner": lambda observation: np.full(len(observation.candidates), -np.inf)},
        {"planner": lambda observation: np.ma.masked_all(len(observation.candidates))},
    ):
        scanner = started(**settings)[0]
        assert scanner.next_view(stop=False) is None and "No new pose is reachable" in scanner.stop_reason


def test_a_robot_that_can_only_turn_is_not_told_that_all_is_scanned():
    scanner, pose = started()[0], look_at([5, 0.5, 2], [6, 0.5, 2])  # carried into the unknown, with a dead sensor
    for _ in range(20):
        scanner.add(wall(0.0, pose))
        if not (view := scanner.next_view()):
            break
        pose = view.pose
    assert "No other place is reachable" in scanner.stop_reason


@pytest.mark.parametrize(("layout", "volume", "x"), [("room", ROOM, 7), ("object", CUBE, 50)])
def test_no_way_starts_off_the_map(layout, volume, x):
    scanner = Scanner(Heuristic(layout), volume, up=UP, clearance=0.1, thinnest=0.2)
    for eye, is_on_the_map in [(1, True), (x, False), (2, True)]:
        scanner.add(wall(np.inf, look_at([eye, 1.5, 1.2], [0, 0, 0.2])))
        assert bool(scanner.next_view(stop=False)) == is_on_the_map
        assert is_on_the_map or "off the map" in scanner.stop_reason


def test_memory_does_not_grow_with_the_captures():
    scanner, sizes = fresh(), []
    for _ in range(3):
        for _ in range(20):
            scanner.add(Capture(np.full((96, 128), 2.0), [80, 80, 63.5, 47.5], START))
        sizes.append(len(pickle.dumps(scanner)))
    assert sizes[2] - sizes[1] < 8 * 96 * 128  # twenty more take less than one did


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pose": look_at([-1, 1, 1], [6, 1, 1])}, "outside the room's volume"),
        ({"clearance": 2}, "does not fit in a room"),
        ({"clearance": 0.002}, "would be too large"),
        ({"clearance": 1e-300}, "would be too large"),
        ({"clearance": 2, "planner": len}, "does not fit in a room"),
        ({"clearance": 0}, "`clearance` must be a length above 0"),
        ({"max_step": np.nan}, "`max_step` must be"),
        ({"travel_cost": "1"}, "`travel_cost` must be"),
        ({"up": "z"}, "`up` must be a direction"),
        ({"thinnest": 0}, "`thinnest` must be"),
        ({"thinnest": 0.005}, "only up to a depth of 0.19.* more pixels"),
        ({"seed": -1}, "`seed` must be"),
        ({"planner": Heuristic}, "`planner` must score"),
        ({"planner": lambda observation: 1}, "'<lambda>' must return one score for each"),
        ({"reachable": lambda poses: True}, "one truth value for each"),
    ],
)
def test_bad_input_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        started(**settings)[0].next_view()


def test_a_missing_capture_and_one_in_other_units_are_named():
    with pytest.raises(ValueError, match="`robot` must be a GroundRobot"):
        fresh(robot="wheels")
    scanner = fresh()
    with pytest.raises(ValueError, match="first capture"):
        scanner.next_view()
    with pytest.raises(ValueError, match="no pixels"):
        scanner.add(Capture(np.empty((0, 0)), K, START))
    with pytest.raises(ValueError, match="same units"):
        scanner.add(wall(3000.0))


def test_millimetres_are_refused_late_in_a_scan_too():
    scanner = fresh()
    for shift in np.linspace(0, 2, 8):
        pose = START.copy()
        pose[0, 3] += shift
        scanner.add(replace(wall(3.0 - shift), pose=pose))
    with pytest.raises(ValueError, match="same units"):
        scanner.add(wall(3000.0))


def test_a_planner_for_objects_is_refused_inside_a_room():
    with pytest.raises(ValueError, match="planner for rooms"):
        fresh(layout="object").add(wall(3.0))


def test_millimetres_beyond_the_range_are_refused():
    with pytest.raises(ValueError, match="same units"):
        fresh().add(wall(np.uint16(2500), max_depth=4.0))


@pytest.mark.parametrize("target", [[6, 0, 1.2], [3, 3, 0.5], [0, 2.5, 2]])
@pytest.mark.parametrize(
    ("mistake", "message"), [(np.linalg.inv, "world to camera"), (lambda x: x @ np.diag([1, -1, -1, 1]), "OpenGL")]
)
def test_another_pose_convention_is_refused_before_the_robot_moves(mistake, message, target):
    good = flat_robot().go_and_look(START[None, :3, 3], look_at(START[:3, 3], target))
    scanner = fresh()
    with pytest.raises(ValueError, match=message):
        scanner.add(Capture(good.depth, good.intrinsics, mistake(good.pose)))
    scanner.add(good)
    assert scanner.next_view()


@pytest.mark.parametrize("target", [[6, 1.5, 0.1], [2, 1.5, 2.5]])
def test_a_start_just_above_the_floor_is_refused(target):
    with pytest.raises(ValueError, match="first pose has no room"):
        started(pose=look_at([1, 1.5, 0.1], target))


def test_a_floor_that_the_start_has_not_seen_is_not_taken_for_free():
    robot = SimulatedRobot(*flat(), RIG, volume=np.add(ROOM, [[0, 0, -2], [0, 0, 0]]))
    scanner, _ = started(robot=robot, pose=look_at([1, 1.5, 0.3], [2, 1.5, 2.5]))
    assert not scanner.is_free([1, 1.5, 0.2])
    list(drive(scanner, robot, 25))
    assert min(robot.gaps) > CLEARANCE and sum(map(length, robot.paths)) > 1


def test_the_example_writes_a_cloud_and_a_picture(tmp_path):
    trimesh.creation.annulus(20, 40, 60).export(tmp_path / "ring.stl")
    for name, arguments in {"room": [], "ring": ["ring.stl", "--layout=object"]}.items():
        run(ROOT / "scripts/examples/scan.py", *arguments, "--views=3", f"--out={name}", cwd=tmp_path)
        assert len(trimesh.load(tmp_path / name / "scan.ply").vertices) > 1000
        assert imread(tmp_path / name / "scan.png").std() > 0.05


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, *others = re.findall(r"```python\n(.*?)```", (ROOT / "docs/scanning.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec(code.replace("while view := scanner.next_view()", "for view in [scanner.next_view()]"), names)
    assert len(names["robot"].captures) == 2 and len(names["scanner"].points()) > 1000
    exec("".join(others), names)
    assert names["scanner"].next_view().pose[2, 3] == pytest.approx(names["robot"].captures[0].pose[2, 3])
