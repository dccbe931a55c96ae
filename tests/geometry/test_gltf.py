"""What the glTF specification says of geometry. The expected values are worked out from its formulas."""

import numpy as np
import pytest
import trimesh
from geometry.mesh_writers import Gltf, random_transform

from lightning_coral.geometry import load_mesh, mesh_files

TRIANGLE = np.array([[0, 0, 0], [2, 0, 0], [0, 1, 0]])  # of area 1
X, Y, Z = np.eye(3)


@pytest.fixture
def file():
    return Gltf()


@pytest.fixture
def load(tmp_path, file):
    def write_and_load(**limits):
        (tmp_path / "scene.glb").write_bytes(file.glb())
        vertices, faces = load_mesh(tmp_path / "scene.glb", **limits)
        return vertices[faces].numpy()

    return write_and_load


def test_transforms_agree_with_trimesh(file, load, tmp_path):
    rng, mesh, children = np.random.default_rng(0), file.mesh(TRIANGLE), []
    for _ in range(4):
        children = [file.add("nodes", mesh=mesh, children=children, **random_transform(rng)[0])]
    file.add("scenes", nodes=children)
    ours, theirs = load(), trimesh.load_scene(tmp_path / "scene.glb").to_mesh().triangles
    np.testing.assert_allclose(np.sort(ours.reshape(-1, 3), axis=0), np.sort(theirs.reshape(-1, 3), axis=0))


@pytest.mark.parametrize(("mode", "order"), [(4, [0, 1, 2, 0, 2, 3]), (5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])])
@pytest.mark.parametrize("indexed", [False, True])
def test_triangles_strips_and_fans(file, load, mode, order, indexed):
    square = np.array([0 * X, X, X + Y, Y])
    mesh = (
        file.mesh(square, indices=file.accessor(order, "u2"), mode=mode)
        if indexed
        else file.mesh(square[order], mode=mode)
    )
    file.add("nodes", mesh=mesh)
    assert trimesh.triangles.cross(load()).tolist() == [[0, 0, 1]] * 2


def test_the_joints_of_a_strip_are_no_faces(file, load):
    file.add("nodes", mesh=file.mesh(np.vstack([TRIANGLE, TRIANGLE + 9])[[0, 1, 2, 2, 3, 3, 4, 5]], mode=5))
    assert trimesh.triangles.area(load()).tolist() == [1, 1]


def test_a_mirrored_part_still_faces_outwards(file, load):
    file.add("nodes", mesh=file.mesh(TRIANGLE), scale=[-1, 1, 1])
    assert trimesh.triangles.cross(load()).tolist() == [[0, 0, 2]]


@pytest.mark.parametrize("how", ["node", "parent", "matrix", "instance", "joint", "morph", "line"])
def test_a_part_that_is_shrunk_to_nothing_has_no_faces(file, load, how):
    mesh, away = file.mesh(TRIANGLE), {"translation": [7.1, 8.2, 9.3], "rotation": [0.1, 0.2, 0.3, 0.4]}
    if how == "joint":
        skin = {"JOINTS_0": file.accessor([[0] * 4] * 3, "u2"), "WEIGHTS_0": file.accessor([[0.3, 0.7, 0, 0]] * 3)}
        joint = file.add("nodes", scale=[0, 0, 0], **away)
        file.add("nodes", mesh=file.mesh(TRIANGLE, skin), skin=file.add("skins", joints=[joint]))
    elif how == "parent":
        file.add("nodes", scale=[0, 0, 0], children=[file.add("nodes", mesh=mesh, **away)], **away)
    elif how == "morph":
        file.add("nodes", mesh=file.mesh(TRIANGLE, targets=[{"POSITION": file.accessor(-TRIANGLE)}]), weights=[1])
    else:
        instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"SCALE": file.accessor([0 * X])}}}
        nodes = {
            "node": {"scale": [0, 0, 0], **away},
            "line": {"scale": [1, 0, 0], **away},
            "matrix": {"matrix": [0] * 15 + [1]},
            "instance": {"extensions": instancing},
        }
        file.add("nodes", mesh=mesh, **nodes[how])
    with pytest.raises(ValueError, match="empty of geometry"):
        load()
    file.add("nodes", mesh=mesh)
    assert load().tolist() == [TRIANGLE.tolist()]


