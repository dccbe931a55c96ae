import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from processes import QUIET, leaderboard, metrics, run
from tiny_module import TINY_MODULE

from lightning_coral import CornLoss

EXAMPLES = Path(__file__).parents[2] / "scripts/examples"
DIABETES = ["--config-dir", "conf", "experiment=diabetes", QUIET]
PLAIN_MODULE = """
import pytorch_lightning as L, torch
from lightning_coral import CoralHead, CoralLoss

class Model(L.LightningModule):
    def __init__(self, sizes, head_classes=15):
        super().__init__()
        self.save_hyperparameters()
        self.head, self.loss = CoralHead(sizes[0], head_classes), CoralLoss()
    def training_step(self, batch, batch_idx):
        return self.loss(self.head(batch[0]), batch[1])
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)

class Data(L.LightningDataModule):
    def train_dataloader(self):
        x = torch.linspace(-2, 2, 300)[:, None]
        return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, x[:, 0].exp()), 30)
"""
PLAIN = ["model._target_=plain.Model", "+model.sizes=[1]", "data._target_=plain.Data", QUIET, "hydra.run.dir=run"]
EXTENSION = """
from lightning_coral.cli import Extension

class Mine(Extension):
    results = ("report-*.txt",)
    def prepare(self, config):
        config.seed = 7
    def table(self, metrics):
        return [f"Score: {metrics['test/jedi']}"]
"""


@pytest.fixture
def project(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("outputs", "multirun"))
    return tmp_path


def test_the_example_trains_from_its_own_config_folder_with_a_users_loss(project):
    (project / "mine.py").write_text("import lightning_coral\nclass Loss(lightning_coral.CrpsLoss): pass\n")
    run("coral-train", *DIABETES, "ordinal.loss._target_=mine.Loss", "hydra.run.dir=run", cwd=project)
    found = metrics(project / "run")
    assert found["test/spearman"] > 0.6 and found["test/rri"] > 0.3
    assert 0.65 < found["test/calibrated_coverage_80"] < 0.92
    assert 0.4 < found["test/jedi"] < 1 and found["test/jedi_n_cells"] == 2
    config = OmegaConf.load(project / "run/config.yaml")
    assert set(config.model) == {"_target_", "head", "loss"} and set(config.data) == {"_target_"}
    assert "planner" not in (project / "run/config.yaml").read_text() and (project / "run/binner.json").exists()


def test_the_guides_recipe_runs_and_is_ranked_by_a_jedi_monitor(project):
    block = re.search(r"```sh\n(.*?)```", (EXAMPLES.parents[1] / "docs/hydra.md").read_text("utf-8"), re.DOTALL)[1]
    (project / "my.py").write_text("from diabetes import Patients as Data, Progression as Model")
    command = [*shlex.split(block), "callbacks=[ordinal,calibration,jedi_monitor]"]
    run(*command, QUIET, "trainer.max_epochs=2", "hydra.run.dir=run", cwd=project)
    run("coral-compare", "runs=run", cwd=project)
    found = json.loads((project / "run/checkpoint_metrics.json").read_text())
    [row] = leaderboard(project / "run").values()
    coverage = min(found["val/coverage_80"] / 0.8, (1 - found["val/coverage_80"]) / 0.2)
    assert float(row["jedi"]) == pytest.approx((found["val/spearman"] * coverage) ** 0.5)
    assert row["lower"] == "" and row["bottleneck"] in ("val/spearman", "val/coverage_80")


def test_a_users_extension_prepares_the_config_and_prints_its_table(tmp_path):
    (tmp_path / "mine.py").write_text(EXTENSION)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/report-1.txt").write_text("from before")
    settings = [*TINY_MODULE, "+extensions.mine._target_=mine.Mine", "hydra.run.dir=run"]
    output = run("coral-train", *settings, cwd=tmp_path)
    assert f"Score: {metrics(tmp_path / 'run')['test/jedi']}" in output and "test/jedi" not in output
    assert OmegaConf.load(tmp_path / "run/config.yaml").seed == 7 and (tmp_path / "run/earlier-1/report-1.txt").exists()


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="a plain @hydra.main of Hydra 1.3 fails there")
def test_the_example_application_lists_our_groups(project):
    run(project / "app.py", "lightning_coral/ordinal=corn", QUIET, "hydra.run.dir=run", cwd=project)
    [checkpoint] = (project / "run/checkpoints").iterdir()
    state = torch.load(checkpoint, weights_only=True)["state_dict"]
    loss = CornLoss(15)
    loss.set_extra_state(state["loss._extra_state"])
    assert state["net.2.weight"].shape == (14, 32) and loss.binner.is_fitted


def test_lightnings_own_launcher_works_too(project):
    ddp = ["trainer=ddp_cpu", "trainer.strategy=ddp"]
    run("coral-train", *DIABETES, *ddp, "hydra.run.dir=run", cwd=project)
    assert metrics(project / "run")["test/spearman"] > 0.6
    assert "ddp_spawn" in run("coral-train", "-m", *DIABETES, *ddp, cwd=project, fails=True)


def test_a_module_written_with_pytorch_lightning(project):
    (project / "plain.py").write_text(PLAIN_MODULE)
    settings = ["experiment=custom", *PLAIN, "lightning_package=pytorch_lightning"]
    assert settings[-1] in run("coral-train", *settings[:-1], cwd=project, fails=True)
    run("coral-train", *settings, cwd=project)
    assert metrics(project / "run")["train/spearman"] > 0.95
    [checkpoint] = (project / "run/checkpoints").iterdir()
    assert torch.load(checkpoint, weights_only=True)["hyper_parameters"]["sizes"] == [1]
