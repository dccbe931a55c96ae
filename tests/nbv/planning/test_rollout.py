import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.stats import ttest_rel
from small_scenes import RIG, shape

from lightning_coral.nbv import Heuristic, Rollouts, SceneData, roll_out

MESHES = [shape(seed).apply_scale(100).apply_translation([1000, 0, 0]) for seed in range(3)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meshes")
    for number, mesh in enumerate(MESHES):
        mesh.export(folder / f"{number}.ply")
    return SceneData(test_meshes=folder, rig=RIG, surface_samples=10_000, cache_dir=folder / ".cache")


@pytest.fixture(scope="module")
def rollouts(data):
    planners = {"mine": Heuristic(), "first": lambda seen: -np.arange(len(seen.candidates))}
    return roll_out(planners, data, views=4, starts=3, threshold=4, discount=0.5)


def test_scans_start_alike_and_the_oracle_leads(rollouts):
    errors, picks = rollouts.values["error"], rollouts.picks
    assert list(picks) == ["mine", "first", "heuristic", "farthest", "coverage", "random", "oracle"]
    assert np.array_equal(picks["mine"], picks["heuristic"])  # ours are told no more than a user's
    for name in picks:
        assert np.array_equal(picks[name][..., 0], picks["oracle"][..., 0]) and picks[name].shape == (3, 3, 4)
        assert (errors[name][..., 0] == 1).all() and (errors["oracle"][..., 1] <= errors[name][..., 1]).all()
        assert all(len(set(scan)) == 4 for scan in picks[name].reshape(-1, 4))


def test_the_measures_are_those_of_a_k_d_tree(rollouts):
    seen = rollouts.scenes[1].labels().observe(rollouts.picks["mine"][1, 2], np.arange(0))
    cloud, surface = seen.points(), trimesh.sample.sample_surface(MESHES[1], 400_000, seed=0)[0]
    to_mesh, to_cloud = KDTree(surface).query(cloud)[0], KDTree(cloud).query(surface[:50_000])[0]
    precision, recall = (to_mesh < 4).mean(), (to_cloud < 4).mean()
    eyes = np.array([capture.pose[:3, 3] for capture in seen.captures])
    found = {name: planners["mine"][1, 2] for name, planners in rollouts.scalars.items()}
    assert 0.1 < recall < 0.9 and found["coverage_at_4"] == pytest.approx(recall, abs=0.01)
    assert found["fscore_at_4"] == pytest.approx(2 * precision * recall / (precision + recall), abs=0.01)
    assert found["chamfer_at_4"] == pytest.approx((to_mesh.mean() + to_cloud.mean()) / 2, rel=0.05)
    assert found["path_at_4"] == pytest.approx(np.linalg.norm(np.diff(eyes, axis=0), axis=1).sum())
    assert found["coverage_auc"] == pytest.approx(rollouts.values["coverage"]["mine"][1, 2].mean())
    rris = np.array([found[f"rri_at_{n}"] for n in (2, 3, 4)])
    assert found["error_at_4"] == pytest.approx(np.prod(1 - rris))
    assert found["discounted_rri"] == pytest.approx(rris @ [1, 0.5, 0.25])


def test_comparisons_are_paired_with_the_best_baseline(rollouts):
    errors = {name: values.mean(1) for name, values in rollouts.scalars["error_at_4"].items()}
    best = min(["heuristic", "farthest", "coverage", "random"], key=lambda name: errors[name].prod())
    lead = rollouts.compare("oracle", "lead_at_4")
    assert lead.baseline == best and lead.lower < lead.value < lead.upper
    assert lead.value == pytest.approx(1 - (errors["oracle"] / errors[best]).prod() ** (1 / 3))
    assert rollouts.compare(best, "lead_at_4")[1:] == (0, 0, 0)
    gap, areas = rollouts.compare("first", "coverage_auc"), rollouts.scalars["coverage_auc"]
    student = ttest_rel(areas["first"].mean(1), areas[gap.baseline].mean(1)).confidence_interval()
    assert gap.value < 0 and gap[2:] == pytest.approx(student, abs=0.05 * np.ptp(student))


@pytest.mark.parametrize("scenes", [2, 6, 10])
def test_intervals_hold_95_percent_with_few_scenes(scenes):
    errors = np.random.default_rng(0).lognormal(-1, 0.2, (scenes, 1, 2000))  # each number of views is a trial
    (lower, upper), mean = Rollouts([None] * scenes, {}, {"error": {"mine": errors}}).interval("mine"), np.exp(-0.98)
    assert ((lower < mean) & (mean < upper)).mean() == pytest.approx(0.95, abs=0.015)


def test_one_scene_has_an_interval_over_its_starts(data, rollouts):
    lower, upper = roll_out({}, data, scenes=rollouts.scenes[:1], views=2, starts=6).interval("random")[:, 1]
    assert upper - lower > 0.05


def test_a_step_can_be_limited_or_charged_for(data, rollouts):
    limited = roll_out({}, data, views=4, starts=3, max_step=150)
    assert all(np.diff(path).max() <= 150 for path in limited.values["path"].values())
    ended = limited.picks["oracle"] == -1
    assert ended.any() and not ended[..., 1:].all() and not limited.values["rri"]["oracle"][ended].any()
    charged = roll_out({}, data, views=4, starts=3, cost_per_metre=0.003)
    assert charged.scalars["path_at_4"]["oracle"].mean() < 0.7 * rollouts.scalars["path_at_4"]["oracle"].mean()


def test_the_export_holds_the_cloud_and_the_cameras(rollouts, tmp_path):
    rollouts.export(tmp_path / "scan.ply", "oracle", scene=2, start=1)
    seen, file = (
        rollouts.scenes[2].labels().observe(rollouts.picks["oracle"][2, 1], np.arange(0)),
        tmp_path / "scan.ply",
    )
    expected = np.vstack([seen.points(), *(capture.pose[:3, 3] for capture in seen.captures)])
    assert KDTree(trimesh.load(file).vertices).query(expected)[0].max() < 1e-3
    assert len(np.unique(trimesh.load(file).colors, axis=0)) == 4


@pytest.mark.parametrize(
    ("planners", "settings", "message"),
    [
        ({"mine": lambda seen: 3}, {}, "one score for each of the"),
        ({"mine": lambda seen: np.full(len(seen.candidates), np.nan)}, {}, "returned NaN"),
        ({"mine": "my.Planner"}, {}, "cannot be called"),
        ({"oracle": Heuristic()}, {}, "belongs to a built-in planner"),
        ({}, {"views": 10**6}, "at most 1000"),
        ({}, {"max_step": -1}, "`max_step` must be"),
    ],
)
def test_mistakes_name_their_cause(data, planners, settings, message):
    with pytest.raises(ValueError, match=message):
        roll_out(planners, data, **settings)


def test_a_ground_robot_drives_the_closed_loop(tmp_path):
    trimesh.creation.box(bounds=[[0, 0, 0], [5, 4, 2.5]]).export(tmp_path / "room.ply")
    rig = RIG | {"layout": "room", "max_depth": 2.5}
    data = SceneData(test_meshes=tmp_path / "room.ply", rig=rig, surface_samples=500, cache_dir=tmp_path / ".cache")
    robot = {"radius": 0.2, "camera_height": 0.5, "tilts": [-20, 20]}
    rollouts = roll_out({}, data, views=5, starts=1, clearance=0.2, robot=robot, thinnest=0.1)
    ways = np.concatenate([path for driven in rollouts.robots.values() for path in driven.paths])
    assert np.allclose(ways[:, 2], 0.5) and np.ptp(ways, axis=0).max() > 0.5
    with pytest.raises(ValueError, match="Give a `clearance`"):
        roll_out({}, data, robot=robot)
    with pytest.raises(ValueError, match="arguments of a GroundRobot"):
        roll_out({}, data, clearance=0.2, robot={"radius": 0.2})
