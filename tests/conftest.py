from types import SimpleNamespace

import pytest
from commands import QUIET, run
from scenery import SMALL


@pytest.fixture(scope="session")
def main_job(tmp_path_factory):
    """One small run of `coral-train` on generated scenes."""
    cwd = tmp_path_factory.mktemp("main_job")
    settings = ["data.generated=18", "data.train_states=40", "trainer.max_epochs=4", "ordinal.num_classes=10"]
    settings += ["callbacks.jedi.metric.epsilon=0.01", "hydra.run.dir=run"]
    output = run("coral-train", *SMALL, *settings, QUIET, cwd=cwd)
    return SimpleNamespace(cwd=cwd, folder=cwd / "run", checkpoint=cwd / "run/checkpoints/last.ckpt", output=output)
