"""Surface samples are even, repeatable, and measured as a k-d tree measures them."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from lightning_coral.geometry.sampling import SurfaceSamples, sample_surface

SQUARE = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0.9, 0.8, 0]])
FAN = np.array([[0, 0, 0], [0, 1, 4], [1, 2, 4], [2, 2, 3], [2, 3, 4], [3, 0, 4], [1, 1, 1]])


def test_samples_are_more_even_than_independent_ones():
    points = sample_surface(SQUARE, FAN, 10_000)
    counts = np.histogram2d(points[:, 0], points[:, 1], bins=10, range=[(0, 1), (0, 1)])[0]
    assert counts.sum() == 10_000
    assert not points[:, 2].any()
    assert counts.std() < 3  # It would be 10.
    np.testing.assert_array_equal(points, sample_surface(SQUARE, FAN, 10_000))


def test_a_pattern_in_the_faces_does_not_bias_the_samples():
    vertices = np.concatenate([SQUARE[:3], SQUARE[:3] + np.array([0, 0, 1])])
    faces = np.tile([[0, 1, 2], [3, 4, 5]], (2000, 1))
    assert sample_surface(vertices, faces, 1000)[:, 2].mean() == pytest.approx(0.5, abs=0.05)


def test_a_mesh_without_area_is_refused():
    with pytest.raises(ValueError, match="no area"):
        sample_surface(SQUARE, FAN[:1], 10)


@pytest.mark.parametrize(("count", "size"), [(1, 1), (7, 300), (3000, 5), (3000, 2000)])
def test_distances_match_a_kd_tree(count, size):
    rng = np.random.default_rng(0)
    points, cloud = rng.normal(size=(count, 3)), rng.normal(size=(size, 3)) * [1, 1, 0.01] + 1
    samples = SurfaceSamples(points)
    np.testing.assert_allclose(samples.face_distances(cloud), KDTree(cloud).query(points)[0] ** 2, rtol=1e-12)
    assert samples.face_distances(cloud[:0]).tolist() == [np.inf] * count
