import re

import pytest
import torch
from omegaconf import OmegaConf
from processes import QUIET, metrics, run
from small_scenes import SMALL, write_shapes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.utils import parameters_to_vector

from lightning_coral import RriOrdinalBinner
from lightning_coral.nbv import StartFrom, ViewPlanner, ViewScorer

TINY = [*SMALL, "data.train_states=8", "trainer.max_epochs=1", QUIET]


def test_the_scorer_learns_and_the_table_says_so(main_job):
    found = metrics(main_job.folder)
    assert found["test/rri_best"] > found["test/rri"] > found["test/rri_random"] + 0.15
    assert found["test/rri"] > max(found["test/rri_farthest"], found["test/rri_coverage"]) + 0.02
    assert min(found["test/rri_farthest"], found["test/rri_coverage"]) > found["test/rri_random"]
    assert found["test/rri"] == pytest.approx(found["test/selected"], abs=1e-5)
    assert found["test/spearman"] > 0.6 and 0 < found["test/jedi"] < 1
    assert found["test/jedi_n_cells"] == 3 * 4
    assert f"{found['test/rri']:.3f}" in main_job.output and "tensorboard --logdir" in main_job.output


def test_the_output_has_progress_and_no_noise_from_other_packages(main_job):
    assert "Labelling: 100%" in main_job.output and "Binner warm-up: 100%" in main_job.output
    assert "Epoch 3" in main_job.output
    assert not re.search("Tip:|deprecated|Warning", main_job.output)


def test_the_run_folder_is_complete(main_job):
    config = OmegaConf.load(main_job.folder / "config.yaml")
    assert (config.model.num_classes, config.callbacks.jedi.metric.epsilon) == (10, 0.01)
    assert "${" not in (main_job.folder / "config.yaml").read_text()
    binner = RriOrdinalBinner.load(main_job.folder / "binner.json")
    assert torch.equal(binner.edges, ViewScorer.load_from_checkpoint(main_job.checkpoint).loss.binner.edges)
    assert torch.load(main_job.checkpoint, weights_only=True)["epoch"] == 3
    tags = EventAccumulator(str(main_job.folder)).Reload().Tags()
    assert {"val/rri", "val/jedi", "train/loss", "train/ordinal_loss", "test/rri"} <= set(tags["scalars"])
    assert {"warmup/targets", "val/confusion"} <= set(tags["images"])


def test_a_run_resumes_with_more_epochs(main_job):
    settings = ["ordinal.num_classes=10", "trainer.max_epochs=5", "data.rig={seed:0}", "callbacks.rri=null"]
    settings += ["+trainer.limit_train_batches=8"]
    resume = [f"ckpt_path={main_job.checkpoint}", "hydra.run.dir=resumed"]
    run("coral-train", *settings, *resume, QUIET, cwd=main_job.cwd)
    configs = [OmegaConf.load(folder / "config.yaml") for folder in (main_job.folder, main_job.cwd / "resumed")]
    assert configs[0].data == configs[1].data
    assert (main_job.cwd / "resumed/binner.json").read_text() == (main_job.folder / "binner.json").read_text()
    assert metrics(main_job.cwd / "resumed")["test/spearman"] > 0.6


def test_two_ranks_train_on_the_users_meshes(tmp_path):
    write_shapes(tmp_path / "2026", 4)
    write_shapes(tmp_path / "my scans", 1, first=4)
    settings = [*TINY, "data.meshes=2026", "data.test_meshes='my scans'"]
    run("coral-train", *settings, "ordinal=corn", "hydra.run.dir=single", cwd=tmp_path)
    run("coral-train", "-m", *settings, "ordinal=corn", "trainer=ddp_cpu", "hydra.sweep.dir=sweep", cwd=tmp_path)
    assert (tmp_path / "sweep/0/binner.json").read_text() == (tmp_path / "single/binner.json").read_text()
    assert metrics(tmp_path / "sweep/0")["test/rri_best"] == metrics(tmp_path / "single")["test/rri_best"]


def test_plain_regression_trains_and_plans_in_rooms(tmp_path):
    rooms = ["data.generated=3", "data.rig.layout=room", "data.rig.up=y"]
    run("coral-train", *TINY, *rooms, "experiment=mse", "hydra.run.dir=run", cwd=tmp_path)
    evaluation = ["ckpt_path=run/checkpoints/last.ckpt", "rollout.starts=1", "hydra.run.dir=eval"]
    run("coral-eval", *evaluation, QUIET, cwd=tmp_path)
    assert metrics(tmp_path / "eval")["test/rri"] == metrics(tmp_path / "run")["test/rri"]
    assert metrics(tmp_path / "eval")["rollout/error_at_5/oracle"] < 1


def test_the_room_planners_recipe_runs_and_starts_from_its_weights(tmp_path):
    settings = ["experiment=scanning", "data.generated=3", "data.rig.views=16", "data.surface_samples=2000"]
    run("coral-train", *TINY, *settings, "hydra.run.dir=run", cwd=tmp_path)
    trained, shipped = ViewPlanner.load(tmp_path / "run/checkpoints/last.ckpt"), ViewPlanner.pretrained("room")
    assert (trained.scorer.hparams, trained.max_captures) == (shipped.scorer.hparams, shipped.max_captures)
    before, after = (parameters_to_vector(planner.scorer.parameters()) for planner in (shipped, trained))
    assert 0 < (after - before).abs().max() < 0.02 and metrics(tmp_path / "run")["test/rri"] > 0


def test_weights_that_do_not_fit_the_model_are_named():
    with pytest.raises(ValueError, match=r"Make it a CellScorer with .*'width': 96"):
        StartFrom("room").setup(None, ViewScorer(), "fit")
