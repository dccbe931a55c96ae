"""Random meshes in every legal variation, whole and damaged. Set MESH_FUZZ_CASES for a longer run."""

import os

import numpy as np
import pytest
import trimesh
from geometry.mesh_writers import WRITERS, corrupt, pick, random_gltf, random_mesh

from lightning_coral.geometry import load_mesh

CASES = int(os.environ.get("MESH_FUZZ_CASES", 30))

pytestmark = pytest.mark.filterwarnings("error")


def measures(triangles):
    return [trimesh.triangles.area(triangles).sum(), *triangles.min((0, 1)), *triangles.max((0, 1))]


def assert_refused_or_valid(path):
    try:
        vertices, faces = load_mesh(path)
    except ValueError as error:
        assert str(error).startswith(str(path))
    else:
        assert vertices.isfinite().all() and 0 <= faces.min() <= faces.max() < len(vertices)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_random_mesh_reads_back_with_its_area_and_bounds(tmp_path, suffix):
    for seed in range(CASES):
        mesh = random_mesh(rng := np.random.default_rng(seed))
        (path := tmp_path / f"mesh.{suffix}").write_bytes(WRITERS[suffix](rng, *mesh))
        vertices, faces = load_mesh(path)
        assert measures(vertices[faces].numpy()) == pytest.approx(measures(mesh[2]), rel=1e-4, abs=1e-4), seed


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_corrupted_file_is_refused_or_gives_a_valid_mesh(tmp_path, suffix):
    for seed in range(CASES):
        rng = np.random.default_rng(seed)
        whole = data = WRITERS[suffix](rng, *random_mesh(rng))
        for _ in range(8):
            data = corrupt(rng, pick(rng, whole, data))
            (path := tmp_path / f"mesh.{suffix}").write_bytes(data)
            assert_refused_or_valid(path)


def slots(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from slots(value)


def test_a_wrong_value_in_gltf_is_refused_or_gives_a_valid_mesh(tmp_path):
    for seed in range(CASES):
        rng = np.random.default_rng(seed)
        file = random_gltf(rng, random_mesh(rng)[2])
        places = list(slots(file.tree))
        for _ in range(8):
            parent, key = pick(rng, *places)
            right, parent[key] = parent[key], pick(rng, -1, 0, 1, 2, 6, 0.5, 10**7, 10**30, None, "", [], {}, [0], True)
            (path := tmp_path / "mesh.glb").write_bytes(file.glb())
            assert_refused_or_valid(path)
            parent[key] = right
