import lightning as L
import pytest
import torch

from lightning_coral.nbv import ViewScorer
from lightning_coral.nbv.scorer.features import N_VIEW_FEATURES, Features
from lightning_coral.nbv.scorer.sight import N_PATCH_FEATURES, N_PATCHES


def test_the_regret_of_tied_scores_is_that_of_a_random_pick():
    scorer, errors = ViewScorer("mse").eval(), torch.ones(1, 3, 2)
    scorer.trainer, scorer.log = L.Trainer(logger=False), lambda *args, **kwargs: None
    torch.nn.init.zeros_(scorer.head.weight)
    features = Features(torch.zeros(1, 3, N_VIEW_FEATURES), torch.zeros(1, 3, N_PATCHES, N_PATCH_FEATURES))
    batch = {"features": features, "rri": torch.tensor([[0.9, 0.1, 0.2]]), "valid": torch.ones(1, 3, dtype=torch.bool)}
    batch |= {"before": errors, "after": errors, "scene": ["a"], "phase": torch.ones(1)}
    assert scorer.validation_step(batch, 0)["quality"]["regret"].tolist() == pytest.approx([0.5])
