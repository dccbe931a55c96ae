import csv
import json
import re
import struct

import numpy as np
import pytest
import torch
import trimesh
from geometry import brute_force, scenes

from lightning_coral.geometry import load_mesh

MESH = trimesh.creation.icosphere(1)
TEXT = {
    "obj": MESH.export(file_type="obj").encode(),
    "off": MESH.export(file_type="off").encode(),
    "ply": MESH.export(file_type="ply", encoding="ascii"),
    "stl": MESH.export(file_type="stl_ascii").encode(),
}
BINARY = {suffix: MESH.export(file_type=suffix) for suffix in ("glb", "ply", "stl")}
FILES = [pytest.param(*x, id=f"{kind} {x[0]}") for kind, of in (("text", TEXT), ("binary", BINARY)) for x in of.items()]
TRIANGLE = b"v 0 0 0\nv 1 0 0\nv 0 1 0\n"


@pytest.fixture
def load(tmp_path):
    def write_and_load(suffix, data, **limits):
        (tmp_path / f"scan.{suffix}").write_bytes(data)
        vertices, faces = load_mesh(tmp_path / f"scan.{suffix}", **limits)
        assert (vertices.dtype, faces.dtype) == (torch.float64, torch.int64)
        return vertices[faces].numpy()

    return write_and_load


@pytest.mark.parametrize(("suffix", "data"), FILES)
def test_every_format_with_a_suffix_in_either_case(load, suffix, data):
    np.testing.assert_allclose(load(suffix, data), MESH.triangles, atol=1e-7)
    np.testing.assert_allclose(load(suffix.upper(), data), MESH.triangles, atol=1e-7)


HABITS = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "byte order mark": lambda data: b"\xef\xbb\xbf" + re.sub(rb"#.*\n", b"", data),
    "tabs": lambda data: data.replace(b" ", b"\t"),
    "padded": lambda data: data.replace(b"\n", b"  \n  "),
    "blank lines": lambda data: data.replace(b"\n", b"\n\n"),
    "no last newline": bytes.rstrip,
}


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("suffix", TEXT)
def test_text_as_editors_save_it(load, suffix, habit):
    np.testing.assert_array_equal(load(suffix, HABITS[habit](TEXT[suffix])), load(suffix, TEXT[suffix]))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "shift_jis", "gbk"])
@pytest.mark.parametrize(("suffix", "data"), [file for file in FILES if file.values[0] != "glb"])
def test_comments_in_any_encoding(load, suffix, data, encoding):
    note = "vertex café… 模型 end_header usemtl C:\\表\\".encode(encoding, errors="ignore")
    lines = data.split(b"\n")
    if suffix == "stl":
        changed = b"\n".join([b"solid " + note, *lines[1:]]) if data is TEXT["stl"] else note.ljust(80) + data[80:]
    elif suffix == "ply":
        changed = b"\n".join([lines[0], b"comment " + note, *lines[1:]])
    else:
        changed = b"\n".join([*lines[:3], b"# " + note, lines[3] + b" # " + note, *lines[4:]])
    np.testing.assert_array_equal(load(suffix, changed), load(suffix, data))


@pytest.mark.parametrize("suffix", TEXT)
def test_utf16_is_refused(load, suffix):
    with pytest.raises(ValueError, match=rf"scan\.{suffix} .*(UTF-16|read as binary)"):
        load(suffix, TEXT[suffix].decode().encode("utf-16"))


def test_obj_indices_count_back_from_their_own_line(load):
    triangles = load("obj", TRIANGLE + b"f -3 -2 -1\no second\nv 0 0 5\nv 1 0 5\nv 0 1 5\nf -3/1 -2/1 \\\n -1/1\n")
    assert triangles[..., 2].tolist() == [[0, 0, 0], [5, 5, 5]]


