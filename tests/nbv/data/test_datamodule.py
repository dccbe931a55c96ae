import shutil

import numpy as np
import pytest
import torch
import trimesh
from small_scenes import RIG, shape, small_rig, write_shapes

from lightning_coral.nbv import SceneData
from lightning_coral.nbv.data.label_cache import LabelCache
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


def stamps(cache):
    return {path.name: path.stat().st_mtime_ns for path in cache.folder.iterdir()}


def test_the_cache_is_keyed_by_content_and_settings(tmp_path):
    meshes, cache = write_shapes(tmp_path / "meshes", 2), LabelCache(tmp_path / "cache", small_rig())
    cache.fill(mesh_sources(meshes))
    first = stamps(cache)
    (meshes / "deep/er").mkdir(parents=True)
    (meshes / "shape00.ply").rename(meshes / "deep/er/Käse [1].PLY")
    LabelCache(cache.folder, small_rig(fov=60, up="+Z")).fill(mesh_sources(meshes))
    assert stamps(cache) == first and len(first) == 2

    shape(7).export(meshes / "shape01.ply")
    cache.fill(mesh_sources(meshes))
    LabelCache(cache.folder, small_rig(noise=0.01)).fill(mesh_sources(meshes))
    assert len(stamps(cache)) == 5 and stamps(cache).items() >= first.items()


def test_a_cut_off_cache_file_is_redone(tmp_path):
    sources, cache = mesh_sources(write_shapes(tmp_path / "meshes", 1)), LabelCache(tmp_path / "cache", small_rig())
    cache.fill(sources)
    [path] = cache.folder.iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    cache.fill(sources)
    assert path.read_bytes() == whole
    assert torch.load(path, weights_only=True)["format_version"] == 1


def test_bad_meshes_are_named_and_the_rest_go_on(tmp_path):
    meshes = write_shapes(tmp_path / "meshes", 2)
    bad = {
        "empty.obj": b"",
        "cut.ply": (meshes / "shape00.ply").read_bytes()[:900],
        "cloud.obj": b"v 0 0 0\nv 1 0 0\nv 0 1 0\n",
        "nan.obj": b"v 0 0 0\nv 1 0 0\nv 0 nan 0\nf 1 2 3\n",
        "dot.obj": b"v 1 1 1\nv 1 1 1\nv 1 1 1\nf 1 2 3\n",
        "line.obj": b"v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n",
    }
    for name, content in (bad | {"._shape00.ply": b"resource fork", "notes.txt": b"hello"}).items():
        (meshes / name).write_bytes(content)
    (meshes / "dangling.stl").symlink_to(tmp_path / "gone")
    cache, sources = LabelCache(tmp_path / "cache", small_rig()), mesh_sources(meshes)
    assert set(cache.fill(sources)) == {*bad, "dangling.stl"}
    assert [scene.name for scene in cache.scenes(sources)] == ["shape00.ply", "shape01.ply"]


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
