import json
import time

import pytest
from processes import BIN, run, running
from small_scenes import SMALL, write_shapes


def contents(cache):
    return {path.name: path.read_bytes() for path in cache.glob("*.pt")}


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    """Nested meshes, one of them bad, and their labels from one unbroken process."""
    root = tmp_path_factory.mktemp("label")
    write_shapes(root / "meshes/a", 20)
    write_shapes(root / "meshes/b/c", 20, first=20)
    (root / "meshes/b/broken.obj").write_text("v 0 0 0")
    output = run("coral-label", *SMALL, "data.meshes=meshes", cwd=root)
    assert "40 of 41 scenes" in output and "Skipped b/broken.obj" in output
    assert {path.name for path in root.iterdir()} == {"meshes", ".label-cache"}
    return [*SMALL, f"data.meshes={root / 'meshes'}"], contents(root / ".label-cache")


def test_after_kill_9_finished_scenes_are_not_redone(collection, tmp_path):
    settings, expected = collection
    cache = tmp_path / ".label-cache"
    with running(BIN / "coral-label", *settings, cwd=tmp_path) as process:
        while len(list(cache.glob("*.pt"))) < 3 and process.is_alive():
            time.sleep(0.005)
        process.kill()
        process.join()
    finished = {path: path.stat().st_mtime_ns for path in cache.glob("*.pt")}
    assert 3 <= len(finished) < len(expected)
    run("coral-label", *settings, cwd=tmp_path)
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in finished.items())
    assert contents(cache) == expected


def test_torchrun_shares_the_scenes_and_gives_the_same_labels(collection, tmp_path):
    settings, expected = collection
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--no-python"]
    output = run("torchrun", *launch, BIN / "coral-label", *settings, cwd=tmp_path, fresh=True)
    assert "Rank 0: 20 of 21" in output and "Rank 1: 20 of 20" in output
    assert contents(tmp_path / ".label-cache") == expected


def test_what_is_left_out_is_recorded_in_the_runs_folder(tmp_path):
    meshes = write_shapes(tmp_path / "meshes", 4)
    (meshes / "broken.obj").write_text("v 0 0 0")
    (meshes / "twin.ply").write_bytes((meshes / "shape00.ply").read_bytes())
    training = ["data.train_states=4", "trainer.max_epochs=1", "trainer=ddp_cpu", "trainer.strategy=ddp_fork"]
    for command, settings in {"label": [], "train": training, "eval": ["rollout.starts=1", "rollout.views=2"]}.items():
        run(f"coral-{command}", *SMALL, "data.meshes=meshes", *settings, f"hydra.run.dir={command}", cwd=tmp_path)
        skipped = json.loads((tmp_path / command / "skipped.json").read_text())
        assert "face" in skipped.pop("broken.obj")
        assert skipped == ({"twin.ply": "It repeats another scene."} if command == "train" else {})
