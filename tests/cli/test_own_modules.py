import shutil
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from processes import QUIET, metrics, run

from lightning_coral import CornLoss

EXAMPLES = Path(__file__).parents[2] / "scripts/examples"
DIABETES = ["--config-dir", "conf", "experiment=diabetes", QUIET]
PLAIN_MODULE = """
import {package} as L, torch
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


@pytest.fixture
def project(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("outputs", "multirun"))
    (tmp_path / "plain.py").write_text(PLAIN_MODULE.format(package="lightning"))
    return tmp_path


def test_the_example_trains_from_its_own_config_folder(project):
    run("coral-train", *DIABETES, "hydra.run.dir=run", cwd=project)
    found = metrics(project / "run")
    assert found["test/spearman"] > 0.6 and found["test/rri"] > 0.3
    assert 0.4 < found["test/jedi"] < 1 and found["test/jedi_n_cells"] == 2
    config = OmegaConf.load(project / "run/config.yaml")
    assert set(config.model) == {"_target_", "head", "loss"} and set(config.data) == {"_target_"}
    assert "nbv" not in (project / "run/config.yaml").read_text()


def test_the_mixture_recipe_takes_a_users_loss_and_calibrates(project):
    (project / "mine.py").write_text("import lightning_coral\nclass Loss(lightning_coral.CrpsLoss): pass\n")
    settings = ["ordinal=mixture", "ordinal.loss._target_=mine.Loss", "callbacks=[ordinal,rri,jedi,calibration]"]
    run("coral-train", *DIABETES, *settings, "trainer.max_epochs=10", "hydra.run.dir=run", cwd=project)
    found = metrics(project / "run")
    assert found["test/spearman"] > 0.6 and 0.65 < found["test/coverage_80"] < 0.92
    assert (project / "run/binner.json").exists()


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


def test_a_module_with_its_own_loader_needs_no_datamodule(project):
    with (project / "plain.py").open("a") as file:
        file.write("Model.train_dataloader = Data.train_dataloader")
    run("coral-train", "experiment=custom", *(setting for setting in PLAIN if "Data" not in setting), cwd=project)
    assert metrics(project / "run")["train/spearman"] > 0.95


@pytest.mark.parametrize("package", ["lightning", "pytorch_lightning"])
def test_a_module_named_on_the_command_line(project, package):
    (project / "plain.py").write_text(PLAIN_MODULE.format(package=package))
    settings = ["experiment=custom", *PLAIN]
    if package == "pytorch_lightning":
        settings.append("lightning_package=pytorch_lightning")
        assert settings[-1] in run("coral-train", *settings[:-1], cwd=project, fails=True)
    run("coral-train", *settings, cwd=project)
    assert metrics(project / "run")["train/spearman"] > 0.95
    [checkpoint] = (project / "run/checkpoints").iterdir()
    assert torch.load(checkpoint, weights_only=True)["hyper_parameters"]["sizes"] == [1]
