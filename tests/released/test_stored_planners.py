"""The label caches and view scorers that the releases wrote open, resume and rank the same today."""

import lightning as L
import pytest
import torch
from released import recipes, recipes_326ba75
from released.recipes import ranking
from torch.testing import assert_close

from lightning_coral.nbv import SceneData, ViewPlanner

ROUNDING = {"rtol": 1e-4, "atol": 1e-5}


def test_a_label_cache_is_used_as_it_is(samples, expected):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in (samples / "labels").iterdir()}

    before, data = stamps(), recipes.scene_data(samples)
    data.prepare_data()
    assert_close(torch.cat(list(data.train_targets())), expected["scorer"]["targets"], **ROUNDING)
    assert stamps() == before


def test_a_view_scorer_ranks_and_resumes(samples, expected):
    planners = {
        "stored": ViewPlanner.load(samples / "scorer.ckpt"),
        "resumed": ViewPlanner(recipes.resumed_scorer(samples)),
    }
    for name, planner in planners.items():
        assert_close(ranking(planner, samples), expected["scorer"][name], rtol=0, atol=1e-3)


def test_a_run_does_not_change_its_definition_of_rri_in_silence(samples, tmp_path):
    data = SceneData(samples / "meshes", rig=recipes.RIG, cache_dir=tmp_path / "cache", **recipes.SCENES)
    scorer = ViewPlanner.load(samples / "scorer.ckpt").scorer
    with pytest.raises(ValueError, match="weighting='face'"):
        L.Trainer(max_epochs=9, logger=False).fit(scorer, data, ckpt_path=samples / "scorer.ckpt")


@pytest.mark.parametrize("samples", ["326ba75", "a392d76"], indirect=True)
def test_a_cell_scorer_ranks_and_resumes(samples, expected):
    resumed = recipes_326ba75.train_cell_scorer(samples, "run", "trainer.max_epochs=6", "ckpt_path=cell_scorer.ckpt")
    for name, path in {"stored": samples / "cell_scorer.ckpt", "resumed": resumed}.items():
        assert_close(ranking(ViewPlanner.load(path), samples), expected["cell_scorer"][name], rtol=0, atol=1e-3)
