"""Random polygon meshes, and writers that pick at random among the ways in which each format can hold them."""

import base64
import json
import struct
from itertools import chain

import numpy as np
from scipy.spatial.transform import Rotation


def star(rng, size):
    """A flat polygon that is most often concave, and the triangles about its centre, which cover it exactly."""
    angles = (np.arange(size) + rng.uniform(0, 0.45, size)) * 2 * np.pi / size
    flat = rng.uniform(0.2, 1, (size, 1)) * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
    centre = rng.normal(size=3)
    outline = Rotation.from_quat(rng.normal(size=4)).apply(flat) + centre
    return outline, np.stack(np.broadcast_arrays(centre, outline, np.roll(outline, -1, axis=0)), axis=1)


def random_mesh(rng):
    """Vertices in random order, polygons that index them, and triangles `[F, 3, 3]` of the same surface."""
    sizes = rng.integers(3, 9, rng.integers(1, 6))
    sizes = sizes if rng.integers(3) else np.full_like(sizes, sizes[0])
    outlines, triangles = zip(*(star(rng, size) for size in sizes), strict=True)
    order = rng.permutation(sizes.sum())
    polygons = [polygon.tolist() for polygon in np.split(order.argsort(), sizes.cumsum()[:-1])]
    return np.concatenate(outlines)[order], polygons, np.concatenate(triangles)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def words(rng, values):
    style = pick(rng, "{!r}", "{:.12e}", "{:+.12E}", "{:.12f}")
    return [style.format(float(value)) for value in values]


def text(rng, rows):
    space, newline = pick(rng, " ", "\t", "  "), pick(rng, "\n", "\r\n", " \n", "\n\n", "\r")
    return (newline.join(space.join(map(str, row)) for row in rows) + pick(rng, newline, "")).encode()


def wrapped(rng, rows):
    """The same words, with line breaks anywhere."""
    flat = [word for row in rows for word in row]
    width = int(rng.integers(1, 9))
    return [flat[at : at + width] for at in range(0, len(flat), width)]


def write_obj(rng, vertices, polygons, triangles):
    extra, form = pick(rng, [], [1], [0.5, 0.5, 0.5]), pick(rng, "{}", "{}/1", "{}//1", "{}/1/1")
    rows, written = [["# made at random"], ["mtllib absent.mtl"], ["vt 0 0"], ["vn 0 0 1"]], 0
    for polygon in polygons:
        rows += [["v", *words(rng, vertex), *extra] for vertex in vertices[written : max(polygon) + 1]]
        written = max(written, max(polygon) + 1)
        rows.append(pick(rng, ["g", "f", "v"], ["o part"], ["usemtl", "v"], ["s off"], ["l 1 2"], ["vp 0.5"]))
        fields = [form.format(pick(rng, index + 1, index - written)) for index in polygon]
        rows.append(["f", fields[0], *pick(rng, [], ["\\\n"]), *fields[1:], *pick(rng, [], ["# 1 2 3"])])
    return text(rng, rows)


def write_off(rng, vertices, polygons, triangles):
    keyword, extra = pick(rng, ("", 0), ("OFF", 0), ("COFF", 4), ("NOFF", 3), ("STCNOFF", 9), ("4OFF", 0), ("nOFF", 0))
    if keyword == "4OFF":
        vertices = np.insert(vertices, 3, 1, axis=1) * rng.uniform(0.5, 2, (len(vertices), 1))
    header = [[keyword], [3] * (keyword == "nOFF"), [len(vertices), len(polygons), pick(rng, 0, 7)], ["# vertices"]]
    rows = [[*words(rng, vertex), *[1] * extra] for vertex in vertices]
    rows = pick(rng, rows, rows, wrapped(rng, rows))
    for polygon in polygons:
        rows.append([len(polygon), *pick(rng, [], ["\n"]), *polygon, *pick(rng, [], [2], [1, 0, 0], [0.5] * 4)])
    return text(rng, pick(rng, header, [[word for row in header for word in row]]) + rows)


