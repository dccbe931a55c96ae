import numpy as np
import pytest
import torch
from small_scenes import label, shape, small_rig

from lightning_coral.geometry import RriOracle
from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.scenes.sources import generated_sources

MESH = shape(1)
CAPTURED, CANDIDATES = [3, 9], np.arange(10, 32)


@pytest.fixture(scope="module")
def labels():
    return label(MESH.vertices, MESH.faces, small_rig())


@pytest.mark.parametrize(("weighting", "samples"), [("face", None), ("area", None), ("face", 2000)])
def test_labels_are_the_oracles(weighting, samples):
    labels = label(MESH.vertices, MESH.faces, small_rig(), samples)
    clouds = [torch.tensor(labels.origin + labels.scale * view.points()) for view in labels.captures(range(32))]
    oracle = RriOracle(
        torch.tensor(MESH.vertices), torch.tensor(MESH.faces), weighting=weighting, surface_samples=samples
    )
    expected = oracle.score(torch.cat([clouds[view] for view in CAPTURED]), [clouds[view] for view in CANDIDATES])
    result = labels.score(CAPTURED, CANDIDATES, weighting)
    torch.testing.assert_close(result.rri, expected.rri, atol=1e-6, rtol=0)
    torch.testing.assert_close(result.pm_acc_after * labels.scale**2, expected.pm_acc_after, atol=0, rtol=1e-6)
    assert result.rri.max() > 0.3


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1e3, 0), (1, 5e6)])
def test_units_and_origin_do_not_matter(labels, scale, shift):
    moved = label(MESH.vertices * scale + shift, MESH.faces, small_rig())
    expected = labels.score(CAPTURED, CANDIDATES).rri
    torch.testing.assert_close(moved.score(CAPTURED, CANDIDATES).rri, expected, atol=1e-4, rtol=0)


def test_noise_is_as_set(labels):
    clean = label(MESH.vertices, MESH.faces, small_rig(noise=0))
    hit = np.isfinite(clean.depths) & (clean.depths > 0)
    assert (labels.depths[hit] / clean.depths[hit]).std() == pytest.approx(small_rig().noise, rel=0.05)


@pytest.mark.parametrize("up", ["z", "y", "-x"])
def test_rooms_are_seen_upright_from_inside(up):
    rig = small_rig(layout="room", up=up, views=64)
    labels = label(*generated_sources(1, rig)[0].load(), rig)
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


def test_nothing_is_measured_outside_the_range(labels):
    ranged = label(MESH.vertices, MESH.faces, small_rig(near=1.5, far=2.5))
    in_range = (labels.depths * labels.scale >= 1.5) & (labels.depths * labels.scale <= 2.5)
    assert 0 < in_range.sum() < np.isfinite(labels.depths).sum()
    assert np.array_equal(ranged.depths, np.where(in_range, labels.depths, 0))


@pytest.mark.parametrize("layout", ["object", "room"])
def test_varied_scenes_have_sensors_of_many_kinds(layout):
    rig = small_rig(layout=layout, views=16)
    sources = generated_sources(8, rig, varied=True)
    scans = [source.scan(source.load(), rig, np.random.default_rng(source.index)) for source in sources]
    assert len({scan.depths.shape for scan in scans}) >= 3
    assert any((scan.depths[scan.valid] == 0).any() for scan in scans)
    assert any(scan.fused_within for scan in scans) == (layout == "room")


@pytest.mark.parametrize(
    "setting",
    [
        {"layout": "cave"},
        {"up": "up"},
        {"views": 3},
        {"views": 10**8},
        {"width": 100_000},
        {"fov": 200},
        {"fov": "abc"},
        {"noise": -1},
        {"far": 0},
    ],
)
def test_a_bad_rig_names_the_setting(setting):
    with pytest.raises(ValueError, match=f"`{next(iter(setting))}` must be"):
        small_rig(**setting)
