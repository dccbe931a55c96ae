import numpy as np
import pytest
import torch
from small_scenes import RIG, label, small_rig

from lightning_coral.nbv import Capture, SceneData, ViewPlanner, look_at, roll_out
from lightning_coral.nbv.data.label_cache import LabelCache
from lightning_coral.nbv.scenes.sources import generated_sources


@pytest.fixture(scope="module")
def planner(main_job):
    return ViewPlanner.load(main_job.checkpoint)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Scenes that the main job has not met."""
    cache, sources = LabelCache(tmp_path_factory.mktemp("cache"), small_rig()), generated_sources(24, small_rig())[18:]
    cache.fill(sources)
    return cache.scenes(sources)


def quality(planner, all_labels, with_volume=True):
    """The picks' RRI as a share of the best, and how often the intervals hold."""
    picked, best, inside = [], [], []
    for labels in all_labels:
        for captured in (labels.starts[:1], labels.starts[1:2], labels.starts[2:4], labels.starts[4:7]):
            candidates = labels.remaining(captured)
            volume = labels.volume if with_volume else None
            ranked = planner.rank(labels.captures(captured), labels.poses[candidates], volume=volume)
            true = labels.score(captured, candidates).rri.tolist()
            picked.append(true[ranked[0].index])
            best.append(max(true))
            inside += [view.interval[0] <= true[view.index] <= view.interval[1] for view in ranked]
    return sum(picked) / sum(best), np.mean(inside)


@pytest.mark.parametrize("with_volume", [True, False])
def test_it_picks_well_and_its_intervals_hold(planner, scenes, with_volume):
    share, coverage = quality(planner, [scene.labels() for scene in scenes], with_volume)
    assert share > 0.82
    assert 0.6 < coverage < 0.95


def test_a_finer_sensor_than_in_training_picks_well(planner):
    rig = small_rig(width=160, height=120)
    labels = [label(*source.load(), rig) for source in generated_sources(21, rig)[18:]]
    assert quality(planner, labels)[0] > 0.82


def test_the_ranking_is_sorted_complete_and_takes_tensors(planner, scenes):
    labels = scenes[0].labels()
    [capture] = labels.captures(labels.starts[:1])
    ranked = planner.rank([capture], labels.poses)
    assert sorted(view.index for view in ranked) == list(range(32))
    assert [view.rri for view in ranked] == sorted((view.rri for view in ranked), reverse=True)
    assert all(np.array_equal(view.pose, labels.poses[view.index]) for view in ranked)

    as_tensors = tuple(map(torch.tensor, (capture.depth, capture.intrinsics, capture.pose)))
    [alone] = planner.rank([as_tensors], [torch.tensor(ranked[3].pose)], confidence=0.95)
    assert alone.rri == pytest.approx(ranked[3].rri, abs=1e-5)
    assert alone.interval[0] < ranked[3].interval[0] < ranked[3].interval[1] < alone.interval[1]
    assert planner.rank([capture], []) == []


def test_a_captured_pose_is_worth_nothing(planner, scenes):
    labels = scenes[0].labels()
    captured = labels.starts[:3].tolist()
    ranked = planner.rank(labels.captures(captured), labels.poses)
    assert sorted(view.index for view in ranked if view.rri == 0) == captured


@pytest.mark.filterwarnings("error::UserWarning")
def test_other_conventions_are_refused(planner, scenes):
    labels, flip = scenes[0].labels(), np.diag([1, -1, -1, 1])
    [good] = labels.captures(labels.starts[:1])
    planner.rank([good], labels.poses)
    for capture, poses, message in [
        ((good.depth * 1000, good.intrinsics, good.pose), labels.poses, "same units"),
        ((good.depth, good.intrinsics, good.pose @ flip), labels.poses @ flip, "z forward"),
        ((good.depth, good.intrinsics, good.pose), labels.poses @ flip, "z forward"),
        ((good.depth, good.intrinsics * [[4], [4], [1]], good.pose), labels.poses, "principal point"),
    ]:
        with pytest.raises(ValueError, match=message):
            planner.rank([capture], poses)
        assert len(planner.rank([capture], poses, check=False)) == len(poses)
    with pytest.warns(UserWarning, match="write inf"):
        planner.rank([(np.nan_to_num(good.depth, posinf=0), good.intrinsics, good.pose)], labels.poses)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_cropped_image_and_candidates_that_look_anywhere_are_sound(planner, scenes):
    labels = scenes[0].labels()
    [good] = labels.captures(labels.starts[:1])
    left_half = (good.depth[:, :26], good.intrinsics, good.pose)
    eyes = labels.poses[:, :3, 3]
    anywhere = look_at(eyes, eyes + np.random.default_rng(0).normal(size=eyes.shape))
    assert len(planner.rank([left_half], anywhere, volume=labels.volume)) == len(eyes)


def test_bad_input_names_its_cause(planner, scenes):
    labels = scenes[0].labels()
    captures = labels.captures(labels.starts[:1])
    blank = Capture(np.zeros((4, 4)), labels.intrinsics, np.eye(4))
    for arguments, message in [
        ({"captures": []}, "at least one Capture"),
        ({"captures": [blank]}, "hold no points"),
        ({"candidates": labels.poses[0]}, r"\[C, 4, 4\]"),
        ({"candidates": labels.poses[:, :3, 3]}, "4x4"),
        ({"volume": labels.volume[::-1]}, "lower, upper"),
        ({"volume": labels.volume + 100}, "same units"),
        ({"confidence": 80}, "between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            planner.rank(**{"captures": captures, "candidates": labels.poses} | arguments)


def test_other_files_than_checkpoints_are_refused(main_job, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"last\.ckpt"):
        ViewPlanner.load(main_job.folder)
    stored, path = torch.load(main_job.checkpoint, weights_only=True), tmp_path / "x.ckpt"
    for content, message in [
        ({"state_dict": {}}, "not a view scorer's"),
        (stored | {"view_scorer_format": 2}, "Upgrade"),
    ]:
        torch.save(content, path)
        with pytest.raises(ValueError, match=message):
            ViewPlanner.load(path)
    whole = main_job.checkpoint.read_bytes()
    for content in (b"", b"hello", whole[:5000], whole[:50_000] + bytes(16384) + whole[66_384:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut off or is no checkpoint"):
            ViewPlanner.load(path)


def test_over_four_views_it_beats_the_classic_planners(planner, scenes):
    errors = roll_out({"scorer": planner}, SceneData(rig=RIG), scenes=scenes, views=4, starts=4).scalars["error_at_4"]
    assert errors["oracle"].mean() < errors["scorer"].mean() < errors["random"].mean()
    assert errors["scorer"].mean() < min(errors[name].mean() for name in ("farthest", "coverage"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_ranks_alike(main_job, planner, scenes):
    labels = scenes[0].labels()
    planners = (planner, ViewPlanner.load(main_job.checkpoint, device="cuda"))
    cpu, gpu = ([view.rri for view in p.rank(labels.captures(labels.starts[:2]), labels.poses)] for p in planners)
    assert gpu == pytest.approx(cpu, abs=1e-3)
