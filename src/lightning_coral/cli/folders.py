"""Keeping runs apart: a folder for each, one run in it at a time, and no earlier result overwritten."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_coral.files import atomic_write

# Only what the commands write is ever moved: the folder may be the user's whole project.
_RESULTS = (
    "run.json",
    "config.yaml",
    "metrics.json",
    "checkpoint_metrics.json",
    "jedi_cells",
    "checkpoints",
    "binner.json",
    "binner-*.json",
    "events.out.tfevents.*",
    "hparams.yaml",
    "metrics.csv",
)


def new_folder(name: str) -> str:
    """Make the first free folder among `name`, `name-1`, ..., also when processes race."""
    numbered = (Path(f"{name}-{number}") for number in count(1))
    return str(_make_first(chain([Path(name)], numbered)))


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other runs out of the folder. The system lifts the lock however the process ends."""
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(f"Another run is writing to {folder}. Wait for it, or give another hydra.run.dir.") from None
    with lock:
        yield


def keep_earlier_results(folder: Path, patterns: Iterable[str], needed: Iterable[Path]) -> None:
    """Move an earlier run's results to a subfolder. Those that are or hold a `needed` file are copied there instead."""
    results = {path for pattern in (*_RESULTS, *patterns) for path in folder.glob(pattern)}
    if not results:
        return
    staying = {part for path in needed for part in (path, *path.parents)}
    earlier = earlier_folder(folder)
    for path in results:
        if path.resolve() not in staying:
            path.rename(earlier / path.name)
        elif path.is_dir():
            shutil.copytree(path, earlier / path.name)
        else:
            shutil.copy2(path, earlier / path.name)
    print(f"The earlier results in {folder} are kept in {earlier}.")


def earlier_folder(folder: Path) -> Path:
    """Make the next of `earlier-1`, `earlier-2`, ... in the folder."""
    return _make_first(folder / f"earlier-{number}" for number in count(1))


def copy_file(source: Path, target: Path) -> None:
    """Make a copy that appears whole or not at all."""
    with source.open("rb") as original, atomic_write(target) as copy:
        shutil.copyfileobj(original, copy)


def _make_first(folders: Iterator[Path]) -> Path:
    while True:
        folder = next(folders)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
