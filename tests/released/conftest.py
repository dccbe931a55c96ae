import shutil
from pathlib import Path

import pytest
import torch


@pytest.fixture(params=["06335a0", "326ba75", "a392d76"])
def samples(request, tmp_path):
    """A copy of the files that a release wrote."""
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / request.param)


@pytest.fixture
def expected(samples):
    return torch.load(samples / "expected.pt", weights_only=True)
