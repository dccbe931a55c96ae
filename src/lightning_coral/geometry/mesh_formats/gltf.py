"""glTF 2.0 and GLB: the surface that a viewer shows before any animation plays."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lightning_coral.geometry.mesh_formats.checks import Limits, UnusableFileError, damaged, no_faces
from lightning_coral.geometry.mesh_formats.gltf_data import GltfData, Json
from lightning_coral.geometry.mesh_formats.polygons import Polygons, as_indices, renumber, strip_triangles

_Matrices = dict[int | None, np.ndarray]  # by node, where None is the parent of the roots

# Lower modes are points and lines.
_TRIANGLES = 4
_STRIP = 5
_FAN = 6
_INSTANCING = "EXT_mesh_gpu_instancing"
_VISIBILITY = "KHR_node_visibility"
_DRACO = "KHR_draco_mesh_compression"
# Those that are read here, and those that leave the geometry alone.
_KNOWN_EXTENSIONS = re.compile(
    rf"{_INSTANCING}|{_VISIBILITY}|KHR_mesh_quantization|KHR_node_(hover|select)ability"
    r"|[A-Z0-9]+_(materials?|textures?|lights|techniques?|animation|audio|xmp)(_.*)?"
)
_AT_REST = {"translation": [0, 0, 0], "rotation": [0, 0, 0, 1], "scale": [1, 1, 1]}
_ROUNDING = 1e-14  # relative, after a chain of float64 transforms


def read_gltf(path: Path, limits: Limits) -> Polygons:
    """The triangles of the default scene, morphed, skinned and put in place."""
    data = GltfData(path, limits)
    _check_features(data.tree)
    world = _world_matrices(data)
    nodes = {index: node for index, node in _shown_nodes(data) if "mesh" in node}
    surfaces = {mesh: _surfaces(data, mesh) for mesh in {node["mesh"] for node in nodes.values()}}
    counts = {mesh: sum(_count_faces(data, primitive) for primitive in surfaces[mesh]) for mesh in surfaces}
    limits.check_faces(total := sum(counts[node["mesh"]] * _count_instances(data, node) for node in nodes.values()))
    if nodes and not total:
        raise no_faces()

    all_vertices = [np.empty((0, 3))]
    all_faces = [np.empty((0, 3), np.int64)]
    vertex_count = 0
    for index, node in nodes.items():
        for primitive in surfaces[node["mesh"]]:
            used, indices = _read_indices(data, primitive)
            vertices = _morph(data, node, primitive, used)
            faces = _assemble(primitive.get("mode", _TRIANGLES), vertices, indices)
            if "skin" in node and "JOINTS_0" in primitive["attributes"]:  # the joints place it, and the node does not
                vertices = _skin(data, node, primitive, used, vertices, world)
                may_collapse = True
            else:
                matrices = world[index] @ _instances(data, node)
                vertices, faces = _place(vertices, faces, matrices)
                may_collapse = "targets" in primitive or _flatten(matrices)
            if may_collapse:
                vertices, faces = _without_collapsed(vertices, faces)
            all_vertices.append(vertices)
            all_faces.append(faces + vertex_count)
            vertex_count += len(vertices)
    corners = np.concatenate(all_faces).ravel()
    return Polygons(np.concatenate(all_vertices), corners, np.full(len(corners) // 3, 3))


def _check_features(tree: Json) -> None:
    version = str(tree["asset"].get("minVersion", tree["asset"]["version"]))
    if not re.fullmatch(r"2(\.0)*" if "minVersion" in tree["asset"] else r"2(\.\d+)*", version):
        raise UnusableFileError(f"needs glTF {version}. Export it as glTF 2.0.")
    for name in tree.get("extensionsRequired", ()):
        if name.endswith("_compression"):
            raise UnusableFileError(f"is compressed with {name}. Export it without compression.")
        if not _KNOWN_EXTENSIONS.fullmatch(name):
            raise UnusableFileError(f"requires the extension {name}, which cannot be read. Export it without that.")


def _roots(data: GltfData) -> list[int]:
    nodes = data.tree.get("nodes", ())
    children = {child for node in nodes for child in node.get("children", ())}
    return [index for index in range(len(nodes)) if index not in children]


def _walk(data: GltfData, roots: list[int]) -> Iterator[tuple[int, Json, int | None]]:
    """Each node below `roots` with its index and its parent's, depth first."""
    stack: list[tuple[int, int | None]] = [(root, None) for root in reversed(roots)]
    seen = set()
    while stack:
        index, parent = stack.pop()
        if index in seen:
            raise damaged(f"nodes[{index}] is in the hierarchy twice")
        seen.add(index)
        yield index, (node := data.item("nodes", index)), parent
        stack += [(child, index) for child in reversed(node.get("children", ()))]


