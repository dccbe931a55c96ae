from types import SimpleNamespace

import pytest
import trimesh

from lightning_coral.geometry import load_mesh
from lightning_coral.migrations.label_cache import upgrade_shape
from lightning_coral.nbv.scenes.duplicates import SignatureSet, drop_duplicates, signature


def room(place):
    walls = trimesh.creation.box([6, 5, 3]).subdivide().subdivide().subdivide()
    return trimesh.util.concatenate(walls, trimesh.creation.cylinder(0.04, 0.1).apply_translation(place))


def scene(name, mesh):
    return SimpleNamespace(name=name, signature=signature(mesh.vertices, mesh.faces))


def test_a_mug_at_four_places_makes_four_scenes():
    places = [(1, 1, -0.7), (1.1, 1, -0.7), (-2, 0.5, -0.7), (0, -1, 0.2)]
    scenes = [scene(str(place), room(place)) for place in places]
    assert drop_duplicates(scenes) == scenes


@pytest.mark.parametrize("suffix", ["obj", "stl", "glb"])
def test_a_copy_in_another_format_unit_and_orientation_is_dropped(tmp_path, suffix):
    turn = trimesh.transformations.euler_matrix(1, 2, 3)
    room((1, 1, 1)).apply_transform(turn).apply_scale(100).export(tmp_path / f"copy.{suffix}")
    scenes = [scene("first", room((1, 1, 1))), scene("copy", trimesh.Trimesh(*load_mesh(tmp_path / f"copy.{suffix}")))]
    with pytest.warns(UserWarning, match=r"\['copy'\].*data\.drop_duplicates=false"):
        assert drop_duplicates(scenes) == scenes[:1]


def test_released_signatures_of_five_numbers_still_match():
    cube, slab = (scene("", trimesh.creation.box(size)).signature for size in ([2, 2, 2], [2, 2, 1]))
    old_cube, old_slab = upgrade_shape(cube[:5]), upgrade_shape(slab[:5])
    assert cube in SignatureSet([slab, old_cube]) and old_cube in SignatureSet([slab, cube])
    assert slab not in SignatureSet([old_cube]) and old_slab not in SignatureSet([cube])
