import math
import pickle

import numpy as np
import pytest
import torch
import trimesh
from geometry import brute_force, scenes
from scipy.spatial import KDTree
from torch.nn.utils.rnn import pad_sequence

from lightning_coral.geometry import RriOracle
from lightning_coral.geometry.crop import Crop
from lightning_coral.geometry.sampling import sample_surface
from lightning_coral.geometry.surface import Surface
from lightning_coral.metrics import RriConfig
from lightning_coral.nbv import generate_interior


def case(make=scenes.blob, seed=0):
    """Vertices, faces, the base cloud and three views."""
    rng = np.random.default_rng(seed)
    vertices, faces = make(rng)
    base, *views = (scenes.cloud(rng, vertices, faces, count) for count in (80, 60, 1, 25))
    return vertices, faces, base, views


def score(vertices, faces, base, views, weighting="face", **options):
    oracle = RriOracle(torch.tensor(vertices), torch.tensor(faces), weighting=weighting, **options)
    return oracle.score(torch.tensor(base), [torch.tensor(view) for view in views])


def assert_matches_brute_force(result, vertices, faces, base, views, weights=None, voxel_size=None, thresholds=()):
    clouds = [base, *(np.concatenate([base, view]) for view in views)]
    clouds = [brute_force.fuse(cloud, voxel_size) if voxel_size else cloud for cloud in clouds]
    rows = [brute_force.scores(cloud, vertices, faces, weights, thresholds) for cloud in clouds]
    accuracy, completeness, fscores = map(np.array, zip(*rows, strict=True))
    total = accuracy + completeness
    for name, expected in (("acc", accuracy), ("comp", completeness), ("dist", total)):
        np.testing.assert_allclose(getattr(result, f"pm_{name}_before"), expected[0], rtol=1e-7)
        np.testing.assert_allclose(getattr(result, f"pm_{name}_after"), expected[1:], rtol=1e-7)
    np.testing.assert_allclose(result.rri, (total[0] - total[1:]) / (total[0] + 1e-12), rtol=0, atol=1e-7)
    if thresholds:
        np.testing.assert_allclose(result.fscore_tau, fscores[1:])


