import numpy as np
import pytest
import torch
import trimesh
from scipy.ndimage import distance_transform_edt
from small_scenes import label, shape, small_rig

from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv import Capture, Heuristic, Observation, look_at
from lightning_coral.nbv.planning.planners import coverage, farthest, frontier
from lightning_coral.nbv.scenes.poses import sample_poses
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scorer.inputs import INPUTS
from lightning_coral.nbv.scorer.occupancy import OccupancyGrid
from lightning_coral.nbv.scorer.voxel_kernels import EMPTY, HIDDEN, SURFACE, UNSEEN

RIG = small_rig()
SENSOR = RIG.sensor
CUBE = np.array([[-1.0] * 3, [1.0] * 3])
FRONT = look_at([0, -3, 0], [0, 0, 0])
CANDIDATES = sample_poses(RIG, CUBE, np.random.default_rng(0))


def view(mesh, pose=FRONT, rig=RIG):
    return rig.sensor.render(Surface(mesh.vertices, mesh.faces), pose, rig.noise, np.random.default_rng(0))


def wall(depth):
    return Capture(np.full((RIG.height, RIG.width), depth), SENSOR.intrinsics, FRONT)


def test_inputs_do_not_change_with_unseen_parts_of_the_mesh():
    """A dent in the far side changes the labels and the candidates' views, but not the inputs."""
    ball = trimesh.creation.icosphere(3)
    first = label(ball.vertices, ball.faces, RIG)
    seen = first.starts[:1]
    away = -first.poses[seen[0], :3, 3] / np.linalg.norm(first.poses[seen[0], :3, 3])
    dent = (ball.vertices @ away > 0.5) & (np.abs(ball.vertices).max(1) < 1 - 1e-9)
    second = label(np.where(dent[:, None], 0.4, 1) * ball.vertices, ball.faces, RIG)

    for inputs in INPUTS.values():
        assert all(map(torch.equal, *(inputs(x.observe(seen, np.arange(32))) for x in (first, second))))
    assert (first.score(seen, np.arange(32)).rri - second.score(seen, np.arange(32)).rri).abs().max() > 0.05


def test_a_candidate_is_described_alone_and_in_any_units():
    capture = view(shape(0))
    features = INPUTS["features"](Observation([capture], CANDIDATES, CUBE))

    def in_millimetres(poses):
        poses = poses.copy()
        poses[..., :3, 3] = 1000 * poses[..., :3, 3] + 1e6
        return poses

    moved = Capture(capture.depth * 1000, capture.intrinsics, in_millimetres(capture.pose))
    alone = INPUTS["features"](Observation([moved], in_millimetres(CANDIDATES[5:6]), CUBE * 1000 + 1e6))
    for whole, part in zip(features, alone, strict=True):
        torch.testing.assert_close(part, whole[5:6], atol=1e-2, rtol=1e-2)


def test_a_wall_splits_the_grid_into_empty_surface_and_hidden():
    grid = OccupancyGrid([wall(3.02)], CUBE)
    assert grid.occupancy[24, :, 24].tolist() == [EMPTY] * 24 + [grid.occupancy[24, 24, 24]] + [HIDDEN] * 23
    assert set(np.argwhere(grid.occupancy == SURFACE)[:, 1]) == {24}
    assert grid.occupancy[0, 0, 0] == UNSEEN


def test_infinite_depth_clears_space_and_a_missing_one_does_not():
    cleared, missing = (
        OccupancyGrid([wall(3.9), wall(depth)], CUBE).occupancy[24, -1, 24] for depth in (np.inf, np.nan)
    )
    assert (cleared, missing) == (EMPTY, HIDDEN)


def test_distances_are_scipys():
    grid = OccupancyGrid([view(shape(0))], CUBE * [1, 0.7, 0.4])
    np.testing.assert_allclose(grid.distances, distance_transform_edt(grid.occupancy != SURFACE), rtol=1e-6)


def test_the_baselines_prefer_the_far_side():
    capture = view(trimesh.creation.box([1.2] * 3), rig=Rig())
    poses = look_at([[0, -3, 0], [0, 3, 0], [0, -3, 0]], [[0, 0, 0], [0, 0, 0], [0, -9, 0]])
    seen = Observation([capture], poses, CUBE, SENSOR)
    assert farthest(seen).tolist() == pytest.approx([0, 6, 0])
    for planner in (coverage, Heuristic("object"), Heuristic("room")):
        same, opposite, away = planner(seen)
        assert opposite > 3 * same and away == 0


@pytest.mark.parametrize("eye", [[0, 0, 0], [-1, -1, -1], [1, 0, 0], [1e4, 0, 0]])
@pytest.mark.parametrize("kind", INPUTS)
def test_any_pose_and_a_single_point_give_finite_inputs(eye, kind):
    depth = np.zeros((5, 5))
    depth[2, 2] = 3
    capture = Capture(depth, [[5, 0, 2], [0, 5, 2], [0, 0, 1]], FRONT)
    poses = look_at(eye, eye + np.vstack([np.eye(3), -np.eye(3)]))
    assert all(part.isfinite().all() for part in INPUTS[kind](Observation([capture], poses, CUBE, SENSOR)))


def test_nothing_is_expected_from_beyond_the_range():
    ball = view(trimesh.creation.icosphere(2, 0.6), look_at([0, -1.5, 0], [0, 0, 0]))
    near_and_far = look_at([[0, 1.5, 0], [0, 5, 0]], [0, 0, 0])
    unlimited, limited = (
        Observation([Capture(ball.depth, ball.intrinsics, ball.pose, reach)], near_and_far, CUBE) for reach in (None, 2)
    )
    for planner in (coverage, frontier, Heuristic("object"), Heuristic("room")):
        assert planner(unlimited).min() > 0 and planner(limited)[0] > 0 == planner(limited)[1]
    assert INPUTS["features"](limited).patches[1, :, 0].max() == 0 == INPUTS["cells"](limited).sight[1, :, 0].max()
    assert OccupancyGrid(limited.captures, CUBE).occupancy[40, [40, 24], 24].tolist() == [UNSEEN, EMPTY]


def test_a_grid_grows_to_what_it_would_be_at_once_and_thins_without_bias():
    captures = [view(shape(0), pose) for pose in CANDIDATES[:8]]
    whole, grown = OccupancyGrid(captures, CUBE), OccupancyGrid([], CUBE)
    for capture in captures:
        grown.add([capture])
        grown.thin(1500, np.random.default_rng(len(grown.poses)))
    assert np.array_equal(grown.distances, whole.distances) and np.array_equal(grown.occupancy, whole.occupancy)
    assert len(grown.points) == 1500 < len(whole.points) / 2
    assert grown.weights @ grown.points == pytest.approx(whole.weights @ whole.points, rel=0.1)
