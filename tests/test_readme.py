import re
import tomllib
from pathlib import Path

import lightning as L
import pytest
import torch
from torch.utils.data import DataLoader, StackDataset

import lightning_coral

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("error::UserWarning:lightning_coral")
def test_the_first_example_trains_and_the_guide_goes_on_from_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {"__name__": "readme"}
    exec(examples(PAGES[0])[0], names)
    assert names["model"].loss.binner.bin_counts.sum() == 4000
    assert names["trainer"].callback_metrics["val/spearman"] > 0.9
    assert (names["lower"] < names["median"]).all() and (names["median"] < names["upper"]).all()

    *tasks, focal = examples(ROOT / "docs/guide.md")[:6]
    exec("".join(tasks), names)
    assert names["inside"].float().mean() == pytest.approx(0.8, abs=0.005)
    assert abs(names["chance_above_3"].mean() - (names["y"][:1000] > 3).float().mean()) < 0.02
    x, y, two_targets = names["x"], names["y"], L.Trainer(max_epochs=1, devices=1, callbacks=names["callbacks"])
    two_targets.fit(names["TwoTargets"](), DataLoader(StackDataset(x=x, age=y.log(), price=1000 * y), 100))
    assert all(two_targets.callback_metrics[f"train/{name}_loss/spearman"] > 0 for name in ("age", "price"))
    exec(focal, names)
    assert names["trainer"].callback_metrics["val/skill"] > 0.4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_the_version_is_the_projects():
    assert lightning_coral.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