def test_polygons_of_several_sizes(load):
    vertices, polygons = b"0 0 0\n2 0 0\n2 1 0\n1 2 0\n0 1 0\n", b"3 0 1 2\n4 0 1 2 4\n5 0 1 2 3 4\n"
    ply = b"ply\nformat ascii 1.0\nelement vertex 5\nproperty float x\nproperty float y\nproperty float z\n"
    files = {
        "off": b"OFF 5 3 0\n" + vertices + polygons,
        "ply": ply + b"element face 3\nproperty list uchar int vertex_indices\nend_header\n" + vertices + polygons,
        "obj": re.sub(rb"(.+)", rb"v \1", vertices) + b"f 1 2 3\nf 1 2 3 5\nf 1 2 3 4 5\n",
    }
    for suffix, data in files.items():
        assert brute_force.areas(*scenes.soup(load(suffix, data))).sum() == 1 + 2 + 3


def test_georeferenced_coordinates_keep_their_digits(load):
    assert load("obj", b"v 665171.37498 5648340.49947 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")[0, 0, 1] == 5648340.49947


def instances():
    scene, translate = trimesh.Scene(), trimesh.transformations.translation_matrix
    scene.add_geometry(trimesh.creation.box(), geom_name="box", node_name="parent", transform=np.diag([2.0, 2, 2, 1]))
    scene.graph.update("child", "parent", matrix=translate([5, 0, 0]), geometry="box")
    scene.add_geometry(trimesh.PointCloud([[99, 99, 99]]))
    return scene.export(file_type="glb")


def test_scene_transforms_and_instances(load):
    triangles = load("glb", instances())
    assert len(triangles) == 24
    assert (triangles.min((0, 1)).tolist(), triangles.max((0, 1)).tolist()) == ([-1, -1, -1], [11, 1, 1])


def test_size_limits(load):
    with pytest.raises(ValueError, match=r"scan\.glb has 24 faces, over the limit of 23\. .*`max_faces`"):
        load("glb", instances(), max_faces=23)
    with pytest.raises(ValueError, match=r"scan\.ply has 1,001 bytes, over the limit of 1,000\. .*`max_bytes`"):
        load("ply", bytes(1001), max_bytes=1000)


@pytest.mark.parametrize(("suffix", "data"), FILES)
def test_a_cut_off_file_is_named(load, suffix, data):
    # An OBJ that is cut once all its vertices are in use cannot be told from a whole one.
    end = data.index(b"\nf ") + 60 if suffix == "obj" else len(data.rstrip()) - 4
    for size in np.linspace(60, end, 40).astype(int):
        with pytest.raises(ValueError, match=rf"scan\.{suffix} .*cut off"):
            load(suffix, data[:size].rstrip(b"\n") if suffix == "obj" else data[:size])


