import numpy as np
import pytest
import torch
from small_scenes import shape, small_rig

from lightning_coral.geometry import RriOracle
from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.scenes.sources import generated_sources

MESH = shape(1)
CAPTURED, CANDIDATES = [3, 9], np.arange(10, 32)


@pytest.fixture(scope="module")
def labels():
    return SceneLabels.measure(MESH.vertices, MESH.faces, small_rig(), seed=0)


@pytest.mark.parametrize("weighting", ["face", "area"])
def test_labels_are_the_oracles(labels, weighting):
    clouds = [torch.tensor(labels.origin + labels.scale * view.points()) for view in labels.captures(range(32))]
    oracle = RriOracle(torch.tensor(MESH.vertices), torch.tensor(MESH.faces), weighting=weighting)
    expected = oracle.score(torch.cat([clouds[view] for view in CAPTURED]), [clouds[view] for view in CANDIDATES])
    result = labels.score(CAPTURED, CANDIDATES, weighting)
    torch.testing.assert_close(result.rri, expected.rri, atol=1e-6, rtol=0)
    torch.testing.assert_close(result.pm_acc_after * labels.scale**2, expected.pm_acc_after, atol=0, rtol=1e-6)
    assert result.rri.max() > 0.3


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1e3, 0), (1, 5e6)])
def test_units_and_origin_do_not_matter(labels, scale, shift):
    moved = SceneLabels.measure(MESH.vertices * scale + shift, MESH.faces, small_rig(), seed=0)
    expected = labels.score(CAPTURED, CANDIDATES).rri
    torch.testing.assert_close(moved.score(CAPTURED, CANDIDATES).rri, expected, atol=1e-4, rtol=0)


def test_noise_is_as_set(labels):
    clean = SceneLabels.measure(MESH.vertices, MESH.faces, small_rig(noise=0), seed=0)
    hit = np.isfinite(clean.depths) & (clean.depths > 0)
    assert (labels.depths[hit] / clean.depths[hit]).std() == pytest.approx(small_rig().noise, rel=0.05)


@pytest.mark.parametrize("up", ["z", "y", "-x"])
def test_rooms_are_seen_upright_from_inside(up):
    rig = small_rig(layout="room", up=up, views=64)
    labels = SceneLabels.measure(*generated_sources(1, rig)[0].load(), rig, seed=0)
    axis, sign = "xyz".index(up[-1]), -1 if up.startswith("-") else 1
    assert np.ptp(labels.volume, axis=0).argmin() == axis
    assert (sign * labels.poses[:, axis, 1] < 0).all() and np.allclose(labels.poses[:, axis, 0], 0)
    assert np.isfinite(labels.depths[labels.valid]).all()
    assert 20 < labels.valid.sum() < 64
    assert (labels.score(labels.starts[:1], np.flatnonzero(~labels.valid)).rri == 0).all()


def test_generated_objects_hide_parts_of_themselves():
    """On a convex object, no face would have more surface both in front of it and behind it."""
    rng, crossings = np.random.default_rng(0), []
    for source in generated_sources(12, small_rig()):
        vertices, faces = source.load()
        corners = vertices[faces[rng.integers(len(faces), size=100)]]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        surface, normals = Surface(vertices, faces), normals / np.linalg.norm(normals, axis=1, keepdims=True)
        sides = [
            [surface.cast(c + 1e-6 * s * n, s * n[None])[0] for s in (1, -1)]
            for c, n in zip(corners.mean(1), normals, strict=True)
        ]
        crossings.append(np.isfinite(sides).all(1).mean())
    assert np.count_nonzero(crossings) >= len(crossings) / 2


@pytest.mark.parametrize("setting", [{"layout": "cave"}, {"up": "up"}, {"views": 3}, {"fov": 200}, {"noise": -1}])
def test_a_bad_rig_names_the_setting(setting):
    with pytest.raises(ValueError, match=f"`{next(iter(setting))}` must be"):
        small_rig(**setting)
