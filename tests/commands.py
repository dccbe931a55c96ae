"""Running the installed commands as real processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
QUIET = "trainer.enable_progress_bar=false"


def run(command, *arguments, cwd, fails=False):
    """The command's output, both streams."""
    done = subprocess.run(
        [BIN / command, *map(str, arguments)],
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=900,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert (done.returncode != 0) == fails, done.stdout
    return done.stdout


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())
