import re
from dataclasses import replace

import numpy as np
import pytest
from small_scenes import shape, small_rig

from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv import ViewPlanner, look_at
from lightning_coral.nbv.scenes.cameras.depth_scale import depth_scale_mistake
from lightning_coral.nbv.scenes.sources import GeneratedScene


@pytest.fixture(scope="module", params=["object", "room"])
def scene(request):
    """A layout, and captures from a camera that circles a ring or walks through a furnished room."""
    rng, rig = np.random.default_rng(0), small_rig(layout=request.param)
    turns = np.linspace(0, 6, 16)
    circle = np.c_[np.cos(turns), np.sin(turns), 0.3 * np.cos(3 * turns)]
    if rig.layout == "object":
        mesh, poses = (shape(0).vertices, shape(0).faces), look_at(2.5 * circle, [0, 0, 0])
    else:
        mesh = GeneratedScene(3, rig, varied=True).load()
        eyes = (mesh[0].min(0) + mesh[0].max(0)) / 2 + circle
        poses = look_at(eyes, eyes - circle - [0, 0, 0.4])
    surface = Surface(*mesh)
    return rig.layout, [rig.sensor.render(surface, pose, 0.005, rng) for pose in poses]


def scaled(captures, factor):
    return [replace(capture, depth=capture.depth * factor) for capture in captures]


def remedy(message):
    return float(re.search(r"depth scale.* about (\S+) times as large", message)[1])


@pytest.mark.parametrize("factor", [0.001, 0.2, 0.5, 1.5, 5, 100])
def test_the_factor_that_mends_the_depths_is_named(scene, factor):
    assert remedy(depth_scale_mistake(scaled(scene[1][:3], factor))) == pytest.approx(1 / factor, rel=0.1)


def test_one_capture_with_another_scale_is_named(scene):
    first, odd, *others = scene[1][:4]
    message = depth_scale_mistake([first, *scaled([odd], 5), *others])
    assert remedy(message) == pytest.approx(0.2, rel=0.1) and str(odd.pose[:3, 3].round(3).tolist()) in message


def test_right_depths_and_other_mistakes_are_not_blamed_on_the_scale(scene):
    captures, rng = scene[1], np.random.default_rng(0)
    for count in [1, *[2, 3] * 10, 20]:
        assert depth_scale_mistake([captures[i] for i in rng.permutation(len(captures))[:count]]) is None
    few = captures[:4]
    assert depth_scale_mistake([replace(x, pose=np.linalg.inv(x.pose)) for x in few]) is None
    assert depth_scale_mistake([replace(x, max_depth=np.median(x.depth[np.isfinite(x.depth)])) for x in few]) is None
    assert depth_scale_mistake(scaled(few, np.nan)) is None


def test_cameras_that_look_past_each_other_at_like_corners_are_no_evidence():
    """Each sees a corner far behind the other. At a twentieth of the depth, they would be two sides of one sheet."""
    sheet = Surface(np.array([[0, -9, 0.0], [0, 9, 0], [6, 0, 9], [6, 0, -9]]), np.array([[0, 1, 2], [1, 0, 3]]))
    poses, rng = look_at([[-1, 0, 0], [1, 0, 0]], [0, 0, 0]), np.random.default_rng(0)
    assert depth_scale_mistake(scaled([small_rig().sensor.render(sheet, pose, 0, rng) for pose in poses], 20)) is None


def test_rank_refuses(scene):
    layout, captures = scene
    with pytest.raises(ValueError) as caught:
        ViewPlanner.pretrained(layout).rank(scaled(captures[:3], 5), [capture.pose for capture in captures[3:12]])
    assert remedy(str(caught.value)) == pytest.approx(0.2, rel=0.1)
