"""Running the installed commands, and scripts, as real processes."""

import csv
import gc
import json
import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Timer

BIN = Path(sys.executable).parent
QUIET = "trainer.enable_progress_bar=false"
PATIENCE = 600  # seconds after which a process counts as hung

# Importing torch and Lightning takes longer than most of the jobs, so they are forked from a process that has done it.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["hydra", "lightning_coral.nbv", "pytorch_lightning", "torch._dynamo", "torch.utils.tensorboard"]
)


@contextmanager
def running(script, *arguments, cwd=".", fresh=False, **environment):
    """A Python script in a process group of its own, which is killed afterwards, or once it counts as hung.

    Yields the process, with both its streams as `stdout`. With `fresh` it gets a new interpreter, as from a shell.
    """
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": path} | environment
    reader, writer = _FORKS.Pipe(duplex=False)
    argv = [str(part) for part in (script, *arguments)]
    process = _FORKS.Process(target=_run_script, args=(argv, Path(cwd).absolute(), env, writer, fresh))
    process.start()
    writer.close()
    watchdog = Timer(PATIENCE, _kill_group, [process])
    watchdog.start()
    try:
        with reader, open(reader.fileno(), errors="replace", closefd=False) as process.stdout:
            yield process
    finally:
        watchdog.cancel()
        _kill_group(process)


def run(command, *arguments, cwd=".", fails=False, fresh=False, **environment):
    """The output of an installed command or of a script, once no process is left that could add to it."""
    with running(BIN / command, *arguments, cwd=cwd, fresh=fresh, **environment) as process:
        output = process.stdout.read()
        process.join()
    assert process.exitcode >= 0 and (process.exitcode > 0) == fails, output
    return output


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def leaderboard(folder):
    with (folder / "leaderboard.csv").open(newline="", encoding="utf-8") as file:
        return {row["run"]: row for row in csv.DictReader(file)}


def _run_script(argv, cwd, env, pipe, fresh):
    gc.freeze()  # a collection would walk, and so copy, all that was imported before the fork
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for stream in (1, 2):
        os.dup2(pipe.fileno(), stream)
    if fresh:
        os.execv(sys.executable, [sys.executable, *argv])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it ignored
    sys.argv = argv
    sys.path.insert(0, str(Path(argv[0]).parent))
    runpy.run_path(argv[0], run_name="__main__")


def _kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