def write_ply(rng, vertices, polygons, triangles):
    codes = {"uchar": "B", "int8": "b", "short": "h", "uint16": "H", "int": "i", "uint32": "I"}
    integers, codes = list(codes), codes | {"float": "f", "float64": "d"}

    def lists(count):
        return [[1] * rng.integers(3) for _ in range(count)]

    index_name, real = pick(rng, "vertex_indices", "vertex_index"), pick(rng, "float", "float64")
    elements = {  # each property as its name, its types, and its value in each row
        "vertex": [(axis, [real], column) for axis, column in zip("xyz", vertices.T, strict=True)],
        "face": [(index_name, [pick(rng, *integers), pick(rng, *integers)], polygons)],
        "edge": [("vertex1", ["int"], [0] * rng.integers(3))],
    }
    header, rows = [], []
    for name in rng.permutation(list(elements)):
        count = len(elements[name][0][2])
        extras = [("red", ["uchar"], [10] * count), ("texcoord", ["uchar", "float"], lists(count))]
        properties = elements[name] + [extra for extra in extras if rng.integers(2)]
        properties = [properties[index] for index in rng.permutation(len(properties))]
        header += [["element", name, count], ["comment element face 9"]]
        header += [["property", *["list"] * (len(types) - 1), *types, label] for label, types, _ in properties]
        for index in range(count):
            rows.append(row := [])
            for _, types, column in properties:
                items = column[index] if len(types) == 2 else [column[index]]
                row += [(types[0], len(items))] * (len(types) - 1) + [(types[-1], item) for item in items]
    encoding, order = pick(rng, ("ascii", ""), ("binary_little_endian", "<"), ("binary_big_endian", ">"))
    newline = pick(rng, "\n", "\r\n")
    header = [["ply"], ["format", encoding, "1.0"], ["obj_info random"], *header, ["end_header"]]
    start = "".join(" ".join(map(str, row)) + newline for row in header).encode()
    if order:
        body = b"".join(struct.pack(order + codes[kind], value) for row in rows for kind, value in row)
        return start + body + pick(rng, b"", newline.encode())
    rows = [[value for _, value in row] for row in rows]
    return start + text(rng, pick(rng, rows, rows, [[value] for row in rows for value in row], [list(chain(*rows))]))


def write_stl(rng, vertices, polygons, triangles):
    if rng.integers(2):
        facets = (struct.pack("<12fH", 0, 0, 0, *triangle.flat, rng.integers(65536)) for triangle in triangles)
        header = pick(rng, b"", b"solid part", b"COLOR=").ljust(80, pick(rng, b" ", b"\0"))
        return header + struct.pack("<I", len(triangles)) + b"".join(facets)
    rows = []
    for solid in np.array_split(triangles, rng.integers(1, 3)):
        facets, name = [], pick(rng, [], ["part"], ["vertex", 1, 2, 3])
        for triangle in solid:
            corners = [["vertex", *words(rng, corner)] for corner in triangle]
            facets += [["facet", "normal", 0, 0, 0], ["outer", "loop"], *corners, ["endloop"], ["endfacet"]]
        rows += [["solid", *name], *pick(rng, facets, wrapped(rng, facets)), ["endsolid", *name]]
    return pick(rng, bytes, bytes.upper)(text(rng, rows))


class Gltf:
    """A glTF file under construction."""

    def __init__(self):
        self.tree, self.buffer = {"asset": {"version": "2.0"}}, b""

    def add(self, kind, **item):
        self.tree.setdefault(kind, []).append(item)
        return len(self.tree[kind]) - 1

    def view(self, values, gap=0):
        rows = np.pad(np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8), [(0, 0), (0, gap)])
        stride = {"byteStride": rows.shape[1]} if gap else {}
        index = self.add("bufferViews", buffer=0, byteOffset=len(self.buffer), byteLength=rows.size, **stride)
        self.buffer += rows.tobytes() + bytes(-rows.size % 4)
        return index

    def accessor(self, values, dtype="f4", gap=0, sparse=False, **more):
        values = np.asarray(values, dtype).reshape(len(values), -1)
        component = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}[dtype]
        kind = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[values.shape[1]]
        if sparse:
            rows = np.flatnonzero(values.any(1)).astype("u2")
            indices = {"bufferView": self.view(rows), "componentType": 5123}
            more["sparse"] = {"count": len(rows), "indices": indices, "values": {"bufferView": self.view(values[rows])}}
        else:
            more["bufferView"] = self.view(values, gap)
        return self.add("accessors", componentType=component, type=kind, count=len(values), **more)

    def mesh(self, positions, attributes=(), **primitive):
        position = positions if isinstance(positions, int) else self.accessor(positions)
        return self.add("meshes", primitives=[{"attributes": {"POSITION": position, **dict(attributes)}, **primitive}])

    def gltf(self, uri=None):
        uri = uri or "data:application/octet-stream;base64," + base64.b64encode(self.buffer).decode()
        return json.dumps(self.tree | {"buffers": [{"byteLength": len(self.buffer), "uri": uri}]}).encode()

    def glb(self):
        tree = json.dumps(self.tree | {"buffers": [{"byteLength": len(self.buffer)}]}).encode()
        chunks = (b"JSON", tree + b" " * (-len(tree) % 4)), (b"BIN\0", self.buffer), (b"MORE", bytes(4))
        body = b"".join(struct.pack("<I4s", len(data), kind) + data for kind, data in chunks)
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