def test_a_flattened_part_keeps_the_faces_that_have_an_area(file, load):
    file.add("nodes", mesh=file.mesh(np.vstack([TRIANGLE, TRIANGLE[:, ::-1]])), scale=[1e-9, 1e-9, 0])
    np.testing.assert_allclose(load(), [TRIANGLE * 1e-9])


def test_parts_anywhere_in_a_deep_hierarchy(file, load):
    mesh, children = file.mesh(TRIANGLE), []
    file.add("cameras", type="perspective", perspective={"yfov": 1, "znear": 1})
    for depth in range(1500):
        shown = {"mesh": mesh} if depth % 500 == 0 else {}
        children = [file.add("nodes", name="world", camera=0, translation=[0, 0, 1], children=children, **shown)]
    file.add("scenes", nodes=children)
    assert load()[:, 0, 2].tolist() == [500, 1000, 1500]


def test_only_the_visible_nodes_of_the_default_scene_count(file, load):
    mesh = file.mesh(TRIANGLE)
    first, second, below = (file.add("nodes", mesh=mesh, translation=[0, 0, z]) for z in (1, 2, 3))
    hidden = file.add("nodes", mesh=mesh, children=[below], extensions={"KHR_node_visibility": {"visible": False}})
    file.add("scenes", nodes=[first])
    file.add("scenes", nodes=[second, hidden])
    assert load()[:, 0, 2].tolist() == [1]
    file.tree["scene"] = 1
    assert load()[:, 0, 2].tolist() == [2]


def test_instances_are_placed_within_their_node_and_counted_first(file, load):
    instances = {"attributes": {"TRANSLATION": file.accessor([Z, 2 * Z, 3 * Z])}}
    file.add("nodes", mesh=file.mesh(TRIANGLE), scale=[1, 1, 10], extensions={"EXT_mesh_gpu_instancing": instances})
    file.tree["extensionsRequired"] = ["EXT_mesh_gpu_instancing"]
    np.testing.assert_array_equal(load(), [TRIANGLE + z * Z for z in (10, 20, 30)])
    file.tree["accessors"][0]["count"] = 10**9
    with pytest.raises(ValueError, match="has 1,000,000,000 faces, over the limit"):
        load()


def test_a_node_overrides_the_morph_weights_of_its_mesh(file, load):
    mesh = file.mesh(TRIANGLE, targets=[{"POSITION": file.accessor([0 * Z, 0 * Z, 4 * Z], sparse=True)}])
    file.tree["meshes"][mesh]["weights"] = [0.5]
    file.add("nodes", mesh=mesh)
    file.add("nodes", mesh=mesh, weights=[1])
    assert load()[..., 2].tolist() == [[0, 0, 2], [0, 0, 4]]


def test_a_sparse_accessor_replaces_rows(file, load):
    base, patch = file.accessor(TRIANGLE), file.accessor([0 * Z, 7 * Z, 0 * Z], sparse=True)
    file.tree["accessors"][base]["sparse"] = file.tree["accessors"][patch]["sparse"]
    file.add("nodes", mesh=file.mesh(base))
    assert load().tolist() == [[[0, 0, 0], [0, 0, 7], [0, 1, 0]]]


def test_a_skin_blends_its_joints_and_ignores_the_transform_of_its_node(file, load):
    attributes = {}
    for joint, weights in enumerate([[1, 0.5, 0], [0, 0.5, 1]]):
        attributes[f"JOINTS_{joint}"] = file.accessor([[joint, 0, 0, 0]] * 3, "u2")
        attributes[f"WEIGHTS_{joint}"] = file.accessor([[weight, 0, 0, 0] for weight in weights])
    hand = file.add("nodes", translation=[0, 0, 4])
    arm = file.add("nodes", translation=[0, 0, 1], children=[hand])
    file.add("nodes", mesh=file.mesh(TRIANGLE, attributes), skin=file.add("skins", joints=[arm, hand]), scale=[9, 9, 9])
    np.testing.assert_array_equal(load(), [TRIANGLE + np.outer([1, 3, 5], Z)])


