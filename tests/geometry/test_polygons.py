import numpy as np
import pytest
import trimesh
from geometry import scenes
from geometry.mesh_writers import WRITERS
from matplotlib.path import Path

from lightning_coral.geometry import load_mesh
from lightning_coral.geometry.mesh_formats.polygons import triangulate

OUTLINES = {
    "U": ([(0, 0), (4, 0), (4, 3), (3, 3), (3, 1), (1, 1), (1, 3), (0, 3)], 8),
    "dart": ([(0, 0), (2, 1), (4, 0), (2, 3)], 4),
    "L with corners on its edges": ([(0, 0), (1, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 1)], 3),
    "L with repeated corners": ([(0, 0), (2, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 0)], 3),
    "frame with a slit": ([(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)], 8),
}
BOW_TIE = np.array([(0.0, 0, 0), (1, 1, 0), (1, 0, 0), (0, 1, 0)])


def cut(points):
    with np.errstate(all="ignore"):
        return points[triangulate(points, np.arange(len(points)), np.array([len(points)]))]


@pytest.mark.parametrize("suffix", ["obj", "off", "ply"])
def test_a_concave_polygon_from_any_corner(tmp_path, suffix):
    outline, area = OUTLINES["U"]
    for start in range(len(outline)):
        polygon = np.roll(range(len(outline)), start).tolist()
        data = WRITERS[suffix](np.random.default_rng(start), np.insert(outline, 2, 0, axis=1), [polygon], None)
        (tmp_path / f"u.{suffix}").write_bytes(data)
        assert trimesh.Trimesh(*load_mesh(tmp_path / f"u.{suffix}")).area == pytest.approx(area)


@pytest.mark.parametrize("name", OUTLINES)
def test_triangles_cover_the_outline_once_and_keep_its_winding(name):
    (outline, area), rng = OUTLINES[name], np.random.default_rng(0)
    probes = rng.uniform(0, 4, (200, 2))
    for start in range(len(outline)):
        for turn in (np.eye(3), np.diag([1, -1, -1]), scenes.rotation(rng), scenes.rotation(rng)):
            points = np.roll(np.insert(outline, 2, 0, axis=1), start, axis=0) @ turn + 5e6
            flat = (cut(points) - 5e6) @ turn.T
            signed = trimesh.triangles.cross(flat)[:, 2] / 2
            assert signed.sum() == pytest.approx(area) and signed.min() > -1e-6
            covered = sum(Path(triangle[:, :2]).contains_points(probes) for triangle in flat)
            np.testing.assert_array_equal(covered, Path(outline).contains_points(probes))


def test_convex_and_skew_polygons_stay_fans_in_the_order_of_the_file():
    vertices = np.array([(0.0, 0, 0), (1, 0, 1), (1, 1, 0), (0, 1, 1)])
    faces = triangulate(vertices, np.array([0, 1, 2, 3, 1, 2, 3, 2, 1]), np.array([4, 2, 3]))
    assert faces.tolist() == [[0, 1, 2], [0, 2, 3], [3, 2, 1]]


@pytest.mark.parametrize("stretch", [1, 3])
def test_an_outline_that_crosses_itself_is_refused_unless_it_is_a_sliver(stretch):
    bow_tie = BOW_TIE * [[1], [1], [1], [stretch]]
    with pytest.raises(ValueError, match="cross themselves, such as face 1"):
        cut(bow_tie)
    with np.errstate(all="ignore"):
        faces = triangulate(np.vstack([bow_tie, 100 * np.eye(3)]), np.arange(7), np.array([4, 3]))
    assert faces.tolist() == [[0, 1, 2], [0, 2, 3], [4, 5, 6]]


def test_a_concave_polygon_over_the_limit_is_refused():
    with pytest.raises(ValueError, match="concave polygon of 20,001 corners, over the limit"):
        cut(np.random.default_rng(0).normal(size=(20_001, 3)))
