"""The planners that ship, on scenes that they have not met, and with the mistakes that people make."""

from operator import attrgetter

import numpy as np
import pytest
import trimesh
from small_scenes import label
from test_other_devices import ACCELERATOR, MPS_OPERATORS, Device, Moves

from lightning_coral.nbv import Capture, Observation, SceneData, SimulatedRobot, ViewPlanner, look_at, roll_out
from lightning_coral.nbv.data.label_cache import LabelCache
from lightning_coral.nbv.planning.view_planner import PRETRAINED
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.sources import GeneratedScene

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
BY_INDEX = attrgetter("index")
LAYOUTS, FLIP = ["object", "room"], np.diag([1, -1, -1, 1])


@pytest.fixture(scope="module")
def planners():
    return {layout: ViewPlanner.pretrained(layout) for layout in LAYOUTS}


@pytest.fixture(scope="module")
def observations():
    """Eight captures of a scene of each layout, and the other poses."""

    def observe(rig):
        labels = label(*GeneratedScene(2000, rig, varied=True).load(), rig, 100)
        return labels.observe(labels.starts[:8], labels.starts[8:])

    return {layout: observe(Rig(layout, views=48)) for layout in LAYOUTS}


def with_depths(seen, change):
    return [Capture(change(view.depth.copy()), view.intrinsics, view.pose) for view in seen.captures]


def with_poses(seen, change):
    return [Capture(view.depth, view.intrinsics, change(view.pose)) for view in seen.captures], change(seen.candidates)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_is_small_and_leads_every_untrained_planner(layout, planners, tmp_path):
    assert (PRETRAINED / f"{layout}.ckpt").stat().st_size < 1e6
    cache = LabelCache(tmp_path, Rig(layout, views=48), 5000)
    sources = [GeneratedScene(index, cache.rig, varied=True) for index in range(2000, 2006)]
    cache.fill(sources)
    data = SceneData(rig={"layout": layout})
    rollouts = roll_out({"ours": planners[layout]}, data, scenes=cache.scenes(sources), views=5, starts=2)
    assert rollouts.compare("ours").value > 0.05


def test_a_sensors_marks_mean_no_measurement(planners, observations):
    def ranking(value):
        def marked(depth):
            depth = np.ma.array(depth)
            depth[30:33, 40:50] = value
            return depth

        ranked = planners["room"].rank(with_depths(seen, marked), seen.candidates)
        return [(view.index, view.rri) for view in ranked]

    seen = observations["room"]
    expected = ranking(0)
    assert all(ranking(mark) == expected for mark in (np.nan, -np.inf, 65535, np.float32(65.535), np.ma.masked))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stray_pixel_or_a_far_sky_does_not_move_the_guessed_volume(layout, planners, observations):
    def stray(depth):
        depth[0, 0] = 300
        return np.nan_to_num(depth, posinf=1e10)

    seen, planner = observations[layout], planners[layout]
    clean, odd = (
        [view.rri for view in sorted(planner.rank(captures, seen.candidates), key=lambda view: view.index)]
        for captures in (seen.captures, with_depths(seen, stray))
    )
    assert odd == pytest.approx(clean, abs=0.05)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_mistakes_are_named(layout, planners, observations):
    seen, other = observations[layout], observations[LAYOUTS[layout == "object"]]
    planners[layout].rank(seen.captures, seen.candidates, volume=seen.volume)
    for captures, candidates, volume, message in [
        (with_depths(seen, lambda depth: depth * 1000), seen.candidates, None, "depths seem to be in millimetres"),
        (with_depths(seen, lambda depth: depth / 1000), seen.candidates, None, "poses seem to be in millimetres"),
        (*with_poses(seen, np.linalg.inv), None, "from world to camera"),
        (*with_poses(seen, lambda pose: pose @ FLIP), seen.volume, "poses seem to follow OpenGL"),
        (seen.captures, seen.candidates @ FLIP, None, "candidates seem to follow OpenGL"),
        (other.captures, other.candidates, None, "but the scorer is for"),
    ]:
        with pytest.raises(ValueError, match=message):
            planners[layout].rank(captures, candidates, volume=volume)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_far_too_large_volume_ranks_as_none_does(layout, planners, observations):
    seen = observations[layout]
    loose = seen.volume.mean(0) + 10 * (seen.volume - seen.volume.mean(0))
    given, guessed = (
        [view.rri for view in sorted(planners[layout].rank(seen.captures, seen.candidates, volume=x), key=BY_INDEX)]
        for x in (loose, None)
    )
    assert given == pytest.approx(guessed, abs=0.05)