def _shown_nodes(data: GltfData) -> Iterator[tuple[int, Json]]:
    """The visible nodes of the default scene, or else of the first one, or else of the whole file."""
    has_scenes = data.tree.get("scenes")
    roots = data.item("scenes", data.tree.get("scene", 0)).get("nodes", []) if has_scenes else _roots(data)
    hidden = set()
    for index, node, parent in _walk(data, roots):
        if parent in hidden or not _extension(node, _VISIBILITY).get("visible", True):
            hidden.add(index)
        else:
            yield index, node


def _world_matrices(data: GltfData) -> _Matrices:
    world: _Matrices = {None: np.eye(4)}
    nodes = data.tree.get("nodes", ())
    local = _compose(
        *(np.array([node.get(name, rest) for node in nodes] or [rest], float) for name, rest in _AT_REST.items())
    )
    for index, node, parent in _walk(data, _roots(data)):
        matrix = np.array(node["matrix"], float).reshape(4, 4).T if "matrix" in node else local[index]
        world[index] = world[parent] @ matrix
    return world


def _compose(translation: np.ndarray, rotation: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The matrices `[N, 4, 4]` that scale, then rotate by the quaternions `(x, y, z, w)`, and then translate."""
    unit = rotation / np.maximum(np.linalg.norm(rotation, axis=1, keepdims=True), 1e-30)
    cross = np.cross(np.eye(3), unit[:, None, :3])  # the matrices of the cross products with the quaternions' axes
    matrices = np.tile(np.eye(4), (max(map(len, (translation, rotation, scale))), 1, 1))
    matrices[:, :3, :3] = (np.eye(3) + 2 * unit[:, 3, None, None] * cross + 2 * cross @ cross) * scale[:, None]
    matrices[:, :3, 3] = translation
    return matrices


def _instances(data: GltfData, node: Json) -> np.ndarray:
    """The matrices `[N, 4, 4]` of the copies that a node shows, in the node's frame."""
    if not (given := _extension(node, _INSTANCING).get("attributes")):
        return np.eye(4)[None]
    columns = (
        data.read(given[name.upper()], f"VEC{len(rest)}") if name.upper() in given else [rest]
        for name, rest in _AT_REST.items()
    )
    return _compose(*(np.array(column, float) for column in columns))


def _place(vertices: np.ndarray, faces: np.ndarray, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One copy for each matrix. Mirrored faces are wound the other way, so that they keep their outer side."""
    linear = matrices[:, :3, :3]
    offsets = len(vertices) * np.arange(len(matrices))
    faces = np.where(np.linalg.det(linear)[:, None, None] < 0, faces[:, ::-1], faces) + offsets[:, None, None]
    return (vertices @ linear.mT + matrices[:, None, :3, 3]).reshape(-1, 3), faces.reshape(-1, 3)


def _flatten(matrices: np.ndarray) -> bool:
    """Whether one of the matrices squeezes space into a plane, a line or a point."""
    linear = matrices[:, :3, :3]
    return bool((np.abs(np.linalg.det(linear)) <= _ROUNDING * np.abs(linear).max((1, 2)) ** 3).any())


def _without_collapsed(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Leave out the faces that have no area. A scale of 0 is how glTF files hide a part."""
    corners = vertices[faces]
    edges = corners[:, 1:] - corners[:, :1]
    rounding = _ROUNDING * np.abs(corners).max((1, 2)) * np.abs(edges).max((1, 2))
    is_collapsed = (np.abs(np.cross(edges[:, 0], edges[:, 1])).max(1) <= rounding) & np.isfinite(rounding)
    used, indices = renumber(faces[~is_collapsed].ravel(), len(vertices))
    return vertices[used], indices.reshape(-1, 3)


def _count_instances(data: GltfData, node: Json) -> int:
    accessors = _extension(node, _INSTANCING).get("attributes", {}).values()
    return max([1, *(data.item("accessors", index)["count"] for index in accessors)])


def _count_faces(data: GltfData, primitive: Json) -> int:
    corners = data.item("accessors", primitive.get("indices", primitive["attributes"]["POSITION"]))["count"]
    return max(corners // 3 if primitive.get("mode", _TRIANGLES) == _TRIANGLES else corners - 2, 1)


def _surfaces(data: GltfData, mesh: int) -> list[Json]:
    """The primitives of a mesh that are made of triangles."""
    return [
        primitive
        for primitive in data.item("meshes", mesh)["primitives"]
        if "POSITION" in primitive["attributes"] and primitive.get("mode", _TRIANGLES) not in range(_TRIANGLES)
    ]


def _read_indices(data: GltfData, primitive: Json) -> tuple[np.ndarray, np.ndarray]:
    """Which vertices the primitive uses, as many primitives may share one accessor, and its indices into those."""
    position = primitive["attributes"]["POSITION"]
    if _extension(primitive, _DRACO) and "bufferView" not in data.item("accessors", position):
        raise UnusableFileError(f"is compressed with {_DRACO}. Export it without compression.")
    count = len(data.read(position, "VEC3"))
    if "indices" not in primitive:
        return np.arange(count), np.arange(count)
    indices = as_indices(data.read(primitive["indices"], "SCALAR")[:, 0])
    if ((indices < 0) | (indices >= count)).any():
        raise damaged(f"a face index is out of range for its {count:,} vertices")
    return renumber(indices, count)


def _assemble(mode: int, vertices: np.ndarray, indices: np.ndarray) -> np.ndarray:
    if mode == _STRIP:
        return strip_triangles(vertices, indices)
    if mode == _FAN:
        return np.stack(np.broadcast_arrays(indices[:1], indices[1:-1], indices[2:]), axis=1)
    if mode != _TRIANGLES or len(indices) % 3:
        raise damaged(f"a primitive of mode {mode} has {len(indices):,} corners")
    return indices.reshape(-1, 3)


def _morph(data: GltfData, node: Json, primitive: Json, used: np.ndarray) -> np.ndarray:
    """The positions of the used vertices, moved by the primitive's morph targets."""
    vertices = data.read(primitive["attributes"]["POSITION"], "VEC3")[used].astype(np.float64)
    weights = node.get("weights") or data.item("meshes", node["mesh"]).get("weights", ())
    for weight, target in zip(weights, primitive.get("targets", ()), strict=False):
        if weight and "POSITION" in target:
            vertices += np.float64(weight) * data.read(target["POSITION"], "VEC3")[used]
    return vertices


def _skin(
    data: GltfData, node: Json, primitive: Json, used: np.ndarray, vertices: np.ndarray, world: _Matrices
) -> np.ndarray:
    """Each vertex as the weighted mean of where its joints take it."""
    skin = data.item("skins", node["skin"])
    attributes = primitive["attributes"]
    matrices = np.array([world[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" in skin:
        matrices = matrices @ data.read(skin["inverseBindMatrices"], "MAT4").reshape(-1, 4, 4).mT[: len(matrices)]
    points = np.insert(vertices, 3, 1, axis=1)
    sums = np.zeros((len(vertices), 4))
    for name in filter(re.compile(r"JOINTS_\d+").fullmatch, attributes):
        joints = data.read(attributes[name], "VEC4")[used]
        weights = data.read(attributes[name.replace("JOINTS", "WEIGHTS")], "VEC4")[used]
        for joint, weight in zip(joints.T, weights.T, strict=True):
            sums += weight[:, None] * np.einsum("vij,vj->vi", matrices[np.where(weight, joint, 0)], points)
    if not sums[:, 3].all():
        raise UnusableFileError("has skinned vertices without weights. Apply the skin, and export it again.")
    return sums[:, :3] / sums[:, 3:]


def _extension(item: Json, name: str) -> Json:
    return item.get("extensions", {}).get(name, {})
