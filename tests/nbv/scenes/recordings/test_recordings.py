import csv
import hashlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from processes import QUIET, metrics, run
from small_scenes import label, shape, small_rig, write_recording

from lightning_coral.nbv import SceneData, ViewPlanner, read_recording
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.sources import mesh_sources

ROOT = Path(__file__).parents[4]
MANUAL = re.findall(r"```python\n(.*?)```", (ROOT / "docs/planner.md").read_text("utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings") / "kitchen"
    return folder, write_recording(folder)


@pytest.fixture
def kitchen(recording, tmp_path):
    return shutil.copytree(recording[0], tmp_path / "kitchen")


def labelled(folder):
    data = SceneData(test_meshes=folder, rig={"layout": "room"}, cache_dir=folder.parent / ".cache")
    data.prepare_test_data()
    [scene] = data.unseen_scenes
    return scene.labels()


def test_its_views_are_its_frames(recording):
    folder, captures = recording
    read = labelled(folder).observe(range(len(captures)), np.arange(0)).captures
    for found, true in zip(read, captures, strict=True):
        assert found.depth[0, 0] == found.depth[-1, -1] == 0
        np.testing.assert_allclose(found.depth[1:-1], np.nan_to_num(true.depth[1:-1], posinf=0), atol=6e-4)
        np.testing.assert_allclose(found.pose, true.pose, atol=1e-9)


def test_its_labels_keep_their_released_name(recording, tmp_path):
    folder = recording[0]
    digest = hashlib.sha256(hashlib.sha256((folder / "mesh.ply").read_bytes()).hexdigest().encode())
    for file in sorted(set(folder.iterdir()) - {folder / "mesh.ply"}):
        digest.update(file.read_bytes())
    [source] = mesh_sources(folder)
    assert source.digest == digest.hexdigest()
    assert source.complete(Rig()).key == Rig(depth_scale=0.001).key == Rig().key


def test_text_as_people_save_it_and_a_lost_frame(recording, kitchen):
    for file in kitchen.glob("*.txt"):
        file.write_text(file.read_text().replace(" ", ", ").replace("\n", "\r\n") + "\r\n", "utf-8-sig")
    np.savetxt(kitchen / "frame-000030.pose.txt", np.full((4, 4), -np.inf))
    labels, clean = labelled(kitchen), labelled(recording[0])
    assert np.flatnonzero(~labels.valid).tolist() == [3]
    assert np.array_equal(labels.face_distances[labels.valid], clean.face_distances[labels.valid])


@pytest.mark.parametrize(
    ("name", "message"),
    [("frame-000020.pose.txt", "lacks"), ("camera-intrinsics.txt", "lacks"), ("mesh.ply", "one reference mesh")],
)
def test_a_missing_file_is_named(kitchen, name, message, capsys):
    (kitchen / name).unlink()
    with pytest.raises(ValueError, match="is usable"):
        labelled(kitchen)
    assert message in capsys.readouterr().err


def test_frames_that_miss_the_mesh_are_refused(kitchen, capsys):
    for file in kitchen.glob("*.pose.txt"):
        np.savetxt(file, np.linalg.inv(np.loadtxt(file)))
    with pytest.raises(ValueError, match="is usable"):
        labelled(kitchen)
    assert "do not lie on its mesh" in capsys.readouterr().err


def test_a_room_with_the_object_layout_draws_a_warning(kitchen, tmp_path):
    with pytest.warns(UserWarning, match="data.rig.layout=room"):
        SceneData(test_meshes=kitchen, cache_dir=tmp_path / ".cache").prepare_test_data()


def test_the_manuals_planner_is_evaluated_by_one_command_and_from_python(kitchen, tmp_path):
    (tmp_path / "my.py").write_text(MANUAL[1])
    (tmp_path / "script.py").write_text(MANUAL[2] + "print(rollouts.metrics()['rollout/chamfer_at_5/mine'])")
    [command] = re.findall(r"^coral-eval \+planners.*", (ROOT / "docs/planner.md").read_text("utf-8"), re.MULTILINE)
    output = run(*command.split(), "rollout.views=5", "hydra.run.dir=eval", cwd=tmp_path)
    found = metrics(tmp_path / "eval")
    assert re.search(r"^mine +0\.\d+", output, re.MULTILINE) and "rollout/error_at_5/scorer" not in found
    assert found["test/rri_best"] > found["test/rri_mine"] > found["test/rri_random"]
    with (tmp_path / "eval/rollout_starts.csv").open() as file:
        assert sum(row["planner"] == "mine" for row in csv.DictReader(file)) == 8 * 5
    from_python = run(tmp_path / "script.py", cwd=tmp_path).split()[-1]
    assert float(from_python) == pytest.approx(found["rollout/chamfer_at_5/mine"])


def test_recordings_are_trained_on(tmp_path):
    for index in range(3):
        write_recording(tmp_path / f"scans/{index}", index, frames=8)
    settings = ["data.meshes=scans", "data.rig.layout=room", "data.train_states=16", "trainer.max_epochs=1", QUIET]
    run("coral-train", *settings, "data.test_states=4", "hydra.run.dir=run", cwd=tmp_path)
    assert 0 < metrics(tmp_path / "run")["test/rri"] <= metrics(tmp_path / "run")["test/rri_best"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_pretrained_planners_rank_as_the_docs_show(recording):
    captures = list(read_recording(recording[0], step=10))
    assert 0 < ViewPlanner.pretrained("room").rank(captures[:1], [capture.pose for capture in captures])[0].rri < 1

    labels = label(shape(0).vertices, shape(0).faces, small_rig())
    [view] = labels.captures(labels.starts[:1])
    exec(MANUAL[0], names := {"depth": view.depth, "K": view.intrinsics, "pose": view.pose})
    assert 0 < names["best"].rri < 1
