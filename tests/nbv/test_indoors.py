import numpy as np
import pytest
import trimesh
from small_scenes import RIG, shape

from lightning_coral.nbv import SceneData
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.sources import GeneratedScene


def generated(layout, index, varied=False):
    return trimesh.Trimesh(*GeneratedScene(index, Rig(layout), varied).load())


def test_a_room_under_the_object_layout_is_named_also_from_the_cache(tmp_path):
    roofless, inverted = generated("room", 1), trimesh.creation.box([500, 400, 260])
    roofless.update_faces(roofless.triangles_center[:, 2] < 1)
    inverted.invert()
    turn = trimesh.transformations.rotation_matrix(0.4, np.ones(3))
    rooms = [generated("room", 0, varied=True).apply_scale(1000), roofless.apply_transform(turn), inverted]
    cup = trimesh.creation.revolve([[0, 0], [4, 0], [4, 9], [3.6, 9], [3.6, 0.5], [0, 0.5]]).apply_scale(0.01)
    objects = [shape(0).apply_scale(3), trimesh.creation.box([5, 4, 3]), cup, generated("object", 0)]
    for kind, meshes in {"room": rooms, "thing": objects}.items():
        for number, mesh in enumerate(meshes):
            mesh.export(tmp_path / f"{kind}{number}.ply")
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"\['room0.ply', 'room1.ply', 'room2.ply'\].*layout=room"):
            SceneData(tmp_path, rig=RIG, cache_dir=tmp_path / ".cache").prepare_data()
