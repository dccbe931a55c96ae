import shutil

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree
from small_scenes import RIG, shape, write_shapes

from lightning_coral.nbv import SceneData, look_at
from lightning_coral.nbv.data.splits import split_scenes
from lightning_coral.nbv.scenes.sources import mesh_sources


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data") / "meshes", 6)


def prepared(folder, **settings):
    data = SceneData(
        **{"meshes": folder, "rig": RIG, "cache_dir": folder.parent / "cache", "train_states": 6} | settings
    )
    data.prepare_data()
    return data


def test_splits_share_no_scene_and_test_different_ones():
    splits = [split_scenes(list(range(36)), split, with_test=True) for split in range(5)]
    assert all(sorted(train + val + test) == list(range(36)) for train, val, test in splits)
    assert len({scene for _, _, test in splits for scene in test}) == 30
    assert all(val == splits[0][1] for _, val, _ in splits)


def test_a_copy_of_a_test_mesh_is_not_trained_on(folder, tmp_path):
    shape(3).apply_scale(1000).export(tmp_path / "a.stl")
    shape(3).apply_transform(trimesh.transformations.euler_matrix(1, 2, 3)).export(tmp_path / "b.obj")
    with pytest.warns(UserWarning, match=r"repeat an earlier mesh.*b\.obj"):
        scenes = prepared(folder, test_meshes=tmp_path).scenes
    assert [scene.name for scene in scenes["test"]] == ["a.stl"]
    assert "shape03.ply" not in [scene.name for scene in scenes["train"] + scenes["val"]]
    assert len({scene.digest for part in scenes.values() for scene in part}) == sum(map(len, scenes.values())) == 6


def test_a_checkpoint_is_not_tested_on_what_it_has_seen(folder):
    other_split = prepared(folder, split=1)
    other_split.load_state_dict(prepared(folder).state_dict())
    with pytest.raises(ValueError, match="trained or validated on all the test scenes"):
        other_split.test_dataloader()

    everything = prepared(folder, test_meshes=folder)
    everything.load_state_dict(prepared(folder).state_dict())
    with pytest.warns(UserWarning, match="Left out of the test"):
        assert everything.unseen_scenes == prepared(folder).scenes["test"]


def test_renaming_a_mesh_keeps_a_checkpoints_test_scenes(folder, tmp_path):
    trained, copy = prepared(folder), shutil.copytree(folder, tmp_path / "meshes")
    (copy / "shape05.ply").rename(copy / "a.ply")
    renamed = prepared(copy, cache_dir=folder.parent / "cache")
    renamed.load_state_dict(trained.state_dict())
    [expected], [split_anew], [tested] = trained.scenes["test"], renamed.scenes["test"], renamed.unseen_scenes
    assert split_anew.digest != expected.digest == tested.digest


def test_linked_folders_are_followed_once(folder, tmp_path):
    (tmp_path / "linked").symlink_to(folder)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [source.name for source in mesh_sources(tmp_path)] == [f"linked/shape{i:02d}.ply" for i in range(6)]


def test_the_warm_up_gets_exactly_the_valid_training_targets(folder):
    data = prepared(folder)
    trained_on = torch.cat([batch["rri"][batch["valid"]] for batch in data.train_dataloader()])
    assert torch.equal(trained_on.sort().values, torch.cat(list(data.train_targets())).sort().values)


def test_memory_and_workers_change_no_sample(folder):
    epochs = []
    for settings in ({}, {"memory_gb": 3e-4}, {"num_workers": 1}):
        loader = prepared(folder, **settings).train_dataloader()
        list(loader)
        torch.manual_seed(0)
        epochs.append(np.sort(torch.cat([batch["features"].views for batch in loader]).numpy(), axis=0))
        kept = sum(part.nbytes for sample in loader.dataset._cached.values() for part in sample["features"])
        assert kept <= settings.get("memory_gb", 2) * 1e9
    assert np.array_equal(epochs[0], epochs[1]) and np.array_equal(epochs[0], epochs[2])


def test_near_copies_can_be_kept(tmp_path):
    meshes = write_shapes(tmp_path / "meshes", 2)
    shape(0).apply_scale(2).export(meshes / "larger.ply")
    shutil.copy(meshes / "shape00.ply", meshes / "identical.ply")
    with pytest.warns(UserWarning, match="^1 files repeat"):
        assert sum(map(len, prepared(meshes, drop_duplicates=False).scenes.values())) == 3


@pytest.mark.parametrize("dropped_in_training", [True, False])
def test_training_scenes_are_never_tested_whichever_way_copies_are_treated(folder, dropped_in_training):
    trained = prepared(folder, drop_duplicates=dropped_in_training)
    tested = prepared(folder, test_meshes=trained.settings.meshes, drop_duplicates=not dropped_in_training)
    tested.load_state_dict(trained.state_dict())
    with pytest.warns(UserWarning, match="Left out of the test"):
        assert tested.unseen_scenes == trained.scenes["test"]


