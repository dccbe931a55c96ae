import gc
from types import SimpleNamespace

import pytest
from processes import run
from small_scenes import SMALL


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share a costly fixture on one worker: those of the main job, and those of each file."""
    for item in items:
        group = "main_job" if "main_job" in getattr(item, "fixturenames", ()) else item.path.stem
        group = item.name if group == "test_export" else group  # each export is slow, and they share nothing
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all of torch again


@pytest.fixture(scope="session")
def main_job(tmp_path_factory):
    """One small run of `coral-train` on generated scenes."""
    cwd = tmp_path_factory.mktemp("main_job")
    settings = ["data.generated=18", "data.train_states=40", "trainer.max_epochs=4", "ordinal.num_classes=10"]
    settings += ["callbacks.jedi.metric.epsilon=0.01", "hydra.run.dir=run"]
    output = run("coral-train", *SMALL, *settings, cwd=cwd, fresh=True)
    return SimpleNamespace(cwd=cwd, folder=cwd / "run", checkpoint=cwd / "run/checkpoints/last.ckpt", output=output)
