import pytest


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    """Lightning writes to the working directory."""
    monkeypatch.chdir(tmp_path)


def pytest_itemcollected(item):
    """A warning of ours that a test does not expect is a false alarm."""
    item.add_marker(pytest.mark.filterwarnings("error::UserWarning:lightning_coral"), append=False)
