from fractions import Fraction
from itertools import permutations

import igl
import numpy as np
import pytest
import torch
import trimesh
from geometry import brute_force, scenes

from lightning_coral.geometry import load_mesh
from lightning_coral.geometry.surface import Surface

ONE_FACE = np.array([[0, 1, 2]])


@pytest.mark.parametrize(
    ("triangle", "point", "expected"),
    [
        ([(8.5, 6.25, 0.75), (8.4987, 6.2492, 0.7505), (8.5, 6.25, 0.7505)], (3, 3, 3), 45.853253),
        ([(0.1, 0.4, 0.7), (0.086, 0.3998, 0.7), (0.1, 0.3998, 0.7001)], (-0.25, 0.25, 0.75), 0.13783604),
        ([(0, 0, 0), (0.01, 0, 0), (0, 0.01, 0)], (0.002, 0.002, 0.0001), 1e-8),
        ([(0, 0, 0), (1, 0, 0), (2, 0, 0)], (1.5, 1, 0), 1),
        ([(1, 1, 1)] * 3, (1, 1, 3), 4),
    ],
)
def test_small_and_degenerate_triangles_in_every_vertex_order(triangle, point, expected):
    for order in permutations(triangle):
        surface = Surface(np.array(order), ONE_FACE)
        assert surface.point_distances(np.array([point])) == pytest.approx([expected], rel=1e-7, abs=0)
        assert surface.face_distances(np.array([point])) == pytest.approx([expected], rel=1e-7, abs=0)