def random_transform(rng):
    """A node's translation, rotation and scale, and the same as a matrix."""
    rotation, matrix = Rotation.from_quat(rng.normal(size=4)), np.eye(4)
    translation, scale = rng.normal(size=3), rng.uniform(0.5, 2, 3) * rng.choice([-1, 1], 3)
    matrix[:3] = np.column_stack([rotation.as_matrix() * scale, translation])
    return {"translation": list(translation), "rotation": list(rotation.as_quat()), "scale": list(scale)}, matrix


def random_gltf(rng, triangles):
    """Each part is stored in the frame that its transforms, morph target, skin or instance undo."""
    file, roots = Gltf(), []
    for part in np.array_split(triangles, rng.integers(1, 4)):
        ancestors = [random_transform(rng) for _ in range(rng.integers(1, 4))]
        placement = np.linalg.multi_dot([np.eye(4), *(matrix for _, matrix in ancestors)])
        feature, (inner, inner_matrix) = pick(rng, "", "morph", "skin", "instance"), random_transform(rng)
        placement = placement @ inner_matrix if feature in ("skin", "instance") else placement
        inverse = np.linalg.inv(placement)
        points = part.reshape(-1, 3) @ inverse[:3, :3].T + inverse[:3, 3]
        node, primitive, attributes = {}, {}, {}
        if layout := pick(rng, "", "indexed", "strip"):
            order = rng.permutation(len(points))
            points, indices = points[order], order.argsort().reshape(-1, 3)
            primitive["mode"] = 5 if layout == "strip" else 4
            indices = indices[:, [0, 0, 1, 2, 2]] if layout == "strip" else indices
            primitive["indices"] = file.accessor(indices.ravel(), pick(rng, "u1", "u2", "u4"))
        if feature == "morph":
            shift = rng.normal(size=points.shape)
            points, node["weights"] = points - shift / 4, [0.25]
            primitive["targets"] = [{"POSITION": file.accessor(shift, sparse=rng.integers(2))}]
        elif feature == "skin":
            attributes["JOINTS_0"] = file.accessor(np.zeros((len(points), 4)), "u1")
            attributes["WEIGHTS_0"] = file.accessor([[255, 0, 0, 0]] * len(points), "u1", normalized=True)
            joint = len(file.tree.get("nodes", ())) + 1
            node["skin"] = file.add("skins", joints=[joint], inverseBindMatrices=file.accessor([inner_matrix.T]))
        elif feature == "instance":
            columns = {name.upper(): file.accessor([value]) for name, value in inner.items()}
            node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": columns}}
        position = file.accessor(points, gap=pick(rng, 0, 8), sparse=not rng.integers(4))
        index = file.add("nodes", mesh=file.mesh(position, attributes, **primitive), **node)
        for parts, matrix in reversed(ancestors):
            transform = pick(rng, parts, {"matrix": list(matrix.T.flat)})
            index = file.add("nodes", name=pick(rng, "world", "part"), children=[index], **transform)
        roots.append(index)
    file.add("scenes", nodes=roots)
    return file


WRITERS = {
    "obj": write_obj,
    "off": write_off,
    "ply": write_ply,
    "stl": write_stl,
    "glb": lambda rng, vertices, polygons, triangles: random_gltf(rng, triangles).glb(),
    "gltf": lambda rng, vertices, polygons, triangles: random_gltf(rng, triangles).gltf(),
}


def corrupt(rng, data):
    """Cut the file, or overwrite, drop or repeat a stretch of it."""
    start = rng.integers(len(data) + 1)
    head, stretch, tail = data[:start], data[start : (end := start + pick(rng, 1, 1, 2, 4, 40))], data[end:]
    token = pick(rng, b"-", b"-1", b"0", b"9", b"1e999", b"nan", b"9" * 11, b"9" * 25, b"\xff" * 4, b"\n", b" ", b"\\")
    middle = pick(rng, b"", 2 * stretch, bytes(len(stretch)), rng.bytes(len(stretch)), token, token + stretch)
    return head + middle + tail if rng.integers(6) else head