def test_quantized_positions(file, load):
    positions = file.accessor([[-128, 0, 0], [127, 0, 0], [0, 127, 0]], "i1", gap=1, normalized=True)
    file.add("nodes", mesh=file.mesh(positions), scale=[3, 3, 3])
    file.tree["extensionsRequired"] = ["KHR_mesh_quantization", "KHR_materials_unlit", "EXT_texture_webp"]
    assert load().tolist() == [[[-3, 0, 0], [3, 0, 0], [0, 3, 0]]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"extensionsRequired": ["EXT_meshopt_compression"]}, "compressed with EXT_meshopt_compression. Export"),
        ({"extensionsRequired": ["CESIUM_RTC"]}, "requires the extension CESIUM_RTC.* Export"),
        ({"asset": {"version": "1.0"}}, "needs glTF 1.0. Export"),
        ({"asset": {"version": "2.1", "minVersion": "2.1"}}, "needs glTF 2.1. Export"),
        (
            {"nodes": [{"mesh": 0, "children": [0]}], "scenes": [{"nodes": [0]}]},
            r"nodes\[0\] is in the hierarchy twice",
        ),
        ({"nodes": [{"mesh": -1}]}, r"meshes\[-1\], which it lacks"),
        ({"bufferViews": [{"buffer": 0, "byteLength": 35}]}, "does not fit"),
    ],
)
def test_refusals_name_the_cause(file, load, change, cause):
    file.add("nodes", mesh=file.mesh(TRIANGLE))
    file.tree |= change
    with pytest.raises(ValueError, match=rf"scene\.glb .*{cause}"):
        load()


def test_the_buffers_that_trimesh_writes_beside_a_gltf_file(tmp_path):
    box = trimesh.creation.box()
    for name, data in trimesh.exchange.gltf.export_gltf(box).items():
        (tmp_path / name).write_bytes(data)
    vertices, faces = load_mesh(tmp_path / "model.gltf")
    np.testing.assert_array_equal(vertices[faces], box.triangles)
    assert mesh_files(tmp_path / "model.gltf")[0].name == "model.gltf"
    assert sorted(mesh_files(tmp_path / "model.gltf")) == sorted(tmp_path.iterdir())


def test_a_buffer_must_be_whole_and_counts_towards_the_limit(file, tmp_path):
    file.add("nodes", mesh=file.mesh(TRIANGLE))
    (path := tmp_path / "a.gltf").write_bytes(file.gltf("my%20data/a.bin"))
    (tmp_path / "my data").mkdir()
    with pytest.raises(ValueError, match=r"a\.bin, which is missing"):
        load_mesh(path)
    (buffer := tmp_path / "my data/a.bin").write_bytes(file.buffer[:-1])
    with pytest.raises(ValueError, match="has 35 of 36 bytes"):
        load_mesh(path)
    buffer.write_bytes(file.buffer)
    assert len(load_mesh(path)[1]) == 1 and mesh_files(path) == [path, buffer]
    with pytest.raises(ValueError, match="`max_bytes`"):
        load_mesh(path, max_bytes=path.stat().st_size + 35)


@pytest.mark.parametrize("uri", ["../a.bin", "%2E%2E/a.bin", "{folder}/a.bin", "file://{folder}/a.bin", "link.bin"])
def test_nothing_outside_the_folder_is_read(file, tmp_path, uri):
    file.add("nodes", mesh=file.mesh(TRIANGLE))
    (tmp_path / "a.bin").write_bytes(file.buffer)
    (tmp_path / "scene").mkdir()
    (tmp_path / "scene/link.bin").symlink_to(tmp_path / "a.bin")
    (path := tmp_path / "scene/a.gltf").write_bytes(file.gltf(uri.format(folder=tmp_path)))
    assert mesh_files(path) == [path]
    with pytest.raises(ValueError, match="outside its own folder"):
        load_mesh(path)


@pytest.mark.parametrize("name", ["a.obj", "a.gltf", "a.glb"])
def test_other_and_damaged_files_are_listed_alone(tmp_path, name):
    (tmp_path / name).write_bytes(b"{")
    assert mesh_files(tmp_path / name) == [tmp_path / name]
