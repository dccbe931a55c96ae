import json

import numpy as np
import pytest
import torch
from small_scenes import shape, small_rig, write_shapes

from lightning_coral.nbv.data import label_cache
from lightning_coral.nbv.data.label_cache import LabelCache
from lightning_coral.nbv.scenes import sources as scene_sources
from lightning_coral.nbv.scenes.sources import generated_sources, mesh_sources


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


@pytest.fixture
def filled(tmp_path):
    """A cache, its one source, and that one's file."""
    sources, cache = generated_sources(1, small_rig()), LabelCache(tmp_path / "cache", small_rig())
    cache.fill(sources)
    return cache, sources, *cache.folder.iterdir()


@pytest.mark.parametrize(
    "damage",
    [lambda x: x[: len(x) // 2], lambda x: x[:100_000] + bytes(65536) + x[165_536:], lambda x: b"", lambda x: b"hello"],
    ids=["cut", "zeroed", "empty", "text"],
)
def test_a_damaged_entry_is_labelled_again(filled, damage, capsys):
    cache, sources, path = filled
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    cache.fill(sources)
    assert path.read_bytes() == whole and "are damaged" in capsys.readouterr().err


def test_an_older_format_is_labelled_again_and_a_newer_one_refused(filled):
    cache, sources, path = filled
    whole, stored = path.read_bytes(), torch.load(path, weights_only=True)
    torch.save(stored | {"format_version": 0}, path)
    cache.fill(sources)
    assert path.read_bytes() == whole
    torch.save(stored | {"format_version": label_cache.FORMAT_VERSION + 1}, path)
    with pytest.raises(ValueError, match="Upgrade lightning-coral"):
        cache.fill(sources)


def test_other_code_relabels_a_scene_only_if_it_makes_another_mesh(filled, monkeypatch):
    (cache, sources, _), mesh = filled, shape(0)
    before = stamps(cache)
    monkeypatch.setattr(label_cache, "_code_digest", lambda: "a later release")
    cache.fill(sources)
    assert stamps(cache) == before
    monkeypatch.setattr(scene_sources, "generate_object", lambda rng: (mesh.vertices, mesh.faces))
    cache.fill(sources)
    assert len(cache.scenes(sources)[0].labels().areas) == len(mesh.faces)


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("change", [lambda v: 1.1 * v, lambda v: v + 0.1, lambda v: v[:, [1, 2, 0]]])
def test_a_mesh_that_is_now_scaled_moved_or_turned_is_labelled_again(filled, monkeypatch, change, older):
    cache, sources, path = filled
    if older:
        stored = torch.load(path, weights_only=True)
        torch.save({key: x for key, x in stored.items() if key not in ("code", "bounds", "positions")}, path)
    before, (vertices, faces) = stamps(cache), sources[0].load()
    monkeypatch.setattr(label_cache, "_code_digest", lambda: "a later release")
    cache.fill(sources)
    assert stamps(cache) == before
    monkeypatch.setattr(scene_sources, "generate_object", lambda rng: (change(vertices), faces))
    cache.fill(sources)
    assert stamps(cache) != before


def test_the_pretrained_planners_objects_are_not_the_plain_ones():
    plain, varied = (generated_sources(1, small_rig(), varied)[0].load()[0] for varied in (False, True))
    assert not np.array_equal(plain, varied)


@pytest.mark.parametrize(
    ("layout", "index", "expected"),
    [("object", 0, 0.3408), ("object", 1, 0.1681), ("room", 0, 0.8792), ("room", 1, 0.7035), ("room", 2, 0.6922)],
)
def test_varied_scans_are_those_of_this_format(layout, index, expected, tmp_path):
    """If this fails, the same mesh now gets other views. Raise FORMAT_VERSION, so that caches are labelled again."""
    rig = small_rig(layout=layout)
    cache, sources = LabelCache(tmp_path, rig, 500), generated_sources(index + 1, rig, varied=True)[index:]
    cache.fill(sources)
    labels = cache.scenes(sources)[0].labels()
    found = np.sqrt(labels.face_distances[labels.starts]).mean()
    assert (label_cache.FORMAT_VERSION, found) == (1, pytest.approx(expected, rel=1e-3))


def test_surface_samples_make_the_size_independent_of_the_faces(tmp_path):
    shape(0).export(tmp_path / "coarse.ply")
    shape(0).subdivide().subdivide().export(tmp_path / "fine.ply")
    cache = LabelCache(tmp_path / "cache", small_rig(), 1000)
    cache.fill(mesh_sources(tmp_path))
    coarse, fine = (path.stat().st_size for path in cache.folder.iterdir())
    assert coarse == pytest.approx(fine, abs=256)


def test_a_gltf_is_labelled_again_when_its_buffer_changes(tmp_path):
    shape(0).export(path := tmp_path / "scene.gltf")
    [before] = (source.digest for source in mesh_sources(tmp_path))
    buffer = tmp_path / json.loads(path.read_text())["buffers"][-1]["uri"]
    buffer.write_bytes(bytes(4) + buffer.read_bytes()[4:])
    assert mesh_sources(tmp_path)[0].digest != before


def test_files_that_cannot_be_read_are_counted_in_one_message(tmp_path):
    for name in ("a.fbx", "b.FBX", "c.usd", "d.dae", "notes.txt"):
        (write_shapes(tmp_path, 1) / name).touch()
    with pytest.warns(UserWarning, match=r"1 \.dae file, 2 \.fbx files, 1 \.usd file\. Convert") as caught:
        assert len(mesh_sources(tmp_path)) == len(caught) == 1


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
