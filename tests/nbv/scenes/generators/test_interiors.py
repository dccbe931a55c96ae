"""Generated interiors are sound, varied and repeatable, and their primitives have the areas that they should."""

import numpy as np
import pytest

from lightning_coral.geometry.input_checks import as_mesh
from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.scenes.generators.interiors import generate_interior
from lightning_coral.nbv.scenes.generators.primitives import as_indexed, box, panel, rod, subdivide
from lightning_coral.nbv.scenes.poses import reachable, sample_poses
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.volumes import room_volume


def test_interiors_vary_and_leave_room_for_cameras():
    rig, sizes = Rig(layout="room", views=32), []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        vertices, faces = as_mesh(*generate_interior(rng))
        volume = room_volume(vertices)
        assert 500 < len(faces) < 80_000
        assert reachable(rig, Surface(vertices, faces), sample_poses(rig, volume, rng), volume).mean() > 0.3
        sizes.append(np.ptp(vertices, axis=0))
    assert (np.max(sizes, axis=0) > 2 * np.min(sizes, axis=0)).all()


def test_a_seed_gives_one_mesh():
    first, second = (generate_interior(np.random.default_rng(3))[0] for _ in range(2))
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize(
    ("shape", "area"),
    [
        (box((1, 1, 1), (2, 3, 4)), 22),
        (box((1, 1, 1), (2, 1, 4)), 3),
        (rod((1, 1, 1), (1, 4, 5), 0.1), 3),
        (panel(4, 3, 0, [(1, 1, 2, 2)]), 11),
        (panel(4, 3, 0.5, [(1, 1, 2, 2)]), 2 * 11 + 0.5 * (14 + 4)),
    ],
)
def test_shapes_have_their_area_however_finely_they_are_cut(shape, area):
    fine = subdivide(shape, 0.4)
    assert np.linalg.norm(fine - np.roll(fine, 1, axis=1), axis=2).max() <= 0.4
    assert Surface(*as_indexed(shape)).areas.sum() == pytest.approx(area)
    assert Surface(*as_indexed(fine)).areas.sum() == pytest.approx(area)