def test_far_more_captures_than_in_training_get_no_interval(planners, observations):
    seen = observations["object"]
    best = planners["object"].rank(seen.captures * 3, seen.candidates, volume=seen.volume)[0]
    assert best.rri > 0 and np.isnan(best.interval).all()


def test_images_with_a_real_sensors_holes_get_no_interval(planners, observations):
    def with_a_hole(depth):
        depth = depth.copy()
        depth[10:20, 10:20] = 0
        return depth

    seen = observations["room"]
    whole, holed = (
        planners["room"].rank(captures, seen.candidates, volume=seen.volume)[0]
        for captures in (seen.captures, with_depths(seen, with_a_hole))
    )
    assert np.isfinite(whole.interval).all() and holed.rri > 0 and np.isnan(holed.interval).all()


def test_looking_ahead_orders_the_views_as_a_roll_out_does(planners, observations):
    seen, planner = observations["object"], planners["object"]
    greedy, ahead = (
        [view.index for view in planner.rank(seen.captures, seen.candidates, volume=seen.volume, look_ahead=flag)]
        for flag in (False, True)
    )
    assert greedy != ahead == np.argsort(-planner(seen), kind="stable").tolist()


def test_an_unknown_layout_is_refused():
    with pytest.raises(ValueError, match="'object' or 'room'"):
        ViewPlanner.pretrained("../kitchen")


@pytest.mark.parametrize("max_depth", [None, 3])
def test_it_does_not_go_back_to_a_view_that_was_out_of_range(max_depth, planners):
    hall = trimesh.creation.box(bounds=[[0, 0, 0], [12, 4, 3]])
    robot = SimulatedRobot(hall.vertices, hall.faces, {"layout": "room", "far": 3})
    along, again, across = look_at([[1, 1, 1], [1.2, 1, 1.1], [8, 2, 1.5]], [[12, 1, 1], [12, 1, 1], [9, 4, 1.5]])
    taken = robot.go_and_look(along[None, :3, 3], along)
    captures = [Capture(taken.depth, taken.intrinsics, along, max_depth)]
    best, worst = planners["room"].rank(captures, [again, across], volume=robot.volume)
    assert best.index == 1 and worst.rri < best.rri / 3


def test_only_captures_beyond_its_training_lower_the_views_like_them(planners, observations):
    seen, raw = observations["object"], ViewPlanner.load(PRETRAINED / "object.ckpt")
    turned = seen.captures[0].pose @ np.diag([-1, 1, -1, 1])
    for more, factor in ((0, 1), (3, 1 / 8)):
        captures = seen.captures[:1] * (raw.max_captures + more)
        long = Observation(captures, [seen.captures[0].pose, turned], seen.volume)
        assert planners["object"](long) == pytest.approx(raw(long) * [factor, 1], rel=1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_uses_only_what_mps_has(layout, observations, monkeypatch):
    planner, seen, device = ViewPlanner.pretrained(layout), observations[layout], Device()
    monkeypatch.setattr(type(planner.scorer), "device", ACCELERATOR)
    device.hold(planner.scorer.parameters())
    with device, Moves(device):
        planner(seen), planner.rank(seen.captures, seen.candidates, look_ahead=True)
    assert len(device.used) > 30 and not device.used - MPS_OPERATORS, " ".join(sorted(device.used - MPS_OPERATORS))


def test_the_next_sensors_intrinsics_may_be_4x4(planners, observations):
    seen, padded = observations["room"], np.eye(4)
    padded[:3, :3] = seen.sensor.intrinsics
    other = Observation(seen.captures, seen.candidates, seen.volume, sensor=(padded, *seen.sensor[1:]))
    assert np.array_equal(planners["room"](other), planners["room"](seen))


def test_masked_candidates_are_left_out(planners, observations):
    seen, rank = observations["object"], planners["object"].rank
    candidates = np.ma.array(seen.candidates[:6])
    candidates[[1, 4], 0, 3] = np.ma.masked
    expected = [view.index for view in rank(seen.captures, seen.candidates[:6]) if view.index not in (1, 4)]
    assert [view.index for view in rank(seen.captures, candidates)] == expected
