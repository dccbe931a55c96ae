import numpy as np
import pytest
import trimesh
from geometry import scenes
from geometry.mesh_writers import WRITERS
from matplotlib.path import Path

from lightning_coral.geometry import load_mesh

OUTLINES = {
    "U": ([(0, 0), (4, 0), (4, 3), (3, 3), (3, 1), (1, 1), (1, 3), (0, 3)], 8),
    "dart": ([(0, 0), (2, 1), (4, 0), (2, 3)], 4),
    "L with corners on its edges": ([(0, 0), (1, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 1)], 3),
    "L with repeated corners": ([(0, 0), (2, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 0)], 3),
    "frame with a slit": ([(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)], 8),
}
BOW_TIE = np.array([(0.0, 0, 0), (1, 1, 0), (1, 0, 0), (0, 1, 0)])


@pytest.fixture
def triangulate(tmp_path):
    """The faces that `load_mesh` makes of polygons, which are by default one through all the points."""

    def load(points, polygons=None):
        polygons = polygons or [range(len(points))]
        rows = [[len(points), len(polygons), 0], *points.tolist(), *([len(corners), *corners] for corners in polygons)]
        (tmp_path / "polygons.off").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
        return load_mesh(tmp_path / "polygons.off")[1].numpy()

    return load


@pytest.mark.parametrize("suffix", ["obj", "off", "ply"])
def test_a_concave_polygon_from_any_corner(tmp_path, suffix):
    outline, area = OUTLINES["U"]
    for start in range(len(outline)):
        polygon = np.roll(range(len(outline)), start).tolist()
        data = WRITERS[suffix](np.random.default_rng(start), np.insert(outline, 2, 0, axis=1), [polygon], None)
        (tmp_path / f"u.{suffix}").write_bytes(data)
        assert trimesh.Trimesh(*load_mesh(tmp_path / f"u.{suffix}")).area == pytest.approx(area)


@pytest.mark.parametrize("name", OUTLINES)
def test_triangles_cover_the_outline_once_and_keep_its_winding(name, triangulate):
    (outline, area), rng = OUTLINES[name], np.random.default_rng(0)
    probes = rng.uniform(0, 4, (200, 2))
    for start in range(len(outline)):
        for turn in (np.eye(3), np.diag([1, -1, -1]), scenes.rotation(rng), scenes.rotation(rng)):
            points = np.roll(np.insert(outline, 2, 0, axis=1), start, axis=0) @ turn + 5e6
            flat = (points[triangulate(points)] - 5e6) @ turn.T
            signed = trimesh.triangles.cross(flat)[:, 2] / 2
            assert signed.sum() == pytest.approx(area) and signed.min() > -1e-6
            covered = sum(Path(triangle[:, :2]).contains_points(probes) for triangle in flat)
            np.testing.assert_array_equal(covered, Path(outline).contains_points(probes))


def test_convex_and_skew_polygons_stay_fans_in_the_order_of_the_file(triangulate):
    vertices = np.array([(0.0, 0, 0), (1, 0, 1), (1, 1, 0), (0, 1, 1)])
    faces = triangulate(vertices, [[0, 1, 2, 3], [1, 2], [3, 2, 1]])
    assert faces.tolist() == [[0, 1, 2], [0, 2, 3], [3, 2, 1]]


@pytest.mark.parametrize("stretch", [1, 3])
def test_an_outline_that_crosses_itself_is_refused_unless_it_is_a_sliver(stretch, triangulate):
    bow_tie = BOW_TIE * [[1], [1], [1], [stretch]]
    with pytest.raises(ValueError, match="cross themselves, such as face 1"):
        triangulate(bow_tie)
    faces = triangulate(np.vstack([bow_tie, 100 * np.eye(3)]), [[0, 1, 2, 3], [4, 5, 6]])
    assert faces.tolist() == [[0, 1, 2], [0, 2, 3], [4, 5, 6]]


def test_a_concave_polygon_over_the_limit_is_refused(triangulate):
    with pytest.raises(ValueError, match="concave polygon of 20,001 corners, over the limit"):
        triangulate(np.random.default_rng(0).normal(size=(20_001, 3)))