def assert_same(result, expected, **tolerance):
    torch.testing.assert_close(vars(result), vars(expected), **tolerance)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-3, 0), (1e3, 0), (1, 5e6)], ids=["m", "mm", "km", "UTM"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make", scenes.MESHES)
def test_matches_brute_force_in_any_pose_and_scale(make, seed, scale, offset):
    vertices, faces, base, views = case(make, seed)
    rng = np.random.default_rng(seed)
    turn, shift = scenes.rotation(rng) * scale, rng.normal(size=3) * (scale + offset)
    vertices, base, *views = (points @ turn + shift for points in (vertices, base, *views))
    assert_matches_brute_force(score(vertices, faces, base, views), vertices, faces, base, views)


@pytest.mark.parametrize("make", scenes.MESHES)
def test_rigid_motion_changes_nothing(make):
    vertices, faces, base, views = case(make)
    turn = scenes.rotation(np.random.default_rng(0))
    moved = [points @ turn + [6e5, 5e6, 200] for points in (vertices, base, *views)]
    assert_same(score(moved[0], faces, moved[1], moved[2:]), score(vertices, faces, base, views), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("voxel_size", [None, 0.2])
@pytest.mark.parametrize("weighting", ["face", "area"])
def test_weighting_fusion_and_fscores(weighting, voxel_size):
    vertices, faces, base, views = case()
    thresholds = (1e-9, 0.01, 0.1, 10.0)
    result = score(
        vertices, faces, base, views, weighting=weighting, voxel_size=voxel_size, fscore_thresholds=thresholds
    )
    weights = brute_force.areas(vertices, faces) if weighting == "area" else None
    assert_matches_brute_force(result, vertices, faces, base, views, weights, voxel_size, thresholds)
    assert result.fscore_tau[:, [0, 3]].tolist() == [[0, 1]] * 3


def test_fusion_with_a_far_stray_and_signed_zeros():
    vertices, faces, base, views = case()
    base[:3] = [[1e12, -1e12, 1e12], [0.0, 0.0, 0.0], [-0.0, 0.0, 0.0]]
    assert_matches_brute_force(
        score(vertices, faces, base, views, voxel_size=1e-3), *case()[:2], base, views, None, 1e-3
    )


def test_with_fusion_seeing_the_same_again_is_worth_nothing():
    vertices, faces, base, _ = case()
    again = [base[:40].repeat(50, 0)]
    assert abs(score(vertices, faces, base, again).rri) > 1e-3
    assert abs(score(vertices, faces, base, again, voxel_size=1e-6).rri) < 1e-12


@pytest.mark.parametrize(
    "options",
    [{}, {"weighting": "area"}, {"surface_samples": 9}, {"voxel_size": 0.1}, {"crop": ([-9] * 3, [0.3, 9, 9])}],
)
def test_an_empty_candidate_scores_exactly_zero(options):
    vertices, faces, base, views = case()
    result = score(vertices, faces, base, [views[0], np.empty((0, 3))], **options)
    assert result.rri[0] != 0 and result.rri[1] == 0
    assert result.fscore_tau is None


def test_no_candidates():
    result = score(*case()[:3], [], fscore_thresholds=[0.1, 0.2])
    assert result.rri.shape == result.pm_acc_before.shape == (0,) and result.fscore_tau.shape == (0, 2)


def test_padding_is_never_read():
    vertices, faces, base, views = case()
    views.append(np.empty((0, 3)))
    padded = pad_sequence([torch.tensor(view) for view in views], batch_first=True, padding_value=math.nan)
    oracle = RriOracle(torch.tensor(vertices), torch.tensor(faces), weighting="face")
    for lengths in ([60, 1, 25, 0], torch.tensor([60, 1, 25, 0])):
        assert_same(
            oracle.score(torch.tensor(base), padded, lengths), score(vertices, faces, base, views), rtol=0, atol=0
        )
    assert oracle.score(torch.tensor(base), padded[:1]).rri == score(vertices, faces, base, views).rri[0]


def test_epsilon():
    result = score(*case(), config=RriConfig(epsilon=0.5))
    torch.testing.assert_close(
        result.rri, (result.pm_dist_before - result.pm_dist_after) / (result.pm_dist_before + 0.5)
    )


@pytest.mark.parametrize(
    "options", [{}, {"weighting": "area", "voxel_size": 0.1, "fscore_thresholds": [0.1]}, {"surface_samples": 500}]
)
def test_a_crop_scores_one_object_as_if_it_were_alone(options):
    vertices, faces, base, views = case()
    other_vertices, other_faces, other_base, other_views = case(seed=1)
    scene = (
        np.concatenate([other_vertices + 20, vertices]),
        np.concatenate([other_faces, faces + len(other_vertices)]),
        np.concatenate([other_base + 20, base]),
        [np.concatenate([view, other + 20]) for view, other in zip(views, other_views, strict=True)],
    )
    crop = torch.tensor([[-5.0] * 3, [5.0] * 3])
    assert_same(score(*scene, crop=crop, **options), score(vertices, faces, base, views, **options))


def test_a_crop_keeps_a_floor_that_crosses_it_and_weighs_the_part_inside():
    floor = [[-100, -100, 0], [100, -100, 0], [0, 100, 0]]
    shelf = [[0, 0, 1], [1, 0, 1], [0, 1, 1]]
    passing = [[5, 0, 0], [0, 5, 0], [0, 5, 2]]  # Its bounding box meets the crop, and it does not.
    mesh, crop = scenes.soup(np.array([floor, shelf, passing], float)), ([-1, -1, -1], [1, 1, 2])
    base, view = np.zeros((1, 3)), np.empty((0, 3))
    assert score(*mesh, base, [view], crop=crop).pm_dist_before.item() == pytest.approx(1 / 2)
    assert score(*mesh, base, [view], crop=crop, weighting="area").pm_dist_before.item() == pytest.approx(0.5 / 4.5)


def test_the_octants_of_space_share_out_each_faces_area():
    sphere = trimesh.creation.icosphere(1)
    vertices, faces = np.array(sphere.vertices) + np.array([0.1, 0.2, 0.3]), np.array(sphere.faces)
    total = 0
    for signs in np.ndindex(2, 2, 2):
        total += Crop((np.where(signs, 0, -np.inf), np.where(signs, np.inf, 0))).faces(vertices, faces)[1].sum()
    assert total == pytest.approx(sphere.area, rel=1e-12)


def test_results_follow_the_dtype_of_the_points_and_carry_no_gradient():
    vertices, faces, base, views = case()
    result = RriOracle(torch.tensor(vertices), torch.tensor(faces), weighting="face", fscore_thresholds=[0.1]).score(
        torch.tensor(base).float().requires_grad_(), [torch.tensor(view) for view in views]
    )
    assert {(field.dtype, field.requires_grad) for field in vars(result).values()} == {(torch.float32, False)}
    torch.testing.assert_close(result.rri, score(vertices, faces, base, views).rri.float())


@pytest.mark.parametrize("surface_samples", [None, 500])
def test_an_oracle_survives_pickling_and_changes_to_its_inputs(surface_samples):
    vertices, faces, base, views = case()
    expected = score(vertices, faces, base, views, surface_samples=surface_samples)
    oracle = RriOracle(
        torch.from_numpy(vertices), torch.from_numpy(faces), weighting="face", surface_samples=surface_samples
    )
    vertices[:], faces[:] = 0, 0
    assert_same(pickle.loads(pickle.dumps(oracle)).score(base, views), expected, rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_in_and_out():
    vertices, faces, base, views = case()
    oracle = RriOracle(
        torch.tensor(vertices).cuda(), torch.tensor(faces).cuda(), weighting="face", fscore_thresholds=[0.1]
    )
    padded = pad_sequence([torch.tensor(view) for view in views], batch_first=True).cuda()
    result = oracle.score(torch.tensor(base).cuda(), padded, torch.tensor([60, 1, 25]).cuda())
    assert_same(result, score(vertices, faces, base, views, fscore_thresholds=[0.1]).to("cuda"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighting": "vertex"}, "'face' or 'area'"),
        ({"voxel_size": 0}, "positive length"),
        ({"voxel_size": math.nan}, "positive length"),
        ({"fscore_thresholds": [0.1, -1]}, "positive lengths"),
        ({"fscore_thresholds": 0.1}, "a sequence"),
        ({"crop": ([5] * 3, [6] * 3)}, "No face reaches into the crop .* The mesh spans"),
        ({"crop": ([1] * 3, [0] * 3)}, "lower <= upper"),
        ({"crop": ([0, 0], [1, 1, 1])}, "two xyz corners"),
        ({"crop": 1.0}, "two xyz corners"),
        ({"faces": torch.tensor([[0, 1, 3]])}, "out of range"),
        ({"faces": torch.tensor([[0, 1, 1]]), "weighting": "area"}, "no area"),
        ({"faces": torch.tensor([[0, 1, 1]]), "surface_samples": 10}, "no area"),
        *(({"surface_samples": count}, "an integer from 1 to 10,000,000") for count in (0, 10**7 + 1, 1e5, True, "9")),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        RriOracle(**{"vertices": torch.eye(3), "faces": torch.tensor([[0, 1, 2]])} | options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": torch.empty(0, 3)}, "`points` is empty"),
        ({"points": torch.full((2, 3), 7.0)}, "`points` is empty inside the crop"),
        ({"points": torch.eye(3).log()}, "`points` has non-finite"),
        ({"candidates": [torch.eye(3), torch.full((1, 3), math.nan)]}, r"`candidates\[1\]` has non-finite"),
        ({"candidates": torch.eye(3)}, "single cloud in a list"),
        ({"lengths": [4]}, "must be 2 integers"),
        ({"lengths": torch.tensor([1.0, 2.0])}, "must be 2 integers"),
        ({"lengths": [1, 5]}, r"`lengths\[1\]` is 5"),
        ({"lengths": [-1, 1]}, r"`lengths\[0\]` is -1"),
    ],
)
def test_bad_clouds(change, message):
    oracle = RriOracle(torch.eye(3), torch.tensor([[0, 1, 2]]), crop=([0] * 3, [1] * 3))
    with pytest.raises(ValueError, match=message):
        oracle.score(**{"points": torch.eye(3), "candidates": torch.ones(2, 4, 3)} | change)


def test_area_weighting_undoes_uneven_cutting():
    """Two views of a square mirror each other. Cutting one half finer must not favour the view of that half."""
    vertices, faces = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]), np.array([[0, 1, 2], [0, 2, 3]])
    for _ in range(5):
        vertices, faces = trimesh.remesh.subdivide(vertices, faces)
    vertices, faces = trimesh.remesh.subdivide(vertices, faces, np.flatnonzero(vertices[faces, 0].mean(1) < 0.5))
    base, views = np.array([[0.5, 0.5, 0]]), [np.array([[x, 0.5, 0]]) for x in (0.1, 0.9)]
    by_face, by_area = (score(vertices, faces, base, views, weighting=weighting).rri for weighting in ("face", "area"))
    assert by_face[0] / by_face[1] == pytest.approx(4, rel=0.1)
    assert by_area[0] / by_area[1] == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("voxel_size", [None, 0.2])
@pytest.mark.parametrize("weighting", ["face", "area"])
def test_surface_samples_are_measured_as_a_kd_tree_measures_them(weighting, voxel_size):
    vertices, faces, base, views = case()
    options = {"weighting": weighting, "voxel_size": voxel_size, "fscore_thresholds": [0.2]}
    result = score(vertices, faces, base, views, surface_samples=np.int64(1001), **options)
    samples = sample_surface(vertices, faces, 1001)
    for index, view in enumerate(views):
        cloud = np.concatenate([base, view])
        cloud = brute_force.fuse(cloud, voxel_size) if voxel_size else cloud
        to_cloud, to_mesh = KDTree(cloud).query(samples)[0], np.sqrt(Surface(vertices, faces).point_distances(cloud))
        recall, precision = (to_cloud < 0.2).mean(), (to_mesh < 0.2).mean()
        assert result.pm_comp_after[index] == pytest.approx((to_cloud**2).mean(), rel=1e-10)
        assert result.pm_acc_after[index] == pytest.approx((to_mesh**2).mean(), rel=1e-10)
        assert result.fscore_tau[index, 0] == pytest.approx(2 * precision * recall / (precision + recall))


def test_surface_samples_find_the_gaps_in_large_faces_however_they_are_cut():
    box = trimesh.creation.box([4, 3, 2])
    vertices, faces = np.array(box.vertices), np.array(box.faces)
    points = trimesh.sample.sample_surface(box, 3000, seed=0)[0]
    base, views = points[points[:, 0] < -1], [points[points[:, 1] > 0], points[points[:, 2] > 0.5]]
    options = {"surface_samples": 20_000, "fscore_thresholds": [0.2]}
    result = score(vertices, faces, base, views, **options)

    independent = trimesh.sample.sample_surface(box, 50_000, seed=1)[0]
    recall = np.array([(KDTree(np.concatenate([base, view])).query(independent)[0] < 0.2).mean() for view in views])
    np.testing.assert_allclose(result.fscore_tau[:, 0], 2 * recall / (1 + recall), atol=0.01)

    for _ in range(3):
        vertices, faces = trimesh.remesh.subdivide(vertices, faces, np.flatnonzero(vertices[faces, 1].mean(1) < 0))
    np.testing.assert_allclose(score(vertices, faces, base, views, **options).rri, result.rri, atol=0.002)


def test_by_default_a_room_has_the_same_rri_however_it_is_cut():
    vertices, faces = generate_interior(np.random.default_rng(0))
    points = trimesh.sample.sample_surface(trimesh.Trimesh(vertices, faces), 5000, seed=0)[0]
    x, y, z = (points - points.mean(0)).T
    base, views = points[x < -0.5], [points[y > 0], points[z > 0.5], points[x > 0.5]]
    finer = vertices, faces
    for _ in range(2):
        finer = trimesh.remesh.subdivide(*finer, np.flatnonzero(finer[0][finer[1], 2].mean(1) > 1.5))

    def change(**options):
        before, after = (RriOracle(*mesh, **options).score(base, views).rri for mesh in ((vertices, faces), finer))
        return (before - after).abs().max()

    assert change() < 0.003 and change(weighting="face") > 0.03


def test_all_surface_samples_lie_inside_the_crop():
    floor = scenes.soup(np.array([[[-100.0, -100, 0], [100, -100, 0], [0, 100, 0]]]))
    result = score(*floor, np.zeros((1, 3)), [np.empty((0, 3))], crop=([-1] * 3, [1] * 3), surface_samples=2000)
    assert result.pm_comp_before.item() == pytest.approx(2 / 3, rel=0.01)  # the mean of x^2 + y^2 over the square
