import re
import subprocess
import sys
from pathlib import Path

import lightning_coral

LAYERS = {"ordinal": 0, "metrics": 0, "callbacks": 1, "geometry": 1, "nbv": 2, "cli": 3}


def loaded_by(code):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_the_plugin_loads_no_geometry():
    assert not {"numba", "trimesh"} & loaded_by("import lightning_coral")


def test_other_hydra_applications_load_no_torch_and_gain_no_groups():
    code = (
        "import hydra; hydra.initialize(version_base=None); "
        "assert hydra.compose(overrides=['+model=big', '+trainer=me']) == {'model': 'big', 'trainer': 'me'}"
    )
    modules = loaded_by(code)
    assert "hydra_plugins.lightning_coral_configs" in modules
    assert not {"torch", "lightning_coral"} & modules


def test_imports_go_one_way():
    for layer, height in LAYERS.items():
        for path in (Path(lightning_coral.__file__).parent / layer).rglob("*.py"):
            used = set(re.findall(r"^\s*from lightning_coral\.(\w+)", path.read_text(), re.MULTILINE))
            used -= {"archives", "arrays", "files", layer}
            assert all(LAYERS[other] < height for other in used), path
            assert layer != "nbv" or used <= {"geometry"}, f"{path} must use the plugin's public API"