@pytest.mark.parametrize("make", [scenes.slivers, scenes.zero_area])
def test_degenerate_triangles_match_rational_arithmetic(make):
    """Points on and beside a sliver's own line are where an inside test in floating point goes wrong."""
    rng = np.random.default_rng(0)
    vertices, faces = make(rng)
    exactly = np.vectorize(Fraction, otypes=[object])
    for corners in vertices[faces[::2]]:
        points = corners[0] + rng.uniform(-1, 2, (4, 1)) * (corners[1] - corners[0])
        points += np.array([[0], [1e-12], [1e-7], [1e-2]]) * rng.normal(size=(4, 3))
        expected = brute_force.pair_distances(exactly(points), exactly(corners), ONE_FACE)[:, 0].astype(float)
        found = Surface(corners, ONE_FACE).point_distances(points)
        np.testing.assert_allclose(np.sqrt(found), np.sqrt(expected), rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", scenes.MESHES)
def test_every_distance_matches_brute_force(make, seed):
    rng = np.random.default_rng(seed)
    vertices, faces = make(rng)
    points = scenes.cloud(rng, vertices, faces, 300)
    pairs, surface = np.sqrt(brute_force.pair_distances(points, vertices, faces)), Surface(vertices, faces)
    tolerance = {"rtol": 1e-9, "atol": 1e-14 * np.abs(vertices).max()}

    to_faces, to_points = surface.nearest_faces(points), surface.nearest_points(points)
    np.testing.assert_allclose(np.sqrt(to_faces.distances), pairs.min(1), **tolerance)
    np.testing.assert_allclose(np.sqrt(to_points.distances), pairs.min(0), **tolerance)
    np.testing.assert_allclose(pairs[np.arange(len(points)), to_faces.indices], pairs.min(1), **tolerance)
    np.testing.assert_allclose(pairs[to_points.indices, np.arange(len(faces))], pairs.min(0), **tolerance)
    lowered = surface.update_min_distances(surface.pack(surface.face_distances(points[:100])), points[100:])
    np.testing.assert_allclose(np.sqrt(lowered), surface.pack(pairs.min(0)), **tolerance)
    np.testing.assert_allclose(surface.areas, brute_force.areas(vertices, faces), rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("count", [7, 8, 9, 10, 17, 63, 64, 65, 73])
def test_meshes_around_the_size_of_a_leaf_and_a_node(count):
    rng = np.random.default_rng(count)
    vertices, faces = scenes.soup(scenes.scattered(rng, count, 0.1))
    points = rng.normal(size=(count, 3))
    pairs, surface = brute_force.pair_distances(points, vertices, faces), Surface(vertices, faces)
    np.testing.assert_allclose(surface.point_distances(points), pairs.min(1), rtol=1e-9)
    np.testing.assert_allclose(surface.face_distances(points), pairs.min(0), rtol=1e-9)


def test_points_that_tie_on_a_lattice():
    box = trimesh.creation.box((4, 4, 4)).subdivide().subdivide()
    vertices, faces = np.array(box.vertices), np.array(box.faces)
    points = np.mgrid[-3:4:2, -3:4:2, -3:4:2].reshape(3, -1).T.repeat(3, 0).astype(float)
    pairs, surface = brute_force.pair_distances(points, vertices, faces), Surface(vertices, faces)
    np.testing.assert_allclose(surface.point_distances(points), pairs.min(1), rtol=1e-12)
    np.testing.assert_allclose(surface.face_distances(points), pairs.min(0), rtol=1e-12)


def test_close_points_at_the_corner_of_a_huge_face():
    """From the face's centre the two points are equally far, to the last bit."""
    surface = Surface(np.array([[0, 0, 0], [1e7, 0, 0], [0, 1e7, 0]]), ONE_FACE)
    assert surface.face_distances(np.array([[1, 1, 2e-3], [1, 1, 1e-3]])) == pytest.approx([1e-6])


def test_no_points():
    surface = Surface(*scenes.blob(np.random.default_rng(0)))
    assert surface.point_distances(np.empty((0, 3))).shape == (0,)
    assert np.isposinf(surface.face_distances(np.empty((0, 3)))).all()


def test_results_do_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(0)
    mesh = scenes.blob(rng)
    surface, points, threads = Surface(*mesh), scenes.cloud(rng, *mesh, 30_000), torch.get_num_threads()
    results = []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append([*surface.nearest_faces(points), *surface.nearest_points(points)])
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_equal(*results)
    np.testing.assert_allclose(results[0][0], igl.point_mesh_squared_distance(points, *mesh)[0], rtol=1e-6)


@scenes.needs_data
@pytest.mark.parametrize("name", ["meshes/ycb_power_drill", "meshes/ycb_chain", "rooms/living_room", "rooms/staircase"])
def test_real_meshes_match_libigl(name):
    vertices, faces = (tensor.numpy() for tensor in load_mesh(scenes.DATA / f"{name}.ply"))
    rng, surface = np.random.default_rng(0), Surface(vertices, faces)
    points = scenes.cloud(rng, vertices, faces, 3000)
    expected = igl.point_mesh_squared_distance(points, vertices, faces)[0]
    np.testing.assert_allclose(surface.point_distances(points), expected, rtol=1e-6)
    sample = np.concatenate([rng.integers(len(faces), size=100), np.argsort(surface.areas)[[0, 1, 2, -2, -1]]])
    expected = [igl.point_mesh_squared_distance(points, vertices[faces[i]], ONE_FACE)[0].min() for i in sample]
    np.testing.assert_allclose(surface.face_distances(points)[sample], expected, rtol=1e-6)


@pytest.mark.parametrize("origin", [(0, 0, 0), (0.5, -2, 1)])
def test_rays_match_brute_force(origin):
    rng = np.random.default_rng(0)
    vertices, faces = scenes.soup(scenes.scattered(rng, 300, 0.15))
    directions = np.concatenate([rng.normal(size=(400, 3)) - origin, np.eye(3), -3 * np.eye(3)])
    expected = brute_force.first_hits(np.array(origin), directions, vertices, faces)
    assert 50 < np.isfinite(expected).sum() < len(expected)
    np.testing.assert_allclose(Surface(vertices, faces).cast(np.array(origin), directions), expected, rtol=1e-9)


@pytest.mark.parametrize("mesh", [trimesh.creation.icosphere(3), trimesh.creation.box().subdivide().subdivide()])
@pytest.mark.parametrize("origin", [(0, 0, 0), (0.1, 0.2, -0.3)])
def test_no_ray_slips_through_an_edge_or_a_vertex(mesh, origin):
    targets = np.concatenate([mesh.vertices, mesh.vertices[mesh.edges].mean(1)])
    np.testing.assert_allclose(Surface(mesh.vertices, mesh.faces).cast(np.array(origin), targets - origin), 1)


def test_a_ray_without_direction_misses():
    assert Surface(*scenes.blob(np.random.default_rng(0))).cast(np.zeros(3), np.zeros((1, 3))) == [np.inf]


@pytest.mark.parametrize("seed", range(4))
def test_a_dense_patch_seen_from_near_and_far_faces(seed):
    """From afar the patch's points are almost equally near, and the pivot decides which ones are ever measured."""
    rng = np.random.default_rng(seed)
    corners = scenes.scattered(rng, 120, 10 ** rng.uniform(-4, -1, (120, 1, 1))) * 10 ** rng.uniform(-1, 2, (120, 1, 1))
    points = (rng.uniform(-1, 1, (2000, 3)) * [1, 1, 10.0**-seed / 10]) @ scenes.rotation(rng)
    expected = brute_force.pair_distances(points, *scenes.soup(corners)).min(0)
    np.testing.assert_allclose(Surface(*scenes.soup(corners)).face_distances(points), expected, rtol=1e-10)
