"""`help()` explains every public name and each of its arguments."""

import inspect
import re

import pytest
from lightning.pytorch import Callback, LightningDataModule, LightningModule
from released.documented import exported
from torchmetrics import Metric

HOOKS = {name for base in (Callback, LightningDataModule, LightningModule, Metric) for name in dir(base)}
HOOKS -= {"forward", "update"}
PUBLIC = {
    name: value
    for name, value in exported().items()
    if (callable(value) or inspect.isdatadescriptor(value)) and name.rpartition(".")[2] not in HOOKS
}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_is_explained(name):
    value = PUBLIC[name]
    text = inspect.getdoc(value)  # an override may rely on what it overrides
    assert text and not text.startswith(f"{name.rpartition('.')[2]}(")
    arguments = set(inspect.signature(value).parameters) - {"self"} if callable(value) else set()
    assert arguments <= set(re.findall(r"^\s+\**(\w+): \S", text, re.MULTILINE))
