"""Imports go one way, and nobody loads what they do not use."""

import ast
import subprocess
import sys
from pathlib import Path

from processes import run
from tiny_module import TINY_MODULE

import lightning_coral

ROOT = Path(lightning_coral.__file__).parent
PLUGIN = {"callbacks", "metrics", "ordinal"}
# What each package may import, apart from itself and the single modules at the top, such as `files`.
ALLOWED = {
    "ordinal": {"migrations"},
    "metrics": set(),
    "callbacks": {"metrics", "ordinal"},
    "geometry": {"metrics"},
    "nbv": {"geometry", "metrics", "migrations"},  # and the names that `lightning_coral` exports, as any user's module
    "migrations": {"ordinal"},  # the layout of today's state, which they write
    "cli": {"migrations", *PLUGIN},
    "cli.planner": {"cli", "nbv", "geometry", *PLUGIN},
}


def package_of(module):
    """The longest name in ALLOWED that the module lies in, or None."""
    inside = (name for name in ALLOWED if f"{module}.".startswith(f"lightning_coral.{name}."))
    return max(inside, key=len, default=None)


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_go_one_way():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        package, names = package_of(".".join(path.relative_to(ROOT.parent).parts)), set(imported_by(path))
        assert package or path.parent == ROOT, f"{path} lies in a package that ALLOWED lacks"
        assert set(map(package_of, names)) <= {None, package, *ALLOWED.get(package, ())}, path
        if package in (None, "geometry", *PLUGIN):
            assert not names & {f"lightning_coral.{name}" for name in lightning_coral.__all__}, path


def test_training_a_users_module_loads_nothing_of_the_planner(tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys, lightning_coral.cli.train\nlightning_coral.cli.train.main()\nprint(*sys.modules)"
    )
    loaded = set(run(tmp_path / "train.py", *TINY_MODULE, cwd=tmp_path, fresh=True).split())
    assert "tiny_module" in loaded
    assert not {"lightning_coral.nbv", "lightning_coral.cli.planner", "numba", "trimesh"} & loaded


def test_other_hydra_applications_load_no_torch_and_gain_no_groups():
    code = (
        "import hydra, sys; hydra.initialize(version_base=None); "
        "assert hydra.compose(overrides=['+model=big', '+trainer=me']) == {'model': 'big', 'trainer': 'me'}; "
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "hydra_plugins.lightning_coral_configs" in loaded and not {"torch", "lightning_coral"} & loaded