@pytest.mark.parametrize(
    ("suffix", "data", "cause"),
    [
        *((suffix, b"", "is empty") for suffix in ("glb", "obj", "off", "ply", "stl")),
        ("obj", b"# nothing\n", "is empty"),
        ("stl", bytes(84), "is empty"),
        ("stl", BINARY["stl"] + BINARY["stl"][-50:], "more than the 80 faces"),
        ("obj", TRIANGLE, "point cloud"),
        ("off", b"OFF\n1 0 0\n0 0 0\n", "point cloud"),
        ("ply", trimesh.PointCloud(MESH.vertices).export(file_type="ply"), "point cloud"),
        ("glb", trimesh.PointCloud(MESH.vertices).export(file_type="glb"), "point cloud"),
        ("xyz", b"0 0 0\n", "suffix of a mesh format.* point cloud"),
        ("obj", TRIANGLE + b"f 1 2 4\n", "out of range"),
        ("obj", TRIANGLE + b"f 0 1 2\n", "out of range"),
        ("ply", TEXT["ply"].rstrip() + b"00\n", "out of range"),
        ("obj", TRIANGLE.replace(b"1", b"nan") + b"f 1 2 3\n", "non-finite"),
        ("obj", TRIANGLE.replace(b"1", b"0,5") + b"f 1 2 3\n", "damaged"),
        *((suffix, b"<html>Not found</html>", "another format") for suffix in ("glb", "off", "ply")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_are_named_with_the_cause(load, suffix, data, cause):
    with pytest.raises(ValueError, match=rf"scan\.{suffix} .*{cause}"):
        load(suffix, data)


def test_compressed_glb_is_refused(load):
    tree = json.dumps({"asset": {"version": "2.0"}, "extensionsRequired": ["KHR_draco_mesh_compression"]}).encode()
    with pytest.raises(ValueError, match=r"scan\.glb is compressed with KHR_draco"):
        load("glb", struct.pack("<4sIII4s", b"glTF", 2, 20 + len(tree), len(tree), b"JSON") + tree)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.ply"):
        load_mesh(tmp_path / "absent.ply")
    with pytest.raises(ValueError, match="is a folder"):
        load_mesh(tmp_path)


@scenes.needs_data
def test_files_from_real_tools():
    rows = list(csv.DictReader((scenes.DATA / "formats/expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert rows
    for row in rows:
        path = scenes.DATA / "formats" / row["file"]
        if row["triangles"] == "0":
            with pytest.raises(ValueError, match=rf"{re.escape(path.name)} .*point cloud"):
                load_mesh(path)
            continue
        vertices, faces = (tensor.numpy() for tensor in load_mesh(path))
        assert len(faces) == int(row["triangles"]), path
        assert brute_force.areas(vertices, faces).sum() == pytest.approx(float(row["area"]), rel=1e-7), path
        bounds = [float(value) for value in f"{row['bounds_min']} {row['bounds_max']}".split()]
        assert [*vertices.min(0), *vertices.max(0)] == pytest.approx(bounds, abs=1e-7), path


def binary_ply(polygons, order="<"):
    name = {"<": "little", ">": "big"}[order]
    header = f"ply\nformat binary_{name}_endian 1.0\nelement vertex 4\n"
    header += "".join(f"property double {axis}\n" for axis in "xyz")
    header += f"element face {len(polygons)}\nproperty list uchar int vertex_indices\nend_header\n"
    faces = b"".join(struct.pack(f"{order}B{len(polygon)}i", len(polygon), *polygon) for polygon in polygons)
    return header.encode() + struct.pack(f"{order}12d", 0, 0, 0, 2, 0, 0, 2, 1, 0, 0, 1, 0) + faces


@pytest.mark.parametrize("order", "<>")
def test_binary_ply_of_quads_in_either_byte_order(load, order):
    assert brute_force.areas(*scenes.soup(load("ply", binary_ply([(0, 1, 2, 3)], order)))).tolist() == [1, 1]


def test_binary_ply_of_mixed_polygons_is_refused_with_the_remedy(load):
    with pytest.raises(ValueError, match=r"scan\.ply .*triangles only"):
        load("ply", binary_ply([(0, 1, 2, 3), (0, 1, 2)]))


def test_off_with_counts_joined_to_its_keyword(load):
    assert load("off", b"OFF3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n").tolist() == [[[0, 0, 0], [1, 0, 0], [0, 1, 0]]]


def test_a_concave_polygon_is_cut_as_a_fan_as_the_docs_warn(load):
    dart = b"v 0 0 0\nv 2 1 0\nv 4 0 0\nv 2 3 0\n"  # Its area is 4.
    areas = [
        brute_force.areas(*scenes.soup(load("obj", dart + face))).sum() for face in (b"f 2 3 4 1\n", b"f 1 2 3 4\n")
    ]
    assert areas == [4, 8]


@pytest.mark.parametrize(("suffix", "data"), FILES)
def test_the_face_limit_is_exact(load, suffix, data):
    assert len(load(suffix, data, max_faces=80)) == 80
    with pytest.raises(ValueError, match=rf"scan\.{suffix} has 80 faces, over the limit of 79"):
        load(suffix, data, max_faces=79)


def test_a_header_over_the_limit_is_refused_before_the_body_is_parsed(load):
    with pytest.raises(ValueError, match=r"scan\.ply has 50,000,000 faces, over the limit of 10,000,000"):
        load("ply", TEXT["ply"].replace(b"element face 80", b"element face 50000000"))
