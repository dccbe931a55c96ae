"""The manual's way from a download without a mesh to an evaluation."""

import re
import subprocess
import sys
from pathlib import Path

import igl
import numpy as np
import pytest
import trimesh
from processes import metrics, run
from small_scenes import write_recording

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "scripts/fuse_mesh.py"


def distances(points, mesh):
    return np.sqrt(igl.point_mesh_squared_distance(points, mesh.vertices, mesh.faces)[0])


def test_the_manuals_commands_fuse_the_true_surface_and_evaluate_on_it(tmp_path):
    captures = write_recording(tmp_path / "kitchen", frames=60)
    truth = trimesh.load((tmp_path / "kitchen/mesh.ply").rename(tmp_path / "truth.ply"))
    manual = (ROOT / "docs/recordings.md").read_text("utf-8")
    [fuse], [evaluate] = (re.findall(rf"^{start}.*", manual, re.MULTILINE) for start in ("python ", "coral-eval "))

    run(SCRIPT, *fuse.split()[2:], cwd=tmp_path)
    fused, seen = trimesh.load(tmp_path / "kitchen/mesh.ply"), captures[5::10]
    assert np.median(distances(fused.vertices, truth)) < 0.01
    near = [x.points()[x.depth[np.isfinite(x.depth) & (x.depth > 0)] < 3.9] for x in seen]
    assert np.quantile(distances(np.vstack(near), fused), 0.9) < 0.02

    run(*evaluate.split(), "rollout.views=3", "data.test_states=4", "hydra.run.dir=eval", cwd=tmp_path)
    assert 0 < metrics(tmp_path / "eval")["rollout/error_at_3/oracle"] < 1


@pytest.mark.parametrize(
    ("removed", "message"),
    [([], "exists"), (["mesh.ply", "camera-intrinsics.txt"], "lacks"), (["mesh.ply"], "no surface")],
)
def test_a_failure_is_named_and_changes_no_file(tmp_path, removed, message):
    write_recording(folder := tmp_path / "room", frames=4)
    for name in removed:
        (folder / name).unlink()
    before = {file: file.read_bytes() for file in folder.iterdir()}
    result = subprocess.run([sys.executable, SCRIPT, folder, "--max-depth=0.01"], capture_output=True, text=True)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr
    assert before == {file: file.read_bytes() for file in folder.iterdir()}
