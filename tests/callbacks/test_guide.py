import re
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "guide.md"


def test_first_example_trains_and_its_checkpoint_predicts():
    training, predicting, *_ = re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), flags=re.S)
    names = {"__name__": "guide"}
    exec(training + predicting, names)
    assert names["trainer"].callback_metrics["val/spearman"] > 0.8
    inside = (names["low"] <= names["y"][:500]) & (names["y"][:500] <= names["high"])
    assert 0.65 < inside.float().mean() < 0.95