def test_raw_states_hold_the_views_that_were_labelled(folder):
    data = prepared(folder, inputs="raw", val_states=4)
    [batch], [scene] = data.val_dataloader(), data.scenes["val"]
    state, labels = batch["features"], scene.labels()
    assert state.captured.sum(1).tolist() == batch["phase"].tolist() == [1, 2, 3, 4]
    assert state.depths.shape == (4, 4, 36, 48) and not state.depths[~state.captured].any()

    def views(poses):
        return np.linalg.norm(poses.numpy()[:, None] - labels.poses, axis=(2, 3)).argmin(1)

    captured = views(state.poses[3])
    assert np.allclose(state.depths[3].masked_fill(state.background[3], np.inf), labels.depths[captured])
    torch.testing.assert_close(batch["rri"][3], labels.score(captured, views(state.candidates[3])).rri.float())
    cloud = np.concatenate([capture.points() for capture in labels.captures(captured)])
    assert KDTree(cloud).query(state.cloud[3])[0].max() < 1e-5


def test_the_cells_labels_add_up_to_the_gain_in_completeness(folder):
    [batch] = prepared(folder, inputs="cells").val_dataloader()
    errors = batch["cell_errors"] * batch["features"].counts
    by_cells = (batch["cell_gains"] * errors[:, None]).sum(-1) / errors.sum(-1, keepdim=True)
    true = 1 - batch["after"][..., 1] / batch["before"][..., 1]
    assert (by_cells - true).abs().mean() < 0.1  # the cells are only a sample
    assert np.corrcoef(by_cells.ravel(), true.ravel())[0, 1] > 0.9


@pytest.mark.parametrize("form", ["array", "npy", "text", "folder"])
def test_a_users_poses_and_intrinsics_are_rendered(form, tmp_path):
    trimesh.creation.icosphere(4, radius=100).apply_translation([500, 0, 0]).export(tmp_path / "ball.ply")
    poses = look_at(np.array([500, 0, 0]) + 300 * np.vstack([np.eye(3), -np.eye(3)]), [500, 0, 0])
    np.save(tmp_path / "ball.npy", poses)
    lines = [", ".join(map(str, pose.ravel())) for pose in poses]
    (tmp_path / "poses.csv").write_text("\r\n".join(lines), "utf-8-sig")
    given = {"array": poses, "npy": tmp_path / "ball.npy", "text": tmp_path / "poses.csv", "folder": tmp_path}[form]
    rig = RIG | {"poses": given, "intrinsics": [30, 32, 20, 15], "noise": 0}
    data = SceneData(test_meshes=tmp_path / "ball.ply", rig=rig, cache_dir=tmp_path / "cache")
    data.prepare_test_data()
    captures = data.unseen_scenes[0].labels().observe(range(6), np.arange(0)).captures
    np.testing.assert_allclose([capture.pose for capture in captures], poses, atol=1e-9)
    assert [capture.depth[15, 20] for capture in captures] == pytest.approx([200] * 6, abs=0.2)
    assert captures[0].intrinsics[1, 1] == 32


def test_mistakes_name_their_cause(folder, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no mesh or folder at .*meshs.*'meshes'"):
        prepared(folder.parent / "meshs")
    (tmp_path / "scan.fbx").touch()
    with pytest.raises(FileNotFoundError, match=r"only \['.fbx'\]"):
        prepared(tmp_path)
    with pytest.raises(ValueError, match="at least 3 usable scenes"):
        prepared(folder / "shape00.ply", cache_dir=tmp_path).train_dataloader()
    with pytest.raises(ValueError, match="`candidates` must be an integer of at least 2"):
        prepared(folder, candidates=1)
    for name, value in {"generated": 10**9, "memory_gb": "abc", "captures": 3, "inputs": "points"}.items():
        with pytest.raises(ValueError, match=f"Set data.{name}"):
            prepared(folder, **{name: value})


def test_states_follow_a_scanner_and_know_the_range(tmp_path):
    rig = {"layout": "room", "views": 16, "width": 32, "height": 24, "clearance": 0.25, "max_depth": 3}
    data = SceneData(generated=3, rig=rig, surface_samples=500, captures=[3], cache_dir=tmp_path)
    data.prepare_data()
    states = data.test_dataloader().dataset.states
    state = next(states[index] for index in range(len(states)) if states[index].captured == [0, 1, 2])
    seen = state.labels.observe(state.captured, state.candidates)
    assert [capture.max_depth for capture in seen.captures] == pytest.approx([3] * 3)
    assert max(np.nan_to_num(capture.depth, posinf=0).max() for capture in seen.captures) <= 3.001
    assert np.linalg.norm(seen.captures[1].pose[:3, 3] - seen.captures[0].pose[:3, 3]) < 3.5
    assert data.test_dataloader().dataset[0]["rri"].max() > 0.05
