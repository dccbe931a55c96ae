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


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "end", [b"f 1 2 3\nv 9 9 9", b"v 9 9 9\nf 1 2 3", b"v 9 9 9\r\nf 1/1 2/1 3/1 ", b"f 1 2 3\nv 9 9 9\nl 1 4"]
)
def test_an_obj_may_end_without_a_line_break_and_have_a_stray_vertex(tmp_path, end):
    (tmp_path / "scan.obj").write_bytes(TRIANGLE + end)
    vertices, faces = load_mesh(tmp_path / "scan.obj")
    assert vertices[faces].tolist() == [[[0, 0, 0], [1, 0, 0], [0, 1, 0]]]


def test_an_obj_with_many_stray_vertices_and_an_open_end_is_refused(tmp_path, load):
    (tmp_path / "scan.obj").write_bytes(TRIANGLE * 9 + b"f 1 2 3")
    with pytest.raises(ValueError, match=r"seems cut off.* 24 of its 27"):
        load_mesh(tmp_path / "scan.obj")
    assert len(load("obj", TRIANGLE * 9 + b"f 1 2 3\n")) == 1
    with pytest.raises(ValueError, match="cut off"):
        load("obj", TRIANGLE + b"f 1//1 2//1 3")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("suffix", "data"), FILES)
def test_a_cut_off_file_is_named(load, suffix, data):
    # An OBJ that is cut after a whole corner is legal, so it only draws a warning, while many vertices are unused.
    end = data.index(b"\nf ") + 60 if suffix == "obj" else len(data.rstrip()) - 4
    for size in np.linspace(60, end, 40).astype(int):
        with pytest.raises((ValueError, UserWarning), match=rf"scan\.{suffix} .*cut off"):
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
        ("obj", TRIANGLE + b"f 1 2 3\ncstype bezier\nsurf 0 1 0 1 1 2 3\n", "free-form surface.*polygon mesh"),
        ("obj", TRIANGLE + b"f 1 2 3\ncall more.obj\n", "another file included"),
        ("obj", TRIANGLE + b"f 1 2 3\n" + bytes(8) + b"\nf 3 2 1\n", "zero bytes"),
        ("off", b"OFF BINARY\n" + bytes(12), "binary OFF.*as text"),
        ("off", b"nOFF\n2\n3 1 0\n0 0\n1 0\n0 1\n3 0 1 2\n", "2 dimensions"),
        ("off", b"OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 1.5\n", "1.5 in place of"),
        ("ply", TEXT["ply"].replace(b"face 80", b"face 79"), "more than its header states"),
        ("ply", TEXT["ply"].replace(b"float z", b"float w"), "without all of x, y and z"),
        ("ply", BINARY["ply"].replace(b"float z", b"real z"), "unknown format or type"),
        ("stl", TEXT["stl"].replace(b"endloop", b"vertex 0 0 0", 1), "facet 1 does not have three"),
        ("stl", TEXT["stl"] + b"\nsolid second\n", "does not end with"),
        *((suffix, b"<html>Not found</html>", "another format") for suffix in ("glb", "gltf", *TEXT)),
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


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n"])
def test_binary_ply_of_mixed_polygons_and_with_a_final_line_break(load, ending):
    triangles = load("ply", binary_ply([(0, 1, 2, 3), (0, 1, 2)]) + ending)
    assert brute_force.areas(*scenes.soup(triangles)).tolist() == [1, 1, 1]


def test_binary_ply_whose_last_faces_are_zeroed_is_refused(load):
    with pytest.raises(ValueError, match="holds more than its header states"):
        load("ply", BINARY["ply"][:-26] + bytes(26))


PLY_TRIANGLE = b"""ply
format ascii 1.0
element vertex 3
property float x
property float y
property float z
element face 1
property list uchar int vertex_indices
end_header
0 0 0
1 0 0
0 1 0
3 0 1 2
"""


def test_text_ply_keeps_the_digits_of_a_float(load):
    assert load("ply", PLY_TRIANGLE.replace(b"1 0 0", b"5400000.100 0 0"))[0, 1, 0] == 5400000.1


def test_ply_triangle_strips(load):
    data = PLY_TRIANGLE.replace(b"face", b"tristrips").replace(b"vertex 3", b"vertex 4")
    triangles = load("ply", data.replace(b"3 0 1 2", b"1 1 0\n10 0 1 2 3 3 -1 0 1 2 -1"))
    assert trimesh.triangles.cross(triangles).tolist() == [[0, 0, 1]] * 3


@pytest.mark.parametrize(
    ("suffix", "data"),
    [
        ("off", b"OFF3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n"),
        ("off", b"OFF\n3 1\n0 0 0 9 9 9\n1 0 0 9 9 9\n0 1 0 9 9 9\n3 0 1 2\n"),
        ("off", b"COFF\n3 1 0\n0 0 0 9 9 9\n9 1 0 0 9 9 9 9\n0 1 0 9 9 9 9\n3 0 1 2\n"),
        ("off", b"COFF\n3 1 0\n0 0 0 9 9 9\n1 0 0 9 9 9\n0 1 0 9 9 9\n3 0 1 2\n"),
        ("off", b"OFF\n3 3 1\n0 0 0\n1 0 0\n0 1 0\n1 0\n2 0 1\n3 0 1 2\n1 2\n"),
        ("obj", TRIANGLE + b"v 9 9 9\nl 1 4\np 4\nfo 1 2 3\n"),
        ("obj", b"f 1 2 3\n# C:\\scans\\2\\\n" + TRIANGLE),
        ("obj", TRIANGLE.replace(b"\n", b"\n\xef\xbb\xbf") + b"f 1 2 3\n\x1a"),
        ("ply", PLY_TRIANGLE.replace(b" 0\n", b" 0 255\n")),
        ("ply", PLY_TRIANGLE.replace(b"vertex_indices", b"corners")),
        (
            "stl",
            b"solid facet normal 0 0 1 outer loop vertex 0 0 0 vertex 1 0 0 vertex 0 1 0 endloop endfacet endsolid",
        ),
    ],
    ids=[
        "counts joined to the keyword",
        "no edge count and unannounced colours",
        "a vertex over two lines",
        "colours without alpha",
        "points, segments and listed edges",
        "lines and face outlines",
        "faces first and a path in a comment",
        "joined files and an end mark",
        "unannounced column",
        "another name for the only list",
        "one line",
    ],
)
def test_rare_ways_to_write_a_triangle(load, suffix, data):
    assert load(suffix, data).tolist() == [[[0, 0, 0], [1, 0, 0], [0, 1, 0]]]


@pytest.mark.parametrize(("suffix", "data"), FILES)
def test_the_face_limit_is_exact(load, suffix, data):
    assert len(load(suffix, data, max_faces=80)) == 80
    with pytest.raises(ValueError, match=rf"scan\.{suffix} has 80 faces, over the limit of 79"):
        load(suffix, data, max_faces=79)


def test_a_header_over_the_limit_is_refused_before_the_body_is_parsed(load):
    with pytest.raises(ValueError, match=r"scan\.ply has 50,000,000 faces, over the limit of 10,000,000"):
        load("ply", TEXT["ply"].replace(b"element face 80", b"element face 50000000"))
