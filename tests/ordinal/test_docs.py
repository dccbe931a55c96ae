"""The examples in the API reference and the format description are true."""

import json
import re
from pathlib import Path

import torch

from lightning_coral import RriOrdinalBinner

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_references_examples_run_and_learn():
    torch.manual_seed(0)
    names = {}
    exec("\n".join(blocks("losses.md", "python") + blocks("metrics.md", "python")), names)
    target = names["target"]
    assert (names["median"] - target).abs().mean() < (target.median() - target).abs().mean() / 2
    assert ((names["low"] <= target) & (target <= names["high"])).float().mean() > 0.7


def test_the_example_file_is_a_fitted_binner():
    binner = RriOrdinalBinner.fit_from_iterable([torch.tensor([0] * 6 + [2, 2, 2, 5, 7])], num_classes=3)
    assert binner.to_dict() == json.loads(blocks("formats.md", "json")[0])
