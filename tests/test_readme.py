import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, StackDataset

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_first_example_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    x, valid = torch.randn(2000, 4), torch.rand(2000) < 0.8
    rri = torch.where(valid, (x[:, 0] - 2).sigmoid(), -1)
    names = {
        "backbone": nn.Sequential(nn.Linear(4, 128), nn.SiLU()),
        "train_loader": DataLoader(StackDataset(x=x, rri=rri, valid=valid), batch_size=100, shuffle=True),
    }
    exec(re.search(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1], names)
    trainer = names["trainer"]
    assert trainer.lightning_module.loss.binner.bin_counts.sum() == valid.sum()
    assert trainer.callback_metrics["train/spearman"] > 0.95


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
