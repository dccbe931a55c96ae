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
