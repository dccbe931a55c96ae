import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import lightning as L
import pytest
import torch
from torch.utils.data import DataLoader, StackDataset

import lightning_coral

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def share(are_true):
    return are_true.float().mean().item()


@pytest.mark.filterwarnings("error::UserWarning:lightning_coral")
def test_the_first_example_adds_a_probe_and_its_page_goes_on_from_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {"__name__": "readme"}
    exec(examples(PAGES[0])[0] + "".join(examples(ROOT / "docs/probe.md")), names)
    page, y = SimpleNamespace(**names), names["y"]
    assert share((page.lower <= y[:1000]) & (y[:1000] <= page.upper)) == pytest.approx(0.9, abs=0.015)
    assert share((page.plain_lower <= y) & (y <= page.plain_upper)) == pytest.approx(0.9, abs=0.03)
    assert (page.median / y[:5]).log().abs().max() < 1


@pytest.mark.filterwarnings("error::UserWarning:lightning_coral")
def test_the_recipe_trains_and_the_guide_goes_on_from_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {"__name__": "readme"}
    exec(examples(PAGES[0])[0].partition("model = Regressor()")[0] + examples(PAGES[0])[1], names)
    assert names["model"].loss.binner.bin_counts.sum() == 4000
    assert names["trainer"].callback_metrics["val/spearman"] > 0.9
    assert (names["lower"] < names["median"]).all() and (names["median"] < names["upper"]).all()

    with pytest.warns(UserWarning) as caught:
        exec("".join(examples(ROOT / "docs/guide.md")), names)
    ours = {str(x.message) for x in caught if Path(x.filename).is_relative_to(Path(lightning_coral.__file__).parent)}
    assert [message[:34] for message in ours] == ["1 of 3,000 targets, such as 1e+09,"]
    guide, x, y = SimpleNamespace(**names), names["x"], names["y"]
    assert share((guide.lower <= y[:1000]) & (y[:1000] <= guide.upper)) == pytest.approx(0.8, abs=0.015)
    assert share(y[:1000] <= guide.stock) == pytest.approx(0.95, abs=0.01)
    assert guide.chance_above_3.mean().item() == pytest.approx(share(y[:1000] > 3), abs=0.02)
    assert (guide.forecast / (guide.size * y)).log().abs().median() < 0.3
    inside = (guide.city_lower <= guide.noisy) & (guide.noisy <= guide.city_upper)
    assert [share(inside[guide.city == city]) for city in (0, 1)] == pytest.approx([0.8, 0.8], abs=0.04)
    assert guide.alive_at_1.mean().item() == pytest.approx(share(y > 1), abs=0.04)
    assert guide.expected_visits.median().item() == pytest.approx(10, rel=0.2)
    assert guide.model.loss.binner.span[1] == 4 * y[2000:].max()
    assert share((guide.joint_lower <= y[2000:]) & (y[2000:] <= guide.joint_upper)) == pytest.approx(0.9, abs=0.03)
    assert (guide.focal.loss.decode(guide.focal.net(x)).quantile(0.5) / y).log().abs().median() < 0.4
    assert guide.step_loss.requires_grad
    two_targets = L.Trainer(max_epochs=1, devices=1, callbacks=guide.callbacks)
    two_targets.fit(guide.TwoTargets(), DataLoader(StackDataset(x=x, age=y.log(), price=1000 * y), 100))
    assert all(two_targets.callback_metrics[f"train/{name}_loss/spearman"] > 0 for name in ("age", "price"))


def test_the_scanning_example_is_the_one_that_the_scanners_tests_run():
    assert examples(PAGES[0])[2] == examples(ROOT / "docs/scanning.md")[0]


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


def test_the_example_on_images_learns_intervals_that_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {"__name__": "images"}
    exec(examples(ROOT / "docs/images.md")[0], names)
    lower, depth, upper = (names[name][:4, 2:] for name in ("lower", "depth", "upper"))
    assert share((lower <= depth) & (depth <= upper)) == pytest.approx(0.9, abs=0.03)
    assert (upper - lower).mean() < depth.std()
