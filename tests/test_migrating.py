"""The examples for those who come from other libraries run, and do what the page says."""

from pathlib import Path

import pytest
import torch
from coral_pytorch.dataset import levels_from_labelbatch, proba_to_label
from coral_pytorch.losses import coral_loss
from test_readme import examples

CORAL, OUR_CROP, THEIR_CROP = examples(Path(__file__).parents[1] / "docs/migrating.md")


def test_the_loss_and_the_labels_are_coral_pytorchs():
    torch.manual_seed(0)
    exec(CORAL, names := {})
    logits, labels = names["logits"], names["labels"]
    expected = coral_loss(logits, levels_from_labelbatch(labels, 5))
    torch.testing.assert_close([names["loss"], names["criterion"](logits, labels)], [expected, expected])
    assert torch.equal(names["prediction"].label, proba_to_label(logits.sigmoid()))


def test_a_point_outside_the_box_counts_only_if_the_mesh_alone_is_cropped():
    names = {
        "gt_verts": torch.cat([torch.eye(3), torch.eye(3) + 5]),
        "gt_faces": torch.arange(6).view(2, 3),
        "extend": torch.tensor([0.0, 2, 0, 3, 0, 4]),
        "points_t": torch.tensor([[2.0, 0, 0]]),
        "points_q": torch.tensor([[[4.0, 0, 0]]]),
        "lengths_q": torch.tensor([1]),
    }
    exec(OUR_CROP + THEIR_CROP, names)
    assert names["result"].rri == 0
    assert names["oracle"].score(names["points_t"], names["points_q"]).rri.item() == pytest.approx(-2)
