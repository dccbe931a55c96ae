"""The kernels in real processes: beside DataLoader workers, from the disk cache, and with nowhere to write."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from geometry import scenes
from torch.utils.data import DataLoader

import lightning_coral.geometry

# Runs the smallest kernel without importing the packages above it, which take seconds.
FUSE = """
import sys, types, numpy
for name in ("lightning_coral", "lightning_coral.geometry"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [sys.argv[1]]
from lightning_coral.geometry.kernels import voxels
print(voxels.fuse(numpy.array([[0.0, 0, 0], [1, 1, 1]]), 2.0).tolist(), len(voxels._number_cells.stats.cache_hits))
"""


def python(*arguments, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-c", *map(str, arguments)]
    done = subprocess.run(command, env=inherited | variables, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def install(tmp_path):
    source = Path(lightning_coral.geometry.__file__).parent
    return shutil.copytree(source, tmp_path / "geometry", ignore=shutil.ignore_patterns("__pycache__"))


def test_the_cache_serves_the_next_process_until_any_kernel_source_changes(install):
    assert python(FUSE, install) == "[[0.5, 0.5, 0.5]] 0"
    assert python(FUSE, install) == "[[0.5, 0.5, 0.5]] 1"
    with (install / "kernels/simd.py").open("a") as source:
        source.write("# Another release.\n")
    assert python(FUSE, install) == "[[0.5, 0.5, 0.5]] 0"


def test_a_read_only_install_caches_in_the_home_folder_or_else_compiles(install, tmp_path):
    # A file in a folder's place stops root too, which permissions would not.
    blocked = install / "kernels/__pycache__"
    blocked.touch()
    for home, hits in ((tmp_path, 0), (tmp_path, 1), (blocked, 0)):
        assert python(FUSE, install, HOME=str(home), XDG_CACHE_HOME=str(home)) == f"[[0.5, 0.5, 0.5]] {hits}"


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_label_while_their_parent_does(start_method, two_threads):
    labels = scenes.Labels()
    labels[0]  # A thread pool that this left behind would hang the forked workers.
    loader = DataLoader(labels, batch_size=None, num_workers=1, multiprocessing_context=start_method, timeout=120)
    assert [torch.equal(rri, labels[index]) for index, rri in enumerate(loader)] == [True] * 4
